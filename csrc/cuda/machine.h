#pragma once

#include <array>
#include <optional>

#include "cuda/link.h"
#include "cuda/memory.h"
#include "cuda/nccl.h"
#include "cuda/products/cudnn.h"
#include "cuda/products/matmul.h"
#include "runtime/api.h"

namespace gm::cuda {

// What all programs of an engine share. The streams and buffers are for the one batch whose turn it is.
struct Machine {
    struct StreamState {
        Stream handle = make_stream();
        Event reached = make_event();
        Buffer scratch;
        Cudnn cudnn;  // one for each, since a handle has one stream
    };

    int card;
    bool plain, profile;
    std::array<StreamState, GM_STREAMS> streams{};
    Heap heap{main()};
    Buffer state{}, work{}, cursor{}, tickets{};
    int64_t state_bytes = 0;
    Event state_copied = make_sleepy_event();  // for the latest batch that ran ahead
    Link uploads{}, downloads{};
    Cublas cublas{};
    std::optional<Nccl> nccl{};

    // Each step ends by joining the other streams to this one.
    cudaStream_t main() const { return streams[0].handle.get(); }
};

}  // namespace gm::cuda
