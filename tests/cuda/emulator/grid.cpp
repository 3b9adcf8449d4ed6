// Runs a kernel: its blocks one at a time in a random order, and each block's threads on fibers.
//
// A random warp runs for as long as it can, its lanes in a random order, so that it gets as far ahead of the others
// as the barriers allow. A fiber runs one thread after another until one has to wait, so a kernel that never
// synchronises needs only one.
#include "grid.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "cards.h"
#include "fiber.h"
#include "instructions.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

// The kernels' __shared__ variables lie between these two: see emulator.mk.
extern thread_local char shared_memory_start, shared_memory_end;

namespace emulator {
namespace {

constexpr unsigned kMostThreads = 1024, kMostDepth = 64, kMostBlocksAcross = INT32_MAX, kMostBlocksDown = 65535;
constexpr size_t kUnaskedSharedBytes = 48 << 10;

uint32_t lowest_bits(int count) { return count >= 32 ? ~0u : (1u << count) - 1; }
uint64_t volume(dim3 size) { return uint64_t(size.x) * size.y * size.z; }

uint3 place_in(dim3 size, uint64_t i) {
    if (i < size.x) return {unsigned(i), 0, 0};
    return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
}

// The threads of the block that is running.
class Block {
public:
    // Gives what is wrong with the kernel's synchronisation, or null.
    const char *run(const std::function<void()> &code, int threads, uint64_t seed) {
        code_ = &code;
        random_ = seed;
        size_ = unfinished_ = threads;
        at_barrier_ = 0;
        has_waited_ = false;
        fault_ = nullptr;
        for (Warp &warp : warps_) warp.waiting = 0;
        make_all_ready();
        choose_thread();
        switch_to(idle_fiber());
        if (fault_) abandon_threads();
        return fault_;
    }

    bool has_waited() const { return has_waited_; }

    void barrier(int line) {
        if (at_barrier_ && line != barrier_line_) fail("the threads of a block wait at different barriers");
        barrier_line_ = line;
        fiber_of_thread() = running_;
        if (++at_barrier_ == size_) {
            at_barrier_ = 0;
            note_barrier();
            make_all_ready();
        }
        wait();
    }

    void warp_operation(unsigned mask, WarpOperation operation, void *operands) {
        Warp &warp = warps_[warp_];
        if (!(mask >> lane_ & 1)) fail("a lane is not in the mask of its own warp-wide operation");
        fiber_of_thread() = running_;
        warp.calls[lane_] = {mask, operation, operands};
        warp.waiting |= 1u << lane_;
        if ((warp.waiting & mask) == mask && warp.carry_out(mask, operation)) {
            warp.waiting &= ~mask;
            warp.ready |= mask;
        }
        wait();
    }

    void fail(const char *fault) {
        fault_ = fault;
        switch_to(host_);
    }

private:
    struct Warp {
        struct Call {
            unsigned mask;
            WarpOperation operation;
            void *operands;
        };

        // A bit for each lane: it can run; it is in a warp-wide operation.
        uint32_t ready, waiting;
        std::array<Call, kWarpLanes> calls;
        std::array<Fiber *, kWarpLanes> fibers;  // of the lanes that stopped part of the way

        // Not if some of the lanes are still in another operation.
        bool carry_out(unsigned mask, WarpOperation operation) const {
            WarpOperands operands{};
            for (int lane = 0; lane < kWarpLanes; ++lane) {
                if (!(mask >> lane & 1)) continue;
                if (calls[lane].mask != mask || calls[lane].operation != operation) return false;
                operands[lane] = calls[lane].operands;
            }
            operation(operands);
            return true;
        }
    };

    static void fiber_entry();

    // The first bit that is set, going round from a random place.
    int any_bit(uint32_t bits) {
        random_ = random_ * 6364136223846793005u + 1442695040888963407u;
        const int from = int(random_ >> 59);
        return (__builtin_ctz(bits >> from | bits << (-from & 31)) + from) & 31;
    }

    void make_all_ready() {
        const int count = (size_ + kWarpLanes - 1) / kWarpLanes;
        for (int w = 0; w < count; ++w) warps_[w].ready = lowest_bits(size_ - w * kWarpLanes);
        ready_warps_.resize(count);
        std::iota(ready_warps_.begin(), ready_warps_.end(), 0);
        choose_warp();
    }

    void choose_warp() {
        std::swap(ready_warps_[any_bit(~0u) % ready_warps_.size()], ready_warps_.back());
        warp_ = ready_warps_.back();
        ready_warps_.pop_back();
    }

    // False if none can run.
    bool choose_thread() {
        if (!warps_[warp_].ready) {
            if (ready_warps_.empty()) return false;
            choose_warp();
        }
        lane_ = any_bit(warps_[warp_].ready);
        warps_[warp_].ready &= ~(1u << lane_);
        threadIdx = place_in(blockDim, warp_ * kWarpLanes + lane_);
        return true;
    }

    Fiber *&fiber_of_thread() { return warps_[warp_].fibers[lane_]; }

