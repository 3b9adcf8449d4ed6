// A kernel's blocks, warps and threads, and the ways in which its threads wait for each other.
#pragma once

#include <array>

#include "emulator.h"

// Of the thread that is running. One kernel runs at a time in the whole process.
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

constexpr int kWarpLanes = 32;

// Checks the configuration, and enqueues `thread` for every thread of the grid. `name` must outlive the launch.
cudaError_t launch_grid(std::string_view name, const void *kernel, const cudaLaunchConfig_t &config,
                        std::function<void()> thread);

// Ends the running kernel with an error.
void fail(const char *fault);

// Waits until every thread of the block is at the barrier of that line.
void block_barrier(int line);

// An instruction that the lanes of a warp carry out together, such as a shuffle, a vote or a matrix product.
// Each lane of `mask` hands in its own operands. When all have, `operation` is called once, with those of each lane,
// and null for the lanes outside the mask.
using WarpOperands = std::array<void *, kWarpLanes>;
using WarpOperation = void (*)(const WarpOperands &);
void warp_operation(unsigned mask, WarpOperation operation, void *operands);

}  // namespace emulator
