#include "cuda/products/descriptor.h"

#include <stdexcept>

#include "runtime/out_of_memory.h"

namespace gm::cuda {
namespace {

// cuDNN files these under "not supported" too, but they are faults of the installation.
bool is_refusal(cudnnStatus_t status) {
    return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED &&
           status != CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
           status != CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART &&
           status != CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING &&
           status != CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
}

void check_support(cudnnStatus_t status) {
    if (is_refusal(status)) throw Unsupported();
    check(status, "planning a convolution");
}

std::string reinstalling() {
    const std::string release = std::to_string(CUDNN_MAJOR) + "." + std::to_string(CUDNN_MINOR);
    return "Run `pip install --force-reinstall --no-deps 'nvidia-cudnn-cu13==" + release +
           ".*'`, and take any other cuDNN off LD_LIBRARY_PATH";
}

}  // namespace

void cudnn_is_broken(const std::string &cause) {
    throw std::runtime_error("cuDNN is broken: " + cause + ". " + reinstalling());
}

void check(cudnnStatus_t status, const char *doing) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    char reasons[200] = "";
    cudnnGetLastErrorString(reasons, sizeof reasons);
    const std::string reason = std::string(reasons).substr(0, std::string(reasons).find('\n'));
    const std::string text = std::string("cuDNN failed while ") + doing + ": " + cudnnGetErrorString(status) +
                             (reason.empty() ? "" : " (" + reason + ")");
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        throw OutOfMemory(text);
    const bool old_driver = status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER;
    throw std::runtime_error(text + ". " + (old_driver ? "Update the NVIDIA driver" : reinstalling()));
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
    check(cudnnBackendCreateDescriptor(type, &state_->descriptor), "describing a convolution");
}

Descriptor::State::~State() {
    if (descriptor) cudnnBackendDestroyDescriptor(descriptor);
}

Descriptor &Descriptor::set_parts(Name name, const std::vector<Descriptor> &parts) {
    std::vector<cudnnBackendDescriptor_t> descriptors;
    for (const Descriptor &part : parts) descriptors.push_back(state_->needed.emplace_back(part).get());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, descriptors);
}

Descriptor &Descriptor::finalize() {
    check_support(cudnnBackendFinalize(get()));
    return *this;
}

int64_t Descriptor::read(Name name, Type type, int64_t most, void *target) const {
    int64_t found = 0;
    check_support(cudnnBackendGetAttribute(get(), name, type, most, &found, target));
    return found;
}

int64_t Descriptor::integer(Name name) const {
    int64_t value = 0;
    read(name, CUDNN_TYPE_INT64, 1, &value);
    return value;
}

std::vector<Descriptor> Descriptor::parts(Name name, cudnnBackendDescriptorType_t type, int64_t most) const {
    std::vector<Descriptor> made;
    std::vector<cudnnBackendDescriptor_t> descriptors;
    for (int64_t i = 0; i < most; ++i) {
        descriptors.push_back(made.emplace_back(type).get());
        made.back().state_->needed.push_back(*this);
    }
    if (most)
        made.erase(made.begin() + read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, descriptors.data()), made.end());
    return made;
}

}  // namespace gm::cuda
