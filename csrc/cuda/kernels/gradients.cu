// Brings a gradient down to a weight layer in one pass, and sums it there for the layer's bias.
#include "cuda/kernels/columns.h"
#include "cuda/kernels/cross_norm.h"
#include "cuda/kernels/upstream.h"

namespace gm::cuda {
namespace {

struct Descending {
    Upstream upstream;
    gm_tensor bias_gradient;  // optional
    Slice s;
    ColumnSums shape;

    template <int N> GM_DEVICE void finish(const Team &team, const Seat &at, const Pack<N> (&sums)[1]) const {
        if (!given(bias_gradient)) return;
        shape.total(team, at, sums,
                    [&](int column, Pack<1> total) { s(bias_gradient).as<float>()[column] = total[0]; });
    }
};

template <class Form> struct RowSums : Descending {
    static constexpr int kRows = 4;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Seat at = shape.seat(team, block);
        typename Form::Values sums[1] = {};
        shape.each_row<kRows>(
            at, [&](int row) { return Form::fetch(s(upstream.dy), row * shape.columns + at.column); },
            [&](int, const typename Form::Raw &dy) { add_to(sums[0], Form::decode(dy)); });
        finish(team, at, sums);
    }
};

template <class Form> struct NeuronDescent : Descending {
    static constexpr int kRows = Form::kHalf ? 2 : 1;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Seat at = shape.seat(team, block);
        typename Form::Values sums[1] = {};
        const auto fetch = [&](int row) { return upstream.fetch<Form>(s, row * shape.columns + at.column); };
        shape.each_row<kRows>(at, fetch, [&](int row, const Upstream::Fetched<Form> &fetched) {
            const int i = row * shape.columns + at.column;
            auto gradient = upstream.started(s, i, fetched);
            if (upstream.start == Upstream::kDropout) {
                drop_out(upstream.dropout, s, i, gradient);
                gradient = Form::emit(s, upstream.dropout.y, i, gradient);
            }
            add_to(sums[0], upstream.below_neuron<Form>(s, i, upstream.neuron.kind, fetched.saved, gradient));
        });
        finish(team, at, sums);
    }
};

template <class Form> struct PoolDescent : Descending {
    static constexpr int kRows = 1;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Seat at = shape.seat(team, block);
        Pack<kWide> sums[1] = {};
        const auto fetch = [&](int row) { return upstream.saved<Form>(s, row * shape.columns + at.column); };
        shape.each_row<kRows>(at, fetch, [&](int row, const typename Form::Raw &saved) {
            const auto gradient = upstream.pool.gather<Form>(s, row, at.column);
            const int i = row * shape.columns + at.column;
            add_to(sums[0], upstream.below_neuron<Form>(s, i, upstream.neuron.kind, saved, gradient));
        });
        finish(team, at, sums);
    }
};

// A block has whole pixels. Each thread finds the slopes of its own channels, and hands its neighbours theirs.
template <class Form> struct NormDescent : Descending {
    static constexpr int kRows = 1;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const gm_cross_norm &a = upstream.norm;
        const Seat at = shape.seat(team, block);
        FourFloats *const lower = reinterpret_cast<FourFloats *>(staged_packs()) + team.place();
        FourFloats *const upper = lower + kBlockThreads;
        Pack<kWide> sums[1] = {};
        for (int band = at.part * shape.levels; band < shape.rows; band += shape.parts * shape.levels) {
            const int own = band + team.place() / shape.lanes;
            const bool works = at.taken && own < shape.rows;
            const int row = works ? own : 0, i = row * a.channels + at.column;
            Neighbourhood x{};
            NormSlopes slopes{};
            if (works) {
                const FetchedAround<Form> inputs(s(a.x), i, at.column, a.channels);
                const auto dy = upstream.start == Upstream::kPool ? upstream.pool.gather<Form>(s, row, at.column)
                                                                  : Form::decode(Form::fetch(s(a.dy), i));
                x = inputs.decode();
                unrolled<kWide>([&](int k) { slopes.find(a, x, kWide + k, dy[k]); });
            }
            const auto saved = upstream.saved<Form>(s, i);
            FourFloats low, high;
            unrolled<kReach>([&](int k) {
                low.values[k] = slopes.through_sum[kWide + k];
                high.values[k] = slopes.through_sum[kWide + kReach + k];
            });
            team.wait();
            *lower = low, *upper = high;
            team.wait();
            if (!works) continue;
            const FourFloats before = at.lane > 0 ? upper[-1] : FourFloats{};
            const FourFloats after = at.lane < shape.lanes - 1 ? lower[1] : FourFloats{};
            unrolled<kReach>([&](int k) {
                slopes.through_sum[kWide - kReach + k] = before.values[k];
                slopes.through_sum[2 * kWide + k] = after.values[k];
            });
            const auto gradient = Form::emit(s, a.y, i, slopes.gradient(a, x));
            add_to(sums[0], upstream.below_neuron<Form>(s, i, GM_NEURON_RELU, saved, gradient));
        }
        finish(team, at, sums);
    }
};

