// Every op, written once for both devices. An op is a struct with:
//   args                 its member of gm_args
//   check(args, checker) throws unless running it is safe
//   count(args, slice)   how many independent pieces of work it has
//   run(args, slice, i)  does piece i
// A line `Struct op_of(Kind<GM_OP_...>);` in its own header says which kind it is for.
#pragma once

#include "ops/batch_norm.h"
#include "ops/carry.h"
#include "ops/combine.h"
#include "ops/conv.h"
#include "ops/cost.h"
#include "ops/cross_norm.h"
#include "ops/exchange.h"
#include "ops/extremes.h"
#include "ops/loss_scale.h"
#include "ops/matrices.h"
#include "ops/neuron.h"
#include "ops/pixel_classes.h"
#include "ops/pool.h"
#include "ops/random.h"
#include "ops/softmax.h"
#include "ops/standardise.h"
#include "ops/transfer.h"
#include "ops/update.h"

namespace gm {

// Calls visitor(Op{}) with the struct of that kind.
template <int kFirst = 0, class Visitor> auto visit_op(int kind, Visitor visitor) {
    if constexpr (kFirst + 1 < GM_OP_KINDS) {
        if (kind != kFirst) return visit_op<kFirst + 1>(kind, visitor);
    }
    require(kind == kFirst, "no such op");
    return visitor(decltype(op_of(Kind<kFirst>{})){});
}

}  // namespace gm
