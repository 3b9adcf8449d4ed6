// One value of a feed of 8-bit images.
#pragma once

#include "ops/checker.h"

namespace gm {

constexpr int kPlacementInts = 4, kSizeInts = 2, kBoxInts = 4, kBlendInts = 2 + kBoxInts;

GM_HD bool in_box(const int32_t *box, int y, int x) { return y >= box[0] && x >= box[1] && y < box[2] && x < box[3]; }

// The row or column that stands for `place`, or -1 for black.
GM_HD int within(int place, int side, int border) {
    if (place >= 0 && place < side) return place;
    if (border == GM_BORDER_ZEROS) return -1;
    return place < 0 ? -place : side - 2 - (place - side);
}

GM_HD float stored_pixel(const gm_feed &feed, int64_t image, int y, int x, int c) {
    const int row = within(y, feed.height, feed.border), column = within(x, feed.width, feed.border);
    if (row < 0 || column < 0) return 0;
    return feed.pixels[((image * feed.height + row) * feed.width + column) * feed.channels + c];
}

// The two of `from` pixels between whose centres that of pixel `place` of `to` lies.
struct Neighbours {
    int first, second;
    float weight;  // of the second

    GM_HD Neighbours(int place, int from, int to) {
        const float centre = greater((place + 0.5f) * (float(from) / to) - 0.5f, 0.0f);
        first = lesser(int(centre), from - 1);
        second = lesser(first + 1, from - 1);
        weight = centre - first;
    }
};

GM_HD float between(float first, float second, float weight) { return first + weight * (second - first); }

GM_HD float unresized_pixel(const gm_feed &feed, int64_t crop, int y, int x, int c) {
    const int32_t *p = feed.placements + kPlacementInts * crop;
    return stored_pixel(feed, p[0], p[1] + y, p[2] + (p[3] ? feed.crop_width - 1 - x : x), c);
}

GM_HD float resized_pixel(const gm_feed &feed, int64_t crop, int y, int x, int c) {
    const int32_t *p = feed.placements + kPlacementInts * crop, *size = feed.sizes + kSizeInts * crop;
    const Neighbours rows(y, size[0], feed.crop_height);
    const Neighbours columns(p[3] ? feed.crop_width - 1 - x : x, size[1], feed.crop_width);
    const auto down = [&](int column) {
        return between(stored_pixel(feed, p[0], p[1] + rows.first, p[2] + column, c),
                       stored_pixel(feed, p[0], p[1] + rows.second, p[2] + column, c), rows.weight);
    };
    return between(down(columns.first), down(columns.second), columns.weight);
}

// Channel c of a pixel whose channel k is `pixel(k)`.
template <class Pixel> GM_HD float recoloured(const float *map, int channels, int c, const Pixel &pixel) {
    const float *weights = map + int64_t(c) * (channels + 1);
    float sum = weights[channels];
    for (int k = 0; k < channels; ++k) sum += weights[k] * pixel(k);
    return lesser(greater(sum, 0.0f), 255.0f);
}

GM_HD const float *colour_map(const gm_feed &feed, int64_t crop) {
    return feed.colours + crop * feed.channels * (feed.channels + 1);
}

GM_HD float finished(const gm_feed &feed, int64_t crop, int y, int x, int c, float pixel) {
    if (feed.cutouts && in_box(feed.cutouts + kBoxInts * crop, y, x)) return 0;
    const float centred = pixel - feed.mean[(y * feed.crop_width + x) * feed.channels + c];
    return (feed.tint ? centred + feed.tint[crop * feed.channels + c] : centred) * feed.scale[c];
}

GM_HD float crop_value(const gm_feed &feed, int64_t crop, int y, int x, int c) {
    const auto pixel = [&](int k) {
        return feed.sizes ? resized_pixel(feed, crop, y, x, k) : unresized_pixel(feed, crop, y, x, k);
    };
    return finished(feed, crop, y, x, c,
                    feed.colours ? recoloured(colour_map(feed, crop), feed.channels, c, pixel) : pixel(c));
}

GM_HD float feed_pixel(const gm_feed &feed, int64_t n, int y, int x, int c) {
    if (!feed.blends) return crop_value(feed, n, y, x, c);
    const int32_t *blend = feed.blends + kBlendInts * n;
    const float own = crop_value(feed, blend[0], y, x, c);
    return in_box(blend + 2, y, x) ? between(own, crop_value(feed, blend[1], y, x, c), feed.opacities[n]) : own;
}

}  // namespace gm
