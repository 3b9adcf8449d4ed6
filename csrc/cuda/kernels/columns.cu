// Ops that see a tensor as a tall matrix with a column for each channel: bias gradients and batch normalisation.
//
// A thread keeps to one pack of columns and takes every parts-th row. For a sum it leaves its part in scratch
// memory, and a second kernel adds each column's parts, in double precision and in a fixed order.
#include <utility>

#include "cuda/kernels/pack.h"
#include "ops/batch_norm.h"

namespace gm::cuda {
namespace {

// How many values all threads together hold at once. More would fill the GPU better, but make more parts to add.
constexpr int kSummedAtOnce = 1 << 18, kMappedAtOnce = 1 << 20;
constexpr int kLeastRowsPerThread = 4;

struct Columns {
    int values, columns, parts;

    Columns(int64_t values, int64_t columns, int at_once)
        : values(int(values)),
          columns(int(columns)),
          parts(int(lesser(divide_up(values / columns, kLeastRowsPerThread), divide_up(at_once, columns)))) {}

    GM_HD int band() const { return parts * columns; }

    template <class Visit> GM_DEVICE void each_row(int first, Visit visit) const {
        GM_UNROLL_4
        for (unsigned i = first; i < unsigned(values); i += band()) visit(int(i));
    }
};

// Scratch memory for two sums, each [part][column].
struct Parts {
    float *data;

    GM_DEVICE View of(const Columns &shape, int sum) const { return {data + int64_t(sum) * shape.band(), GM_F32}; }

