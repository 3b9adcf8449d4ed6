// Ops on images whose channels are classes. These are often few, so a vector holds one class of several pixels.
#include "ops/pixel_classes.h"

#include "cpu/vector/functions.h"
#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {
namespace {

constexpr int kMostClasses = 256;

// The inner loops are over the lanes, whose count the compiler knows.
GM_INLINE void to_planes(Vec *planes, const float *pixels, int classes, int lanes) {
    for (int k = 0; k < classes; ++k) {
        Vec plane{};
        GM_UNROLL
        for (int i = 0; i < lanes; ++i) plane[i] = pixels[i * classes + k];
        planes[k] = plane;
    }
}

GM_INLINE void from_planes(float *pixels, const Vec *planes, int classes, int lanes) {
    for (int k = 0; k < classes; ++k) {
        const Vec plane = planes[k];
        GM_UNROLL
        for (int i = 0; i < lanes; ++i) pixels[i * classes + k] = plane[i];
    }
}

void softmax(Vec *x, int classes, bool wants_logarithm) {
    Vec largest = x[0], sum{};
    for (int k = 1; k < classes; ++k) largest = x[k] > largest ? x[k] : largest;
    for (int k = 0; k < classes; ++k) {
        const Vec below = x[k] - largest, power = below < -87 ? Vec{} : exponential(below);
        x[k] = wants_logarithm ? below : power;
        sum += power;
    }
    const Vec log_sum = logarithm(sum);
    for (int k = 0; k < classes; ++k) x[k] = wants_logarithm ? x[k] - log_sum : x[k] / sum;
}

// Replaces the outputs y by the gradient at the inputs.
void softmax_gradient(Vec *y, const Vec *dy, int classes, bool is_logarithm) {
    Vec sum{};
    for (int k = 0; k < classes; ++k) sum += is_logarithm ? dy[k] : y[k] * dy[k];
    for (int k = 0; k < classes; ++k) y[k] = is_logarithm ? dy[k] - exponential(y[k]) * sum : y[k] * (dy[k] - sum);
}

bool are_floats(std::initializer_list<gm_tensor> tensors) {
    return std::all_of(tensors.begin(), tensors.end(), [](const gm_tensor &t) { return t.type == GM_F32; });
}

// With the kind and the types known, the plain kernel's loop loses its tests; with two classes, its inner loop too.
template <int kKind, bool kTwoClasses = false> KernelPtr by_label_kernel(const gm_by_label &args) {
    if (!kTwoClasses && args.classes == 2) return by_label_kernel<kKind, true>(args);
    return simple_kernel("vector", [=](const Work &work) {
        const auto floats = [&](const gm_tensor &t) { return View{work(t).data, GM_F32}; };
        parallel_ranges(ByLabel::count(args, work), kLeastValues,
                        [&](int64_t begin, int64_t end, int) __attribute__((flatten)) {
                            gm_by_label a = args;
                            a.kind = kKind;
                            if (kTwoClasses) a.classes = 2;
                            ByLabel::run(a, floats(a.targets), floats(a.x), floats(a.class_weights), floats(a.y), begin,
                                         end);
                        });
    });
}

}  // namespace

KernelPtr make_pixel_softmax(int kind, const gm_pixel_softmax &a) {
    if (a.classes > kMostClasses || !are_floats({a.x, a.y, a.dy})) return nullptr;
    return simple_kernel("vector", [=](const Work &work) {
        parallel_vectors(PixelSoftmax::count(a, work), [&](int64_t pixel, int64_t lanes) GM_LAMBDA {
            Vec x[kMostClasses], dy[kMostClasses];
            const int64_t first = pixel * a.classes;
            to_planes(x, work(a.x).as<float>() + first, a.classes, int(lanes));
            if (kind == GM_OP_PIXEL_SOFTMAX) {
                softmax(x, a.classes, a.logarithm);
            } else {
                to_planes(dy, work(a.dy).as<float>() + first, a.classes, int(lanes));
                softmax_gradient(x, dy, a.classes, a.logarithm);
            }
            from_planes(work(a.y).as<float>() + first, x, a.classes, int(lanes));
        });
    });
}

KernelPtr make_by_label(const gm_by_label &a) {
    if (!are_floats({a.targets, a.x, a.y})) return nullptr;
    switch (a.kind) {
        case GM_BY_LABEL_OWN: return by_label_kernel<GM_BY_LABEL_OWN>(a);
        case GM_BY_LABEL_SPREAD: return by_label_kernel<GM_BY_LABEL_SPREAD>(a);
        case GM_BY_LABEL_KEPT: return by_label_kernel<GM_BY_LABEL_KEPT>(a);
        default: return by_label_kernel<GM_BY_LABEL_WRONG>(a);
    }
}

}  // namespace gm::cpu::GM_VECTORS