    Fiber &idle_fiber() {
        if (idle_.empty()) return fibers_.emplace_back(fiber_entry);
        Fiber &fiber = *idle_.back();
        idle_.pop_back();
        return fiber;
    }

    void switch_to(Fiber &next) {
        if (&next != running_) std::exchange(running_, &next)->switch_to(next);
    }

    // An idle fiber is switched to when the chosen thread has not begun.
    [[noreturn]] void run_threads() {
        for (;;) {
            (*code_)();
            note_thread_end();
            --unfinished_;
            const bool goes_on = choose_thread();
            if (goes_on && !fiber_of_thread()) continue;
            if (!goes_on && unfinished_) fail_as_stuck();
            idle_.push_back(running_);
            switch_to(goes_on ? *std::exchange(fiber_of_thread(), nullptr) : host_);
        }
    }

    void wait() {
        has_waited_ = true;
        if (!choose_thread()) fail_as_stuck();
        switch_to(fiber_of_thread() ? *std::exchange(fiber_of_thread(), nullptr) : idle_fiber());
    }

    void fail_as_stuck() {
        const bool in_warp = std::any_of(warps_.begin(), warps_.end(), [](const Warp &warp) { return warp.waiting; });
        fail(in_warp ? "not every lane of its mask reaches a warp-wide operation"
                     : "not every thread of a block reaches a barrier");
    }

    void abandon_threads() {
        for (Warp &warp : warps_) warp = {};
        idle_.clear();
        for (Fiber &fiber : fibers_) {
            fiber.rewind();
            idle_.push_back(&fiber);
        }
    }

    const std::function<void()> *code_ = nullptr;
    uint64_t random_ = 0;
    int size_ = 0, unfinished_ = 0, at_barrier_ = 0, barrier_line_ = 0;
    bool has_waited_ = false;
    const char *fault_ = nullptr;

    std::array<Warp, kMostThreads / kWarpLanes> warps_{};
    std::vector<int> ready_warps_;  // but for the one that is running
    int warp_ = 0, lane_ = 0;

    std::deque<Fiber> fibers_;
    std::vector<Fiber *> idle_;
    Fiber host_, *running_ = &host_;
};

std::mutex block_mutex;
Block &block = *new Block;  // never destroyed, since an engine may still be running when the process exits

void Block::fiber_entry() { block.run_threads(); }

// With NaNs, so that reading it before it is written shows.
void spoil_shared_memory() {
    const auto start = reinterpret_cast<uintptr_t>(&shared_memory_start);
    memset(reinterpret_cast<void *>(start), 0xff, reinterpret_cast<uintptr_t>(&shared_memory_end) - start);
}

void run_grid(std::string_view name, const cudaLaunchConfig_t &config, const std::function<void()> &code) {
    const std::lock_guard lock(block_mutex);
    const dim3 blocks = config.gridDim, threads = config.blockDim;
    gridDim = blocks;
    blockDim = threads;
    std::vector<uint64_t> order(volume(blocks));
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random());
    spoil_shared_memory();
    for (uint64_t i : order) {
        blockIdx = place_in(blocks, i);
        begin_dynamic_shared_memory(config.dynamicSmemBytes, int(volume(threads)));
        if (const char *fault = block.run(code, int(volume(threads)), random()())) {
            fprintf(stderr, "In the emulated %.*s, %s\n", int(name.size()), name.data(), fault);
            return set_sticky_error(cudaErrorIllegalInstruction);
        }
        if (block.has_waited()) spoil_shared_memory();  // threads that never wait can share nothing
    }
}

// The dynamic shared memory that kernels have asked to be allowed.
thread_local std::map<const void *, size_t> allowed_bytes;

bool is_valid(const void *kernel, const cudaLaunchConfig_t &config) {
    const auto allowed = allowed_bytes.find(kernel);
    if (config.dynamicSmemBytes > (allowed == allowed_bytes.end() ? kUnaskedSharedBytes : allowed->second))
        return false;
    const dim3 blocks = config.gridDim, threads = config.blockDim;
    return volume(blocks) && blocks.x <= kMostBlocksAcross && std::max(blocks.y, blocks.z) <= kMostBlocksDown &&
           volume(threads) && volume(threads) <= kMostThreads && threads.z <= kMostDepth;
}

}  // namespace

cudaError_t launch_grid(std::string_view name, const void *kernel, const cudaLaunchConfig_t &config,
                        std::function<void()> thread) {
    if (!is_valid(kernel, config)) return report(cudaErrorInvalidConfiguration);
    return launch(name, config.stream, [=] { run_grid(name, config, thread); });
}

void fail(const char *fault) { block.fail(fault); }

void block_barrier(int line) { block.barrier(line); }

void warp_operation(unsigned mask, WarpOperation operation, void *operands) {
    block.warp_operation(mask, operation, operands);
}

}  // namespace emulator

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int bytes) {
    int card;
    cudaGetDevice(&card);
    const bool fits = size_t(bytes) <= emulator::cards().at(card).sharedMemPerBlockOptin;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || !fits)
        return emulator::report(cudaErrorInvalidValue);
    emulator::allowed_bytes[kernel] = bytes;
    return emulator::report();
}
