// Our own convolutions on tensor cores, for bf16 and fp16.
#pragma once

#include "cuda/kernel.h"
#include "cuda/tensor_cores/tilings.h"

namespace gm::cuda {

// Not in a build that is only for cards before 8.0.
bool has_tensor_core_kernels();

Kernel make_image_kernel(const FusedConv &fused, const ImageTiling &tiling, const Capacity &card);
Kernel make_weight_kernel(const FusedConv &fused, const WeightTiling &tiling, const Capacity &card);
// Only for a layer whose weights each meet one pixel of a case.
MaybeKernel make_updating_kernel(const FusedConv &fused, const Capacity &card);

}  // namespace gm::cuda
