// A sum over a group of ranks, in which each adds up one part of the values, and hands that to the others.
//
// Open MPI's own sum in place goes up a tree and down again: its first rank adds everything, into memory that it
// takes afresh each time, and carries log2(ranks) times the bytes.
#pragma once

#include <algorithm>
#include <functional>

#include "cpu/kernel.h"
#include "runtime/ranks.h"

namespace gm::cpu {

class DividedSum {
public:
    // Few values are not worth a message to every rank, and a part's bytes must fit MPI's int.
    static bool suits(int64_t count, int ranks) {
        return count / ranks >= kLeastPart && divide_up(count, ranks) * int64_t(sizeof(float)) <= INT32_MAX;
    }

    DividedSum(const Ranks &ranks, const gm_exchange &a)
        : ranks_(ranks),
          members_(ranks.groups()[a.senders].members),
          size_(int(members_.size())),
          place_(ranks.groups()[a.senders].place_of(ranks.rank())),
          tag_(a.ticket),
          count_(a.x.size),
          terms_(new float[(size_ - 1) * length(place_)]) {}

    void start(float *values) {
        values_ = values;
        is_added_ = false;
        for (int turn = 1; turn < size_; ++turn) {
            receive(terms(turn), length(place_), other(-turn));
            send(part(other(turn)), length(other(turn)), other(turn));
        }
    }

    // Does what it can without waiting, and tells whether the sum is complete.
    bool advance() {
        if (!has_arrived() || is_added_) return requests_.empty();
        add_terms();
        is_added_ = true;
        for (int turn = 1; turn < size_; ++turn) {
            receive(part(other(-turn)), length(other(-turn)), other(-turn));
            send(part(place_), length(place_), other(turn));
        }
        return has_arrived();
    }

private:
    static constexpr int64_t kLeastPart = 1 << 13;

    int other(int turn) const { return (place_ + size_ + turn) % size_; }
    int64_t begin(int place) const { return count_ * place / size_; }
    int64_t length(int place) const { return begin(place + 1) - begin(place); }
    float *part(int place) const { return values_ + begin(place); }
    float *terms(int turn) const { return terms_.get() + (turn - 1) * length(place_); }

    void send(const float *source, int64_t count, int place) {
        requests_.push_back(ranks_.start_send(source, count * sizeof(float), members_[place], tag_));
    }

    void receive(float *target, int64_t count, int place) {
        requests_.push_back(ranks_.start_receive(target, count * sizeof(float), members_[place], tag_));
    }

    bool has_arrived() {
        while (!requests_.empty() && ranks_.is_done(requests_.back())) requests_.pop_back();
        return requests_.empty();
    }

    // In a fixed order, whichever arrived first.
    void add_terms() {
        float *sums = part(place_);
        parallel_ranges(length(place_), kLeastPart, [&](int64_t first, int64_t end, int) {
            for (int turn = 1; turn < size_; ++turn)
                std::transform(sums + first, sums + end, terms(turn) + first, sums + first, std::plus<>());
        });
    }

    const Ranks &ranks_;
    const std::vector<int> &members_;
    const int size_, place_, tag_;
    const int64_t count_;
    const std::unique_ptr<float[]> terms_;  // the others' values of this rank's part
    std::vector<Ranks::Request> requests_;
    float *values_ = nullptr;
    bool is_added_ = false;
};

}  // namespace gm::cpu
