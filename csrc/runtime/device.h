// What each library implements. The engine has checked every argument, and makes all calls from one thread,
// except that a batch that is ahead runs on a thread of its own.
#pragma once

#include <memory>
#include <stdexcept>
#include <vector>

#include "runtime/flight.h"

namespace gm {

// What a self-check needs of a program: see gm_step_choose and what follows it.
class Probe {
public:
    virtual std::vector<gm_candidate> candidates(int cases, int op) = 0;
    virtual void choose(int cases, const int32_t *firsts, bool in_order, gm_kernel *kernels) = 0;
    virtual void try_step(int op, const gm_batch &batch) = 0;
    virtual double time(const gm_trial &trial, const gm_batch &batch) = 0;
    virtual void write_work(int64_t offset, const void *source, int64_t bytes) = 0;
    virtual void read_work(int64_t offset, void *target, int64_t bytes) = 0;

protected:
    ~Probe() = default;
};

class Program {
public:
    virtual ~Program() = default;

    // Runs steps until they are done or the brake stops them, fills the outputs, and returns how many ran.
    virtual int run(const gm_batch &batch, Flight &flight) = 0;
    virtual gm_timing timing(int op) const = 0;
    virtual Probe &probe() { throw std::invalid_argument("only a GPU's programs can be probed"); }
};

// The copy of the state that a batch makes before it runs ahead: see Flight.
class StateCopies {
public:
    // From a place in the copy, beside the batch's steps.
    virtual void read(const char *source, void *target, int64_t bytes) = 0;
    virtual void restore(const char *copy) = 0;

protected:
    ~StateCopies() = default;
};

class Device {
public:
    virtual ~Device() = default;

    virtual gm_device describe() const = 0;
    virtual bool runs_fp16() const = 0;
    // `ranks` outlives the device.
    virtual void join(const Ranks &ranks) = 0;
    virtual void allocate_state(int64_t bytes) = 0;
    virtual void write_state(int64_t offset, const void *source, int64_t bytes) = 0;
    virtual void read_state(int64_t offset, void *target, int64_t bytes) = 0;
    // Keeps nothing that `program` points to. The result does not outlive the device.
    virtual std::unique_ptr<Program> compile(const gm_program &program) = 0;
    virtual StateCopies &state_copies() { throw std::invalid_argument("only a GPU runs a batch ahead"); }
    // Called in a forked process, on the thread that makes all calls from then on.
    virtual void follow_fork() {
        throw std::invalid_argument("a GPU that was in use before a fork cannot be used after it; start processes "
                                    "with multiprocessing's 'spawn', or fork before the first prediction");
    }
};

std::unique_ptr<Device> open_device(const gm_settings &settings);

}  // namespace gm
