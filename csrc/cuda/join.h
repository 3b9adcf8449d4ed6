// What a family of kernels is shown, and what it offers for that.
#pragma once

#include <vector>

#include "cuda/kernel.h"
#include "runtime/api.h"

namespace gm::cuda {

class Cudnn;
class Cublas;

// An op, and those that follow it in its join: see gm_turn. A kernel takes the first, and any number of the next.
// No tensor has 2^31 values, and if there are several ops, no two of their tensors share memory.
struct Join {
    const gm_op *ops;
    const gm_turn *turns;
    int first, size;  // the first op's place in the program, and how many there are
    int cases;
    Cudnn &cudnn;
    Cublas &cublas;

    bool is(int op, int kind) const { return op < size && ops[op].kind == kind; }
    // Whether a kernel that takes `taken` ops must write the first result of this one. If not, it may still use it.
    bool is_needed(int op, int taken) const { return turns[op].last_reader >= first + taken; }
};

inline bool is_same(const gm_tensor &a, const gm_tensor &b) { return a.space == b.space && a.offset == b.offset; }

struct Candidate {
    std::string name;  // no other of the op's has it
    int ops;           // that it takes
    // Called only if it is wanted, since the libraries take their time. It throws if a library that is meant for the
    // op gives nothing, which the user is told of. Giving nothing passes over it quietly.
    std::function<MaybeKernel()> make;
};

using Candidates = std::vector<Candidate>;

// For a kernel that costs nothing to make.
inline void offer(Candidates &candidates, int ops, const MaybeKernel &kernel) {
    if (kernel) candidates.push_back({kernel->name, ops, [kernel] { return kernel; }});
}

// Each family appends what it has, the likely fastest first.
void offer_ahead_of_libraries(const Join &join, Candidates &candidates);
void offer_batch_norm(const Join &join, Candidates &candidates);
void offer_behind_libraries(const Join &join, Candidates &candidates);
void offer_extremes(const Join &join, Candidates &candidates);
void offer_gradients(const Join &join, Candidates &candidates);
void offer_head(const Join &join, Candidates &candidates);
void offer_pools(const Join &join, Candidates &candidates);
void offer_products(const Join &join, Candidates &candidates);
void offer_several(const Join &join, Candidates &candidates);
void offer_tails(const Join &join, Candidates &candidates);

}  // namespace gm::cuda
