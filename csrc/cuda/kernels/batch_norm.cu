// Batch normalisation, with the neuron and the residual sum after it, and the ops that bring it its gradient.
#include "cuda/kernels/moments.h"
#include "cuda/kernels/upstream.h"

namespace gm::cuda {
namespace {

template <class Form> struct FindMoments {
    static constexpr int kRows = 4;

    gm_batch_norm a;
    gm_track_moments tracking;  // optional
    Slice s;
    ColumnSums shape;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Seat at = shape.seat(team, block);
        const auto fetch = [&](int row) { return Form::fetch(s(a.x), row * shape.columns + at.column); };
        MomentSums<Form> sums(s(a.x), at.column);
        shape.each_row<kRows>(at, fetch, [&](int, const typename Form::Raw &raw) { sums.take(Form::decode(raw)); });
        sums.write(a, tracking, s, team, shape, at);
    }
};

template <class Form> struct Normalise {
    static constexpr int kRows = Form::kHalf ? 2 : 1;

    gm_batch_norm a;
    gm_combine sum;  // optional, in place of an addend: alpha * y + beta * b
    Slice s;
    ColumnSums shape;

    struct Fetched {
        typename Form::Raw x, other;
    };

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Seat at = shape.seat(team, block);
        const ChannelMap<Form::N> map(a, s, at.column);
        const View others = given(sum.b) ? s(sum.b) : s(a.addend);
        const auto fetch = [&](int row) {
            Fetched fetched{Form::fetch(s(a.x), row * shape.columns + at.column), {}};
            if (others) fetched.other = Form::fetch(others, row * shape.columns + at.column);
            return fetched;
        };
        shape.each_row<kRows>(at, fetch, [&](int row, const Fetched &fetched) {
            const int i = row * shape.columns + at.column;
            const auto other = Form::decode(fetched.other);
            auto y = map(Form::decode(fetched.x));
            if (given(a.addend)) unrolled<Form::N>([&](int k) { y[k] += other[k]; });
            if (a.relu || a.activation) apply_neuron(a.relu ? GM_NEURON_RELU : activation_of(a).kind, y);
            y = Form::emit(s, a.y, i, y);
            if (!given(sum.b)) return;
            unrolled<Form::N>([&](int k) { y[k] = sum.alpha * y[k] + sum.beta * other[k]; });
            Form::emit(s, sum.y, i, y);
        });
    }
};

// The two ways in which the gradient reaches a batch norm's kernels.
template <class Form> struct Directly {
    static constexpr bool kActivates = true;
    Upstream::Fetched<Form> fetched;

    GM_DEVICE static Directly fetch(const Upstream &upstream, const Slice &s, int, int, int i) {
        return {upstream.fetch<Form>(s, i)};
    }
    GM_DEVICE typename Form::Values gradient(const Upstream &upstream, const Slice &s, int i) const {
        return upstream.below_neuron<Form>(s, i, GM_NEURON_RELU, fetched.saved, upstream.started(s, i, fetched));
    }
};

template <class Form> struct FromDisjointPool {
    static constexpr bool kActivates = false;
    Unpooling::Share<Form> share;

    GM_DEVICE static FromDisjointPool fetch(const Upstream &upstream, const Slice &s, int row, int column, int) {
        const Unpooling::Pixel at = upstream.pool.pixel(row);
        return {upstream.pool.fetch<Form>(s, at, at.rows.begin, at.columns.begin, column)};
    }
    GM_DEVICE Pack<kWide> gradient(const Upstream &upstream, const Slice &s, int i) const {
        Pack<kWide> sum{};
        upstream.pool.add(share, sum);
        return Form::emit(s, upstream.pool.a.x, i, sum);
    }
};

template <class Form, class Source> struct BackwardPass {
    static constexpr int kRows = Form::kHalf ? 2 : 1;

    gm_batch_norm a;
    Upstream upstream;
    Slice s;
    ColumnSums shape;

    struct Fetched {
        typename Form::Raw x;
        Source source;
    };

    // Calls use(i, x, gradient below the ReLU).
    template <class Use> GM_DEVICE void each_pack(const Seat &at, const ChannelMap<Form::N> &map, Use use) const {
        const auto fetch = [&](int row) {
            const int i = row * shape.columns + at.column;
            return Fetched{Form::fetch(s(a.x), i), Source::fetch(upstream, s, row, at.column, i)};
        };
        shape.each_row<kRows>(at, fetch, [&](int row, const Fetched &fetched) {
            const int i = row * shape.columns + at.column;
            const auto x = Form::decode(fetched.x);
            auto gradient = fetched.source.gradient(upstream, s, i);
            if (a.relu) below_relu(map, x, gradient);
            use(i, x, gradient);
        });
    }
};

