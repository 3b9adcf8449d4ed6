// Between a batch's planar matrices and the net's interleaved tensors.
#pragma once

#include "ops/checker.h"
#include "ops/crops.h"

namespace gm {

// Where value i of an interleaved case stands in the planar order, and the reverse.
GM_HD int to_planar(int i, int channels, int size) { return i % channels * (size / channels) + i / channels; }
GM_HD int from_planar(int i, int channels, int size) { return to_planar(i, size / channels, size); }

inline void check_interleaving(const gm_tensor &t, int channels) {
    require(channels >= 1 && t.size % channels == 0, "the channels do not divide the size");
}

struct Load {
    static constexpr auto args = &gm_args::transfer;

    static void check(const gm_transfer &a, Checker &check) {
        check.result(a.x, a.x.size, true);
        check_interleaving(a.x, a.channels);
        require(a.port >= 0 && a.start >= 0, "no such feed");
        int64_t &dims = check.demands.feed_dims[a.port];
        dims = std::max(dims, a.start + a.x.size);
    }
    static int64_t count(const gm_transfer &a, const Slice &s) { return s.count(a.x); }

    GM_HD static void run(const gm_transfer &a, const Slice &s, int64_t i) {
        const gm_feed &feed = s.run->batch.feeds[a.port];
        const int64_t n = s.run->batch.order[s.place(i / a.x.size)];
        const int d = a.start + to_planar(int(i % a.x.size), a.channels, int(a.x.size));
        if (feed.values) return s(a.x).set(i, feed.values[n * feed.dims + d]);
        const int row = d / feed.crop_width;
        s(a.x).set(i, feed_pixel(feed, n, row % feed.crop_height, d % feed.crop_width, row / feed.crop_height));
    }
};

struct Store {
    static constexpr auto args = &gm_args::transfer;

    static void check(const gm_transfer &a, Checker &check) {
        check.like(a.x, a.x);
        check_interleaving(a.x, a.channels);
        if (!a.x.per_case) check.untiled();
        require(a.port >= 0 && check.demands.outputs.emplace(a.port, a.x).second, "no such output, or it is taken");
    }
    static int64_t count(const gm_transfer &a, const Slice &s) { return s.count(a.x); }

    GM_HD static void run(const gm_transfer &a, const Slice &s, int64_t i) {
        const int64_t row = a.x.per_case ? s.place(i / a.x.size) : 0;
        const int d = to_planar(int(i % a.x.size), a.channels, int(a.x.size));
        s.run->batch.outputs[a.port].values[row * a.x.size + d] = s(a.x)[i];
    }
};

// The same planar values, interleaved for another channel count.
struct Reorder {
    static constexpr auto args = &gm_args::reorder;

    static void check(const gm_reorder &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.result(a.y, a.x.size, true);
        check_interleaving(a.x, a.x_channels);
        check_interleaving(a.y, a.y_channels);
    }
    static int64_t count(const gm_reorder &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_reorder &a, const Slice &s, int64_t i) {
        const int size = int(a.y.size), j = int(i % size);
        s(a.y).set(i, s(a.x)[i - j + from_planar(to_planar(j, a.y_channels, size), a.x_channels, size)]);
    }
};

Load op_of(Kind<GM_OP_LOAD>);
Store op_of(Kind<GM_OP_STORE>);
Reorder op_of(Kind<GM_OP_REORDER>);

}  // namespace gm
