// Chooses each op's kernel: the first, of its tiers, that takes it.
#pragma once

#include "cuda/kernel.h"
#include "cuda/machine.h"

namespace gm::cuda {

struct ChosenKernel : Kernel {
    int tier = GM_TIER_PLAIN;
    std::string trouble{};  // as in gm_kernel
};

ChosenKernel choose_kernel(const gm_op &op, const gm_turn &turn, int cases, int first_tier, Machine &machine);

}  // namespace gm::cuda
