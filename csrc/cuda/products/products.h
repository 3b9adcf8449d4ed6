// The three conv ops, which are also fc and local, and the product of two arrays.
#pragma once

#include "cuda/join.h"
#include "cuda/products/cudnn.h"
#include "cuda/products/matmul.h"

namespace gm::cuda {

// Each gives nothing for an op that its library has nothing for, and throws if the library is broken.
// `rank` is the place among the library's choices, from 0 for the one that it expects to be fastest.
MaybeKernel make_cudnn_kernel(int kind, const gm_conv &a, int cases, Cudnn &cudnn, int rank = 0);
MaybeKernel make_patches_kernel(int kind, const gm_conv &a, int cases, Cublas &cublas, int rank = 0);
MaybeKernel make_matmul_kernel(const gm_matmul &a, Cublas &cublas, int rank = 0);

// For any of the three conv ops. Each takes one op.
Candidates library_candidates(int kind, const gm_conv &a, const Join &join);

// All that cuDNN is asked to do of an op. Nothing if the op is not for cuDNN.
std::optional<Convolution> convolution_for(int kind, const gm_conv &a, int cases);

// Each output pixel reads its own input pixel and no other, so the input is its own matrix of patches.
inline bool is_pointwise(const gm_conv &a) {
    const auto each_place = [](const gm_windows &w) {
        return w.size == 1 && w.start == 0 && w.count == w.extent && (w.stride == 1 || w.count == 1);
    };
    return each_place(a.rows) && each_place(a.columns);
}

}  // namespace gm::cuda
