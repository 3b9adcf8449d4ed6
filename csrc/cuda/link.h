// Copies between the host and the GPU through pinned memory, on a stream of their own, so they run beside the steps.
#pragma once

#include <array>
#include <mutex>

#include "cuda/handles.h"

namespace gm::cuda {

// Any thread may use it. No queued step may be using the GPU's side of a copy.
class Link {
public:
    Link();

    // The source has been read when this returns, and the target is complete after `finish`.
    void upload(char *target, const void *source, int64_t bytes);
    void finish();
    void download(void *target, const char *source, int64_t bytes);

private:
    struct Piece {
        Owned<char *, cudaFreeHost> data;
        Event sent = make_event();
    };

    std::mutex mutex_;
    std::array<Piece, 2> pieces_;  // the host fills one while the other is on its way
    Stream stream_ = make_stream();
    int64_t filled_ = 0;  // of the first
};

}  // namespace gm::cuda
