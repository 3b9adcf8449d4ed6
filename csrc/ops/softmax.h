#pragma once

#include "ops/checker.h"

namespace gm {

struct SoftmaxBase {
    static constexpr auto args = &gm_args::softmax;

    static void check(const gm_softmax &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.result(a.y, a.x.size, true);
    }
    static int64_t count(const gm_softmax &, const Slice &s) { return s.cases; }
};

struct Softmax : SoftmaxBase {
    GM_HD static void run(const gm_softmax &a, const Slice &s, int64_t n) {
        const View x = s(a.x) + n * a.x.size, y = s(a.y) + n * a.x.size;
        float largest = x[0], sum = 0;
        for (int k = 1; k < a.x.size; ++k) largest = greater(largest, x[k]);
        for (int k = 0; k < a.x.size; ++k) sum += expf(x[k] - largest);
        for (int k = 0; k < a.x.size; ++k) y.set(k, expf(x[k] - largest) / sum);
    }
};

struct SoftmaxGrad : SoftmaxBase {
    static void check(const gm_softmax &a, Checker &check) {
        SoftmaxBase::check(a, check);
        check.like(a.dy, a.x);
    }

    GM_HD static void run(const gm_softmax &a, const Slice &s, int64_t n) {
        const View p = s(a.x) + n * a.x.size, dy = s(a.dy) + n * a.x.size, dx = s(a.y) + n * a.x.size;
        float expected = 0;
        for (int k = 0; k < a.x.size; ++k) expected += p[k] * dy[k];
        for (int k = 0; k < a.x.size; ++k) dx.set(k, p[k] * (dy[k] - expected));
    }
};

Softmax op_of(Kind<GM_OP_SOFTMAX>);
SoftmaxGrad op_of(Kind<GM_OP_SOFTMAX_GRAD>);

}  // namespace gm
