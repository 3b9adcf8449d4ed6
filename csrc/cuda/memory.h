// The GPU's memory: buffers that grow, and what is kept in the room that they leave.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>

#include "cuda/handles.h"

namespace gm::cuda {

int64_t total_memory();

using Block = std::shared_ptr<char>;

// Any thread may use it. It keeps the blocks that it lends, and gives up those that nobody holds when room is needed.
class Heap {
public:
    explicit Heap(cudaStream_t steps) : steps_(steps) {}

    Block allocate(int64_t bytes);
    // Before a block that steps may be using is freed.
    void await_steps() const { synchronize(steps_); }
    // No block is made or freed while the result lives. Either may wait for the whole GPU, which a capture forbids.
    std::unique_lock<std::mutex> freeze() { return std::unique_lock(mutex_); }

    // The rest give null if there is no room to spare.
    Block spare(int64_t bytes);
    // The GPU's copy of pixels that never change. `fill` is called if it is new.
    Block resident(int64_t key, int64_t bytes, const std::function<void(char *)> &fill);
    // One that no other batch holds. If it is `needed`, room is made for it.
    Block for_batch(int64_t bytes, bool needed);
    // The same block each time, even if an earlier batch still holds it.
    Block for_state_copy(int64_t bytes);

private:
    struct Lent {
        Block block;
        int64_t bytes = 0;
    };

    Block make_room_for(int64_t bytes);
    Block grow(Lent &lent, int64_t bytes, bool needed);
    bool evict();

    const cudaStream_t steps_;
    std::mutex mutex_;
    std::array<Lent, 2> batches_;
    Lent state_copy_;
    std::map<std::pair<int64_t, int64_t>, Block> pixels_;  // by key and size
};

class Buffer {
public:
    char *data() const { return block_.get(); }
    int64_t bytes() const { return bytes_; }

    // Growing waits for the queued steps, and loses the contents even if it fails.
    void reserve(Heap &heap, int64_t bytes) {
        if (bytes <= bytes_) return;
        heap.await_steps();
        *this = {};
        block_ = heap.allocate(bytes);
        bytes_ = bytes;
    }

private:
    Block block_;
    int64_t bytes_ = 0;
};

}  // namespace gm::cuda
