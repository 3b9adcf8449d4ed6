#include <cstdio>
#include <iomanip>
#include <sstream>

#include "cuda/cards.h"
#include "cuda/kernel.h"
#include "cuda/program.h"

namespace gm::cuda {
namespace {

constexpr int kBf16Capability = 80;  // and TF32's

// The choice holds for the calling thread, which is this engine's alone.
Card open_card(const gm_settings &settings) {
    const Card card = choose_card(settings);
    check(cudaSetDevice(card.number), ("opening GPU " + std::to_string(card.number)).c_str());
    return card;
}

std::string identity_of(const Card &card) {
    cudaDeviceProp properties;
    int driver;
    check(cudaGetDeviceProperties(&properties, card.number), "reading a GPU's properties");
    check(cudaDriverGetVersion(&driver), "reading the driver's version");
    std::ostringstream text;
    text << std::hex << std::setfill('0');
    for (const char byte : properties.uuid.bytes) text << std::setw(2) << int(uint8_t(byte));
    text << std::dec << ", sm_" << card.capability << ", CUDA " << driver << ", cuDNN " << Cudnn::version()
         << ", cuBLASLt " << Cublas::version();
    return text.str();
}

class CudaDevice final : public Device, StateCopies {
public:
    explicit CudaDevice(const gm_settings &settings)
        : card_(open_card(settings)), machine_{card_.number, settings.plain != 0, settings.profile != 0} {
        machine_.cursor.reserve(machine_.heap, sizeof(Cursor));
    }

    gm_device describe() const override {
        const bool bf16 = card_.capability >= kBf16Capability;
        gm_device device{{}, {}, card_.number, bf16, bf16, true, true, bf16, {}, total_memory()};
        snprintf(device.name, sizeof device.name, "%s", card_.name.c_str());
        snprintf(device.identity, sizeof device.identity, "%s", identity_of(card_).c_str());
        return device;
    }

    bool runs_fp16() const override { return true; }

    void join(const Ranks &ranks) override { machine_.nccl.emplace(ranks); }

    void allocate_state(int64_t bytes) override {
        machine_.state.reserve(machine_.heap, bytes);
        machine_.state_bytes = bytes;
        if (bytes) check(cudaMemsetAsync(machine_.state.data(), 0, bytes, machine_.main()), "clearing the state");
        synchronize(machine_.main());
    }

    void write_state(int64_t offset, const void *source, int64_t bytes) override {
        upload(machine_.state.data() + offset, source, bytes, machine_.main());
    }

    void read_state(int64_t offset, void *target, int64_t bytes) override {
        synchronize(machine_.main());
        machine_.downloads.download(target, machine_.state.data() + offset, bytes);
    }

    std::unique_ptr<Program> compile(const gm_program &program) override { return make_program(program, machine_); }

    StateCopies &state_copies() override { return *this; }

private:
    void read(const char *source, void *target, int64_t bytes) override {
        synchronize(machine_.state_copied);
        machine_.downloads.download(target, source, bytes);
    }

    void restore(const char *state) override {
        copy(machine_.state.data(), state, machine_.state_bytes, machine_.main());
        synchronize(machine_.main());
    }

    const Card card_;
    Machine machine_;
};

}  // namespace
}  // namespace gm::cuda

std::unique_ptr<gm::Device> gm::open_device(const gm_settings &settings) {
    return std::make_unique<cuda::CudaDevice>(settings);
}