template <class Form, class Source> struct GradientSums {
    BackwardPass<Form, Source> pass;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const gm_batch_norm &a = pass.a;
        const Slice &s = pass.s;
        const Seat at = pass.shape.seat(team, block);
        const ChannelMap<Form::N> map(a, s, at.column);
        typename Form::Values sums[2] = {};
        pass.each_pack(at, map, [&](int i, const typename Form::Values &x, typename Form::Values &g) {
            if (Source::kActivates && a.activation) apply_slope(activation_of(a).kind, map(x), g);
            unrolled<Form::N>([&](int k) {
                sums[0][k] += g[k] * (x[k] - map.mean[k]);
                sums[1][k] += g[k];
                if (a.fixed) g[k] *= map.gain[k];
            });
            if (given(a.y)) Form::emit(s, a.y, i, g);
        });
        pass.shape.total(team, at, sums, [&](int c, Pack<2> total) {
            s(a.dscale).as<float>()[c] = total[0] * ChannelMap<1>(a, s, c).inverse_deviation[0];
            s(a.dshift).as<float>()[c] = total[1];
        });
    }
};

template <class Form, class Source> struct NormaliseGrad {
    BackwardPass<Form, Source> pass;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const gm_batch_norm &a = pass.a;
        const Slice &s = pass.s;
        const Seat at = pass.shape.seat(team, block);
        const ChannelMap<Form::N> map(a, s, at.column);
        const ChannelSlopes<Form::N> slopes(a, s, map, at.column);
        pass.each_pack(at, map, [&](int i, const typename Form::Values &x, typename Form::Values &g) {
            slopes.apply(a, map, x, g);
            Form::emit(s, a.y, i, g);
        });
    }
};

// Each thread makes its channels' map anew, which so many rows must pay for.
constexpr int kLeastRows = 4;

template <template <class, class> class Body, template <class> class Source, class Form>
Kernel backward_pass(const gm_batch_norm &a, const Upstream &upstream, bool sums, int cases) {
    const int64_t values = values_in(a.x, cases);
    const Columns shape = sums ? Columns::summed(values, a.mean.size, Form::N, kLeastRows)
                               : Columns::mapped(values, a.mean.size, Form::N, kLeastRows);
    const auto launch = [=](const Work &work) {
        const Body<Form, Source<Form>> body{{a, upstream, work, ColumnSums(shape, work)}};
        launch_teams(work.stream, shape.blocks(), kBlockThreads, body);
    };
    return {sums ? "column sums" : "columns", launch, shape.scratch_bytes(2 * sums)};
}

// `upstream` is served.
template <template <class, class> class Body>
MaybeKernel make_backward_pass(const gm_batch_norm &a, const Upstream &upstream, bool sums, int cases) {
    const int type = upstream.type(a.mean.size, a.x, a.y);
    if (upstream.start == Upstream::kPool)
        return in_wide_form(type, [&](auto form) {
            return backward_pass<Body, FromDisjointPool, decltype(form)>(a, upstream, sums, cases);
        });
    return in_any_form(
        type, [&](auto form) { return backward_pass<Body, Directly, decltype(form)>(a, upstream, sums, cases); });
}

bool can_start_with(const Upstream &upstream, const gm_batch_norm &a) {
    if (!upstream.leads_to(a.dy) || upstream.has_norm || upstream.start == Upstream::kDropout) return false;
    if (upstream.start != Upstream::kPool) return !upstream.has_neuron || upstream.neuron.kind == GM_NEURON_RELU;
    return upstream.ops == 1 && upstream.pool.is_disjoint() && upstream.pool.a.channels == a.mean.size && !a.activation;
}

