#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <string>

#include "runtime/out_of_memory.h"

namespace gm::cpu {

// Zeroed pages, which cost nothing until they are touched.
class Memory {
public:
    Memory() = default;
    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;
    ~Memory() { release(); }

    char *data() const { return data_; }
    int64_t bytes() const { return bytes_; }

    // Growing loses the contents; failing to leaves them as they were.
    void reserve(int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__
        bytes += 4096;  // never opened, so that an overrun of the last tensor shows too: see fences.h
#endif
        if (bytes <= bytes_) return;
        void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED) throw OutOfMemory("out of memory for " + std::to_string(bytes >> 20) + " MiB");
#ifdef MADV_HUGEPAGE
        madvise(pages, bytes, MADV_HUGEPAGE);  // strided operands touch many pages at once
#endif
        release();
        data_ = static_cast<char *>(pages);
        bytes_ = bytes;
    }

    // Gives back the pages beyond the first `bytes`.
    void shrink(int64_t bytes) {
        const int64_t page = sysconf(_SC_PAGESIZE), kept = (bytes + page - 1) / page * page;
        if (kept < bytes_) munmap(data_ + kept, bytes_ - kept);
        bytes_ = bytes;
        if (!bytes) data_ = nullptr;
    }

private:
    void release() {
        if (data_) munmap(data_, bytes_);
    }

    char *data_ = nullptr;
    int64_t bytes_ = 0;
};

}  // namespace gm::cpu
