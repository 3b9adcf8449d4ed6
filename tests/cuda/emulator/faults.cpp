// Planted faults and times. $EMULATED_FAULTS lists KIND:TARGET;KIND:TARGET, and $EMULATED_TIMES lists
// MICROSECONDS:TARGET in the same way. ../emulation.py explains them.
#include <sstream>

#include "emulator.h"

namespace {

using Job = std::function<void()>;
using Word = uint32_t;
using Words = std::vector<Word *>;

// The emulator does not know where a kernel's output is, so it looks for the words that the kernel changes.
Words changed_by(const Job &job) {
    const auto allocations = emulator::allocations();
    std::vector<std::vector<Word>> copies;
    for (const auto &[data, bytes] : allocations)
        copies.emplace_back(reinterpret_cast<Word *>(data), reinterpret_cast<Word *>(data) + bytes / sizeof(Word));
    job();
    Words changed;
    for (size_t i = 0; i < copies.size(); ++i) {
        Word *words = reinterpret_cast<Word *>(allocations[i].data);
        for (size_t k = 0; k < copies[i].size(); ++k)
            if (words[k] != copies[i][k]) changed.push_back(words + k);
    }
    return changed;
}

void swap_neighbours(const Words &words) {
    for (size_t i = 0; i + 1 < words.size(); ++i) {
        if (words[i] + 1 != words[i + 1]) continue;
        std::swap(*words[i], *words[i + 1]);
        ++i;
    }
}

// One in every 256 bytes, so that each output of the kernel gets some. All ones are a NaN in every type.
void plant_nans(const Words &words) {
    const auto line = [](const Word *word) { return reinterpret_cast<uintptr_t>(word) / 256; };
    for (size_t i = 0; i < words.size(); ++i)
        if (i == 0 || line(words[i]) != line(words[i - 1])) *words[i] = ~Word(0);
}

double planted_microseconds(std::string_view name) {
    std::istringstream times(emulator::setting("EMULATED_TIMES", ""));
    for (std::string time, target; getline(times, time, ':') && getline(times, target, ';');)
        if (name.find(target) != name.npos) return std::stod(time);
    return 0;
}

}  // namespace

bool emulator::has_fault(std::string_view kind, std::string_view name) {
    if (!getenv("EMULATED_FAULTS")) return false;
    std::istringstream faults(getenv("EMULATED_FAULTS"));
    for (std::string found, target; getline(faults, found, ':') && getline(faults, target, ';');)
        if (found == kind && name.find(target) != name.npos) return true;
    return false;
}

cudaError_t emulator::launch(std::string_view name, cudaStream_t stream, Job job) {
    if (has_sticky_error() || has_fault("launch", name)) return report(cudaErrorLaunchOutOfResources);
    // That kernel writes the places of a step's cases. Spoiling them would crash the process, not give wrong values.
    if (name.find("::Advance") == name.npos) {
        if (has_fault("index", name)) job = [job] { swap_neighbours(changed_by(job)); };
        if (has_fault("nan", name)) job = [job] { plant_nans(changed_by(job)); };
    }
    if (has_fault("idle", name)) job = [] {};
    if (has_fault("illegal", name)) job = [] { set_sticky_error(cudaErrorIllegalAddress); };
    if (const double time = planted_microseconds(name)) job = [=] { job(), context()->microseconds += time; };
    enqueue(stream, std::move(job), name);
    return cudaSuccess;
}
