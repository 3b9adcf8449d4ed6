// Kernels that finish a library's product, and go on with the ops that follow it in its join.
#pragma once

#include "cuda/join.h"

namespace gm::cuda {

struct Tail {
    MaybeKernel kernel;
    int ops = 0;  // from the start of the join
};

// `map` takes the sums in its x to the result in its y: by its shift and ReLU, and by its moments if it has any.
// That is the result of the op before `first`, if there is one.
Tail pooling_tail(const Join &join, int first, gm_batch_norm map);
// For a neuron or a dropout as the second op.
Tail elementwise_tail(const Join &join, gm_batch_norm map);

}  // namespace gm::cuda
