// The load op, for the part of some images that a block is about to convolve.
#pragma once

#include "cuda/tensor_cores/tiles.h"
#include "ops/transfer.h"

namespace gm::cuda {

// Rows and columns of an image that is `width` wide.
struct Region {
    Span rows, columns;
    int width;

    GM_DEVICE int pixels() const { return greater(rows.size(), 0) * greater(columns.size(), 0); }
    GM_DEVICE int y(int i) const { return rows.begin + int(unsigned(i) / unsigned(columns.size())); }
    GM_DEVICE int x(int i) const { return columns.begin + int(unsigned(i) % unsigned(columns.size())); }
};

// A crop that is only moved, mirrored, centred, tinted, scaled and cut out. A thread reads several pixels before it
// writes any, and takes no branch on the way, so that the reads overlap.
GM_DEVICE void load_plain_crop(const gm_feed &feed, int crop, const Region &region, View image) {
    constexpr int kAtOnce = 3;
    const int32_t *placement = feed.placements + kPlacementInts * crop;
    const int channels = feed.channels, height = feed.height, width = feed.width, border = feed.border;
    const int top = placement[1], left = placement[2] + (placement[3] ? region.width - 1 : 0);
    const int onward = placement[3] ? -1 : 1;
    const uint8_t *stored = feed.pixels + int64_t(placement[0]) * height * width * channels;
    const float *means = feed.mean;
    Pack<kMostCropChannels> tint, scale;
    int32_t cutout[kBoxInts];
    unrolled<kMostCropChannels>([&](int c) {
        tint[c] = c < channels && feed.tint ? feed.tint[int64_t(crop) * channels + c] : 0;
        scale[c] = c < channels ? feed.scale[c] : 0;
    });
    unrolled<kBoxInts>([&](int k) { cutout[k] = feed.cutouts ? feed.cutouts[kBoxInts * crop + k] : 0; });

    for (int first = ptx::thread(); first < region.pixels(); first += kAtOnce * blockDim.x) {
        uint8_t bytes[kAtOnce][kMostCropChannels];
        Pack<kMostCropChannels> mean[kAtOnce];
        int places[kAtOnce];
        bool is_cut[kAtOnce];
        unrolled<kAtOnce>([&](int k) {
            const int i = lesser<int>(first + k * blockDim.x, region.pixels() - 1), y = region.y(i), x = region.x(i);
            const int row = within(top + y, height, border), column = within(left + onward * x, width, border);
            const int64_t source = (int64_t(row) * width + column) * channels;
            places[k] = (y * region.width + x) * channels;
            is_cut[k] = in_box(cutout, y, x);
            unrolled<kMostCropChannels>([&](int c) {
                bytes[k][c] = c < channels && row >= 0 && column >= 0 ? stored[source + c] : 0;
                mean[k][c] = c < channels ? means[places[k] + c] : 0;
            });
        });
        unrolled<kAtOnce>([&](int k) {
            unrolled<kMostCropChannels>([&](int c) {
                const float value = is_cut[k] ? 0 : (bytes[k][c] - mean[k][c] + tint[c]) * scale[c];
                if (c < channels && int(first + k * blockDim.x) < region.pixels()) image.set(places[k] + c, value);
            });
        });
    }
}

// Only the batch says what kind of feed it has, and one graph serves all batches.
GM_DEVICE void load_region(const gm_transfer &a, const Slice &s, int image, const Region &region) {
    const gm_feed &feed = s.run->batch.feeds[a.port];
    const bool whole = feed.dims == a.x.size && feed.channels == a.channels && feed.crop_width == region.width;
    if (whole && !feed.values && !feed.sizes && !feed.colours && !feed.blends)
        return load_plain_crop(feed, s.run->batch.order[s.place(image)], region, s(a.x) + image * a.x.size);
    for (int value = ptx::thread(); value < region.pixels() * a.channels; value += blockDim.x) {
        const int i = value / a.channels, pixel = region.y(i) * region.width + region.x(i);
        Load::run(a, s, image * a.x.size + pixel * a.channels + value % a.channels);
    }
}

}  // namespace gm::cuda
