#include "cuda/memory.h"

#include <algorithm>

#include "ops/slice.h"
#include "runtime/out_of_memory.h"

namespace gm::cuda {
namespace {

// What is merely kept leaves this share of the card free: the driver and the libraries allocate too, and cannot evict.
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

Block try_to_spare(int64_t bytes) {
    const Room left = room();
    return left.free - bytes >= left.total / kSpareShare ? try_allocate(bytes) : nullptr;
}

bool is_idle(const Block &block) { return block.use_count() == 1; }

}  // namespace

int64_t total_memory() { return room().total; }

Block Heap::allocate(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    return make_room_for(bytes);
}

Block Heap::make_room_for(int64_t bytes) {
    do {
        if (Block block = try_allocate(bytes)) return block;
    } while (evict());
    const Room left = room();
    throw OutOfMemory("the GPU is out of memory: " + std::to_string(divide_up(bytes, kMiB)) +
                      " MiB more are needed, and " + std::to_string(left.free / kMiB) + " of " +
                      std::to_string(left.total / kMiB) + " MiB are free");
}

Block Heap::spare(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    return try_to_spare(bytes);
}

// New pixels never replace kept ones: batches come round in a cycle, so each would be gone before its next turn.
Block Heap::resident(int64_t key, int64_t bytes, const std::function<void(char *)> &fill) {
    std::unique_lock lock(mutex_);
    if (const auto found = pixels_.find({key, bytes}); found != pixels_.end()) return found->second;
    const Block block = try_to_spare(bytes);
    if (!block) return nullptr;
    lock.unlock();
    fill(block.get());
    lock.lock();
    return pixels_[{key, bytes}] = block;
}

Block Heap::for_batch(int64_t bytes, bool needed) {
    const std::lock_guard lock(mutex_);
    const auto worth = [](const Lent &lent) { return lent.block.use_count() > 1 ? -1 : lent.bytes; };
    return grow(batches_[worth(batches_[1]) > worth(batches_[0])], bytes, needed);
}

Block Heap::for_state_copy(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    return grow(state_copy_, greater<int64_t>(bytes, 1), false);
}

Block Heap::grow(Lent &lent, int64_t bytes, bool needed) {
    if (bytes <= lent.bytes) return lent.block;
    lent = {};
    const Block block = needed ? make_room_for(bytes) : try_to_spare(bytes);
    if (block) lent = {block, bytes};
    return block;
}

bool Heap::evict() {
    for (Lent *lent : {&batches_[0], &batches_[1], &state_copy_})
        if (is_idle(lent->block)) return *lent = {}, true;
    // Keys rise with time, so the first is the likeliest to name an array that no longer exists.
    const auto idle = std::find_if(pixels_.begin(), pixels_.end(), [](auto &kept) { return is_idle(kept.second); });
    if (idle == pixels_.end()) return false;
    pixels_.erase(idle);
    return true;
}

}  // namespace gm::cuda
