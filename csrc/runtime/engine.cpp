// The C interface: checks each call, passes it to the device on the worker thread, and lets no exception out.
#include <unistd.h>

#include <chrono>
#include <optional>
#include <vector>

#include "runtime/device.h"
#include "runtime/out_of_memory.h"
#include "runtime/validate.h"
#include "runtime/worker.h"

using gm::require;

struct gm_engine {
    struct Entry {
        std::unique_ptr<gm::Program> program;
        gm::Demands demands;
        int max_cases, ops;
        int64_t work_bytes;
    };

    struct Ahead {
        int program;
        const gm_batch *batch;
        std::shared_ptr<gm::Flight> flight;
        std::future<int> steps;
    };

    pid_t process = getpid();  // that has its threads
    std::unique_ptr<gm::Worker> worker = std::make_unique<gm::Worker>();
    std::unique_ptr<gm::Ranks> ranks;
    std::unique_ptr<gm::Device> device;
    std::vector<Entry> programs;
    int64_t state_bytes = 0;
    std::future<int> batch;
    std::shared_ptr<gm::Flight> flight;  // the latest batch's; kept past an exception, since MPI may still write to it
    std::optional<Ahead> ahead;

    ~gm_engine() {
        if (flight) flight->stop = true;
        if (ahead) ahead->flight->cancel();
        if (batch.valid()) batch.wait();
        if (ahead) ahead->steps.wait();
        worker->call([this] {
            programs.clear();
            device.reset();
        });
    }

    // A forked process has an engine's memory, but none of its threads. What those waited on is left untouched.
    void follow_fork() {
        if (process == getpid()) return;
        require(!batch.valid() && !ranks, "this process was forked from one that was using the engine; open a new one");
        auto own = std::make_unique<gm::Worker>();
        own->call([this] { device->follow_fork(); });
        static_cast<void>(worker.release());
        worker = std::move(own);
        process = getpid();
    }

    void require_finished() const { require(!batch.valid(), "a batch is under way; finish it first"); }

    // Takes back the batch that is ahead, if there is one. Its errors go with it, unless the GPU is lost.
    void require_idle() {
        require_finished();
        if (!ahead) return;
        const gm::Flight::StateCopy before = ahead->flight->cancel();
        ahead->steps.wait();
        ahead.reset();
        if (before) worker->call([&] { device->state_copies().restore(before.get()); });
    }

    void require_state(int64_t offset, int64_t bytes) const {
        require(offset >= 0 && bytes >= 0 && offset <= state_bytes - bytes, "outside the state");
    }

    const Entry &find(int id) const {
        require(id >= 0 && size_t(id) < programs.size(), "no such program");
        return programs[id];
    }

    const Entry &entry(int id) {
        require_idle();
        return find(id);
    }

    gm::Probe &probe_of_work(int id, int64_t offset, int64_t bytes) {
        require(offset >= 0 && bytes >= 0 && offset <= entry(id).work_bytes - bytes, "outside the work space");
        return entry(id).program->probe();
    }
};

namespace {

thread_local std::string last_error;

template <class Call> int32_t guarded(Call call) {
    try {
        call();
        return GM_OK;
    } catch (const std::bad_alloc &) {
        last_error = "out of memory";
        return GM_OUT_OF_MEMORY;
    } catch (const gm::OutOfMemory &error) {
        last_error = error.what();
        return GM_OUT_OF_MEMORY;
    } catch (const std::exception &error) {
        last_error = error.what();
    } catch (...) {
        last_error = "an unknown error";
    }
    return GM_FAILED;
}

template <class Call> int32_t guarded(gm_engine *engine, Call call) {
    return guarded([&] {
        engine->follow_fork();
        call();
    });
}

// The job that runs a batch. However that ends, the one behind it gets its turn.
auto flying(gm::Program &program, const gm_batch *batch, std::shared_ptr<gm::Flight> flight) {
    return [&program, batch, flight] {
        const std::shared_ptr<void> at_exit(nullptr, [&](void *) { flight->reach(gm::Flight::kQueued); });
        const int steps = program.run(*batch, *flight);
        flight->brake.finish();
        return steps;
    };
}

}  // namespace

