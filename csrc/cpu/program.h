#pragma once

#include <optional>
#include <vector>

#include "cpu/exchanges.h"
#include "cpu/kernel.h"
#include "cpu/memory.h"
#include "runtime/device.h"

namespace gm::cpu {

// What all programs of an engine share. Only one runs at a time.
struct Machine {
    int threads;
    bool profile;
    std::vector<KernelMaker> makers;  // the first that takes an op runs it; the plain kernel is the last resort
    Memory state, work, tiles, kept, scratch;
    std::optional<Exchanges> exchanges;
    // The program that ran last, unless the state or the arenas have been touched since. Only its packings are sound.
    const Program *undisturbed = nullptr;
};

std::unique_ptr<Program> make_program(const gm_program &program, Machine &machine);

}  // namespace gm::cpu
