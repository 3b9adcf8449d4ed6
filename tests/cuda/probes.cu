// Small kernels, most of them wrong on purpose, with which test_fibers.py tests the emulator itself.
#include "cuda/kernels/pack.h"

namespace gm::cuda {
namespace {

constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kSharedSlots = 256;

// Each thread gives its neighbour in the next warp a value, twice over, and keeps the sum of what it got.
template <bool kWaitsForWrites, bool kWaitsForReads> GM_DEVICE float pass_on() {
    __shared__ float values[kBlockThreads];
    float sum = 0;
    for (int round = 1; round <= 2; ++round) {
        values[(threadIdx.x + kWarpThreads) % blockDim.x] = float(round * threadIdx.x);
        if (kWaitsForWrites) __syncthreads();
        sum += values[threadIdx.x];
        if (kWaitsForReads) __syncthreads();
    }
    return sum;
}

// Only the first block writes.
GM_DEVICE float read_unwritten() {
    __shared__ float value;
    if (blockIdx.x == 0 && threadIdx.x == 0) value = 1;
    __syncthreads();
    return value;
}

GM_DEVICE float reduce_twice() {
    float sum = 0;
    for (int round = 1; round <= 2; ++round)
        sum += Team{}.reduce(1000, 0.0f, [=](int k) { return round * k; }, [](float a, float b) { return a + b; });
    return sum;
}

GM_DEVICE float take_turn() {
    static int turns = 0;
    return float(turns++);
}

GM_DEVICE float barrier_for_some() {
    if (threadIdx.x < kWarpThreads) __syncthreads();
    return 0;
}

GM_DEVICE float two_barriers() {
    if (threadIdx.x % 2) __syncthreads();
    else __syncthreads();
    return 0;
}

GM_DEVICE float shuffle(unsigned mask, int distance) { return __shfl_xor_sync(mask, float(threadIdx.x), distance); }
GM_DEVICE unsigned own_half() { return threadIdx.x % kWarpThreads < 16 ? 0xffff : 0xffff0000; }

// Block k gives sum k.
GM_DEVICE float multiply() {
    EightHalves a{}, b{};
    unrolled<8>([&](int i) { a.set(i, to_bf16(float((8 * threadIdx.x + i) % 13))); });
    unrolled<4>([&](int i) { b.set(i, to_bf16(float((4 * threadIdx.x + i) % 7))); });
    float sums[4] = {1, 1, 1, 1};
    ptx::together([&] { ptx::multiply_add<true>(sums, a.pairs, b.pairs[0], b.pairs[1]); });
    return sums[blockIdx.x];
}

// Each value is its place among all four matrices. Block k gives value k.
template <bool kTransposed, int kPitch> GM_DEVICE float load_matrices() {
    EightHalves row{}, loaded;
    unrolled<8>([&](int i) { row.set(i, 8 * threadIdx.x + i); });
    ptx::write_shared(threadIdx.x, row);
    ptx::together([&] { ptx::load_matrices<kTransposed>(loaded.pairs, threadIdx.x * kPitch); });
    return loaded[blockIdx.x];
}

template <bool kWaits> GM_DEVICE float copy() {
    const FourFloats source{{7, 7, 7, 7}};
    ptx::write_shared(threadIdx.x, source);
    ptx::copy_async(threadIdx.x, &source, true);
    if (kWaits) ptx::wait_for_copies();
    __syncthreads();
    return ptx::read_shared<float>(4 * threadIdx.x);
}

using Probe = float (*)();
const std::pair<std::string_view, Probe> kProbes[] = {
    {"place", [] { return float(threadIdx.x + 1000 * blockIdx.x); }},
    {"turn", take_turn},
    {"reduce", reduce_twice},
    {"both barriers", pass_on<true, true>},
    {"no barrier after writing", pass_on<false, true>},
    {"no barrier after reading", pass_on<true, false>},
    {"unwritten", read_unwritten},
    {"barrier for some", barrier_for_some},
    {"two barriers", two_barriers},
    {"shuffle", [] { return shuffle(kAllLanes, 5); }},
    {"shuffle in halves", [] { return shuffle(own_half(), 5); }},
    {"shuffle across halves", [] { return shuffle(own_half(), 16); }},
    {"shuffle for some", [] { return threadIdx.x % 2 ? shuffle(kAllLanes, 2) : 0; }},
    {"shuffle with two masks", [] { return shuffle(threadIdx.x % 2 ? kAllLanes : own_half(), 2); }},
    {"shuffle outside the mask", [] { return shuffle(1, 0); }},
    {"mma", multiply},
    {"ldmatrix", load_matrices<false, 1>},
    {"ldmatrix transposed", load_matrices<true, 1>},
    {"ldmatrix down a bank", load_matrices<false, 8>},
    {"copy", copy<true>},
    {"copy without waiting", copy<false>},
    {"words two apart", [] { return ptx::read_shared<float>(2 * threadIdx.x); }},
    {"one word for all", [] { return ptx::read_shared<float>(5); }},
    {"overrun", [] { return ptx::read_shared<float>(4 * kSharedSlots); }},
};

__global__ void probe_kernel(float *results, Probe probe) { results[blockIdx.x * blockDim.x + threadIdx.x] = probe(); }

}  // namespace

// Gives the error's text, or null.
EMULATOR_EXPORT const char *run_probe(const char *name, unsigned blocks, unsigned threads, float *results) {
    static std::string error;
    try {
        const Stream stream = make_stream();
        const cudaLaunchConfig_t config{blocks, threads, 16 * kSharedSlots, stream.get(), nullptr, 0};
        for (const auto &[known, probe] : kProbes)
            if (known == name) check(cudaLaunchKernelEx(&config, probe_kernel, results, probe), "launching a kernel");
        synchronize(stream.get());
        return nullptr;
    } catch (const std::runtime_error &failure) {
        return (error = failure.what()).c_str();
    }
}

}  // namespace gm::cuda
