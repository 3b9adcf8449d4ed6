// cuDNN's convolutions. cudnn.cpp loads the library, and engines.cpp plans with it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "cuda/handles.h"
#include "ops/arguments.h"

struct cudnnContext;

namespace gm::cuda {

// Padded alike at both ends. There are as many outputs as fit.
struct PaddedAxis {
    int extent, size, stride, padding, dilation;

    int reach() const { return (size - 1) * dilation + 1; }
    int outputs() const { return (extent + 2 * padding - reach()) / stride + 1; }
};

// Laid out as gm_conv's tensors are, and summed in fp32. It has no ReLU: of the engines that fuse one, only the
// slowest promises to keep a NaN, and without that a diverged net could show a finite cost.
struct Convolution {
    int kind;  // GM_OP_CONV, or one of its gradients
    int cases, channels, filters, groups;
    PaddedAxis rows, columns;
    int factor_type, result_type;
    bool bias;  // one for each filter, in the factors' type
    bool tf32;  // fp32 factors may be rounded to TF32

    bool may_use_tensor_cores() const { return factor_type != GM_F32 || tf32; }
};

struct ConvolutionPlan {
    struct Pointers {
        void *x, *w, *y, *bias, *workspace;
    };

    int64_t engine;  // cuDNN's number for it
    bool tensor_cores;
    int64_t workspace_bytes;
    std::function<void(const Pointers &, cudaStream_t)> launch;
};

class Cudnn {
public:
    // Of the library that was loaded: 91901 is 9.19.1. It is 0 if a part of the library cannot be loaded.
    static int64_t version();

    Cudnn() = default;
    // For a card that is only described, in cuDNN's JSON. That needs no GPU, but the plans cannot be launched.
    explicit Cudnn(std::string described_card) : described_card_(std::move(described_card)) {}

    // Nothing if no engine is precompiled, deterministic and precise enough. Throws if cuDNN is broken.
    // A `rank` above 0 takes such an engine that many places after the first that works, if that one works too.
    // The plan does not outlive this object.
    std::optional<ConvolutionPlan> plan(const Convolution &convolution, int rank = 0);

private:
    struct Ranking;

    Ranking rank_engines(const Convolution &convolution) const;
    // Why a part of the library cannot be loaded; or empty.
    static std::string load();
    void start();

    std::string described_card_;
    bool started_ = false;
    std::shared_ptr<cudnnContext> handle_;
    std::map<std::vector<int>, std::shared_ptr<Ranking>> rankings_;  // kept, since making a plan takes milliseconds
};

}  // namespace gm::cuda
