#include "cuda/timing.h"

#include <algorithm>
#include <vector>

#include "cuda/graph.h"

namespace gm::cuda {

double time_kernel(const Kernel &kernel, const Work &work, const gm_trial &trial) {
    const auto round = [&] {
        for (int i = 0; i < trial.repeats; ++i) kernel.launch(work);
    };
    const Graph graph = trial.in_graph ? capture_graph(work.stream, round) : nullptr;
    std::vector<Event> marks;
    for (int i = 0; i <= trial.rounds; ++i) marks.push_back(make_event(cudaEventDefault));
    // All rounds are queued at once, so that the later ones do not wait for the host.
    try {
        for (int i = 0; i < trial.rounds; ++i) {
            record(marks[i], work.stream);
            if (graph) launch_graph(graph, work.stream);
            else round();
        }
        record(marks.back(), work.stream);
    } catch (const std::runtime_error &) {
        synchronize(work.stream);  // before the graph and the scratch memory go
        throw;
    }
    synchronize(work.stream);

    std::vector<double> rounds;
    for (int i = 0; i < trial.rounds; ++i) rounds.push_back(seconds_between(marks[i], marks[i + 1]));
    std::sort(rounds.begin(), rounds.end());
    return rounds[(rounds.size() - 1) / 2] / trial.repeats;
}

}  // namespace gm::cuda
