// Each group of each image is a product of matrices. It shares no code with the product's own gathering of patches.
#include "convolutions.h"

#include <algorithm>

#include "matrices.h"

namespace emulator {
namespace {

class Group {
public:
    Group(const Convolution &c, int64_t index)
        : c_(c), index_(index), filters_(c.w.count / count(c)), depth_(c.w.height * c.w.width * c.w.channels) {}

    static int64_t count(const Convolution &c) { return c.x.channels / c.w.channels; }

    // A row for each pixel of image n, or for each filter.
    Strided<gm::View> x(int64_t n) const { return pixels(c_.x, n, c_.w.channels); }
    Strided<gm::View> y(int64_t n) const { return pixels(c_.y, n, filters_); }
    Strided<gm::View> w() const { return {c_.w.data + index_ * filters_ * depth_, filters_, depth_, depth_, 1}; }
    gm::View bias() const { return c_.bias + index_ * filters_; }

    // A row for each output pixel, of the values that its window covers.
    Dense no_patches() const { return {c_.y.height * c_.y.width, depth_}; }

    Dense patches(int64_t n) const {
        const Dense image = widen(x(n), c_.tf32);
        Dense patches = no_patches();
        each_tap(patches, [&](int64_t pixel, float *tap) { std::copy_n(image.row(pixel), image.columns, tap); });
        return patches;
    }

    // Calls visit(pixel, its channels in a patch) for the taps that are not in the padding.
    template <class Visit> void each_tap(Dense &patches, Visit visit) const {
        const auto place = [&](int axis, int64_t window, int64_t tap) {
            return window * c_.stride[axis] + tap * c_.dilation[axis] - c_.padding[axis];
        };
        float *tap = patches.row(0);
        for (int64_t oy = 0; oy < c_.y.height; ++oy)
            for (int64_t ox = 0; ox < c_.y.width; ++ox)
                for (int64_t ky = 0; ky < c_.w.height; ++ky)
                    for (int64_t kx = 0; kx < c_.w.width; ++kx, tap += c_.w.channels) {
                        const int64_t y = place(0, oy, ky), x = place(1, ox, kx);
                        if (y >= 0 && y < c_.x.height && x >= 0 && x < c_.x.width) visit(y * c_.x.width + x, tap);
                    }
    }

private:
    Strided<gm::View> pixels(const Images &images, int64_t n, int64_t channels) const {
        const int64_t count = images.height * images.width;
        return {images.data + (n * count * images.channels + index_ * channels), count, channels, images.channels, 1};
    }

    const Convolution &c_;
    const int64_t index_, filters_, depth_;
};

}  // namespace

void convolve(const Convolution &c) {
    for (int64_t g = 0; g < Group::count(c); ++g) {
        const Group group(c, g);
        const Dense weights = widen(group.w().transposed(), c.tf32);
        const int64_t pixels = c.y.height * c.y.width;
        const Dense biases =
            c.bias ? widen({group.bias(), pixels, weights.columns, 0, 1}, false) : Dense{pixels, weights.columns};
        for (int64_t n = 0; n < c.x.count; ++n) {
            Dense sums = biases;
            add_product(group.patches(n).strided(), weights, sums);
            narrow(sums, group.y(n));
        }
    }
}

void input_gradient(const Convolution &c) {
    for (int64_t g = 0; g < Group::count(c); ++g) {
        const Group group(c, g);
        const Dense weights = widen(group.w(), c.tf32);
        for (int64_t n = 0; n < c.x.count; ++n) {
            Dense patches = group.no_patches(), image{c.x.height * c.x.width, c.w.channels};
            add_product(widen(group.y(n), c.tf32).strided(), weights, patches);
            group.each_tap(patches, [&](int64_t pixel, const float *tap) {
                for (int64_t k = 0; k < image.columns; ++k) image.row(pixel)[k] += tap[k];
            });
            narrow(image, group.x(n));
        }
    }
}

void weight_gradient(const Convolution &c) {
    for (int64_t g = 0; g < Group::count(c); ++g) {
        const Group group(c, g);
        Dense sums{group.w().rows, group.w().columns};
        for (int64_t n = 0; n < c.x.count; ++n)
            add_product(widen(group.y(n), c.tf32).strided().transposed(), group.patches(n), sums);
        narrow(sums, group.w());
    }
}

}  // namespace emulator
