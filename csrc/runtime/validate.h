// Nothing that passes these can make a kernel touch memory that is not its own.
#pragma once

#include "ops/checker.h"
#include "runtime/ranks.h"

namespace gm {

inline Room room_of(const gm_program &program, const gm_stage &stage, int64_t state_bytes) {
    return {{0, state_bytes, program.constant_bytes, program.work_bytes, program.tile_bytes},
            program.constants, program.max_cases, stage.tile, stage.shares};
}

Demands validate_program(const gm_program &program, int64_t state_bytes, const Ranks *ranks);
void validate_batch(const gm_batch &batch, const Demands &demands, int max_cases);

}  // namespace gm
