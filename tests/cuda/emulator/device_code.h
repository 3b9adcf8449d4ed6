// What nvcc gives a .cu file, for a C++ compiler: emulator.mk includes this before each.
#pragma once

#include <cxxabi.h>

#include <cmath>
#include <cstring>
#include <tuple>
#include <typeinfo>
#include <utility>

#include "grid.h"
#include "instructions.h"

// CUDA's own headers already define __global__, __device__ and __forceinline__ for the host.
#undef __shared__
#undef __launch_bounds__
#define __shared__ static thread_local
#define __launch_bounds__(...)

// The C library declares this name too, so it cannot be a function.
#define __powf(base, exponent) exp2f((exponent) * log2f(base))

namespace emulator {

template <class T> struct Shuffle {
    T offered, received;
    int distance;

    // From a lane that takes no part, a card gives any value, and this a NaN.
    static void exchange(const WarpOperands &lanes) {
        for (int lane = 0; lane < kWarpLanes; ++lane) {
            auto *own = static_cast<Shuffle *>(lanes[lane]);
            if (!own) continue;
            const auto *other = static_cast<Shuffle *>(lanes[(lane ^ own->distance) % kWarpLanes]);
            if (other) own->received = other->offered;
            else memset(&own->received, 0xff, sizeof(T));
        }
    }
};

// Kernels go by the type of their last argument, which is the body.
template <class... Arguments> const std::string &kernel_name() {
    using Body = std::tuple_element_t<sizeof...(Arguments) - 1, std::tuple<Arguments...>>;
    static const std::string name =
        std::string("kernel ") + abi::__cxa_demangle(typeid(Body).name(), nullptr, nullptr, nullptr);
    return name;
}

}  // namespace emulator

inline void __syncthreads(int line = __builtin_LINE()) { emulator::block_barrier(line); }

// One thread runs at a time, and there is no cache.
inline void __threadfence() {}
inline float __ldcg(const float *value) { return *value; }
inline unsigned atomicInc(unsigned *counter, unsigned most) {
    return std::exchange(*counter, *counter >= most ? 0 : *counter + 1);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    emulator::Shuffle<T> shuffle{value, {}, distance};
    emulator::warp_operation(mask, shuffle.exchange, &shuffle);
    return shuffle.received;
}

template <class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Arguments...),
                               const Arguments &...arguments) {
    return emulator::launch_grid(emulator::kernel_name<Arguments...>(), reinterpret_cast<const void *>(kernel), *config,
                                 [=] { kernel(arguments...); });
}
