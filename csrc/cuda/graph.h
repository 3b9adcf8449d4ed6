// CUDA graphs: work that is queued once, and can then be launched as a whole.
#pragma once

#include <functional>

#include "cuda/handles.h"

namespace gm::cuda {

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

struct NotCaptured : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Of what `enqueue` puts on the stream. Nothing runs meanwhile, so after NotCaptured nothing has changed.
inline Graph capture_graph(cudaStream_t stream, const std::function<void()> &enqueue) {
    std::string failure;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a capture");
    try {
        enqueue();
    } catch (const std::exception &error) {
        failure = error.what();
    }
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    cudaError_t status = cudaStreamEndCapture(stream, &graph);
    if (status == cudaSuccess && failure.empty()) status = cudaGraphInstantiate(&ready, graph, 0);
    if (graph) cudaGraphDestroy(graph);
    if (status == cudaSuccess && failure.empty()) return Graph(ready);
    cudaGetLastError();
    throw NotCaptured(failure.empty() ? cudaGetErrorString(status) : failure);
}

inline void launch_graph(const Graph &graph, cudaStream_t stream) {
    check(cudaGraphLaunch(graph.get(), stream), "launching a step");
}

}  // namespace gm::cuda
