// What csrc/cuda/tensor_cores/instructions.h gives nvcc, over the models in instructions.cpp.
#pragma once

#include "grid.h"

namespace emulator {

// One lane's part in ldmatrix or mma.sync.
struct MatrixInstruction {
    enum Kind { kLoad, kLoadTransposed, kMultiplyBf16, kMultiplyF16 } kind;
    int address;
    void *result;
    const uint32_t *a;
    uint32_t b[2];
};

// The instructions that a lane has met since it last stopped.
struct MatrixRun {
    int count = 0;
    MatrixInstruction instructions[10];
};

inline MatrixRun *open_run;
void carry_out(MatrixRun &run);

// These give the block's dynamic shared memory at that address, or null for a lane that takes no part.
const char *read_shared(int64_t address, int bytes, bool wanted);
char *write_shared(int64_t address, int bytes);
void copy_async(int64_t address, const void *source, int source_bytes);
void wait_for_copies();

// For the grid.
void begin_dynamic_shared_memory(size_t bytes, int threads);
void note_barrier();
void note_thread_end();

}  // namespace emulator

namespace gm::cuda::ptx {

constexpr bool kCompiled = true, kAvailable = true;

inline unsigned thread() { return threadIdx.x; }

template <class T> T read_shared(int index, bool wanted = true) {
    const char *place = emulator::read_shared(index * int64_t(sizeof(T)), sizeof(T), wanted);
    return place ? *reinterpret_cast<const T *>(place) : T{};
}

template <class T> void write_shared(int index, const T &value) {
    *reinterpret_cast<T *>(emulator::write_shared(index * int64_t(sizeof(T)), sizeof(T))) = value;
}

inline void copy_async(int slot, const void *source, bool wanted) {
    emulator::copy_async(16 * slot, source, 16 * wanted);
}
using emulator::wait_for_copies;

template <class Run> void together(Run code) {
    emulator::MatrixRun run;
    emulator::open_run = &run;
    code();
    emulator::open_run = nullptr;
    emulator::carry_out(run);
}

// These two trap outside `together`.
template <bool kTransposed> void load_matrices(uint32_t (&to)[4], int slot) {
    using Instruction = emulator::MatrixInstruction;
    const auto kind = kTransposed ? Instruction::kLoadTransposed : Instruction::kLoad;
    emulator::open_run->instructions[emulator::open_run->count++] = {kind, 16 * slot, to, nullptr, {}};
}

template <bool kBf16> void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    using Instruction = emulator::MatrixInstruction;
    const auto kind = kBf16 ? Instruction::kMultiplyBf16 : Instruction::kMultiplyF16;
    emulator::open_run->instructions[emulator::open_run->count++] = {kind, 0, sums, a, {b0, b1}};
}

}  // namespace gm::cuda::ptx
