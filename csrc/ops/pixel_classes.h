// Ops on images whose channels are classes. Each pixel is a piece of work.
#pragma once

#include "ops/checker.h"

namespace gm {

struct PixelSoftmaxBase {
    static constexpr auto args = &gm_args::pixel_softmax;

    static void check(const gm_pixel_softmax &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.result(a.y, a.x.size, true);
        require(a.classes >= 1 && a.x.size % a.classes == 0, "the classes do not divide the size");
    }
    static int64_t count(const gm_pixel_softmax &a, const Slice &s) { return s.count(a.x) / a.classes; }
};

struct PixelSoftmax : PixelSoftmaxBase {
    GM_HD static void run(const gm_pixel_softmax &a, const Slice &s, int64_t pixel) {
        const View x = s(a.x) + pixel * a.classes, y = s(a.y) + pixel * a.classes;
        float largest = x[0], sum = 0;
        for (int k = 1; k < a.classes; ++k) largest = greater(largest, x[k]);
        for (int k = 0; k < a.classes; ++k) sum += expf(x[k] - largest);
        const float log_sum = logf(sum);
        for (int k = 0; k < a.classes; ++k)
            y.set(k, a.logarithm ? x[k] - largest - log_sum : expf(x[k] - largest) / sum);
    }
};

struct PixelSoftmaxGrad : PixelSoftmaxBase {
    static void check(const gm_pixel_softmax &a, Checker &check) {
        PixelSoftmaxBase::check(a, check);
        check.like(a.dy, a.x);
    }

    GM_HD static void run(const gm_pixel_softmax &a, const Slice &s, int64_t pixel) {
        const int64_t first = pixel * a.classes;
        const View y = s(a.x) + first, dy = s(a.dy) + first, dx = s(a.y) + first;
        float sum = 0;
        for (int k = 0; k < a.classes; ++k) sum += a.logarithm ? dy[k] : y[k] * dy[k];
        for (int k = 0; k < a.classes; ++k) dx.set(k, a.logarithm ? dy[k] - expf(y[k]) * sum : y[k] * (dy[k] - sum));
    }
};

struct ByLabel {
    static constexpr auto args = &gm_args::by_label;

    static void check(const gm_by_label &a, Checker &check) {
        require(a.kind >= GM_BY_LABEL_OWN && a.kind <= GM_BY_LABEL_WRONG, "no such use of labels");
        const int64_t pixels = a.targets.size, values = check.product({pixels, a.classes});
        const bool spreads = a.kind == GM_BY_LABEL_SPREAD, keeps = a.kind == GM_BY_LABEL_KEPT;
        check.cases(a.targets, pixels);
        if (given(a.x) || keeps || a.kind == GM_BY_LABEL_WRONG) check.cases(a.x, spreads ? pixels : values);
        if (given(a.class_weights)) check.exact(a.class_weights, a.classes);
        check.result(a.y, spreads || keeps ? values : pixels, true);
    }
    static int64_t count(const gm_by_label &a, const Slice &s) { return s.count(a.targets); }

    // -1 for a pixel that does not count.
    GM_HD static int label_of(const gm_by_label &a, float target) {
        return target >= 0 && target < float(a.classes) && int(target) != a.ignored ? int(target) : -1;
    }

    // For the pixels from `begin` up to `end`.
    GM_HD static void run(const gm_by_label &a, View targets, View x, View weights, View y, int64_t begin, int64_t end) {
        const int classes = a.classes;
        for (int64_t pixel = begin; pixel < end; ++pixel) {
            const int label = label_of(a, targets[pixel]);
            const int64_t first = pixel * classes;
            const float weight = weights && label >= 0 ? weights[label] : 1;
            if (a.kind == GM_BY_LABEL_OWN) {
                y.set(pixel, label < 0 ? 0 : x ? weight * x[first + label] : weight);
            } else if (a.kind == GM_BY_LABEL_SPREAD) {
                const float value = x ? weight * x[pixel] : weight;
                for (int k = 0; k < classes; ++k) y.set(first + k, k == label ? value : 0);
            } else if (a.kind == GM_BY_LABEL_KEPT) {
                for (int k = 0; k < classes; ++k) y.set(first + k, label < 0 ? 0 : weight * x[first + k]);
            } else {
                int best = 0;
                for (int k = 1; k < classes; ++k) best = x[first + k] > x[first + best] ? k : best;
                y.set(pixel, label >= 0 && best != label ? weight : 0);
            }
        }
    }

    GM_HD static void run(const gm_by_label &a, const Slice &s, int64_t pixel) {
        run(a, s(a.targets), s(a.x), s(a.class_weights), s(a.y), pixel, pixel + 1);
    }
};

PixelSoftmax op_of(Kind<GM_OP_PIXEL_SOFTMAX>);
PixelSoftmaxGrad op_of(Kind<GM_OP_PIXEL_SOFTMAX_GRAD>);
ByLabel op_of(Kind<GM_OP_BY_LABEL>);

}  // namespace gm
