// An op, made ready to run on the CPU.
//
// A team is the threads that share a slice of cases. In a tiled stage a team is whichever one thread takes up its
// cases; elsewhere all threads are one team. Kernels are written once for both, with parallel_for.
#pragma once

#include <omp.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "ops/slice.h"

namespace gm::cpu {

struct Teams {
    int count, threads;  // `threads` in each
    int max_cases;       // in one slice
    bool tiled = false;  // else a step is one slice
    bool steady = false;  // what begin() keeps lasts for many steps
};

struct Work : Slice {
    char *kept;     // this kernel's, from begin() to end()
    char *scratch;  // this team's, during run()
    int team;
};

class Kernel {
public:
    explicit Kernel(std::string name) : name(std::move(name)) {}
    virtual ~Kernel() = default;

    // Once a step, on all threads: pack weights, clear sums. For a steady op, only if its weights may have changed.
    virtual void begin(const Work &) {}
    // For each slice. In a tiled stage it must not throw.
    virtual void run(const Work &work) = 0;
    // Once a step, on all threads: add up the teams' sums.
    virtual void end(const Work &) {}

    std::string name;
    int64_t kept_bytes = 0, scratch_bytes = 0;
};

using KernelPtr = std::unique_ptr<Kernel>;

// Calls body(begin, end, worker) on a fixed share of 0 .. count - 1 for each thread of the team, so sums repeat.
// `least` items are worth waking a thread for.
template <class Body> void parallel_ranges(int64_t count, int64_t least, const Body &body) {
    if (omp_in_parallel() || count < 2 * least) return body(int64_t(0), count, 0);
    const int64_t useful = count / least;
#pragma omp parallel
    {
        const int64_t workers = lesser<int64_t>(omp_get_num_threads(), useful);
        const int worker = omp_get_thread_num();
        if (worker < workers) body(count * worker / workers, count * (worker + 1) / workers, worker);
    }
}

// Calls body(i, worker) for items that each hold much work. Any thread may get any item, so no sum may go by `worker`.
// Each begins with the share that parallel_ranges would give it, which is likely to be in its cache. Then it helps
// the others, since cores differ in speed, by design or through their other work.
template <class Body> void parallel_for(int64_t count, const Body &body) {
    const int64_t shares = omp_in_parallel() ? 1 : lesser<int64_t>(omp_get_max_threads(), count);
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

// A kernel that keeps nothing: body(work).
template <class Body> KernelPtr simple_kernel(const char *name, Body body) {
    struct Simple final : Kernel {
        Body body;
        Simple(const char *name, Body body) : Kernel(name), body(body) {}
        void run(const Work &work) override { body(work); }
    };
    return std::make_unique<Simple>(name, body);
}

// These give null for an op that they have nothing for.
using KernelMaker = KernelPtr (*)(const gm_op &, const Teams &);
KernelPtr make_library_kernel(const gm_op &op, const Teams &teams);

KernelPtr make_plain_kernel(const gm_op &op, const Teams &teams);

struct LibrarySupport {
    bool present, bf16, matrix_units;
};
LibrarySupport library_support();

}  // namespace gm::cpu
