// What the stand-ins share. Tests steer them with variables named EMULATED_*, which ../emulation.py lists.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

namespace emulator {

inline std::string setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }
inline bool refuses(const char *what) { return setting("EMULATED_REFUSALS", "").find(what) != std::string::npos; }

void count(const std::string &what, int64_t amount = 1);

// The source of every order that CUDA leaves open. Each engine's starts from the same seed.
inline std::mt19937 &random() {
    thread_local std::mt19937 generator(std::stoul(setting("EMULATED_SEED", "0")));
    return generator;
}

// Each engine has a card of its own. A thread starts with a new one, and moves to that of any stream that it waits for.
struct Context {
    struct Mapping {
        char *start;
        int64_t length, bytes;
    };

    std::recursive_mutex mutex;  // also held while work runs
    std::map<void *, Mapping> blocks, pinned;
    double microseconds = 0;  // that its work has taken, by the planted times
};
std::shared_ptr<Context> &context();

// The host cannot reach a card's memory, so it is open only while work runs.
void open_memory(bool is_open);

// The job runs only when the host waits for something that depends on it.
void enqueue(cudaStream_t stream, std::function<void()> job, std::string_view name = "copy");
// For a call that the capturing thread may not make. If this is one, its capture is spoilt.
cudaError_t refuse_in_capture();

// Enqueues work that computes something, with the faults that are aimed at its name.
cudaError_t launch(std::string_view name, cudaStream_t stream, std::function<void()> job);
bool has_fault(std::string_view kind, std::string_view name);

// What a call returns that would end in `status`: the sticky error, if there is one. cudaGetLastError hears of it.
cudaError_t report(cudaError_t status = cudaSuccess);
// As on a card, nothing more runs, and every later call in the process fails.
void set_sticky_error(cudaError_t error);
bool has_sticky_error();

// The blocks of memory that the calling engine holds.
struct Allocation {
    char *data;
    int64_t bytes;
};
std::vector<Allocation> allocations();

}  // namespace emulator
