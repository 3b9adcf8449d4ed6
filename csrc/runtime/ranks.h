// The other processes of a run: who they are, what each exchange sends to whom, and MPI.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "ops/slice.h"
#include "runtime/api.h"

namespace gm {

// Part of a move, as one rank sees it. The offsets are bytes into x and y.
struct Parcel {
    int from, to;
    int64_t x_offset, y_offset, bytes;
};

// MPI's own wait would spin, on a core that the awaited rank may need.
void wait_until(const std::function<bool()> &is_done);

class Ranks {
public:
    using Request = uintptr_t;  // wide enough for any MPI's handle

    struct Group {
        std::vector<int> members;
        uintptr_t communicator;

        int place_of(int rank) const;  // or -1
    };

    explicit Ranks(const gm_ranks &ranks);

    int rank() const { return rank_; }
    const std::vector<Group> &groups() const { return groups_; }

    // Throws unless the op's groups are there, and agree with its tensors.
    void check(const gm_op &op, int max_cases) const;
    // Those that this rank sends, receives or, where it is at both ends, copies.
    std::vector<Parcel> parcels(const gm_exchange &move, int cases) const;

    Request start_sum(float *values, int64_t count, int group) const;
    Request start_sum(int32_t *values, int64_t count, int group) const;
    Request start_send(const void *source, int64_t bytes, int to, int tag) const;
    Request start_receive(void *target, int64_t bytes, int from, int tag) const;
    // Also moves every other request along: MPI works only while it is called.
    bool is_done(Request &request) const;
    void wait(Request request, const std::function<void()> &meanwhile = [] {}) const;

private:
    Request start_sum(void *values, int64_t count, uintptr_t type, int group) const;

    int rank_;
    std::vector<Group> groups_;
    uintptr_t in_place_, sum_, byte_, int32_, float32_;
    int (*iallreduce_)(uintptr_t, void *, int, uintptr_t, uintptr_t, uintptr_t, Request *);
    int (*isend_)(const void *, int, uintptr_t, int, int, uintptr_t, Request *);
    int (*irecv_)(void *, int, uintptr_t, int, int, uintptr_t, Request *);
    int (*test_)(Request *, int *, void *);
};

// Says, before each step, whether the batch ends there. Ranks vote, and count a vote a step later, so none waits.
class Brake {
public:
    // `asked` counts the calls of `stops`.
    Brake(const std::atomic<bool> &wanted, std::atomic<int32_t> &asked, const Ranks *ranks)
        : wanted_(wanted), asked_(asked), ranks_(ranks) {}

    bool stops(const std::function<void()> &meanwhile = [] {});
    // After the last step.
    void finish();

private:
    const std::atomic<bool> &wanted_;
    std::atomic<int32_t> &asked_;
    const Ranks *ranks_;
    bool open_ = false;
    Ranks::Request request_ = 0;
    int32_t votes_ = 0;
};

}  // namespace gm
