// The sources in vector/ are compiled once for each instruction set; one is chosen when an engine opens.
#pragma once

#include "cpu/kernel.h"

namespace gm::cpu {

struct InstructionSet {
    const char *name;
    bool runs_here, pays;
    KernelMaker make_kernel;
};

// The one of that name, or for an empty name the fastest that this processor runs.
InstructionSet choose_instruction_set(const std::string &name);

// Denormal numbers are a hundred times slower on some processors, and a decaying momentum makes many.
void flush_denormals_on_this_thread();

}  // namespace gm::cpu
