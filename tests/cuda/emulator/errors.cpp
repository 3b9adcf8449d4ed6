// The runtime's two kinds of error: the last one, which is cleared by asking for it, and a sticky one, which stays.
#include <atomic>
#include <utility>

#include "emulator.h"

namespace {

thread_local cudaError_t last_error = cudaSuccess;
std::atomic<cudaError_t> sticky_error = cudaSuccess;

}  // namespace

cudaError_t emulator::report(cudaError_t status) {
    if (has_sticky_error()) return sticky_error;
    if (status != cudaSuccess) last_error = status;
    return status;
}

void emulator::set_sticky_error(cudaError_t error) { sticky_error = error; }
bool emulator::has_sticky_error() { return sticky_error != cudaSuccess; }

// On a card this takes a new process.
EMULATOR_EXPORT void emulator_clear_sticky_error() { sticky_error = cudaSuccess; }

cudaError_t cudaGetLastError() {
    return emulator::has_sticky_error() ? sticky_error.load() : std::exchange(last_error, cudaSuccess);
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
        case cudaErrorInvalidConfiguration: return "invalid configuration argument";
        case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
        case cudaErrorIllegalInstruction: return "an illegal instruction was encountered";
        case cudaErrorLaunchOutOfResources: return "too many resources requested for launch";
        case cudaErrorInvalidResourceHandle: return "invalid resource handle";
        case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
        case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
        default: return "an emulated error";
    }
}
