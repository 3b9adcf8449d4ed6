// A batch norm's moments, taken from a convolution's products while they are still in shared memory.
//
// Each warp leaves those of a part of a tile, and a small second launch merges them. No sum is of raw squares, in which
// a large mean would swamp the variance.
#pragma once

#include "cuda/tensor_cores/tiles.h"
#include "ops/batch_norm.h"

namespace gm::cuda {

// They lie as [channel][part].
struct alignas(16) PartMoments {
    float count, mean, squares;  // the last are of the distances from that mean
};

// Of a pack of channels. All lanes measure from the same origin.
struct WarpMoments {
    Pack<kWide> origin, sums{}, squares{};
    float count = 0;

    GM_DEVICE void add(const Pack<kWide> &values) {
        ++count;
        unrolled<kWide>([&](int k) {
            const float distance = values[k] - origin[k];
            sums[k] += distance, squares[k] += distance * distance;
        });
    }

    GM_DEVICE void post(PartMoments *first_channel, int parts) const {
        const auto total = [](float sum) {
            for (int distance = kWarpThreads / 2; distance > 0; distance /= 2)
                sum += __shfl_xor_sync(0xffffffff, sum, distance);
            return sum;
        };
        const float n = total(count), share = 1 / greater(n, 1.0f);
        unrolled<kWide>([&](int k) {
            const float sum = total(sums[k]), square = total(squares[k]), shift = sum * share;
            if (lane() == k) first_channel[int64_t(k) * parts] = {n, origin[k] + shift, square - sum * shift};
        });
    }
};

struct MergeMoments {
    gm_batch_norm a;
    gm_track_moments tracking;  // optional
    Slice s;
    const PartMoments *moments;
    int parts;

    GM_DEVICE void operator()(const Team &team, int c) const {
        const PartMoments *own = moments + int64_t(c) * parts;
        const float n = float(s.cases) * float(a.x.size / a.mean.size), origin = own[0].mean;
        const auto shift = [&](int k) { return own[k].count * (own[k].mean - origin); };
        const float mean = origin + team_sum<float>(team, parts, shift) / n;
        const float squares = team_sum<float>(team, parts, [&](int k) {
            const PartMoments part = own[k];
            return part.squares + part.count * (part.mean - mean) * (part.mean - mean);
        });
        team.once([&] {
            s(a.mean).as<float>()[c] = mean;
            s(a.variance).as<float>()[c] = rectify(squares / n);
            if (given(tracking.mean)) TrackMoments::run(tracking, s, c);
        });
    }
};

}  // namespace gm::cuda