int32_t gm_abi_version(void) { return GM_ABI_VERSION; }

const char *gm_last_error(void) { return last_error.c_str(); }

int32_t gm_engine_create(const gm_settings *settings, gm_engine **result, gm_device *device) {
    return guarded([&] {
        auto engine = std::make_unique<gm_engine>();
        engine->worker->call([&] {
            engine->device = gm::open_device(*settings);
            *device = engine->device->describe();
        });
        *result = engine.release();
    });
}

void gm_engine_destroy(gm_engine *engine) {
    if (engine && engine->process == getpid()) delete engine;  // after a fork, it would wait for threads that are gone
}

int32_t gm_engine_join(gm_engine *engine, const gm_ranks *ranks) {
    return guarded(engine, [&] {
        require(engine->programs.empty() && !engine->ranks, "ranks are joined once, before any program");
        engine->ranks = std::make_unique<gm::Ranks>(*ranks);
        engine->worker->call([&] { engine->device->join(*engine->ranks); });
    });
}

int32_t gm_state_allocate(gm_engine *engine, int64_t bytes) {
    return guarded(engine, [&] {
        require(engine->programs.empty() && bytes >= 0, "the state comes before any program");
        engine->state_bytes = 0;
        engine->worker->call([&] { engine->device->allocate_state(bytes); });
        engine->state_bytes = bytes;
    });
}

int32_t gm_state_write(gm_engine *engine, int64_t offset, const void *source, int64_t bytes) {
    return guarded(engine, [&] {
        engine->require_idle();
        engine->require_state(offset, bytes);
        engine->worker->call([&] { engine->device->write_state(offset, source, bytes); });
    });
}

int32_t gm_state_read(gm_engine *engine, int64_t offset, void *target, int64_t bytes) {
    return guarded(engine, [&] {
        engine->require_finished();
        engine->require_state(offset, bytes);
        const auto read = [&](const char *copy) {
            engine->worker->call([&] {
                if (copy) engine->device->state_copies().read(copy + offset, target, bytes);
                else engine->device->read_state(offset, target, bytes);
            });
        };
        if (engine->ahead) engine->ahead->flight->read_state_before(read);
        else read(nullptr);
    });
}

int32_t gm_program_add(gm_engine *engine, const gm_program *program, int32_t *id) {
    return guarded(engine, [&] {
        engine->require_idle();
        gm::Demands demands = gm::validate_program(*program, engine->state_bytes, engine->ranks.get());
        engine->worker->call([&] {
            require(!demands.fp16 || engine->device->runs_fp16(), "on a CPU, only the plain kernels take fp16");
            engine->programs.push_back({engine->device->compile(*program), std::move(demands), program->max_cases,
                                        program->op_count, program->work_bytes});
        });
        *id = int32_t(engine->programs.size() - 1);
    });
}

int32_t gm_program_timing(gm_engine *engine, int32_t id, int32_t op, gm_timing *timing) {
    return guarded(engine, [&] {
        const gm_engine::Entry &entry = engine->entry(id);
        require(op >= 0 && op < entry.ops, "no such op");
        *timing = engine->worker->call([&] { return entry.program->timing(op); });
    });
}

int32_t gm_step_candidates(gm_engine *engine, int32_t program, int32_t cases, int32_t op, gm_candidate *candidates,
                           int32_t *count) {
    return guarded(engine, [&] {
        const gm_engine::Entry &entry = engine->entry(program);
        require(cases >= 1 && cases <= entry.max_cases, "a step cannot have that many cases");
        require(op >= 0 && op < entry.ops, "no such op");
        const auto all = engine->worker->call([&] { return entry.program->probe().candidates(cases, op); });
        for (int i = 0; i < *count && size_t(i) < all.size(); ++i) candidates[i] = all[i];
        *count = int32_t(all.size());
    });
}