    GM_DEVICE double total(const Team &team, const Columns &shape, int sum, int column) const {
        const View parts = of(shape, sum);
        return team_sum<double>(team, shape.parts, [&](int part) { return parts[part * shape.columns + column]; });
    }
};

template <class Args> struct Pass {
    Args a;
    Slice s;
    Columns shape;
    Parts parts;
};

template <int N> struct Normalisers {
    Normaliser of[N];

    GM_DEVICE Normalisers(const gm_batch_norm &a, const Slice &s, int column)
        : Normalisers(a, s, column, std::make_integer_sequence<int, N>()) {}

    template <int... K>
    GM_DEVICE Normalisers(const gm_batch_norm &a, const Slice &s, int column, std::integer_sequence<int, K...>)
        : of{Normaliser(a, s, column + K)...} {}
};

template <int N> struct RowParts : Pass<gm_sum_rows> {
    GM_DEVICE void operator()(int pack) const {
        Pack<N> sum{};
        shape.each_row(pack * N, [&, view = s(a.x)](int i) {
            const auto x = load<N>(view, i);
            unrolled<N>([&](int k) { sum[k] += x[k]; });
        });
        store(parts.of(shape, 0), pack * N, sum);
    }
};

struct RowTotals : Pass<gm_sum_rows> {
    GM_DEVICE void operator()(const Team &team, int c) const {
        const double sum = parts.total(team, shape, 0, c);
        team.once([&] { s(a.y).set(c, float(sum)); });
    }
};

// Values are measured from the first row, so that a large mean does not swamp the variance.
template <int N> struct MomentParts : Pass<gm_batch_norm> {
    GM_DEVICE void operator()(int pack) const {
        const View view = s(a.x);
        const auto origin = load<N>(view, pack * N % shape.columns);
        Pack<N> sum{}, squares{};
        shape.each_row(pack * N, [&](int i) {
            const auto x = load<N>(view, i);
            unrolled<N>([&](int k) {
                sum[k] += x[k] - origin[k];
                squares[k] += (x[k] - origin[k]) * (x[k] - origin[k]);
            });
        });
        store(parts.of(shape, 0), pack * N, sum);
        store(parts.of(shape, 1), pack * N, squares);
    }
};

struct MomentTotals : Pass<gm_batch_norm> {
    GM_DEVICE void operator()(const Team &team, int c) const {
        const int rows = shape.values / shape.columns;
        const double sum = parts.total(team, shape, 0, c), squares = parts.total(team, shape, 1, c);
        team.once([&] {
            const double shift = sum / rows;
            s(a.mean).set(c, float(s(a.x)[c] + shift));
            s(a.variance).set(c, rectify(float(squares / rows - shift * shift)));
        });
    }
};

template <int N> struct GradientParts : Pass<gm_batch_norm> {
    GM_DEVICE void operator()(int pack) const {
        const Normalisers<N> maps(a, s, pack * N % shape.columns);
        Pack<N> dscale{}, dshift{};
        shape.each_row(pack * N, [&](int i) {
            const auto x = load<N>(s(a.x), i), dy = load<N>(s(a.dy), i);
            unrolled<N>([&](int k) {
                if (a.relu && maps.of[k](x[k]) <= 0) return;
                dscale[k] += dy[k] * maps.of[k].standardise(x[k]);
                dshift[k] += dy[k];
            });
        });
        store(parts.of(shape, 0), pack * N, dscale);
        store(parts.of(shape, 1), pack * N, dshift);
    }
};

struct GradientTotals : Pass<gm_batch_norm> {
    GM_DEVICE void operator()(const Team &team, int c) const {
        const double dscale = parts.total(team, shape, 0, c), dshift = parts.total(team, shape, 1, c);
        team.once([&] {
            s(a.dscale).set(c, float(dscale));
            s(a.dshift).set(c, float(dshift));
        });
    }
};

template <int N> struct Normalise : Pass<gm_batch_norm> {
    GM_DEVICE void operator()(int pack) const {
        const Normalisers<N> maps(a, s, pack * N % shape.columns);
        shape.each_row(pack * N, [&](int i) {
            auto x = load<N>(s(a.x), i);
            unrolled<N>([&](int k) { x[k] = a.relu ? rectify(maps.of[k](x[k])) : maps.of[k](x[k]); });
            store(s(a.y), i, x);
        });
    }
};

template <int N> struct NormaliseGrad : Pass<gm_batch_norm> {
    GM_DEVICE void operator()(int pack) const {
        const int column = pack * N % shape.columns;
        const Normalisers<N> maps(a, s, column);
        const auto sums = [&](const gm_tensor &t) { return a.fixed ? Pack<N>{} : load<N>(s(t), column); };
        const auto dscale = sums(a.dscale), dshift = sums(a.dshift);
        const float share = 1 / values_per_channel(a, s);
        shape.each_row(pack * N, [&](int i) {
            const auto x = load<N>(s(a.x), i);
            auto g = load<N>(s(a.dy), i);
            unrolled<N>([&](int k) {
                if (a.relu && maps.of[k](x[k]) <= 0) g[k] = 0;
                if (!a.fixed) g[k] -= (dshift[k] + maps.of[k].standardise(x[k]) * dscale[k]) * share;
                g[k] *= maps.of[k].gain;
            });
            store(s(a.y), i, g);
        });
    }
};

template <template <int> class FirstPass, class SecondPass, class Args>
Kernel column_sums(const Args &a, int64_t columns, int cases) {
    const Columns shape(values_in(a.x, cases), columns, kSummedAtOnce);
    const auto both = [=](const Work &work) {
        const Pass<Args> pass{a, work, shape, {reinterpret_cast<float *>(work.scratch)}};
        launch_packs<FirstPass>(work.stream, shape.band(), columns, pass);
        launch_teams(work.stream, shape.columns, shape.parts, SecondPass{pass});
    };
    return {"column sums", both, 2 * int64_t(sizeof(float)) * shape.band()};
}

template <template <int> class Body> Kernel column_map(const gm_batch_norm &a, int cases) {
    const Columns shape(values_in(a.x, cases), a.mean.size, kMappedAtOnce);
    const auto map = [=](const Work &work) {
        launch_packs<Body>(work.stream, shape.band(), shape.columns, Pass<gm_batch_norm>{a, work, shape, {}});
    };
    return {"columns", map};
}

}  // namespace

MaybeKernel make_column_kernel(const gm_op &op, int cases) {
    const gm_batch_norm &a = op.args.batch_norm;
    switch (op.kind) {
        case GM_OP_SUM_ROWS: return column_sums<RowParts, RowTotals>(op.args.sum_rows, op.args.sum_rows.y.size, cases);
        case GM_OP_MOMENTS: return column_sums<MomentParts, MomentTotals>(a, a.mean.size, cases);
        case GM_OP_BATCH_NORM_SUMS: return column_sums<GradientParts, GradientTotals>(a, a.mean.size, cases);
        case GM_OP_BATCH_NORM: return column_map<Normalise>(a, cases);
        case GM_OP_BATCH_NORM_GRAD: return column_map<NormaliseGrad>(a, cases);
        default: return {};
    }
}

}  // namespace gm::cuda
