#include "cuda/memory.h"

#include <algorithm>

#include "ops/slice.h"
#include "runtime/out_of_memory.h"

namespace gm::cuda {
namespace {

// Kept pixels leave this share of the card free: the driver and the libraries allocate too, and cannot evict.
constexpr int kSpareShare = 4;
constexpr int64_t kMiB = 1 << 20;

struct Room {
    int64_t free, total;
};

Room room() {
    size_t free, total;
    check(cudaMemGetInfo(&free, &total), "measuring the free memory");
    return {int64_t(free), int64_t(total)};
}

Block try_allocate(int64_t bytes) {
    void *data = nullptr;
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        return nullptr;
    }
    check(status, "allocating memory");
    return Block(static_cast<char *>(data), cudaFree);
}

}  // namespace

int64_t total_memory() { return room().total; }

Block Heap::allocate(int64_t bytes) {
    do {
        if (Block block = try_allocate(bytes)) return block;
    } while (evict());
    const Room left = room();
    throw OutOfMemory("the GPU is out of memory: " + std::to_string(divide_up(bytes, kMiB)) +
                      " MiB more are needed, and " + std::to_string(left.free / kMiB) + " of " +
                      std::to_string(left.total / kMiB) + " MiB are free");
}

// New pixels never replace kept ones: batches come round in a cycle, so each would be gone before its next turn.
Block Heap::resident(int64_t key, const uint8_t *pixels, int64_t bytes, cudaStream_t stream) {
    if (const auto found = kept_.find({key, bytes}); found != kept_.end()) return found->second;
    const Room left = room();
    const Block block = left.free - bytes >= left.total / kSpareShare ? try_allocate(bytes) : nullptr;
    if (!block) return nullptr;
    upload(block.get(), pixels, bytes, stream);
    return kept_[{key, bytes}] = block;
}

// Keys rise with time, so the first is the likeliest to name an array that no longer exists.
bool Heap::evict() {
    const auto idle = std::find_if(kept_.begin(), kept_.end(), [](auto &kept) { return kept.second.use_count() == 1; });
    if (idle == kept_.end()) return false;
    kept_.erase(idle);
    return true;
}

}  // namespace gm::cuda
