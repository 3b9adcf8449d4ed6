// NCCL, fenced in: the tests put another version of nccl.cpp in its place.
#pragma once

#include "cuda/handles.h"
#include "runtime/ranks.h"

namespace gm::cuda {

// The calls only queue work on the stream, so they can be captured.
class Nccl {
public:
    // All ranks make theirs together.
    explicit Nccl(const Ranks &ranks);

    const Ranks &ranks() const { return ranks_; }
    void sum(float *values, int64_t count, int group, cudaStream_t stream) const;
    // None of the parcels stays at this rank.
    void exchange(const char *x, char *y, const std::vector<Parcel> &parcels, cudaStream_t stream) const;

private:
    const Ranks &ranks_;
    std::vector<std::shared_ptr<void>> communicators_;  // by group
};

}  // namespace gm::cuda
