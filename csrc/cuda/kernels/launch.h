// The only code that knows of threads and blocks. A kernel is a body, a struct with its arguments and operator().
// Kernels start through a function, not <<<>>>, so that a C++ compiler can build this file for the tests' emulator.
#pragma once

#include "cuda/handles.h"
#include "ops/slice.h"

#define GM_DEVICE __device__ __forceinline__
#define GM_UNROLL _Pragma("unroll")
#define GM_UNROLL_4 _Pragma("unroll 4")
#define GM_UNROLL_8 _Pragma("unroll 8")

namespace gm::cuda {

constexpr int kBlockThreads = 256, kWarpThreads = 32;

// For a positive base. Its error is a few parts in a million.
GM_DEVICE float quick_power(float base, float exponent) { return __powf(base, exponent); }

// Reads past the multiprocessor's own cache, which may not know what another block of this launch has written.
GM_DEVICE float fresh(const float *value) { return __ldcg(value); }

// A block of whole warps that works on one item. All its threads must make the same calls.
struct Team {
    GM_DEVICE int place() const { return int(threadIdx.x); }
    GM_DEVICE void wait() const { __syncthreads(); }

    // Whether this is the last of so many teams to come here with that ticket, which is then 0 again. If so, it sees
    // what they have all written, through `fresh`.
    GM_DEVICE bool is_last(unsigned *ticket, int teams) const {
        __shared__ bool last;
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) last = atomicInc(ticket, unsigned(teams - 1)) == unsigned(teams - 1);
        __syncthreads();
        __threadfence();
        return last;
    }

    template <class Call> GM_DEVICE void each(int count, Call call) const {
        for (unsigned k = threadIdx.x; k < unsigned(count); k += blockDim.x) call(int(k));
    }

    template <class Call> GM_DEVICE void once(Call call) const {
        if (threadIdx.x == 0) call();
    }

    // Calls done(item, the sum of term(item, 0) .. term(item, count - 1)) once for each item, with a warp for each.
    template <class Term, class Done> GM_DEVICE void sum_each(int items, int count, Term term, Done done) const {
        const int lane = place() % kWarpThreads;
        for (int item = place() / kWarpThreads; item < items; item += blockDim.x / kWarpThreads) {
            float sum = 0;
            GM_UNROLL_4
            for (int k = lane; k < count; k += kWarpThreads) sum += term(item, k);
            for (int distance = kWarpThreads / 2; distance > 0; distance /= 2)
                sum += __shfl_xor_sync(0xffffffff, sum, distance);
            if (lane == 0) done(item, sum);
        }
    }

    // Joins term(0) .. term(count - 1) in an order that never varies, and gives every thread the same result.
    template <class T, class Term, class Join> GM_DEVICE T reduce(int count, T neutral, Term term, Join join) const {
        __shared__ T of_warp[kBlockThreads / kWarpThreads];
        T value = neutral;
        GM_UNROLL_4
        for (unsigned k = threadIdx.x; k < unsigned(count); k += blockDim.x) value = join(value, T(term(int(k))));
        for (int distance = kWarpThreads / 2; distance > 0; distance /= 2)
            value = join(value, __shfl_xor_sync(0xffffffff, value, distance));
        if (threadIdx.x % kWarpThreads == 0) of_warp[threadIdx.x / kWarpThreads] = value;
        __syncthreads();
        value = of_warp[0];
        for (unsigned warp = 1; warp < blockDim.x / kWarpThreads; ++warp) value = join(value, of_warp[warp]);
        __syncthreads();  // before the next reduction overwrites them
        return value;
    }
};

// Bodies index their own members, which without __grid_constant__ would make each thread copy them to its stack.
// Asking for only two blocks a multiprocessor keeps the compiler from spilling registers to fit more.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, 2) thread_kernel(int64_t count, const __grid_constant__ Body body) {
    const int64_t i = int64_t(blockIdx.x) * kBlockThreads + threadIdx.x;
    if (i < count) body(i);
}

// Without a least count of blocks, the assembler spills registers to fit as many as it can on a multiprocessor.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, 2) team_kernel(const __grid_constant__ Body body) {
    body(Team{}, int(blockIdx.x));
}

template <class... Arguments>
void start_kernel(void (*kernel)(Arguments...), unsigned blocks, unsigned threads, cudaStream_t stream,
                  const Arguments &...arguments) {
    const cudaLaunchConfig_t config{blocks, threads, 0, stream, nullptr, 0};
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// Calls body(i) for each i below `count`, each on a thread of its own.
template <class Body> void launch(cudaStream_t stream, int64_t count, const Body &body) {
    start_kernel(thread_kernel<Body>, unsigned(divide_up(count, kBlockThreads)), kBlockThreads, stream, count, body);
}

// Calls body(team, i) for each i below `count`, on a team that suits loops of about `length`.
template <class Body> void launch_teams(cudaStream_t stream, int count, int64_t length, const Body &body) {
    const auto threads = unsigned(lesser<int64_t>(round_up(length, kWarpThreads), kBlockThreads));
    start_kernel(team_kernel<Body>, unsigned(count), threads, stream, body);
}

}  // namespace gm::cuda
