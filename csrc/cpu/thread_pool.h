// An engine's threads. They are not OpenMP's, which stop spinning between loops once a process has more of them than
// cores: a second open engine would make one picture's many short loops three times as slow.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "cpu/parallel.h"

namespace gm::cpu {

// The thread that makes it leads it: that one starts each loop, and takes its first share.
class ThreadPool {
public:
    using Runner = void (*)(const Loop &, int threads);

    ThreadPool(int threads, bool flushes_denormals);
    ~ThreadPool();

    // The pool that this thread leads, or null.
    static ThreadPool *led();
    int threads() const { return int(seats_.size()); }
    void run(const Loop &loop);
    // From now on loops run on a library's threads, since ours would compete with those for the cores.
    void borrow(Runner runner);
    // A pool like this one that the caller leads, for a forked process.
    std::unique_ptr<ThreadPool> successor() const;

private:
    // Where one thread waits: first awake, since the next loop is seldom far off, and then asleep.
    struct Sleeper {
        template <class Ready> void wait(Ready ready);
        void wake();

        std::atomic<bool> asleep{false};
        std::mutex mutex;
        std::condition_variable woken;
    };

    enum State { kIdle, kOffered, kTaken, kDismissed };

    struct alignas(64) Seat {
        bool claim(State next);

        std::atomic<State> state{kIdle};
        Loop loop{};
        Sleeper sleeper;
        std::thread thread;
    };

    void serve(int number);
    void dismiss();

    std::vector<Seat> seats_;  // the first is the leader's
    const bool flushes_denormals_;
    Runner borrowed_ = nullptr;
};

}  // namespace gm::cpu
