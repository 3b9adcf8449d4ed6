// A batch under way. On a GPU it may be ahead: queued behind its leader before anyone knows that it is wanted.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "runtime/ranks.h"

namespace gm {

class Flight {
public:
    enum Stage { kBegun, kUploaded, kQueued };
    using StateCopy = std::shared_ptr<char>;  // on the device

    explicit Flight(const Ranks *ranks = nullptr) : brake(stop, steps_begun, ranks), fate_(kWanted) {}
    explicit Flight(std::shared_ptr<Flight> leader)
        : brake(stop, steps_begun, nullptr), leader_(std::move(leader)), fate_(kOpen) {}

    std::atomic<bool> stop{false};
    std::atomic<int32_t> steps_begun{0};
    Brake brake;

    // ---- For the thread that runs the batch ----

    bool has_leader() const { return leader_ != nullptr; }

    void reach(Stage stage) {
        if (stage == kQueued) leader_.reset();
        const std::lock_guard lock(mutex_);
        stage_ = stage;
        changed_.notify_all();
    }

    void await_leader(Stage stage) const {
        if (!leader_) return;
        std::unique_lock lock(leader_->mutex_);
        leader_->changed_.wait(lock, [&] { return leader_->stage_ >= stage; });
    }

    // Waits until that is known.
    bool is_wanted() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return fate_ != kOpen; });
        return fate_ == kWanted;
    }

    // Whether the steps may be queued. They can be undone if `copy_state` gives a copy; if not, they wait to be wanted.
    template <class Call> bool may_change_state(Call copy_state) {
        if (const std::lock_guard lock(mutex_); fate_ == kOpen && (state_before_ = copy_state())) return true;
        return is_wanted();
    }

    // ---- For the engine ----

    void adopt() { settle(kWanted); }

    // Gives the state to go back to, unless the batch has changed nothing. It never will after this.
    StateCopy cancel() {
        stop = true;
        return settle(kCancelled);
    }

    // Calls `read` with the copy of the state as the leader left it, or with null while the state itself is still so.
    template <class Call> void read_state_before(Call read) {
        const std::lock_guard lock(mutex_);
        read(state_before_.get());
    }

private:
    enum Fate { kOpen, kWanted, kCancelled };

    StateCopy settle(Fate fate) {
        const std::lock_guard lock(mutex_);
        fate_ = fate;
        changed_.notify_all();
        return std::move(state_before_);
    }

    std::shared_ptr<Flight> leader_;
    std::mutex mutex_;
    std::condition_variable changed_;
    Stage stage_ = kBegun;
    Fate fate_;
    StateCopy state_before_;
};

}  // namespace gm
