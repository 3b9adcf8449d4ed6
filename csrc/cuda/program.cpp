// Queues a batch's steps, a few at a time.
#include "cuda/program.h"

#include <chrono>
#include <cstdio>
#include <list>

#include "cuda/batch.h"
#include "cuda/step.h"
#include "ops/checker.h"

namespace gm::cuda {
namespace {

constexpr size_t kKeptShortSteps = 8;

// Keeps enough steps queued that the GPU never waits for the host, and so few that a stop acts soon.
class Throttle {
public:
    Throttle() { std::generate(ends_.begin(), ends_.end(), make_sleepy_event); }

    void wait_for_room() {
        while (queued_ - finished_ >= depth_) {
            synchronize(ends_[finished_++ % kMostQueued]);
            const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
            depth_ = int(std::clamp<double>(kQueuedSeconds * finished_ / spent.count(), 2, kMostQueued));
        }
    }

    void note_step(cudaStream_t stream) { record(ends_[queued_++ % kMostQueued], stream); }

private:
    static constexpr int kMostQueued = 16;
    static constexpr double kQueuedSeconds = 0.05;

    std::array<Event, kMostQueued> ends_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    int queued_ = 0, finished_ = 0, depth_ = 2;
};

Script read_script(const gm_program &program, Machine &machine) {
    Script script{{program.ops, program.ops + program.op_count}, {}, {}, {}, program.work_bytes};
    for (const gm_stage *stage = program.stages; stage < program.stages + program.stage_count; ++stage) {
        require(!stage->tile, "a GPU has no tiled stages");
        script.stages.insert(script.stages.end(), stage->ops, *stage);
    }
    require(program.turns || !program.op_count, "a GPU needs each op's turn");
    script.turns.assign(program.turns, program.turns + program.op_count);
    for (int op = 0; op < program.op_count; ++op) {
        const gm_turn &turn = script.turns[op];
        require(turn.stream >= 0 && turn.stream < GM_STREAMS, "no such stream");
        for (const int earlier : turn.after) require(earlier < op, "an op waits for a later one");
        require(!turn.joined || (op && turn.stream == script.turns[op - 1].stream), "a join has two streams");
    }
    script.constants.reserve(machine.heap, program.constant_bytes);
    upload(script.constants.data(), program.constants, program.constant_bytes, machine.main());
    return script;
}

class CudaProgram final : public Program, Probe {
public:
    CudaProgram(const gm_program &program, Machine &machine)
        : machine_(machine),
          script_(read_script(program, machine)),
          ports_(script_.ops),
          full_step_(script_, machine, program.max_cases, choice_for(program.max_cases)),
          seconds_(program.op_count) {
        full_step_.reserve();  // so that a net that does not fit is refused before any batch
    }

    int run(const gm_batch &batch, Flight &flight) override {
        DeviceBatch on_device(batch, ports_, machine_, flight);
        if (!on_device.begin()) return 0;
        Throttle throttle;
        Step *step = nullptr;
        int done = 0;
        for (; done < batch.step_count; ++done) {
            throttle.wait_for_room();
            if (flight.brake.stops([this] { check_stream(machine_.main()); })) break;
            if (!step || step->cases() != batch.steps[done].cases) step = &prepare(batch.steps[done].cases);
            most_cases_run_ = greater(most_cases_run_, step->cases());
            const auto frozen = step->needs_capture() ? machine_.heap.freeze() : std::unique_lock<std::mutex>();
            if (machine_.profile) step->run_timed(seconds_);
            else step->launch();
            throttle.note_step(machine_.main());
        }
        on_device.finish(done);
        return done;
    }

    // Each case count has kernels of its own, and an evenly cut batch may have no full step.
    gm_timing timing(int op) const override {
        const Step *largest = &full_step_;
        for (const Step &step : short_steps_)
            if (step.cases() == most_cases_run_) largest = &step;
        gm_timing result{seconds_[op], {}};
        snprintf(result.kernel, sizeof result.kernel, "%s", largest->kernel(op).name.c_str());
        return result;
    }

    Probe &probe() override { return *this; }

private:
    std::vector<gm_candidate> candidates(int cases, int op) override {
        std::vector<gm_candidate> listed;
        for (const Candidate &candidate : candidates_of(op, cases)) {
            gm_candidate &entry = listed.emplace_back(gm_candidate{{}, candidate.ops});
            snprintf(entry.name, sizeof entry.name, "%s", candidate.name.c_str());
        }
        return listed;
    }

