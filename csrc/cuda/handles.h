// The CUDA runtime's errors as exceptions, and its objects with owners.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "runtime/out_of_memory.h"

namespace gm::cuda {

inline void check(cudaError_t status, const char *doing) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the next launch would report it again
    const std::string text = std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status);
    if (status == cudaErrorMemoryAllocation) throw OutOfMemory(text);
    throw std::runtime_error(text);
}

template <auto destroy> struct Destroyer {
    template <class Handle> void operator()(Handle handle) const { destroy(handle); }
};
template <class Handle, auto destroy> using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline Stream make_stream() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
    return Stream(stream);
}

inline Event make_event(unsigned flags = cudaEventDisableTiming) {
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, flags), "making an event");
    return Event(event);
}

// A thread that waits for it sleeps, and leaves its core to the loading of the next batch.
inline Event make_sleepy_event() { return make_event(cudaEventDisableTiming | cudaEventBlockingSync); }

inline void record(const Event &event, cudaStream_t stream) {
    check(cudaEventRecord(event.get(), stream), "recording an event");
}

inline void wait_for(const Event &event, cudaStream_t stream) {
    check(cudaStreamWaitEvent(stream, event.get(), 0), "joining streams");
}

inline void synchronize(cudaStream_t stream) { check(cudaStreamSynchronize(stream), "running the net"); }

inline void synchronize(const Event &event) { check(cudaEventSynchronize(event.get()), "running the net"); }

// Both must have been reached.
inline double seconds_between(const Event &first, const Event &last) {
    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, first.get(), last.get()), "timing a kernel");
    return milliseconds / 1000.;
}

// Throws if something on the stream has failed so far.
inline void check_stream(cudaStream_t stream) {
    const cudaError_t status = cudaStreamQuery(stream);
    if (status != cudaErrorNotReady) check(status, "running the net");
}

inline void start_upload(void *target, const void *source, int64_t bytes, cudaStream_t stream) {
    if (bytes) check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream), "copying to the GPU");
}

// The source has been read by the time that this returns, which CUDA does not promise even of pageable memory.
inline void upload(void *target, const void *source, int64_t bytes, cudaStream_t stream) {
    start_upload(target, source, bytes, stream);
    synchronize(stream);
}

inline void copy(void *target, const void *source, int64_t bytes, cudaStream_t stream) {
    if (bytes) check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream), "copying");
}

// The target is complete only once the stream has been synchronised.
inline void download(void *target, const void *source, int64_t bytes, cudaStream_t stream) {
    if (bytes) check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream), "copying from the GPU");
}

}  // namespace gm::cuda
