// An op, made ready to run on the CPU.
//
// A team is the threads that share a slice of cases. In a tiled stage a team is whichever one thread takes up its
// cases; elsewhere all threads are one team. Kernels are written once for both, with parallel_for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cpu/parallel.h"

namespace gm::cpu {

struct Teams {
    int count, threads;  // `threads` in each
    int max_cases;       // in one slice
    bool tiled = false;  // else a step is one slice
    bool steady = false;  // what begin() keeps lasts for many steps
};

struct Work : Slice {
    char *kept;     // this kernel's, from begin() to end()
    char *scratch;  // this team's, during run()
    int team;
};

class Kernel {
public:
    explicit Kernel(std::string name) : name(std::move(name)) {}
    virtual ~Kernel() = default;

    // Once a step, on all threads: pack weights, clear sums. For a steady op, only if its weights may have changed.
    virtual void begin(const Work &) {}
    // For each slice. In a tiled stage it must not throw.
    virtual void run(const Work &work) = 0;
    // Once a step, on all threads: add up the teams' sums.
    virtual void end(const Work &) {}

    std::string name;
    int64_t kept_bytes = 0, scratch_bytes = 0;
};

using KernelPtr = std::unique_ptr<Kernel>;

// A kernel that keeps nothing: body(work).
template <class Body> KernelPtr simple_kernel(const char *name, Body body) {
    struct Simple final : Kernel {
        Body body;
        Simple(const char *name, Body body) : Kernel(name), body(body) {}
        void run(const Work &work) override { body(work); }
    };
    return std::make_unique<Simple>(name, body);
}

// These give null for an op that they have nothing for.
using KernelMaker = KernelPtr (*)(const gm_op &, const Teams &);
KernelPtr make_library_kernel(const gm_op &op, const Teams &teams);

KernelPtr make_plain_kernel(const gm_op &op, const Teams &teams);

struct LibrarySupport {
    bool present, bf16, matrix_units;
};
LibrarySupport library_support();

}  // namespace gm::cpu
