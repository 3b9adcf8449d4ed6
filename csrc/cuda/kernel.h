// An op, made ready to run on the GPU for one case count.
#pragma once

#include <functional>
#include <optional>

#include "cuda/handles.h"
#include "ops/slice.h"

namespace gm::cuda {

constexpr int kTickets = 1024;

// The pointers are the GPU's.
struct Work : Slice {
    char *scratch;  // this kernel's while it runs
    cudaStream_t stream;
    unsigned *tickets;  // kTickets counters, which are 0 when it starts and must be left so: see Team::is_last
};

struct Kernel {
    std::string name;
    // Only queues work on the stream, the same at each call, so that it can be captured.
    std::function<void(const Work &)> launch;
    int64_t scratch_bytes = 0;
    int64_t repeated_bytes = 0;  // of the ops' tensors, that its launches read or write more than once between them

    // Gives the offset of that many more bytes of scratch memory.
    int64_t take_scratch(int64_t bytes) {
        const int64_t offset = scratch_bytes;
        scratch_bytes += round_up(bytes, 256);
        return offset;
    }
};

using MaybeKernel = std::optional<Kernel>;

inline int64_t values_in(const gm_tensor &t, int cases) { return t.per_case ? cases * t.size : t.size; }

// These give nothing for an op that they have nothing for. They index in 32 bits: see gm_turn.
MaybeKernel make_cross_norm_kernel(const gm_op &op, int cases);
MaybeKernel make_elementwise_kernel(const gm_op &op, int cases);
MaybeKernel make_load_kernel(const gm_op &op, int cases);
MaybeKernel make_row_kernel(const gm_op &op, int cases);

Kernel make_update_kernel(const gm_op &op);
Kernel make_plain_kernel(const gm_op &op);

class Nccl;
Kernel make_exchange_kernel(const gm_op &op, int cases, const Nccl &nccl);
// For a rank whose share of the step has no case.
Kernel make_caseless_kernel(const gm_op &op);

// Where a batch has got to, in the GPU's memory. Each step begins by advancing it, so its graph needs no arguments.
struct Cursor {
    Run run;
    int next_step;
};
void advance(Cursor *cursor, cudaStream_t stream);

}  // namespace gm::cuda
