// Walks the stages of a program, step after step.
#include "cpu/program.h"

#include <chrono>
#include <cstdio>
#include <utility>

#include "cpu/fences.h"
#include "cpu/thread_pool.h"
#include "ops/exchange.h"

namespace gm::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Keeps one thread's memory off another's cache lines and pages.
constexpr int64_t kPage = 4096;

class CpuProgram final : public Program {
public:
    CpuProgram(const gm_program &program, Machine &machine)
        : machine_(machine),
          tile_bytes_(round_up(program.tile_bytes, kPage)),
          work_bytes_(round_up(program.work_bytes, kPage)) {
        const gm_op *op = program.ops;
        for (int i = 0; i < program.stage_count; op += program.stages[i++].ops) {
            const gm_stage &stage = program.stages[i];
            // A lone team's loops would spread over all threads, and its kernels have room for one.
            require(!stage.tile || stage.teams >= machine.threads, "a tiled stage has fewer teams than threads");
            const Teams together{1, machine.threads, int(divide_up(program.max_cases, stage.shares))};
            if (stage.tile) add_stage(program, stage, op, stage.ops, {stage.teams, 1, stage.tile, true});
            else
                for (int k = 0; k < stage.ops; ++k) add_stage(program, stage, op + k, 1, together);
        }
        machine.work.reserve(work_bytes_);
        machine.tiles.reserve(tile_bytes_ * machine.threads);
        constants_.reserve(program.constant_bytes);
        std::copy_n(static_cast<const char *>(program.constants), program.constant_bytes, constants_.data());
    }

    int run(const gm_batch &batch, Flight &flight) override {
        const ClosedArenas closed(machine_);
        if (std::exchange(machine_.undisturbed, this) != this)
            for (Entry &entry : entries_) entry.begun = false;
        int done = 0;
        for (; done < batch.step_count && !flight.brake.stops(); ++done) {
            const Run run{batch, batch.steps[done]};
            Slice own{{nullptr, machine_.state.data(), constants_.data(), machine_.work.data(), nullptr}, &run, 0, 0};
            for (const Stage &stage : stages_) {
                own.share = share_of(run.step.cases, stage.share, stage.shares);
                own.cases = own.share.size();
                run_stage(stage, {own, nullptr, machine_.scratch.data(), 0});
                if (machine_.exchanges) machine_.exchanges->nudge();
            }
        }
        return done;
    }

    gm_timing timing(int op) const override {
        gm_timing result{entries_[op].seconds, {}};
        snprintf(result.kernel, sizeof result.kernel, "%s", entries_[op].kernel->name.c_str());
        return result;
    }

private:
    struct Entry {
        KernelPtr kernel;
        int64_t kept_offset;
        double seconds;
        Fence fence;
        bool steady, begun = false;
    };

    char *kept(const Entry &entry) const {
        return (entry.steady ? machine_.work : machine_.kept).data() + entry.kept_offset;
    }

    struct Stage {
        size_t begin, end;
        int tile, teams, share, shares;
        int64_t scratch_bytes = 0;
        bool needs_cases = true;
        std::vector<gm_tensor> sums{};
    };

    KernelPtr make_kernel(const gm_op &op, const Teams &teams) const {
        if (is_exchange(op.kind)) return machine_.exchanges->make_kernel(op);
        for (KernelMaker make : machine_.makers)
            if (make != make_library_kernel || !teams.tiled)
                if (KernelPtr kernel = make(op, teams)) return kernel;
        require(!teams.tiled || sums_over_cases(op).empty(),
                "a plain kernel cannot sum over the cases of a tiled stage");
        return make_plain_kernel(op, teams);
    }

    void add_stage(const gm_program &program, const gm_stage &given, const gm_op *ops, int count, Teams teams) {
        Stage stage{entries_.size(), entries_.size() + count, given.tile, given.teams, given.share, given.shares};
        int64_t kept_bytes = 0;
        for (int i = 0; i < count; ++i) {
            // A steady op's packing lies beyond the program's tensors, where a training step would have its own.
            teams.steady = ops[i].steady && sums_over_cases(ops[i]).empty();
            int64_t &taken = teams.steady ? work_bytes_ : kept_bytes;
            entries_.push_back(
                {make_kernel(ops[i], teams), taken, 0, {program, ops[i], given, machine_}, teams.steady});
            for (const gm_tensor &sum : sums_over_cases(ops[i])) stage.sums.push_back(sum);
            stage.needs_cases = !needs_no_case(ops[i]);
            const Kernel &kernel = *entries_.back().kernel;
            taken += round_up(kernel.kept_bytes, kPage);
            stage.scratch_bytes = greater(stage.scratch_bytes, round_up(kernel.scratch_bytes, kPage));
        }
        machine_.kept.reserve(kept_bytes);
        machine_.scratch.reserve(stage.scratch_bytes * (stage.tile ? machine_.threads : 1));
        stages_.push_back(stage);
    }

