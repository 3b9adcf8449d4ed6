#include "cpu/thread_pool.h"

#include <chrono>
#include <utility>

#include "cpu/instruction_sets.h"

namespace gm::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// A waiting thread keeps its core for the first, then lets others have it, and sleeps after the second. That outlasts
// Python's work between two predictions.
constexpr std::chrono::microseconds kKeepingTime{50}, kWakingTime{1000};
constexpr int kLooksBetweenClockReadings = 32;

thread_local ThreadPool *led_pool = nullptr;
thread_local bool within_loop = false;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

}  // namespace

template <class Ready> void ThreadPool::Sleeper::wait(Ready ready) {
    while (!ready()) {
        for (const auto start = Clock::now();;) {
            for (int look = 0; look < kLooksBetweenClockReadings; ++look, relax())
                if (ready()) return;
            const auto waited = Clock::now() - start;
            if (waited > kWakingTime) break;
            if (waited > kKeepingTime) std::this_thread::yield();
        }
        // Whoever makes it ready looks at the flag afterwards, so one of the two sees what the other wrote.
        std::unique_lock lock(mutex);
        asleep = true;
        woken.wait(lock, [&] { return !asleep || ready(); });
        asleep = false;
    }
}

void ThreadPool::Sleeper::wake() {
    if (!asleep) return;
    const std::lock_guard lock(mutex);
    asleep = false;
    woken.notify_one();
}

bool ThreadPool::Seat::claim(State next) {
    State offered = kOffered;
    return state == kOffered && state.compare_exchange_strong(offered, next);
}

ThreadPool::ThreadPool(int threads, bool flushes_denormals) : seats_(threads), flushes_denormals_(flushes_denormals) {
    if (flushes_denormals) flush_denormals_on_this_thread();
    try {
        for (int number = 1; number < threads; ++number) seats_[number].thread = std::thread([=] { serve(number); });
    } catch (const std::exception &error) {
        dismiss();
        throw std::runtime_error(std::to_string(threads) + " threads could not be started (" + error.what() +
                                 "); give a smaller --threads");
    }
    led_pool = this;
}

ThreadPool::~ThreadPool() {
    led_pool = nullptr;
    dismiss();
}

ThreadPool *ThreadPool::led() { return led_pool; }

void ThreadPool::dismiss() {
    for (Seat &seat : seats_) {
        seat.state = kDismissed;
        seat.sleeper.wake();
        if (seat.thread.joinable()) seat.thread.join();
    }
}

void ThreadPool::serve(int number) {
    if (flushes_denormals_) flush_denormals_on_this_thread();
    for (Seat &seat = seats_[number]; seat.state != kDismissed;) {
        seat.sleeper.wait([&] { return seat.state != kIdle; });
        if (!seat.claim(kTaken)) continue;
        seat.loop.run(seat.loop.body, number);
        seat.state = kIdle;
        seats_[0].sleeper.wake();
    }
}

void ThreadPool::run(const Loop &loop) {
    if (borrowed_) return borrowed_(loop, threads());
    for (int share = 1; share < loop.shares; ++share) {
        seats_[share].loop = loop;
        seats_[share].state.store(kOffered, std::memory_order_release);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int share = 1; share < loop.shares; ++share) seats_[share].sleeper.wake();
    loop.run(loop.body, 0);
    // A thread that is still asleep, or has lost its core, is not waited for.
    for (int share = 1; share < loop.shares; ++share)
        if (seats_[share].claim(kIdle)) loop.run(loop.body, share);
    for (int share = 1; share < loop.shares; ++share)
        seats_[0].sleeper.wait([&] { return seats_[share].state == kIdle; });
}

void ThreadPool::borrow(Runner runner) {
    if (std::exchange(borrowed_, runner)) return;
    const auto prepare = [](const void *flushes, int) noexcept {
        if (*static_cast<const bool *>(flushes)) flush_denormals_on_this_thread();
    };
    run({threads(), prepare, &flushes_denormals_});  // which also tells the library how many to keep
}

std::unique_ptr<ThreadPool> ThreadPool::successor() const {
    auto pool = std::make_unique<ThreadPool>(threads(), flushes_denormals_);
    if (borrowed_) pool->borrow(borrowed_);
    return pool;
}

int threads_at_hand() { return led_pool && !within_loop ? led_pool->threads() : 1; }

void run_loop(const Loop &loop) {
    within_loop = true;
    led_pool->run(loop);
    within_loop = false;
}

}  // namespace gm::cpu
