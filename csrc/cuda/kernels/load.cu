// Loads a pixel to a thread, which spares 8-bit images the detour through the planar order.
#include "cuda/kernels/pack.h"
#include "ops/transfer.h"

namespace gm::cuda {
namespace {

constexpr int kMostChannels = 4;

struct LoadPixel {
    gm_transfer a;
    Slice s;

    GM_DEVICE void operator()(int pixel) const {
        // Only the batch says what kind of feed this is, and one graph serves all batches.
        const gm_feed &feed = s.run->batch.feeds[a.port];
        if (feed.values || feed.dims != a.x.size || feed.channels != a.channels) {
            for (int c = 0; c < a.channels; ++c) Load::run(a, s, pixel * a.channels + c);
            return;
        }
        const Position at(pixel, feed.crop_height, feed.crop_width, 1);
        const int n = s.run->batch.order[s.place(at.image)];
        if (feed.sizes || feed.colours || feed.blends) {
            for (int c = 0; c < a.channels; ++c)
                store<1>(s(a.x), pixel * a.channels + c, {{feed_pixel(feed, n, at.y, at.x, c)}});
            return;
        }
        Pack<kMostChannels> values;  // all read before any is written, so that the reads overlap
        unrolled<kMostChannels>([&](int c) {
            values[c] = c < a.channels ? finished(feed, n, at.y, at.x, c, unresized_pixel(feed, n, at.y, at.x, c)) : 0;
        });
        unrolled<kMostChannels>([&](int c) {
            if (c < a.channels) store<1>(s(a.x), pixel * a.channels + c, {{values[c]}});
        });
    }
};

}  // namespace

MaybeKernel make_load_kernel(const gm_op &op, int cases) {
    const gm_transfer &a = op.args.transfer;
    if (op.kind != GM_OP_LOAD || a.start != 0 || a.channels > kMostChannels) return {};
    return thread_per_item<LoadPixel>("pixels", a, values_in(a.x, cases) / a.channels);
}

}  // namespace gm::cuda
