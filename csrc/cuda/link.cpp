#include "cuda/link.h"

#include <algorithm>
#include <cstring>

namespace gm::cuda {
namespace {

constexpr int64_t kPieceBytes = 2 << 20;  // enough to hide the cost of a call, and little to keep from the system

}  // namespace

Link::Link() {
    for (Piece &piece : pieces_) {
        void *data;
        check(cudaMallocHost(&data, kPieceBytes), "pinning memory");
        piece.data.reset(static_cast<char *>(data));
    }
}

void Link::upload(char *target, const void *source, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (int64_t done = 0; done < bytes;) {
        if (filled_ == kPieceBytes) {
            record(pieces_[0].sent, stream_.get());
            std::swap(pieces_[0], pieces_[1]);
            synchronize(pieces_[0].sent);
            filled_ = 0;
        }
        const int64_t size = std::min(bytes - done, kPieceBytes - filled_);
        char *pinned = pieces_[0].data.get() + filled_;
        memcpy(pinned, static_cast<const char *>(source) + done, size);
        start_upload(target + done, pinned, size, stream_.get());
        done += size, filled_ += size;
    }
}

void Link::finish() {
    const std::lock_guard lock(mutex_);
    synchronize(stream_.get());
    filled_ = 0;
}

void Link::download(void *target, const char *source, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (int64_t done = 0; done < bytes; done += kPieceBytes) {
        const int64_t size = std::min(bytes - done, kPieceBytes);
        cuda::download(pieces_[0].data.get(), source + done, size, stream_.get());
        synchronize(stream_.get());
        memcpy(static_cast<char *>(target) + done, pieces_[0].data.get(), size);
    }
}

}  // namespace gm::cuda
