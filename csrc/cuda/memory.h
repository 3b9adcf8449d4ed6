// The GPU's memory: buffers that grow, and the pixels that are kept in what is left over.
#pragma once

#include <map>

#include "cuda/handles.h"

namespace gm::cuda {

int64_t total_memory();

using Block = std::shared_ptr<char>;

class Heap {
public:
    // Gives up kept pixels that nobody else holds until the block fits.
    Block allocate(int64_t bytes);
    // The GPU's copy of pixels that never change, uploaded if it is new. Null if there is no room to keep it.
    Block resident(int64_t key, const uint8_t *pixels, int64_t bytes, cudaStream_t stream);

private:
    bool evict();

    std::map<std::pair<int64_t, int64_t>, Block> kept_;  // by key and size
};

class Buffer {
public:
    char *data() const { return block_.get(); }

    // Growing loses the contents, even if it fails, so no queued work may be using them.
    void reserve(Heap &heap, int64_t bytes) {
        if (bytes <= bytes_) return;
        *this = {};
        block_ = heap.allocate(bytes);
        bytes_ = bytes;
    }

private:
    Block block_;
    int64_t bytes_ = 0;
};

}  // namespace gm::cuda