    void each_kernel(const Stage &stage, void (Kernel::*phase)(const Work &), Work work) {
        const bool timed = machine_.profile && ThreadPool::led();
        for (size_t i = stage.begin; i < stage.end; ++i) {
            Entry &entry = entries_[i];
            if (phase == &Kernel::begin && entry.steady && std::exchange(entry.begun, true)) continue;
            work.kept = kept(entry);
            const auto start = timed ? Clock::now() : Clock::time_point{};
            entry.fence.set_own(*entry.kernel, work, true);
            (*entry.kernel.*phase)(work);
            entry.fence.set_own(*entry.kernel, work, false);
            if (timed) entry.seconds += std::chrono::duration<double>(Clock::now() - start).count();
        }
    }

    // A team always has the same cases, in the same tiles, so that its sums repeat. A thread's teams get smaller
    // and smaller, so that a thread that is ahead finds a small one to take over.
    Span cases_of(const Stage &stage, int cases, int team) const {
        const int threads = stage.teams % machine_.threads ? 1 : machine_.threads;
        const int64_t teams = stage.teams / threads;
        const Span own = share_of(cases, int(team / teams), threads);
        const int64_t tiles = divide_up(own.size(), stage.tile);
        const auto start = [&](int64_t left) {
            const int64_t tiles_left = divide_up(tiles * left * left, teams * teams);
            return int(lesser<int64_t>(own.begin + (tiles - tiles_left) * stage.tile, own.end));
        };
        return {start(teams - team % teams), start(teams - team % teams - 1)};
    }

    void run_tiles(const Stage &stage, Work work, int team, int worker) {
        const auto [first, end] = cases_of(stage, work.cases, team);
        work.team = team;
        work.scratch += worker * stage.scratch_bytes;
        work.spaces[GM_TILE] = machine_.tiles.data() + worker * tile_bytes_;
        for (work.first = first; work.first < end; work.first += work.cases) {
            work.cases = lesser(stage.tile, end - work.first);
            each_kernel(stage, &Kernel::run, work);
        }
    }

    void set_fences(const Stage &stage, const Work &work, bool open) const {
        for (size_t i = stage.begin; kChecked && i < stage.end; ++i)
            entries_[i].fence.set_shared(*entries_[i].kernel, work, kept(entries_[i]), open);
    }

    void run_kernels(const Stage &stage, const Work &work) {
        each_kernel(stage, &Kernel::begin, work);
        if (stage.tile)
            parallel_for(stage.teams, [&](int64_t team, int worker) { run_tiles(stage, work, int(team), worker); });
        else each_kernel(stage, &Kernel::run, work);
        each_kernel(stage, &Kernel::end, work);
    }

    void run_stage(const Stage &stage, const Work &work) {
        set_fences(stage, work, true);
        if (work.cases || !stage.needs_cases) run_kernels(stage, work);
        else
            for (const gm_tensor &sum : stage.sums) std::fill_n(work(sum).as<float>(), sum.size, 0.0f);
        set_fences(stage, work, false);
    }

    Machine &machine_;
    int64_t tile_bytes_, work_bytes_;
    Memory constants_;
    std::vector<Entry> entries_;
    std::vector<Stage> stages_;
};

}  // namespace

std::unique_ptr<Program> make_program(const gm_program &program, Machine &machine) {
    machine.undisturbed = nullptr;
    std::vector<std::pair<Memory *, int64_t>> sizes;
    for (Memory *memory : {&machine.work, &machine.tiles, &machine.kept, &machine.scratch})
        sizes.emplace_back(memory, memory->bytes());
    try {
        return std::make_unique<CpuProgram>(program, machine);
    } catch (...) {  // what did fit would be in a smaller program's way
        for (const auto &[memory, bytes] : sizes) memory->shrink(bytes);
        throw;
    }
}

}  // namespace gm::cpu
