// Small kernels and calls, most of them wrong on purpose, with which test_fibers.py tests the emulator itself.
#include <unistd.h>

#include <future>

#include "cuda/graph.h"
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
template <bool kTransposed, int kPitch, bool kWaits = true> GM_DEVICE float load_matrices() {
    EightHalves row{}, loaded;
    unrolled<8>([&](int i) { row.set(i, 8 * threadIdx.x + i); });
    ptx::write_shared(threadIdx.x, row);
    if (kWaits) __syncthreads();
    ptx::together([&] { ptx::load_matrices<kTransposed>(loaded.pairs, threadIdx.x * kPitch); });
    return loaded[blockIdx.x];
}

// Each letter is a step: copy, copy zeros, copy from a misaligned place, alter the source, wait, pass a barrier,
// store to the thread's own slot, and read its neighbour's.
template <char... kSteps> GM_DEVICE float in_steps() {
    FourFloats source[2] = {{{7, 7, 7, 7}}};
    float found = -1;
    for (const char step : {kSteps...}) {
        if (step == 'c' || step == 'z') ptx::copy_async(threadIdx.x, source, step == 'c');
        if (step == 'm') ptx::copy_async(threadIdx.x, source[0].values + 2, true);
        if (step == 'a') source[0].values[3] = 8;
        if (step == 'w') ptx::wait_for_copies();
        if (step == 'b') __syncthreads();
        if (step == 's') ptx::write_shared(threadIdx.x, source[0]);
        if (step == 'r') found = ptx::read_shared<float>(4 * (threadIdx.x ^ 1) + 3);
    }
    return found;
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
    {"ldmatrix without a barrier", load_matrices<false, 1, false>},
    {"copy", in_steps<'c', 'w', 'b', 'r'>},
    {"copy zeros", in_steps<'s', 'z', 'w', 'b', 'r'>},
    {"copy without waiting", in_steps<'c', 'b', 'r', 'b', 'w'>},
    {"copy with the barrier first", in_steps<'c', 'b', 'w', 'r'>},
    {"copy twice", in_steps<'c', 'c', 'w'>},
    {"copy and end", in_steps<'c'>},
    {"copy what changes", in_steps<'c', 'a', 'w'>},
    {"copy misaligned", in_steps<'m', 'w'>},
    {"store after a read", in_steps<'r', 's'>},
    {"words two apart", [] { return ptx::read_shared<float>(2 * threadIdx.x); }},
    {"one word for all", [] { return ptx::read_shared<float>(5); }},
    {"overrun", [] { return ptx::read_shared<float>(4 * kSharedSlots); }},
};

__global__ void probe_kernel(float *results, Probe probe) { results[blockIdx.x * blockDim.x + threadIdx.x] = probe(); }

void *allocate() {
    void *data;
    check(cudaMalloc(&data, 4), "allocating");
    return data;
}

void on_another_thread(const std::function<void()> &call) { std::async(std::launch::async, call).get(); }

void wait_for_captured_event(cudaStream_t stream) {
    const Event event = make_event();
    capture_graph(stream, [&] { record(event, stream); });
    synchronize(event);
}

void use_from_another_card(cudaStream_t stream) {
    cudaSetDevice(1);
    check(cudaMemsetAsync(allocate(), 0, 4, stream), "clearing");
}

// A system call says so where a plain read would crash.
void read_the_card_s_memory(cudaStream_t stream) {
    char *data = static_cast<char *>(allocate());
    check(cudaMemsetAsync(data, 0, 4, stream), "clearing");
    synchronize(stream);
    if (access(data, F_OK) && errno == EFAULT) throw std::runtime_error("out of reach");
}

using Call = void (*)(cudaStream_t);
const std::pair<std::string_view, Call> kCalls[] = {
    {"capture nothing", [](cudaStream_t s) { capture_graph(s, [] {}); }},
    {"allocate in a capture", [](cudaStream_t s) { capture_graph(s, allocate); }},
    {"free in a capture", [](cudaStream_t s) { capture_graph(s, [data = allocate()] { cudaFree(data); }); }},
    {"wait for another thread's capture",
     [](cudaStream_t s) { capture_graph(s, [=] { on_another_thread([=] { synchronize(s); }); }); }},
    {"wait for a captured event", wait_for_captured_event},
    {"use a stream from another card", use_from_another_card},
    {"read the card's memory", read_the_card_s_memory},
};

}  // namespace

// Gives the error's text, or null.
EMULATOR_EXPORT const char *run_probe(const char *name, unsigned blocks, unsigned threads, float *results) {
    static std::string error;
    try {
        const Stream stream = make_stream();
        const cudaLaunchConfig_t config{blocks, threads, 16 * kSharedSlots, stream.get(), nullptr, 0};
        for (const auto &[known, probe] : kProbes)
            if (known == name) check(cudaLaunchKernelEx(&config, probe_kernel, results, probe), "launching a kernel");
        for (const auto &[known, call] : kCalls)
            if (known == name) call(stream.get());
        synchronize(stream.get());
        return nullptr;
    } catch (const std::runtime_error &failure) {
        return (error = failure.what()).c_str();
    }
}

}  // namespace gm::cuda
