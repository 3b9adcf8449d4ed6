// Loops over an engine's threads.
#pragma once

#include <atomic>
#include <vector>

#include "ops/slice.h"

namespace gm::cpu {

// One loop's work, cut into shares that do not wait for each other.
struct Loop {
    int shares;
    void (*run)(const void *body, int share) noexcept;
    const void *body;
};

// The threads of the caller's engine; or 1, within a loop.
int threads_at_hand();
// For at most that many shares. Returns when all have run.
void run_loop(const Loop &loop);

// Calls body(begin, end, worker) on a fixed share of 0 .. count - 1 for each thread of the team, so sums repeat.
// `least` items are worth waking a thread for.
template <class Body> void parallel_ranges(int64_t count, int64_t least, const Body &body) {
    const int workers = count < 2 * least ? 1 : int(lesser<int64_t>(threads_at_hand(), count / least));
    const auto share = [&](int worker) { body(count * worker / workers, count * (worker + 1) / workers, worker); };
    const auto run = [](const void *own, int worker) noexcept { (*static_cast<decltype(&share)>(own))(worker); };
    if (workers == 1) body(int64_t(0), count, 0);
    else run_loop({workers, run, &share});
}

// Calls body(i, worker) for items that each hold much work. Any thread may get any item, so no sum may go by `worker`.
// Each begins with the share that parallel_ranges would give it, which is likely to be in its cache. Then it helps
// the others, since cores differ in speed, by design or through their other work.
template <class Body> void parallel_for(int64_t count, const Body &body) {
    const int64_t shares = lesser<int64_t>(threads_at_hand(), count);
    if (shares <= 1) {
        for (int64_t i = 0; i < count; ++i) body(i, 0);
        return;
    }
    struct alignas(64) Taken {
        std::atomic<int64_t> items{0};
    };
    std::vector<Taken> taken(shares);
    parallel_ranges(shares, 1, [&](int64_t own, int64_t, int worker) {
        for (int64_t turn = 0; turn < shares; ++turn) {
            const int64_t share = (own + turn) % shares, begin = count * share / shares,
                          end = count * (share + 1) / shares;
            std::atomic<int64_t> &items = taken[share].items;
            while (begin + items.load(std::memory_order_relaxed) < end)
                if (const int64_t i = begin + items.fetch_add(1, std::memory_order_relaxed); i < end) body(i, worker);
        }
    });
}

}  // namespace gm::cpu