int32_t gm_step_choose(gm_engine *engine, int32_t program, int32_t cases, const int32_t *firsts, int32_t in_order,
                       gm_kernel *kernels) {
    return guarded(engine, [&] {
        const gm_engine::Entry &entry = engine->entry(program);
        require(cases >= 1 && cases <= entry.max_cases, "a step cannot have that many cases");
        engine->worker->call([&] { entry.program->probe().choose(cases, firsts, in_order, kernels); });
    });
}

int32_t gm_step_try(gm_engine *engine, int32_t program, int32_t op, const gm_batch *batch) {
    return guarded(engine, [&] {
        const gm_engine::Entry &entry = engine->entry(program);
        gm::validate_batch(*batch, entry.demands, entry.max_cases);
        require(op < entry.ops && batch->step_count == 1, "a try is of one step, or of one of its ops");
        engine->worker->call([&] { entry.program->probe().try_step(op, *batch); });
    });
}

int32_t gm_step_time(gm_engine *engine, int32_t program, const gm_trial *trial, const gm_batch *batch,
                     double *seconds) {
    return guarded(engine, [&] {
        const gm_engine::Entry &entry = engine->entry(program);
        gm::validate_batch(*batch, entry.demands, entry.max_cases);
        require(trial->op >= 0 && trial->op < entry.ops && batch->step_count == 1, "a trial is of an op of one step");
        require(trial->repeats > 0 && trial->rounds > 0, "a trial launches nothing");
        *seconds = engine->worker->call([&] { return entry.program->probe().time(*trial, *batch); });
    });
}

int32_t gm_work_write(gm_engine *engine, int32_t program, int64_t offset, const void *source, int64_t bytes) {
    return guarded(engine, [&] {
        gm::Probe &probe = engine->probe_of_work(program, offset, bytes);
        engine->worker->call([&] { probe.write_work(offset, source, bytes); });
    });
}

int32_t gm_work_read(gm_engine *engine, int32_t program, int64_t offset, void *target, int64_t bytes) {
    return guarded(engine, [&] {
        gm::Probe &probe = engine->probe_of_work(program, offset, bytes);
        engine->worker->call([&] { probe.read_work(offset, target, bytes); });
    });
}

int32_t gm_batch_start(gm_engine *engine, int32_t program, const gm_batch *batch) {
    return guarded(engine, [&] {
        engine->require_finished();
        if (auto &ahead = engine->ahead; ahead && ahead->program == program && ahead->batch == batch) {
            ahead->flight->adopt();
            std::atomic_store(&engine->flight, ahead->flight);
            engine->batch = std::move(ahead->steps);
            return ahead.reset();
        }
        const gm_engine::Entry &entry = engine->entry(program);
        gm::validate_batch(*batch, entry.demands, entry.max_cases);
        std::atomic_store(&engine->flight, std::make_shared<gm::Flight>(engine->ranks.get()));
        engine->batch = engine->worker->start(flying(*entry.program, batch, engine->flight));
    });
}

int32_t gm_batch_queue(gm_engine *engine, int32_t program, const gm_batch *batch) {
    return guarded(engine, [&] {
        engine->device->state_copies();
        require(engine->flight && !engine->ahead && !engine->ranks, "no batch can be queued ahead now");
        const gm_engine::Entry &entry = engine->find(program);
        gm::validate_batch(*batch, entry.demands, entry.max_cases);
        const auto flight = std::make_shared<gm::Flight>(engine->flight);
        engine->ahead = {program, batch, flight, std::async(std::launch::async, flying(*entry.program, batch, flight))};
    });
}

int32_t gm_batch_finish(gm_engine *engine, int32_t milliseconds, int32_t *steps) {
    return guarded(engine, [&] {
        require(engine->batch.valid(), "no batch is under way");
        const bool done = engine->batch.wait_for(std::chrono::milliseconds(milliseconds)) == std::future_status::ready;
        *steps = done ? engine->batch.get() : -1;
    });
}

int32_t gm_batch_steps_begun(gm_engine *engine) {
    const auto flight = std::atomic_load(&engine->flight);
    return flight ? flight->steps_begun.load() : 0;
}

void gm_batch_interrupt(gm_engine *engine) {
    if (const auto flight = std::atomic_load(&engine->flight)) flight->stop = true;
}
