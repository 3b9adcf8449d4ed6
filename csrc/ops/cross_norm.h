// Response normalisation across channels.
#pragma once

#include "ops/checker.h"

namespace gm {

struct CrossNormBase {
    static constexpr auto args = &gm_args::cross_norm;

    static void check(const gm_cross_norm &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.result(a.y, a.x.size, true);
        require(a.channels >= 1 && a.channels <= check.kMaxExtent && a.x.size % a.channels == 0,
                "the channels do not divide the size");
        require(a.size >= 1 && a.size <= 2 * a.channels + 1, "the window is out of range");
    }
    static int64_t count(const gm_cross_norm &a, const Slice &s) { return s.count(a.y); }

    // `size` channels that start `before` channels ahead of c; or c's block.
    GM_HD static Span around(const gm_cross_norm &a, int c, int before) {
        const int first = a.blocked ? c - c % a.size : c - before;
        return {greater(first, 0), lesser(first + a.size, a.channels)};
    }

    GM_HD static float denominator(const gm_cross_norm &a, View pixel, int c) {
        const Span window = around(a, c, a.size / 2);
        float squares = 0;
        for (int k = window.begin; k < window.end; ++k) squares += pixel[k] * pixel[k];
        return a.floor + a.scale * squares;
    }
};

struct CrossNorm : CrossNormBase {
    GM_HD static void run(const gm_cross_norm &a, const Slice &s, int64_t i) {
        const int c = int(i % a.channels);
        const View pixel = s(a.x) + (i - c);
        s(a.y).set(i, pixel[c] * powf(denominator(a, pixel, c), -a.power));
    }
};

struct CrossNormGrad : CrossNormBase {
    static void check(const gm_cross_norm &a, Checker &check) {
        CrossNormBase::check(a, check);
        check.like(a.dy, a.x);
    }

    GM_HD static void run(const gm_cross_norm &a, const Slice &s, int64_t i) {
        const int c = int(i % a.channels);
        const View pixel = s(a.x) + (i - c), dy = s(a.dy) + (i - c);
        const Span holders = around(a, c, (a.size - 1) / 2);  // the channels whose windows hold c
        float sum = 0;
        for (int k = holders.begin; k < holders.end; ++k)
            sum += dy[k] * pixel[k] * powf(denominator(a, pixel, k), -a.power - 1);
        s(a.y).set(i, dy[c] * powf(denominator(a, pixel, c), -a.power) - 2 * a.scale * a.power * pixel[c] * sum);
    }
};

CrossNorm op_of(Kind<GM_OP_CROSS_NORM>);
CrossNormGrad op_of(Kind<GM_OP_CROSS_NORM_GRAD>);

}  // namespace gm