struct Job {
    Upstream upstream;
    gm_tensor bias_gradient;
    int64_t values, columns;

    template <template <class> class Body, class Form> Kernel kernel(int width = Columns::kSummedWidth) const {
        const bool sums = given(bias_gradient);
        const int least_rows = greater(Body<Form>::kRows, 2);
        const Columns shape = sums ? Columns::summed(values, columns, Form::N, least_rows, width)
                                   : Columns::mapped(values, columns, Form::N, least_rows);
        const auto launch = [shape, *this](const Work &work) {
            const Descending members{upstream, bias_gradient, work, ColumnSums(shape, work)};
            launch_teams(work.stream, shape.blocks(), kBlockThreads, Body<Form>{members});
        };
        return {sums ? "column sums" : "columns", launch, shape.scratch_bytes(sums)};
    }
};

MaybeKernel make_descent(const Join &join, Upstream upstream, bool sums) {
    const gm_sum_rows rows = sums ? join.ops[upstream.ops].args.sum_rows : gm_sum_rows{upstream.result, {}};
    if (!upstream.leads_to(rows.x)) return {};
    upstream.serve(join, upstream.ops + sums, rows.x);
    const bool pools = upstream.start == Upstream::kPool;
    const int64_t columns = upstream.has_norm ? upstream.norm.channels
                            : pools           ? upstream.pool.a.channels
                            : sums            ? rows.y.size
                                              : rows.x.size;
    if ((sums && rows.y.size != columns) || (pools && upstream.pool.a.channels != columns)) return {};
    const Job job{upstream, rows.y, values_in(rows.x, join.cases), columns};
    const int type = upstream.type(columns);
    if (!upstream.ops) return in_any_form(type, [&](auto form) { return job.kernel<RowSums, decltype(form)>(); });
    if (upstream.has_norm) {
        const bool rectifies = !upstream.has_neuron || upstream.neuron.kind == GM_NEURON_RELU;
        if (!is_narrow(upstream.norm) || columns > Columns::kWidest || !rectifies) return {};
        return in_wide_form(type, [&](auto form) { return job.kernel<NormDescent, decltype(form)>(Columns::kWidest); });
    }
    if (pools) return in_wide_form(type, [&](auto form) { return job.kernel<PoolDescent, decltype(form)>(); });
    if (upstream.start == Upstream::kDropout && type == kNoWideType) return {};
    return in_any_form(type, [&](auto form) { return job.kernel<NeuronDescent, decltype(form)>(); });
}

}  // namespace

void offer_gradients(const Join &join, Candidates &candidates) {
    const Upstream upstream(join);
    if (join.is(upstream.ops, GM_OP_SUM_ROWS)) offer(candidates, upstream.ops + 1, make_descent(join, upstream, true));
    if (upstream.ops > 1) offer(candidates, upstream.ops, make_descent(join, upstream, false));
    if (upstream.start != Upstream::kPool) return;
    Join first = join;
    first.size = 1;
    MaybeKernel alone = make_descent(first, Upstream(first), false);
    if (alone) alone->name = "wide";
    offer(candidates, 1, alone);
}

}  // namespace gm::cuda
