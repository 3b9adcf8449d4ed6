// cuDNN, fenced in: only cudnn.cpp sees its headers, which are slow to compile.
#pragma once

#include <functional>
#include <optional>

#include "cuda/handles.h"
#include "runtime/api.h"

struct cudnnContext;

namespace gm::cuda {

// Padded alike at both ends. There are as many outputs as fit.
struct PaddedAxis {
    int extent, size, stride, padding, dilation;

    int reach() const { return (size - 1) * dilation + 1; }
    int outputs() const { return (extent + 2 * padding - reach()) / stride + 1; }
};

// Laid out as gm_conv's tensors are.
struct Convolution {
    int kind;  // GM_OP_CONV, or one of its gradients
    int cases, channels, filters, groups;
    PaddedAxis rows, columns;
    int factor_type, result_type;
    bool bias, relu;  // the bias is fp32, one for each filter
};

struct ConvolutionPlan {
    struct Pointers {
        void *x, *w, *y, *bias, *workspace;
    };

    std::string name;
    int64_t workspace_bytes;
    std::function<void(const Pointers &, cudaStream_t)> launch;
};

class Cudnn {
public:
    static int64_t version();  // of the library that was loaded: 91901 is 9.19.1

    // Nothing if no engine is precompiled, deterministic and precise enough. The plan does not outlive this object.
    std::optional<ConvolutionPlan> plan(const Convolution &convolution);

private:
    std::shared_ptr<cudnnContext> handle_;  // made on first use, which loads cuDNN's engines
};

}  // namespace gm::cuda
