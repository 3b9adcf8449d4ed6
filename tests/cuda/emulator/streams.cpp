// Streams, events and graphs. Work runs as late as CUDA would allow and in a random order that CUDA would allow,
// so a missing dependency or wait gives a wrong result.
#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "emulator.h"

using emulator::report;

namespace {

struct Job;
using Jobs = std::vector<std::shared_ptr<Job>>;

struct Job {
    std::function<void()> run;
    Jobs after;
};

void finish(const Jobs &jobs) {
    Jobs order = jobs;
    std::shuffle(order.begin(), order.end(), emulator::random());
    for (const auto &job : order) {
        if (!job->run) continue;
        finish(job->after);
        if (!emulator::has_sticky_error()) job->run();
        *job = {};
    }
}

// What a stream's next job, or whoever waits for an event, comes after.
struct Point {
    Jobs live;
    std::set<size_t> captured;  // nodes of the graph being captured
    int capture = 0;            // which capture those belong to; a stream's is 0 outside one
    bool has_steps = false;     // a graph has been launched before it
};

int current_card() {
    int card;
    return cudaGetDevice(&card), card;
}

}  // namespace

struct CUstream_st : Point {
    const int card = current_card();
    const std::shared_ptr<emulator::Context> context = emulator::context();
};
struct CUevent_st : Point {
    const int card = current_card();
    std::shared_ptr<double> microseconds;  // when it was reached, if it takes times
};

struct CUgraph_st {
    struct Node {
        std::function<void()> run;
        std::set<size_t> after;
        cudaStream_t stream;
        std::string name;
    };
    std::vector<Node> nodes;
    std::vector<cudaStream_t> streams;  // that its capture has taken in
    bool is_spoilt = false;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

thread_local std::unique_ptr<CUgraph_st> capturing;
thread_local int own_capture = 0;
std::atomic<int> captures = 0;
std::atomic<bool> paused = false;

bool in_capture(const Point &point) { return capturing && point.capture == own_capture; }

cudaError_t wait(const Point &point) {
    if (const cudaError_t error = emulator::refuse_in_capture()) return error;
    if (point.capture) return report(cudaErrorStreamCaptureUnsupported);
    std::unique_lock lock(emulator::context()->mutex);
    while (paused && point.has_steps && point.live.at(0)->run) {
        lock.unlock();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        lock.lock();
    }
    if (std::any_of(point.live.begin(), point.live.end(), [](const auto &job) { return bool(job->run); })) {
        emulator::open_memory(true);
        finish(point.live);
        emulator::open_memory(false);
    }
    return report();
}

void take_in(cudaStream_t stream) {
    stream->capture = own_capture;
    stream->captured.clear();
    capturing->streams.push_back(stream);
}

template <class T> cudaError_t make(T **handle) { return *handle = new T, report(); }
template <class T> cudaError_t destroy(T *handle) { return delete handle, report(); }

}  // namespace

// While paused, whoever waits for a step does not return.
EMULATOR_EXPORT void emulator_pause(int pause) { paused = pause; }

cudaError_t emulator::refuse_in_capture() {
    if (!capturing) return cudaSuccess;
    capturing->is_spoilt = true;
    return report(cudaErrorStreamCaptureUnsupported);
}

void emulator::enqueue(cudaStream_t stream, std::function<void()> job, std::string_view name) {
    if (stream->card != current_card()) set_sticky_error(cudaErrorInvalidResourceHandle);
    // A card would put the work into the other thread's graph, and say nothing.
    if (stream->capture && !in_capture(*stream)) set_sticky_error(cudaErrorStreamCaptureWrongThread);
    if (in_capture(*stream)) {
        capturing->nodes.push_back({job, stream->captured, stream, std::string(name)});
        stream->captured = {capturing->nodes.size() - 1};
    } else {
        stream->live = {std::make_shared<Job>(Job{job, stream->live})};
    }
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) { return make(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return emulator::count("graphs", -1), destroy(graph); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return emulator::context() = stream->context, wait(*stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return wait(*stream); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait(*event); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = new CUevent_st;
    if (!(flags & cudaEventDisableTiming)) (*event)->microseconds = std::make_shared<double>();
    return report();
}

// Without planted times, whatever lies between two events takes a millisecond.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    if (!start->microseconds || !end->microseconds) return report(cudaErrorInvalidResourceHandle);
    *milliseconds = getenv("EMULATED_TIMES") ? (*end->microseconds - *start->microseconds) / 1000 : 1;
    return end->live.at(0)->run ? cudaErrorNotReady : report();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    if (event->card != stream->card) return report(cudaErrorInvalidResourceHandle);
    if (const auto time = event->microseconds)
        emulator::enqueue(stream, [time] { *time = emulator::context()->microseconds; });
    static_cast<Point &>(*event) = *stream;
    return report();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    if (in_capture(*event)) {
        if (!in_capture(*stream)) take_in(stream);
        stream->captured.insert(event->captured.begin(), event->captured.end());
        return report();
    }
    if (in_capture(*stream) || event->capture) return report(cudaErrorStreamCaptureIsolation);
    stream->live.insert(stream->live.end(), event->live.begin(), event->live.end());
    emulator::enqueue(stream, [] {});
    return report();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    if (const cudaError_t error = report()) return error;
    capturing = std::make_unique<CUgraph_st>();
    own_capture = ++captures;
    take_in(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *result) {
    std::unique_ptr<CUgraph_st> graph = std::move(capturing);
    for (const cudaStream_t taken : graph->streams) taken->capture = 0;
    std::set<size_t> joined = stream->captured;
    for (const auto &node : graph->nodes) joined.insert(node.after.begin(), node.after.end());
    if (joined.size() != graph->nodes.size()) return report(cudaErrorStreamCaptureUnjoined);
    if (graph->is_spoilt || emulator::refuses("capture")) return report(cudaErrorStreamCaptureInvalidated);
    *result = graph.release();
    return report();
}

static std::string last_graph;
static std::mutex last_graph_mutex;

// A line for each node: its name and the nodes that it comes after, with tabs between them.
EMULATOR_EXPORT const char *emulator_last_graph() { return last_graph.c_str(); }

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long) {
    if (const cudaError_t error = report()) return error;
    const std::lock_guard lock(last_graph_mutex);
    last_graph.clear();
    for (const auto &node : graph->nodes) {
        last_graph += node.name;
        for (const size_t earlier : node.after) last_graph += "\t" + std::to_string(earlier);
        last_graph += "\n";
    }
    emulator::count("captures");
    emulator::count("graphs");
    *ready = new CUgraphExec_st{*graph};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    emulator::count("replays");
    stream->has_steps = true;
    const bool unordered = emulator::has_fault("unordered", "graph");
    return emulator::launch("graph", stream, [=] {
        Jobs jobs;
        for (const auto &node : graph->nodes) {
            Jobs after;
            for (size_t earlier : node.after)
                if (!unordered || graph->nodes[earlier].stream == node.stream) after.push_back(jobs[earlier]);
            jobs.push_back(std::make_shared<Job>(Job{node.run, after}));
        }
        finish(jobs);
    });
}
