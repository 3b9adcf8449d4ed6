// cuDNN's backend API, in which everything is a descriptor with attributes. We call it directly, because NVIDIA's
// C++ frontend drops the statuses that tell a broken cuDNN from a convolution that it does not support.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <string>
#include <vector>

namespace gm::cuda {

// Thrown when a sound cuDNN cannot do what is described.
struct Unsupported {};

// These throw the cause and its cure.
[[noreturn]] void cudnn_is_broken(const std::string &cause);
void check(cudnnStatus_t status, const char *doing);

// Copies share the descriptor. It keeps alive those that it refers to.
class Descriptor {
public:
    using Name = cudnnBackendAttributeName_t;
    using Type = cudnnBackendAttributeType_t;

    explicit Descriptor(cudnnBackendDescriptorType_t type);

    cudnnBackendDescriptor_t get() const { return state_->descriptor; }

    template <class T> Descriptor &set(Name name, Type type, const std::vector<T> &values) {
        check(cudnnBackendSetAttribute(get(), name, type, values.size(), values.data()), "describing a convolution");
        return *this;
    }
    template <class T> Descriptor &set(Name name, Type type, T value) { return set(name, type, std::vector{value}); }
    Descriptor &set_integers(Name name, const std::vector<int64_t> &values) {
        return set(name, CUDNN_TYPE_INT64, values);
    }
    Descriptor &set_parts(Name name, const std::vector<Descriptor> &parts);
    // Ends the setting of attributes. May throw Unsupported.
    Descriptor &finalize();

    template <class T> std::vector<T> values(Name name, Type type) const {
        std::vector<T> found(count(name, type));
        found.resize(read(name, type, found.size(), found.data()));
        return found;
    }
    int64_t integer(Name name) const;
    // Has cuDNN fill in at most `most` descriptors of that type.
    std::vector<Descriptor> parts(Name name, cudnnBackendDescriptorType_t type, int64_t most) const;
    int64_t count(Name name, Type type) const { return read(name, type, 0, nullptr); }

private:
    struct State {
        cudnnBackendDescriptor_t descriptor = nullptr;
        std::vector<Descriptor> needed;

        ~State();
    };

    int64_t read(Name name, Type type, int64_t most, void *target) const;

    std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace gm::cuda
