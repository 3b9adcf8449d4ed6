// Spreads a step's ops over streams, so that it gives the same result as running them in order.
#pragma once

#include <optional>
#include <vector>

#include "runtime/api.h"

namespace gm::cuda {

// A lane is a stream and its scratch memory. The side lanes hold what the rest of the pass need not wait for.
// All exchanges have one lane, so that every rank starts them in the same order.
enum Lane { kMain, kWeightGradients, kSums, kUpdates, kExchanges, kLanes };

struct Operands {
    std::vector<gm_tensor> reads, writes;  // a tensor that is both read and written is among the writes
};

// Nothing for a kind of op that is not listed there, which then runs with no other beside it.
std::optional<Operands> operands_of(const gm_op &op);

struct Turn {
    Lane lane;
    std::vector<int> after;  // earlier ops of other lanes that it waits for
    bool awaited = false;
};

// `stages` has each op's stage.
std::vector<Turn> schedule(const std::vector<gm_op> &ops, const std::vector<gm_stage> &stages, int max_cases);

}  // namespace gm::cuda
