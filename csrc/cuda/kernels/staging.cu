#include "cuda/kernels/staging.h"

#include "cuda/kernels/pack.h"
#include "ops/conv.h"

namespace gm::cuda {
namespace {

template <int N> struct GatherPatches {
    Patching job;
    ConvSizes z;

    GM_DEVICE void operator()(int pack) const {
        const gm_conv &a = job.conv;
        const Position window(pack * N, a.rows.count, a.columns.count, a.groups * z.depth);
        const Position tap(window.channel, a.rows.size, a.columns.size, z.group_channels);
        const int y = tap_place(a.rows, window.y, tap.y), x = tap_place(a.columns, window.x, tap.x);
        const int group = tap.image;
        Pack<N> values{};
        if (y >= 0 && y < a.rows.extent && x >= 0 && x < a.columns.extent) {
            const int pixel = (window.image * a.rows.extent + y) * a.columns.extent + x;
            values = load<N>(job.image, pixel * a.channels + group * z.group_channels + tap.channel);
        }
        store(job.patches, pack * N, values);
    }
};

template <int N> struct SumPatches {
    Patching job;
    ConvSizes z;

    GM_DEVICE void operator()(int pack) const {
        const gm_conv &a = job.conv;
        const Position at(pack * N, a.rows.extent, a.columns.extent, a.channels);
        const int group = at.channel / z.group_channels, channel = at.channel % z.group_channels;
        const Span rows = windows_over(a.rows, at.y), columns = windows_over(a.columns, at.x);
        Pack<N> sum{};
        for (int oy = rows.begin; oy < rows.end; ++oy)
            for (int ox = columns.begin; ox < columns.end; ++ox) {
                const int patch = ((at.image * a.rows.count + oy) * a.columns.count + ox) * a.groups + group;
                const int y = tap_at(a.rows, oy, at.y), x = tap_at(a.columns, ox, at.x);
                if (y < 0 || x < 0) continue;
                const int tap = y * a.columns.size + x;
                const auto values = load<N>(job.patches, patch * z.depth + tap * z.group_channels + channel);
                unrolled<N>([&](int k) { sum[k] += values[k]; });
            }
        store(job.image, pack * N, sum);
    }
};

template <int N> struct Reframe {
    Reframing job;

    GM_DEVICE void operator()(int pack) const {
        const Box &from = job.source_box, &to = job.target_box;
        const Position at(pack * N, to.height, to.width, job.channels);
        const int y = at.y + to.top - from.top, x = at.x + to.left - from.left;
        Pack<N> values{};
        if (y >= 0 && y < from.height && x >= 0 && x < from.width)
            values = load<N>(job.source, ((at.image * from.height + y) * from.width + x) * job.channels + at.channel);
        store(job.target, pack * N, values);
    }
};

template <int N> struct Finish {
    Finishing job;

    GM_DEVICE void operator()(int pack) const {
        auto values = load<N>(job.source, pack * N);
        const auto bias = job.bias ? load<N>(job.bias, pack * N % job.bias_size) : Pack<N>{};
        unrolled<N>([&](int k) { values[k] = job.relu ? rectify(values[k] + bias[k]) : values[k] + bias[k]; });
        store(job.target, pack * N, values);
    }
};

}  // namespace

void gather_patches(const Patching &job, int cases, cudaStream_t stream) {
    const ConvSizes z(job.conv);
    const int64_t values = int64_t(cases) * z.modules * job.conv.groups * z.depth;
    launch_packs<GatherPatches>(stream, values, z.group_channels, job, z);
}

void sum_patches(const Patching &job, int cases, cudaStream_t stream) {
    const ConvSizes z(job.conv);
    launch_packs<SumPatches>(stream, values_in(job.conv.x, cases), z.group_channels, job, z);
}

void reframe(const Reframing &job, int cases, cudaStream_t stream) {
    const int64_t pixels = int64_t(cases) * job.target_box.height * job.target_box.width;
    launch_packs<Reframe>(stream, pixels * job.channels, job.channels, job);
}

void finish(const Finishing &job, int64_t values, cudaStream_t stream) {
    launch_packs<Finish>(stream, values, job.bias ? job.bias_size : values, job);
}

}  // namespace gm::cuda
