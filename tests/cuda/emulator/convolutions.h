// What the stand-in for cuDNN computes.
#pragma once

#include <array>

#include "ops/slice.h"

namespace emulator {

// The channels are innermost, and there are no gaps. Filters are images too.
struct Images {
    gm::View data;
    int64_t count, channels, height, width;
};

struct Convolution {
    Images x, w, y;
    gm::View bias;
    std::array<int64_t, 2> padding, stride, dilation;  // down, and across
    bool tf32;
};

void convolve(const Convolution &c);
void input_gradient(const Convolution &c);
void weight_gradient(const Convolution &c);

}  // namespace emulator
