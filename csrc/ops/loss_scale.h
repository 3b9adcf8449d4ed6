// Dynamic loss scaling, which keeps small gradients within the range of fp16.
#pragma once

#include "ops/checker.h"

namespace gm {

struct Rescale {
    static constexpr auto args = &gm_args::rescale;

    static void check(const gm_rescale &a, Checker &check) {
        check.result(a.y, a.y.size, a.y.per_case);
        check.like(a.x, a.y);
        check.exact(a.factor, a.factor.size);
    }
    static int64_t count(const gm_rescale &a, const Slice &s) { return s.count(a.y); }

    GM_HD static float value(float x, float factor) { return factor == 0 ? 0 : x * factor; }
    GM_HD static void run(const gm_rescale &a, const Slice &s, int64_t i) {
        s(a.y).set(i, value(s(a.x)[i], s(a.factor)[0]));
    }
};

// The scale is halved after an overflow, and doubled after many steps without one. Powers of two round nothing.
struct AdjustScale {
    static constexpr auto args = &gm_args::adjust_scale;
    static constexpr float kSmallest = 0x1p-14f, kLargest = 0x1p24f, kStepsBeforeGrowth = 1000;

    static void check(const gm_adjust_scale &a, Checker &check) {
        check.untiled();
        check.exact(a.sum, 1);
        check.total(a.scale, 2);
        check.total(a.y, 1);
    }
    static int64_t count(const gm_adjust_scale &, const Slice &) { return 1; }

    GM_HD static void run(const gm_adjust_scale &a, const Slice &s, int64_t) {
        float &scale = s(a.scale).as<float>()[0], &steps = s(a.scale).as<float>()[1];
        // At the smallest scale the net has diverged. Its step is taken, so that this shows in the weights.
        const bool skipped = !(fabsf(s(a.sum)[0]) < INFINITY) && scale > kSmallest;
        s(a.y).set(0, skipped ? 0 : 1 / scale);
        steps += 1;
        if (!skipped && steps < kStepsBeforeGrowth) return;
        scale = skipped ? scale / 2 : lesser(scale * 2, kLargest);
        steps = 0;
    }
};

Rescale op_of(Kind<GM_OP_RESCALE>);
AdjustScale op_of(Kind<GM_OP_ADJUST_SCALE>);

}  // namespace gm
