// The instructions of compute capability 8.0 that the convolutions are made of, and their dynamic shared memory.
// That is addressed in slots of 16 bytes or words of 4, and every access is made by whole warps.
// A C++ compiler gets these functions from the tests' emulator.
#pragma once

#include <algorithm>

#include "cuda/kernels/launch.h"

#ifdef __CUDACC__
namespace gm::cuda::ptx {

constexpr bool kCompiled = std::max({__CUDA_ARCH_LIST__}) >= 800;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kAvailable = false;  // older cards are offered none of these kernels
#else
constexpr bool kAvailable = true;
#endif

// threadIdx.x, read anew each time. Otherwise all that follows from it is hoisted out of a block's rounds, and spills.
GM_DEVICE unsigned thread() {
    unsigned number;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
    return number;
}

template <class T> GM_DEVICE T *shared() {
    extern __shared__ uint4 slots[];
    return reinterpret_cast<T *>(slots);
}

GM_DEVICE uint32_t shared_address(int slot) { return uint32_t(__cvta_generic_to_shared(shared<uint4>())) + 16 * slot; }

// `index` counts values of T.
template <class T> GM_DEVICE T read_shared(int index, bool wanted = true) { return wanted ? shared<T>()[index] : T{}; }
template <class T> GM_DEVICE void write_shared(int index, const T &value) { shared<T>()[index] = value; }

// Starts to fill a slot from global memory, or with zeros. Other threads may read it after a wait and a barrier.
GM_DEVICE void copy_async(int slot, const void *source, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(slot)),
                 "l"(__cvta_generic_to_global(source)), "r"(wanted ? 16 : 0)
                 : "memory");
}

GM_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four matrices of 8 x 8 values. Lane 8i + r names row r of matrix i.
template <bool kTransposed> GM_DEVICE void load_matrices(uint32_t (&to)[4], int slot) {
    if constexpr (kTransposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(slot))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(slot))
                     : "memory");
}

#define GM_MMA(type)                                                               \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
                 ".f32 "                                                           \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// sums += a * b, of 16 x 16 and 16 x 8 values.
template <bool kBf16> GM_DEVICE void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (kBf16) GM_MMA("bf16");
    else GM_MMA("f16");
}

#undef GM_MMA

// Marks a run of the two above, whose results nothing else reads before it ends. The emulator then stops a lane once.
template <class Run> GM_DEVICE void together(Run run) { run(); }

}  // namespace gm::cuda::ptx
#endif
