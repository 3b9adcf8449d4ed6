// The parts of a batch norm that more than one kernel has.
#pragma once

#include "cuda/join.h"
#include "cuda/kernels/columns.h"
#include "ops/batch_norm.h"

namespace gm::cuda {

// What one thread has seen of its channels. Values are measured from the first row, so that a large mean does not
// swamp the variance.
template <class Form> class MomentSums {
public:
    GM_DEVICE MomentSums(View x, int column) : origin_(Form::decode(Form::fetch(x, column))) {}

    GM_DEVICE void take(const typename Form::Values &x) {
        unrolled<Form::N>([&](int k) {
            sums_[0][k] += x[k] - origin_[k];
            sums_[1][k] += (x[k] - origin_[k]) * (x[k] - origin_[k]);
        });
    }

    // `tracking` is optional.
    GM_DEVICE void write(const gm_batch_norm &a, const gm_track_moments &tracking, const Slice &s, const Team &team,
                         const ColumnSums &shape, const Seat &at) const {
        shape.total(team, at, sums_, [&](int c, Pack<2> total) {
            const float rows = float(unsigned(s.count(a.x)) / unsigned(shape.columns)), shift = total[0] / rows;
            s(a.mean).as<float>()[c] = s(a.x)[c] + shift;
            s(a.variance).as<float>()[c] = rectify(total[1] / rows - shift * shift);
            if (given(tracking.mean)) TrackMoments::run(tracking, s, c);
        });
    }

private:
    typename Form::Values origin_, sums_[2] = {};
};

// Takes a gradient from below a batch norm's neuron to its x.
template <int N> struct ChannelSlopes {
    Pack<N> slope{}, level{};  // of the part of the gradient that the moments take away

    GM_DEVICE ChannelSlopes(const gm_batch_norm &a, const Slice &s, const ChannelMap<N> &map, int channel) {
        if (a.fixed) return;
        const float share = 1 / values_per_channel(a, s);
        slope = load_exact<N>(s(a.dscale), channel), level = load_exact<N>(s(a.dshift), channel);
        unrolled<N>([&](int k) { slope[k] *= map.inverse_deviation[k] * share, level[k] *= share; });
    }

    GM_DEVICE void apply(const gm_batch_norm &a, const ChannelMap<N> &map, const Pack<N> &x, Pack<N> &gradient) const {
        unrolled<N>([&](int k) {
            if (!a.fixed) gradient[k] -= level[k] + (x[k] - map.mean[k]) * slope[k];
            gradient[k] *= map.gain[k];
        });
    }
};

template <int N> GM_DEVICE void below_relu(const ChannelMap<N> &map, const Pack<N> &x, Pack<N> &gradient) {
    const auto y = map(x);
    unrolled<N>([&](int k) { gradient[k] = y[k] <= 0 ? 0 : gradient[k]; });
}

// The join's op of that place if it tracks these moments, and else one without tensors.
inline gm_track_moments tracking_in(const Join &join, int op, const gm_batch_norm &moments) {
    const bool tracks = join.is(op, GM_OP_TRACK_MOMENTS) && is_same(join.ops[op].args.track_moments.mean, moments.mean);
    return tracks ? join.ops[op].args.track_moments : gm_track_moments{};
}

}  // namespace gm::cuda
