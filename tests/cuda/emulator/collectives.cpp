// Takes the place of csrc/cuda/nccl.cpp: the emulated card's memory is the host's, so MPI can carry it.
#include "cuda/nccl.h"
#include "emulator.h"

namespace gm::cuda {

Nccl::Nccl(const Ranks &ranks) : ranks_(ranks) {}

// The votes on stopping are sums too, and are started in another order at each rank. So these go through one member.
void Nccl::sum(float *values, int64_t count, int group, cudaStream_t stream) const {
    emulator::enqueue(stream, [=] {
        const std::vector<int> &members = ranks_.groups()[group].members;
        const int64_t bytes = count * sizeof(float);
        if (ranks_.rank() != members[0]) {
            ranks_.wait(ranks_.start_send(values, bytes, members[0], 0));
            return ranks_.wait(ranks_.start_receive(values, bytes, members[0], 0));
        }
        std::vector<float> others(count);
        for (size_t i = 1; i < members.size(); ++i) {
            ranks_.wait(ranks_.start_receive(others.data(), bytes, members[i], 0));
            for (int64_t k = 0; k < count; ++k) values[k] += others[k];
        }
        for (size_t i = 1; i < members.size(); ++i) ranks_.wait(ranks_.start_send(values, bytes, members[i], 0));
    });
}

void Nccl::exchange(const char *x, char *y, const std::vector<Parcel> &parcels, cudaStream_t stream) const {
    emulator::enqueue(stream, [=] {
        std::vector<Ranks::Request> requests;
        for (const Parcel &p : parcels)
            requests.push_back(p.from == ranks_.rank() ? ranks_.start_send(x + p.x_offset, p.bytes, p.to, 0)
                                                       : ranks_.start_receive(y + p.y_offset, p.bytes, p.from, 0));
        for (Ranks::Request request : requests) ranks_.wait(request);
    });
}

}  // namespace gm::cuda
