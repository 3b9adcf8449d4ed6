// A program's kernels for one case count, and the graph that replays them.
#pragma once

#include "cuda/choice.h"
#include "cuda/graph.h"

namespace gm::cuda {

// As in gm_step_choose.
struct Choice {
    std::vector<int> firsts;
    bool in_order = false;
};

class Step {
public:
    Step(const Script &script, Machine &machine, int cases, const Choice &choice);

    int cases() const { return cases_; }
    const ChosenKernel &kernel(int op) const { return kernels_[op]; }
    void choose(const Choice &choice);

    // Grows the machine's buffers to what this step needs.
    void reserve() const;
    // Whether the next launch would capture the step anew, which ranks must do together; and a way to make it.
    bool needs_capture() const { return !graph_ || captured_ != addresses(); }
    void drop_graph() { graph_.reset(); }
    // Queues the batch's next step. Unless it `needs_graph`, one that cannot be captured runs without.
    void launch(bool needs_graph = false);
    // Runs one op's kernel, on its own stream, and waits.
    void run_op(int op);
    // Of a kernel that need not be the chosen one: see gm_step_time.
    double time(const Kernel &kernel, const gm_trial &trial) const;
    // Runs it one kernel at a time, and adds to the seconds of each one's first op.
    void run_timed(std::vector<double> &seconds) const;

private:
    using Addresses = std::array<const char *, 1 + GM_STREAMS>;

    Addresses addresses() const;
    Span share_for(size_t op) const;
    Work work_for(size_t op) const;
    void enqueue_on_main(size_t op) const;
    void enqueue() const;
    void capture(bool must_succeed);

    const Script &script_;
    Machine &machine_;
    int cases_;
    Choice choice_;
    std::vector<ChosenKernel> kernels_;
    std::vector<Event> finished_;  // of the ops that another stream waits for
    bool warm_ = false, capturable_ = true;
    Graph graph_;
    Addresses captured_{};  // of the buffers that can move, as the graph has them
};

}  // namespace gm::cuda