// Both passes take the gradient from the small side of the pool, so the large one is never written.
MaybeKernel make_both_passes(const Join &join, Upstream upstream) {
    const gm_batch_norm &summing = join.ops[1].args.batch_norm, &mapping = join.ops[2].args.batch_norm;
    if (!is_same(mapping.dy, summing.dy) || !is_same(mapping.x, summing.x) || join.is_needed(0, 3)) return {};
    upstream.serve(join, 3, summing.dy);
    const MaybeKernel first = make_backward_pass<GradientSums>(summing, upstream, true, join.cases);
    const MaybeKernel second = make_backward_pass<NormaliseGrad>(mapping, upstream, false, join.cases);
    if (!first || !second) return {};
    const auto launch = [=](const Work &work) { first->launch(work), second->launch(work); };
    const auto bytes = [&](const gm_tensor &t) { return values_in(t, join.cases) * type_bytes(t.type); };
    const int64_t repeated = bytes(summing.x) + bytes(upstream.dy) + bytes(upstream.pool.a.winners);
    return Kernel{"column sums + columns", launch, first->scratch_bytes, repeated};
}

void offer_backward(const Join &join, Candidates &candidates) {
    Upstream upstream(join);
    const bool sums = join.is(upstream.ops, GM_OP_BATCH_NORM_SUMS);
    if (!sums && !join.is(0, GM_OP_BATCH_NORM_GRAD)) return;
    const gm_batch_norm &a = join.ops[upstream.ops].args.batch_norm;
    if (!can_start_with(upstream, a)) return;
    if (upstream.start == Upstream::kPool && join.is(2, GM_OP_BATCH_NORM_GRAD))
        offer(candidates, 3, make_both_passes(join, upstream));
    upstream.serve(join, upstream.ops + 1, a.dy);
    const auto make = sums ? make_backward_pass<GradientSums> : make_backward_pass<NormaliseGrad>;
    offer(candidates, upstream.ops + 1, make(a, upstream, sums, join.cases));
}

MaybeKernel make_moments(const char *name, const gm_batch_norm &a, const gm_track_moments &tracking, int cases) {
    return in_any_form(wide_type(a.mean.size, {a.x}), [&](auto form) {
        using Body = FindMoments<decltype(form)>;
        const Columns shape = Columns::summed(values_in(a.x, cases), a.mean.size, form.N, Body::kRows);
        return over_columns<Body>(name, shape, 2, a, tracking);
    });
}

MaybeKernel make_normalise(const char *name, const gm_batch_norm &a, const gm_combine &sum, int cases) {
    return in_any_form(wide_type(a.mean.size, {a.x, a.y, a.addend, sum.b, sum.y}), [&](auto form) {
        const Columns shape = Columns::mapped(values_in(a.x, cases), a.mean.size, form.N, kLeastRows);
        return over_columns<Normalise<decltype(form)>>(name, shape, 0, a, sum);
    });
}

void offer_forward(const Join &join, Candidates &candidates) {
    const gm_batch_norm &a = join.ops[0].args.batch_norm;
    if (join.is(1, GM_OP_COMBINE) && Upstream::is_sum_of_two(join.ops[1].args.combine) && !given(a.addend)) {
        gm_combine sum = join.ops[1].args.combine;
        if (is_same(sum.b, a.y)) std::swap(sum.a, sum.b), std::swap(sum.alpha, sum.beta);
        gm_batch_norm inner = a;
        inner.y = only_if(join.is_needed(0, 2), a.y);
        if (is_same(sum.a, a.y) && !is_same(sum.b, a.y))
            offer(candidates, 2, make_normalise("columns + sum", inner, sum, join.cases));
    }
    offer(candidates, 1, make_normalise("columns", a, {}, join.cases));
}

}  // namespace

void offer_batch_norm(const Join &join, Candidates &candidates) {
    if (join.is(0, GM_OP_BATCH_NORM)) return offer_forward(join, candidates);
    if (!join.is(0, GM_OP_MOMENTS)) return offer_backward(join, candidates);
    const gm_batch_norm &a = join.ops[0].args.batch_norm;
    if (const gm_track_moments tracking = tracking_in(join, 1, a); given(tracking.mean))
        offer(candidates, 2, make_moments("column sums + tracking", a, tracking, join.cases));
    offer(candidates, 1, make_moments("column sums", a, {}, join.cases));
}

}  // namespace gm::cuda
