// Nothing that passes these can make a kernel touch memory that is not its own.
#pragma once

#include "ops/checker.h"
#include "runtime/ranks.h"

namespace gm {

Demands validate_program(const gm_program &program, int64_t state_bytes, const Ranks *ranks);
void validate_batch(const gm_batch &batch, const Demands &demands, int max_cases);

}  // namespace gm
