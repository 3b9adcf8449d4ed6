// A batch norm with its max pool, in one pass over the large image each way. A thread takes whole windows.
#include "cuda/kernels/moments.h"

namespace gm::cuda {
namespace {

// The rows of its columns are the windows.
template <class Form> struct Windows {
    static constexpr int kAtOnce = 4;

    gm_extremes a;
    Divisor across, down;

    explicit Windows(const gm_extremes &a) : a(a), across(a.columns.count), down(a.rows.count) {}

    struct Window {
        int first, width, places;  // `first` is an index into x
    };

    GM_DEVICE Window window(int row, int channel) const {
        const int line = across.divide(row), image = down.divide(line);
        const Span rows = window_span(a.rows, line - image * a.rows.count);
        const Span columns = window_span(a.columns, row - line * a.columns.count);
        const int pixel = (image * a.rows.extent + rows.begin) * a.columns.extent + columns.begin;
        return {pixel * int(a.signs.size) + channel, columns.size(), rows.size() * columns.size()};
    }

    // Calls use(i, the pack of x there) for its pixels in their order.
    template <class Use> GM_DEVICE void each_pixel(const Slice &s, const Window &w, Use use) const {
        const unsigned channels = unsigned(a.signs.size), to_next_row = (a.columns.extent - w.width) * channels;
        unsigned next = w.first;
        for (int done = 0, column = 0; done < w.places; done += kAtOnce) {
            typename Form::Raw fetched[kAtOnce] = {};
            int indices[kAtOnce];
            unrolled<kAtOnce>([&](int k) {
                indices[k] = int(next);
                if (done + k < w.places) fetched[k] = Form::fetch(s(a.x), indices[k]);
                next += channels;
                if (++column == w.width) column = 0, next += to_next_row;
            });
            unrolled<kAtOnce>([&](int k) {
                if (done + k < w.places) use(indices[k], Form::decode(fetched[k]));
            });
        }
    }

    // Shows each pack to `see` on the way.
    template <class See>
    GM_DEVICE Pack<kWide> extremes(const Slice &s, const Window &w, const Pack<kWide> &signs, See see) const {
        Pack<kWide> best;
        unrolled<kWide>([&](int k) { best[k] = signs[k] < 0 ? INFINITY : -INFINITY; });
        each_pixel(s, w, [&](int, const Pack<kWide> &x) {
            see(x);
            unrolled<kWide>([&](int k) {
                if ((signs[k] < 0 ? x[k] < best[k] : x[k] > best[k]) || x[k] != x[k]) best[k] = x[k];
            });
        });
        return best;
    }
};

template <class Form> struct ExtremesAndMoments {
    Windows<Form> windows;
    gm_batch_norm moments;      // optional
    gm_track_moments tracking;  // optional
    Slice s;
    ColumnSums shape;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Seat at = shape.seat(team, block);
        const auto signs = load_exact<kWide>(s(windows.a.signs), at.column);
        MomentSums<Form> sums(s(windows.a.x), at.column);
        for (int row = at.first_row; row < shape.rows; row += shape.parts * shape.levels) {
            const auto add = [&](const Pack<kWide> &x) { sums.take(x); };
            const auto best = windows.extremes(s, windows.window(row, at.column), signs, add);
            Form::emit(s, windows.a.y, row * shape.columns + at.column, best);
        }
        if (given(moments.mean)) sums.write(moments, tracking, s, team, shape, at);
    }
};

// It goes through a window twice, the second time in the cache.
template <class Form> struct ExtremesDescent {
    Windows<Form> windows;
    gm_batch_norm norm;
    Slice s;
    ColumnSums shape;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Seat at = shape.seat(team, block);
        const ChannelMap<kWide> map(norm, s, at.column);
        const ChannelSlopes<kWide> slopes(norm, s, map, at.column);
        for (int row = at.first_row; row < shape.rows; row += shape.parts * shape.levels) {
            const auto dy = Form::fetch(s(windows.a.dy), row * shape.columns + at.column);
            const auto window = windows.window(row, at.column);
            const auto best = windows.extremes(s, window, map.gain, [](const Pack<kWide> &) {});
            auto unclaimed = Form::decode(dy);
            if (norm.relu) below_relu(map, best, unclaimed);
            windows.each_pixel(s, window, [&](int i, const Pack<kWide> &x) {
                Pack<kWide> gradient{};
                unrolled<kWide>([&](int k) {
                    if (x[k] == best[k]) gradient[k] = unclaimed[k], unclaimed[k] = 0;
                });
                slopes.apply(norm, map, x, gradient);
                Form::emit(s, norm.y, i, gradient);
            });
        }
    }
};

// Gives make(form) for tensors of one 16-bit type.
template <class Make> MaybeKernel in_half_form(int type, Make make) {
    if (type == GM_BF16) return make(Wide<GM_BF16>());
    if (type == GM_F16) return make(Wide<GM_F16>());
    return {};
}

MaybeKernel make_forward(const char *name, const Join &join, const gm_batch_norm &moments,
                         const gm_track_moments &tracking) {
    const gm_extremes &a = join.ops[0].args.extremes;
    return in_half_form(wide_type(a.signs.size, {a.x, a.y}), [&](auto form) {
        using Form = decltype(form);
        const Columns shape = Columns::summed(values_in(a.y, join.cases), a.signs.size, kWide, 1);
        return over_columns<ExtremesAndMoments<Form>>(name, shape, 2 * given(moments.mean), Windows<Form>(a), moments,
                                                      tracking);
    });
}

MaybeKernel make_backward(const Join &join) {
    constexpr int kLeastWindows = 2;  // to pay for the thread's map
    const gm_extremes &a = join.ops[0].args.extremes;
    const gm_batch_norm &norm = join.ops[1].args.batch_norm;
    if (!is_same(norm.dy, a.y) || !is_same(norm.x, a.x) || !is_same(norm.scale, a.signs) || join.is_needed(0, 2))
        return {};
    return in_half_form(wide_type(a.signs.size, {a.x, a.dy, norm.y}), [&](auto form) {
        using Form = decltype(form);
        const Columns shape = Columns::mapped(values_in(a.dy, join.cases), a.signs.size, kWide, kLeastWindows);
        return over_columns<ExtremesDescent<Form>>("windows", shape, 0, Windows<Form>(a), norm);
    });
}

}  // namespace

void offer_extremes(const Join &join, Candidates &candidates) {
    if (join.is(0, GM_OP_EXTREMES_GRAD) && join.is(1, GM_OP_BATCH_NORM_GRAD)) offer(candidates, 2, make_backward(join));
    if (!join.is(0, GM_OP_EXTREMES)) return;
    if (join.is(1, GM_OP_MOMENTS) && is_same(join.ops[1].args.batch_norm.x, join.ops[0].args.extremes.x)) {
        const gm_batch_norm &moments = join.ops[1].args.batch_norm;
        const gm_track_moments tracking = tracking_in(join, 2, moments);
        offer(candidates, 2 + given(tracking.mean), make_forward("windows + column sums", join, moments, tracking));
    }
    offer(candidates, 1, make_forward("windows", join, {}, {}));
}

}  // namespace gm::cuda
