// Times a kernel as a step would run it.
#pragma once

#include "cuda/kernel.h"
#include "runtime/api.h"

namespace gm::cuda {

// The seconds of one launch: see gm_trial.
double time_kernel(const Kernel &kernel, const Work &work, const gm_trial &trial);

}  // namespace gm::cuda
