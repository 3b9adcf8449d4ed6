#include "cuda/step.h"

#include <cstdio>

#include "cuda/timing.h"
#include "runtime/out_of_memory.h"

namespace gm::cuda {
namespace {

Cursor *cursor_of(const Machine &machine) { return reinterpret_cast<Cursor *>(machine.cursor.data()); }

}  // namespace

Step::Step(const Script &script, Machine &machine, int cases, const Choice &choice)
    : script_(script), machine_(machine), cases_(cases), kernels_(script.ops.size()), finished_(script.ops.size()) {
    for (const gm_turn &turn : script.turns)
        for (const int earlier : turn.after)
            if (earlier >= 0 && !finished_[earlier]) finished_[earlier] = make_event();
    choose(choice);
}

// Only the ops whose choice has changed are planned again, since cuDNN takes its time.
void Step::choose(const Choice &choice) {
    graph_.reset();
    warm_ = false;
    capturable_ = true;
    for (size_t i = 0; i < kernels_.size(); i += kernels_[i].ops) {
        if (!kernels_[i].ops || choice_.firsts[i] != choice.firsts[i])
            kernels_[i] = choose_kernel(script_, int(i), share_for(i).size(), choice.firsts[i], machine_);
        std::fill_n(kernels_.begin() + i + 1, kernels_[i].ops - 1, ChosenKernel{{"joined", [](const Work &) {}}});
    }
    choice_ = choice;
}

void Step::reserve() const {
    std::array<int64_t, GM_STREAMS> needed{};
    for (size_t i = 0; i < kernels_.size(); ++i) {
        int64_t &bytes = needed[script_.turns[i].stream];
        bytes = greater(bytes, kernels_[i].scratch_bytes);
    }
    if (!machine_.tickets.data()) {
        const int64_t bytes = GM_STREAMS * kTickets * sizeof(unsigned);
        machine_.tickets.reserve(machine_.heap, bytes);
        upload(machine_.tickets.data(), std::vector<char>(bytes).data(), bytes, machine_.main());
    }
    try {
        machine_.work.reserve(machine_.heap, script_.work_bytes);
        for (int i = 0; i < GM_STREAMS; ++i) machine_.streams[i].scratch.reserve(machine_.heap, needed[i]);
    } catch (const OutOfMemory &) {  // what did fit would be in a smaller step's way
        machine_.work = {};
        for (Machine::StreamState &stream : machine_.streams) stream.scratch = {};
        throw;
    }
}

Step::Addresses Step::addresses() const {
    Addresses result{machine_.work.data()};
    for (int i = 0; i < GM_STREAMS; ++i) result[1 + i] = machine_.streams[i].scratch.data();
    return result;
}

Span Step::share_for(size_t op) const { return share_of(cases_, script_.stages[op].share, script_.stages[op].shares); }

Work Step::work_for(size_t op) const {
    const int stream = script_.turns[op].stream;
    const Slice slice{{nullptr, machine_.state.data(), script_.constants.data(), machine_.work.data(), nullptr},
                      &cursor_of(machine_)->run, 0, share_for(op).size(), share_for(op)};
    unsigned *tickets = reinterpret_cast<unsigned *>(machine_.tickets.data()) + stream * kTickets;
    return {slice, machine_.streams[stream].scratch.data(), machine_.streams[stream].handle.get(), tickets};
}

void Step::enqueue_on_main(size_t op) const {
    Work work = work_for(op);
    work.stream = machine_.main();
    kernels_[op].launch(work);
}

void Step::enqueue() const {
    const auto &streams = machine_.streams;
    advance(cursor_of(machine_), machine_.main());
    if (choice_.in_order) {
        for (size_t i = 0; i < kernels_.size(); ++i) enqueue_on_main(i);
        return;
    }
    record(streams[0].reached, machine_.main());
    for (int side = 1; side < GM_STREAMS; ++side) wait_for(streams[0].reached, streams[side].handle.get());

    for (size_t first = 0, end; first < kernels_.size(); first = end) {
        const Work work = work_for(first);
        end = first + kernels_[first].ops;
        for (size_t i = first; i < end; ++i)
            for (const int earlier : script_.turns[i].after)
                if (earlier >= 0) wait_for(finished_[earlier], work.stream);
        kernels_[first].launch(work);
        for (size_t i = first; i < end; ++i)
            if (finished_[i]) record(finished_[i], work.stream);
    }

    for (int side = 1; side < GM_STREAMS; ++side) {
        record(streams[side].reached, streams[side].handle.get());
        wait_for(streams[side].reached, machine_.main());
    }
}

void Step::capture(bool must_succeed) {
    graph_.reset();
    try {
        graph_ = capture_graph(machine_.main(), [this] { enqueue(); });
        captured_ = addresses();
    } catch (const NotCaptured &failure) {
        capturable_ = false;
        // NCCL needs all ranks to replay a graph, or none.
        if (must_succeed || machine_.nccl)
            throw std::runtime_error(std::string("a step could not be captured: ") + failure.what());
        fprintf(stderr, "Steps of %d cases run without a CUDA graph, which is slower: %s\n", cases_, failure.what());
    }
}

// Libraries load and allocate on first use, which a capture forbids. So the first step is queued directly.
void Step::launch(bool needs_graph) {
    if (warm_ && capturable_ && !choice_.in_order && needs_capture()) capture(needs_graph);
    if (graph_) launch_graph(graph_, machine_.main());
    else enqueue();
    warm_ = true;
}

void Step::run_op(int op) {
    advance(cursor_of(machine_), machine_.main());
    synchronize(machine_.main());
    const Work work = work_for(op);
    try {
        kernels_[op].launch(work);
    } catch (const std::runtime_error &) {
        synchronize(work.stream);  // what was queued before the failure must not run on behind the caller's back
        throw;
    }
    synchronize(work.stream);
    warm_ |= size_t(op + kernels_[op].ops) == kernels_.size();
}

// Only a candidate that wins may grow the stream's scratch memory for good.
double Step::time(const Kernel &kernel, const gm_trial &trial) const {
    Work work = work_for(trial.op);
    work.stream = machine_.main();
    Block scratch;
    if (kernel.scratch_bytes > machine_.streams[script_.turns[trial.op].stream].scratch.bytes()) {
        if (!(scratch = machine_.heap.spare(kernel.scratch_bytes))) throw OutOfMemory("no room to time a kernel");
        work.scratch = scratch.get();
    }
    advance(cursor_of(machine_), machine_.main());
    return time_kernel(kernel, work, trial);
}

void Step::run_timed(std::vector<double> &seconds) const {
    std::vector<Event> marks;
    for (size_t i = 0; i <= kernels_.size(); ++i) marks.push_back(make_event(cudaEventDefault));
    advance(cursor_of(machine_), machine_.main());
    record(marks[0], machine_.main());
    for (size_t i = 0; i < kernels_.size(); i += kernels_[i].ops) {
        enqueue_on_main(i);
        record(marks[i + kernels_[i].ops], machine_.main());
    }
    synchronize(machine_.main());
    for (size_t i = 0; i < kernels_.size(); i += kernels_[i].ops)
        seconds[i] += seconds_between(marks[i], marks[i + kernels_[i].ops]);
}

}  // namespace gm::cuda
