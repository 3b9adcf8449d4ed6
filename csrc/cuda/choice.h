// Lists each op's candidates, and makes a kernel of the first that takes it.
#pragma once

#include "cuda/join.h"
#include "cuda/machine.h"

namespace gm::cuda {

// What the steps of one program have in common.
struct Script {
    std::vector<gm_op> ops;
    std::vector<gm_stage> stages;  // of each op
    std::vector<gm_turn> turns;
    Buffer constants;
    int64_t work_bytes;
};

// As in gm_kernel. Left as it is, it stands for an op that an earlier op's kernel computes.
struct ChosenKernel : Kernel {
    int ops = 0, candidate = 0, candidates = 0;
    std::string trouble{};
};

// For so many cases of this rank's own. The last candidate takes only that op, and always gives a kernel.
Candidates list_candidates(const Script &script, int op, int cases, Machine &machine);
// Nothing also if a library refuses, which is added to `trouble`.
MaybeKernel try_to_make(const Candidate &candidate, std::string &trouble);
// A `first` past the end stands for the last.
ChosenKernel choose_kernel(const Script &script, int op, int cases, int first, Machine &machine);

}  // namespace gm::cuda
