#pragma once

#include <array>
#include <optional>

#include "cuda/memory.h"
#include "cuda/nccl.h"
#include "cuda/products/cudnn.h"
#include "cuda/products/matmul.h"
#include "runtime/api.h"

namespace gm::cuda {

// What all programs of an engine share. Only one runs at a time, and the GPU is idle between the engine's calls.
struct Machine {
    struct StreamState {
        Stream handle = make_stream();
        Event reached = make_event();
        Buffer scratch;
        Cudnn cudnn;  // one for each, since a handle has one stream
    };

    bool plain, profile;
    Heap heap{};
    Buffer state{}, work{}, cursor{}, tickets{};
    Buffer batch{};  // the feeds, tables and outputs of the batch under way
    Cublas cublas{};
    std::array<StreamState, GM_STREAMS> streams{};
    std::optional<Nccl> nccl{};

    // Each step ends by joining the other streams to this one.
    cudaStream_t main() const { return streams[0].handle.get(); }
};

}  // namespace gm::cuda
