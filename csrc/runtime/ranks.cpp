#include "runtime/ranks.h"

#include <chrono>
#include <thread>
#include <utility>

#include "ops/checker.h"
#include "runtime/loaded.h"

namespace gm {
namespace {

using namespace std::chrono_literals;

// MPI promises tags up to this one.
constexpr int kLastTag = 32767;

void check_mpi(int status) {
    if (status) throw std::runtime_error("MPI failed with error " + std::to_string(status));
}

}  // namespace

int Ranks::Group::place_of(int rank) const {
    const auto found = std::find(members.begin(), members.end(), rank);
    return found == members.end() ? -1 : int(found - members.begin());
}

Ranks::Ranks(const gm_ranks &r)
    : rank_(r.rank), in_place_(r.in_place), sum_(r.sum), byte_(r.byte), int32_(r.int32), float32_(r.float32) {
    for (const gm_group *group = r.groups; group < r.groups + r.group_count; ++group)
        groups_.push_back({{group->members, group->members + group->size}, group->communicator});
    require(!groups_.empty() && groups_[0].place_of(rank_) == rank_, "the first group must be all ranks");
    const LoadedLibrary mpi(r.library, "start MPI first");
    mpi.find(iallreduce_, "MPI_Iallreduce");
    mpi.find(isend_, "MPI_Isend");
    mpi.find(irecv_, "MPI_Irecv");
    mpi.find(test_, "MPI_Test");
}

void Ranks::check(const gm_op &op, int max_cases) const {
    const gm_exchange &a = op.args.exchange;
    const auto check_end = [&](const gm_tensor &t, int group, int shares) {
        require(group >= 0 && size_t(group) < groups_.size() && groups_[group].members.size() == size_t(shares) &&
                    given(t) == (groups_[group].place_of(rank_) >= 0),
                "an exchange does not fit its group");
        require(!given(t) || !t.per_case || divide_up(max_cases, shares) * t.size * type_bytes(t.type) <= INT32_MAX,
                "a layer's output is too large to send between ranks; use a smaller --mini");
    };
    require(a.ticket >= 0 && a.ticket <= kLastTag, "there are too many exchanges");
    if (op.kind == GM_OP_AWAIT) return;
    check_end(a.x, a.senders, a.x_shares);
    if (op.kind == GM_OP_MOVE) check_end(a.y, a.receivers, a.y_shares);
    else require(given(a.x) && !a.x.per_case && a.x.type == GM_F32, "only a whole fp32 tensor is summed");
}

std::vector<Parcel> Ranks::parcels(const gm_exchange &a, int cases) const {
    const Group &senders = groups_[a.senders], &receivers = groups_[a.receivers];
    const gm_tensor &t = given(a.x) ? a.x : a.y;
    const int64_t row = t.size * type_bytes(t.type);
    std::vector<Parcel> result;
    for (int i = 0; i < a.x_shares; ++i)
        for (int j = 0; j < a.y_shares; ++j) {
            const int from = senders.members[i], to = receivers.members[j];
            if (from != rank_ && to != rank_) continue;
            if (!t.per_case) {
                if (i == greater(senders.place_of(to), 0)) result.push_back({from, to, 0, 0, row});
                continue;
            }
            const Span held = share_of(cases, i, a.x_shares), wanted = share_of(cases, j, a.y_shares);
            const Span both{greater(held.begin, wanted.begin), lesser(held.end, wanted.end)};
            if (both.size() > 0)
                result.push_back(
                    {from, to, (both.begin - held.begin) * row, (both.begin - wanted.begin) * row, both.size() * row});
        }
    return result;
}

Ranks::Request Ranks::start_sum(void *values, int64_t count, uintptr_t type, int group) const {
    Request request = 0;
    check_mpi(iallreduce_(in_place_, values, int(count), type, sum_, groups_[group].communicator, &request));
    return request;
}

Ranks::Request Ranks::start_sum(float *values, int64_t count, int group) const {
    return start_sum(values, count, float32_, group);
}

Ranks::Request Ranks::start_sum(int32_t *values, int64_t count, int group) const {
    return start_sum(values, count, int32_, group);
}

Ranks::Request Ranks::start_send(const void *source, int64_t bytes, int to, int tag) const {
    Request request = 0;
    check_mpi(isend_(source, int(bytes), byte_, to, tag, groups_[0].communicator, &request));
    return request;
}

Ranks::Request Ranks::start_receive(void *target, int64_t bytes, int from, int tag) const {
    Request request = 0;
    check_mpi(irecv_(target, int(bytes), byte_, from, tag, groups_[0].communicator, &request));
    return request;
}

bool Ranks::is_done(Request &request) const {
    int done;
    int64_t status[8];  // room for any MPI's
    check_mpi(test_(&request, &done, status));
    return done;
}

void Ranks::wait(Request request, const std::function<void()> &meanwhile) const {
    wait_until([&] {
        if (is_done(request)) return true;
        meanwhile();
        return false;
    });
}

void wait_until(const std::function<bool()> &is_done) {
    const auto start = std::chrono::steady_clock::now();
    while (!is_done()) {
        // Sleeping slows a transfer that is under way, so it is left for a rank that is long in coming.
        if (std::chrono::steady_clock::now() - start < 200ms) std::this_thread::yield();
        else std::this_thread::sleep_for(50us);
    }
}

bool Brake::stops(const std::function<void()> &meanwhile) {
    ++asked_;
    if (!ranks_) return wanted_;
    if (std::exchange(open_, false)) ranks_->wait(request_, meanwhile);
    if (votes_) return true;
    votes_ = wanted_;
    request_ = ranks_->start_sum(&votes_, 1, 0);
    open_ = true;
    return false;
}

void Brake::finish() {
    if (std::exchange(open_, false)) ranks_->wait(request_);
}

}  // namespace gm
