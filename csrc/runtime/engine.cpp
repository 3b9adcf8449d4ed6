// The C interface: checks each call, passes it to the device on the worker thread, and lets no exception out.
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

    gm::Worker worker;
    std::unique_ptr<gm::Ranks> ranks;
    std::unique_ptr<gm::Device> device;
    std::vector<Entry> programs;
    int64_t state_bytes = 0;
    std::future<int> batch;
    std::atomic<bool> stop{false};
    std::atomic<int32_t> steps_begun{0};
    std::optional<gm::Brake> brake;  // kept past an exception, since MPI may still write to it

    ~gm_engine() {
        stop = true;
        if (batch.valid()) batch.wait();
        worker.call([this] {
            programs.clear();
            device.reset();
        });
    }

    void require_idle() const { require(!batch.valid(), "a batch is under way; finish it first"); }

    void require_state(int64_t offset, int64_t bytes) const {
        require_idle();
        require(offset >= 0 && bytes >= 0 && offset <= state_bytes - bytes, "outside the state");
    }

    const Entry &entry(int id) const {
        require_idle();
        require(id >= 0 && size_t(id) < programs.size(), "no such program");
        return programs[id];
    }

    gm::Probe &probe_of_work(int id, int64_t offset, int64_t bytes) const {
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

}  // namespace

int32_t gm_abi_version(void) { return GM_ABI_VERSION; }

const char *gm_last_error(void) { return last_error.c_str(); }

int32_t gm_engine_create(const gm_settings *settings, gm_engine **result, gm_device *device) {
    return guarded([&] {
        auto engine = std::make_unique<gm_engine>();
        engine->worker.call([&] {
            engine->device = gm::open_device(*settings);
            *device = engine->device->describe();
        });
        *result = engine.release();
    });
}

void gm_engine_destroy(gm_engine *engine) { delete engine; }

int32_t gm_engine_join(gm_engine *engine, const gm_ranks *ranks) {
    return guarded([&] {
        require(engine->programs.empty() && !engine->ranks, "ranks are joined once, before any program");
        engine->ranks = std::make_unique<gm::Ranks>(*ranks);
        engine->worker.call([&] { engine->device->join(*engine->ranks); });
    });
}

int32_t gm_state_allocate(gm_engine *engine, int64_t bytes) {
    return guarded([&] {
        require(engine->programs.empty() && bytes >= 0, "the state comes before any program");
        engine->state_bytes = 0;
        engine->worker.call([&] { engine->device->allocate_state(bytes); });
        engine->state_bytes = bytes;
    });
}

int32_t gm_state_write(gm_engine *engine, int64_t offset, const void *source, int64_t bytes) {
    return guarded([&] {
        engine->require_state(offset, bytes);
        engine->worker.call([&] { engine->device->write_state(offset, source, bytes); });
    });
}

int32_t gm_state_read(gm_engine *engine, int64_t offset, void *target, int64_t bytes) {
    return guarded([&] {
        engine->require_state(offset, bytes);
        engine->worker.call([&] { engine->device->read_state(offset, target, bytes); });
    });
}

int32_t gm_program_add(gm_engine *engine, const gm_program *program, int32_t *id) {
    return guarded([&] {
        engine->require_idle();
        gm::Demands demands = gm::validate_program(*program, engine->state_bytes, engine->ranks.get());
        engine->worker.call([&] {
            require(!demands.fp16 || engine->device->runs_fp16(), "on a CPU, only the plain kernels take fp16");
            engine->programs.push_back({engine->device->compile(*program), std::move(demands), program->max_cases,
                                        program->op_count, program->work_bytes});
        });
        *id = int32_t(engine->programs.size() - 1);
    });
}

int32_t gm_program_timing(gm_engine *engine, int32_t id, int32_t op, gm_timing *timing) {
    return guarded([&] {
        const gm_engine::Entry &entry = engine->entry(id);
        require(op >= 0 && op < entry.ops, "no such op");
        *timing = engine->worker.call([&] { return entry.program->timing(op); });
    });
}

int32_t gm_step_candidates(gm_engine *engine, int32_t program, int32_t cases, int32_t op, gm_candidate *candidates,
                           int32_t *count) {
    return guarded([&] {
        const gm_engine::Entry &entry = engine->entry(program);
        require(cases >= 1 && cases <= entry.max_cases, "a step cannot have that many cases");
        require(op >= 0 && op < entry.ops, "no such op");
        const auto all = engine->worker.call([&] { return entry.program->probe().candidates(cases, op); });
        for (int i = 0; i < *count && size_t(i) < all.size(); ++i) candidates[i] = all[i];
        *count = int32_t(all.size());
    });
}

int32_t gm_step_choose(gm_engine *engine, int32_t program, int32_t cases, const int32_t *firsts, int32_t in_order,
                       gm_kernel *kernels) {
    return guarded([&] {
        const gm_engine::Entry &entry = engine->entry(program);
        require(cases >= 1 && cases <= entry.max_cases, "a step cannot have that many cases");
        engine->worker.call([&] { entry.program->probe().choose(cases, firsts, in_order, kernels); });
    });
}

int32_t gm_step_try(gm_engine *engine, int32_t program, int32_t op, const gm_batch *batch) {
    return guarded([&] {
        const gm_engine::Entry &entry = engine->entry(program);
        gm::validate_batch(*batch, entry.demands, entry.max_cases);
        require(op < entry.ops && batch->step_count == 1, "a try is of one step, or of one of its ops");
        engine->worker.call([&] { entry.program->probe().try_step(op, *batch); });
    });
}

int32_t gm_work_write(gm_engine *engine, int32_t program, int64_t offset, const void *source, int64_t bytes) {
    return guarded([&] {
        gm::Probe &probe = engine->probe_of_work(program, offset, bytes);
        engine->worker.call([&] { probe.write_work(offset, source, bytes); });
    });
}

int32_t gm_work_read(gm_engine *engine, int32_t program, int64_t offset, void *target, int64_t bytes) {
    return guarded([&] {
        gm::Probe &probe = engine->probe_of_work(program, offset, bytes);
        engine->worker.call([&] { probe.read_work(offset, target, bytes); });
    });
}

int32_t gm_batch_start(gm_engine *engine, int32_t program, const gm_batch *batch) {
    return guarded([&] {
        const gm_engine::Entry &entry = engine->entry(program);
        gm::validate_batch(*batch, entry.demands, entry.max_cases);
        engine->stop = false;
        engine->steps_begun = 0;
        engine->batch = engine->worker.start([=, &entry] {
            engine->brake.emplace(engine->stop, engine->steps_begun, engine->ranks.get());
            const int steps = entry.program->run(*batch, *engine->brake);
            engine->brake->finish();
            return steps;
        });
    });
}

int32_t gm_batch_finish(gm_engine *engine, int32_t milliseconds, int32_t *steps) {
    return guarded([&] {
        require(engine->batch.valid(), "no batch is under way");
        const bool done = engine->batch.wait_for(std::chrono::milliseconds(milliseconds)) == std::future_status::ready;
        *steps = done ? engine->batch.get() : -1;
    });
}

int32_t gm_batch_steps_begun(gm_engine *engine) { return engine->steps_begun; }

void gm_batch_interrupt(gm_engine *engine) { engine->stop = true; }
