// Has the real cuDNN plan for the card that $EMULATED_DESCRIPTION describes. Running a plan only leaves a launch.
#include <cudnn_graph.h>

#include "emulator.h"

namespace {

thread_local cudaStream_t stream;

}  // namespace

extern "C" {

cudnnStatus_t __real_cudnnBackendFinalize(cudnnBackendDescriptor_t);

cudnnStatus_t __wrap_cudnnCreate(cudnnHandle_t *handle) { return *handle = nullptr, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t __wrap_cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t, cudaStream_t next) { return stream = next, CUDNN_STATUS_SUCCESS; }

cudnnStatus_t __wrap_cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    static const cudnnBackendDescriptor_t card = [] {
        const std::string json = emulator::setting("EMULATED_DESCRIPTION", "");
        cudnnBackendDescriptor_t made;
        cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
        cudnnBackendSetAttribute(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json.size() + 1,
                                 json.c_str());
        __real_cudnnBackendFinalize(made);
        return made;
    }();
    // Only the heuristics have this attribute, and all other descriptors refuse it.
    cudnnBackendSetAttribute(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &card);
    return __real_cudnnBackendFinalize(descriptor);
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t, cudnnBackendDescriptor_t) {
    emulator::launch("cuDNN", stream, [] {});
    return CUDNN_STATUS_SUCCESS;
}
}
