// Cards and their memory. A new block is full of NaNs and ends at a fence, and a freed one can never be touched again.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

#include "cards.h"
#include "ops/slice.h"

using emulator::cards;
using emulator::context;
using emulator::report;

namespace {

constexpr int64_t kPage = 4096;

using Mapping = emulator::Context::Mapping;
using Mappings = std::map<void *, Mapping>;

thread_local int current_card;
std::mutex counts_mutex;
std::map<std::string, int64_t> counts;

bool lies_in(const Mappings &blocks, const void *data, size_t bytes) {
    const std::lock_guard lock(context()->mutex);
    auto block = blocks.upper_bound(const_cast<void *>(data));
    if (block-- == blocks.begin()) return false;
    return static_cast<const char *>(data) + bytes <= static_cast<char *>(block->first) + block->second.bytes;
}

bool on_card(const void *data, size_t bytes) { return lies_in(context()->blocks, data, bytes); }

void *map(Mappings &blocks, size_t bytes) {
    const int64_t length = gm::round_up(bytes, kPage);
    char *start = static_cast<char *>(mmap(nullptr, length + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(start, length, PROT_READ | PROT_WRITE);
    void *data = start + length - gm::round_up(bytes, 256);
    const std::lock_guard lock(context()->mutex);
    blocks[data] = {start, length, int64_t(bytes)};
    return data;
}

cudaError_t unmap(Mappings &blocks, void *data) {
    if (const cudaError_t error = emulator::refuse_in_capture()) return error;
    const std::lock_guard lock(context()->mutex);
    const Mapping &mapping = blocks.at(data);
    mmap(mapping.start, mapping.length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    blocks.erase(data);
    return report();
}

}  // namespace

std::shared_ptr<emulator::Context> &emulator::context() {
    thread_local auto own = std::make_shared<Context>();
    return own;
}

void emulator::open_memory(bool is_open) {
    for (const auto &[data, mapping] : context()->blocks)
        mprotect(mapping.start, mapping.length, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void emulator::count(const std::string &what, int64_t amount) {
    const std::lock_guard lock(counts_mutex);
    counts[what] += amount;
}

EMULATOR_EXPORT int64_t emulator_count(const char *what) {
    const std::lock_guard lock(counts_mutex);
    return counts[what];
}

std::vector<emulator::Allocation> emulator::allocations() {
    std::vector<Allocation> found;
    for (const auto &[data, mapping] : context()->blocks) found.push_back({static_cast<char *>(data), mapping.bytes});
    return found;
}

cudaError_t cudaSetDevice(int number) { return current_card = number, report(); }
cudaError_t cudaGetDevice(int *number) { return *number = current_card, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *card, int i) { return *card = cards().at(i), cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = emulator::driver_version(), cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int i) {
    const cudaDeviceProp card = cards().at(i);
    switch (attribute) {
        case cudaDevAttrClockRate: return *value = 1500000, cudaSuccess;
        case cudaDevAttrComputeCapabilityMajor: return *value = card.major, cudaSuccess;
        case cudaDevAttrMultiProcessorCount: return *value = card.multiProcessorCount, cudaSuccess;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: return *value = int(card.sharedMemPerBlockOptin), cudaSuccess;
        default: return report(cudaErrorInvalidValue);
    }
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = int(cards().size());
    return emulator::refuses("version") ? cudaErrorInsufficientDriver : *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = *total = std::stoull(emulator::setting("EMULATED_MEMORY", "4000000000"));
    const std::lock_guard lock(context()->mutex);
    for (const auto &[data, mapping] : context()->blocks) *free -= std::min<size_t>(*free, mapping.bytes);
    return report();
}

cudaError_t cudaMalloc(void **data, size_t bytes) {
    size_t free, total;
    if (const cudaError_t error = cudaMemGetInfo(&free, &total)) return error;
    if (const cudaError_t error = emulator::refuse_in_capture()) return error;
    if (bytes > free) return report(cudaErrorMemoryAllocation);
    const std::lock_guard lock(context()->mutex);
    const Mapping &mapping = context()->blocks[ *data = map(context()->blocks, bytes)];
    if (!emulator::has_fault("idle", "memset")) memset(mapping.start, 0xff, mapping.length);
    mprotect(mapping.start, mapping.length, PROT_NONE);
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **data, size_t bytes) {
    if (const cudaError_t error = emulator::refuse_in_capture()) return error;
    return *data = map(context()->pinned, bytes), report();
}

cudaError_t cudaFree(void *data) { return unmap(context()->blocks, data); }
cudaError_t cudaFreeHost(void *data) { return unmap(context()->pinned, data); }

cudaError_t cudaMemsetAsync(void *target, int value, size_t bytes, cudaStream_t stream) {
    if (!on_card(target, bytes)) return report(cudaErrorInvalidValue);
    return emulator::launch("memset", stream, [=] { memset(target, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    const bool upload = kind == cudaMemcpyHostToDevice;
    if (on_card(source, bytes) == upload || on_card(target, bytes) == (kind == cudaMemcpyDeviceToHost))
        return report(cudaErrorInvalidValue);
    if (upload) emulator::count("uploaded", bytes);
    if (kind != cudaMemcpyDeviceToDevice && !lies_in(context()->pinned, upload ? source : target, bytes))
        emulator::count("unpinned", bytes);
    emulator::enqueue(stream, [=] { memcpy(target, source, bytes); });
    return report();
}
