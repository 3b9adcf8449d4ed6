#include <cstdio>
#include <cstring>

#include "cpu/instruction_sets.h"
#include "cpu/program.h"
#include "cpu/thread_pool.h"
#include "ops/checker.h"

namespace gm::cpu {
namespace {

constexpr int kMaxThreads = 1024;

class CpuDevice final : public Device {
public:
    explicit CpuDevice(const gm_settings &settings)
        : vectors_(choose_instruction_set({settings.vectors, strnlen(settings.vectors, sizeof settings.vectors)})),
          pool_(std::make_unique<ThreadPool>(settings.threads, !settings.denormals)) {
        machine_.threads = settings.threads;
        machine_.profile = settings.profile;
        if (!settings.plain) machine_.makers = {make_library_kernel, vectors_.make_kernel};
    }

    gm_device describe() const override {
        const LibrarySupport library = library_support();
        const bool bf16 = library.present ? library.bf16 : strstr(vectors_.name, "bf16") != nullptr;
        gm_device device{"CPU", {}, -1, bf16, library.matrix_units, library.present, false, false, {}, 0};
        snprintf(device.vectors, sizeof device.vectors, "%s", vectors_.name);
        return device;
    }

    bool runs_fp16() const override { return machine_.makers.empty(); }

    void join(const Ranks &ranks) override { machine_.exchanges.emplace(ranks); }

    void allocate_state(int64_t bytes) override { machine_.state.reserve(bytes); }

    void write_state(int64_t offset, const void *source, int64_t bytes) override {
        // Untouched pages read as zeros and take no memory, so a new net's momenta wait until the host's arrays are
        // freed.
        machine_.undisturbed = nullptr;
        char *target = machine_.state.data() + offset;
        if (!std::equal(target, target + bytes, static_cast<const char *>(source))) memcpy(target, source, bytes);
    }

    void read_state(int64_t offset, void *target, int64_t bytes) override {
        std::copy_n(machine_.state.data() + offset, bytes, static_cast<char *>(target));
    }

    std::unique_ptr<Program> compile(const gm_program &program) override { return make_program(program, machine_); }

    void follow_fork() override {
        std::unique_ptr<ThreadPool> own = pool_->successor();
        static_cast<void>(pool_.release());  // its threads cannot be joined here
        pool_ = std::move(own);
    }

private:
    InstructionSet vectors_;
    std::unique_ptr<ThreadPool> pool_;
    Machine machine_;
};

}  // namespace
}  // namespace gm::cpu

std::unique_ptr<gm::Device> gm::open_device(const gm_settings &settings) {
    require(settings.threads >= 1 && settings.threads <= cpu::kMaxThreads, "the thread count must be from 1 to 1024");
    return std::make_unique<cpu::CpuDevice>(settings);
}