    void choose(int cases, const int32_t *firsts, bool in_order, gm_kernel *kernels) override {
        const Choice &choice = choices_[cases] = {{firsts, firsts + script_.ops.size()}, in_order};
        Step &step = step_for(cases);
        step.choose(choice);
        step.reserve();
        for (size_t i = 0; i < script_.ops.size(); ++i) {
            const ChosenKernel &kernel = step.kernel(int(i));
            const int64_t staged_bytes = 2 * kernel.scratch_bytes + kernel.repeated_bytes;
            kernels[i] = {{}, kernel.ops, kernel.candidate, kernel.candidates, staged_bytes, {}};
            snprintf(kernels[i].name, sizeof kernels[i].name, "%s", kernel.name.c_str());
            snprintf(kernels[i].trouble, sizeof kernels[i].trouble, "%s", kernel.trouble.c_str());
        }
    }

    void try_step(int op, const gm_batch &batch) override {
        const Ports ports = op < 0 ? ports_ : Ports({script_.ops[op]});
        Flight flight;
        DeviceBatch on_device(batch, ports, machine_, flight);
        on_device.begin();
        const int cases = batch.steps[0].cases;
        // One op runs without a word to the other ranks, since they have other ops.
        Step &step = op < 0 ? prepare(cases) : step_for(cases);
        step.reserve();
        // NaNs, so that a right value from an earlier try cannot pass for this one's.
        if (op <= 0 && script_.work_bytes)
            check(cudaMemsetAsync(machine_.work.data(), 0xff, script_.work_bytes, machine_.main()), "clearing memory");
        if (op < 0) step.launch(true);
        else step.run_op(op);
        on_device.finish(1);
    }

    // Without the step, whose making would plan its first candidates.
    Candidates candidates_of(int op, int cases) {
        const gm_stage &stage = script_.stages[op];
        return list_candidates(script_, op, share_of(cases, stage.share, stage.shares).size(), machine_);
    }

    double time(const gm_trial &trial, const gm_batch &batch) override {
        const int cases = batch.steps[0].cases;
        const Candidate candidate = candidates_of(trial.op, cases).at(trial.candidate);
        std::string trouble;
        const MaybeKernel kernel = try_to_make(candidate, trouble);
        if (!kernel) return -1;
        const Ports ports({&script_.ops[trial.op], &script_.ops[trial.op] + candidate.ops});
        Flight flight;
        DeviceBatch on_device(batch, ports, machine_, flight);
        on_device.begin();
        const Step &step = step_for(cases);
        step.reserve();
        return step.time(*kernel, trial);
    }

    char *work(int64_t offset) {
        machine_.work.reserve(machine_.heap, script_.work_bytes);  // a program that did not fit may have freed it
        return machine_.work.data() + offset;
    }

    void write_work(int64_t offset, const void *source, int64_t bytes) override {
        upload(work(offset), source, bytes, machine_.main());
    }

    void read_work(int64_t offset, void *target, int64_t bytes) override {
        download(target, work(offset), bytes, machine_.main());
        synchronize(machine_.main());
    }

    Choice choice_for(int cases) const {
        const auto found = choices_.find(cases);
        return found != choices_.end() ? found->second : Choice{std::vector<int>(script_.ops.size())};
    }

    Step &step_for(int cases) { return cases == full_step_.cases() ? full_step_ : short_step(cases); }

    Step &prepare(int cases) {
        Step &step = step_for(cases);
        step.reserve();
        if (machine_.nccl) {
            const Ranks &ranks = machine_.nccl->ranks();
            int32_t capturing = step.needs_capture();
            ranks.wait(ranks.start_sum(&capturing, 1, 0), [this] { check_stream(machine_.main()); });
            if (capturing) {
                machine_.heap.await_steps();
                step.drop_graph();
            }
        }
        return step;
    }

    Step &short_step(int cases) {
        auto &steps = short_steps_;
        const auto found = std::find_if(steps.begin(), steps.end(), [=](Step &step) { return step.cases() == cases; });
        if (found != steps.end()) steps.splice(steps.begin(), steps, found);
        else steps.emplace_front(script_, machine_, cases, choice_for(cases));
        if (steps.size() > kKeptShortSteps) {
            machine_.heap.await_steps();
            steps.pop_back();
        }
        return steps.front();
    }

    Machine &machine_;
    const Script script_;
    const Ports ports_;
    std::map<int, Choice> choices_;  // by case count
    Step full_step_;
    std::list<Step> short_steps_;  // the last used first
    std::vector<double> seconds_;
    int most_cases_run_ = 0;
};

}  // namespace

std::unique_ptr<Program> make_program(const gm_program &program, Machine &machine) {
    return std::make_unique<CudaProgram>(program, machine);
}

}  // namespace gm::cuda
