#pragma once

#include <array>
#include <optional>

#include "cuda/memory.h"
#include "cuda/nccl.h"
#include "cuda/products/cudnn.h"
#include "cuda/products/matmul.h"
#include "cuda/schedule.h"

namespace gm::cuda {

// What all programs of an engine share. Only one runs at a time, and the GPU is idle between the engine's calls.
struct Machine {
    struct LaneState {
        Stream stream = make_stream();
        Event reached = make_event();
        Buffer scratch;
        Cudnn cudnn;  // one for each lane, since a handle has one stream
    };

    bool plain, profile;
    Heap heap{};
    Buffer state{}, work{}, cursor{};
    Buffer batch{};  // the feeds, tables and outputs of the batch under way
    Cublas cublas{};
    std::array<LaneState, kLanes> lanes{};
    std::optional<Nccl> nccl{};

    // Each step ends by joining the other lanes to this one.
    cudaStream_t main() const { return lanes[kMain].stream.get(); }
};

}  // namespace gm::cuda
