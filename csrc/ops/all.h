// Every op, written once for both devices. An op is a struct with:
//   args                 its member of gm_args
//   check(args, checker) throws unless running it is safe
//   count(args, slice)   how many independent pieces of work it has
//   run(args, slice, i)  does piece i
#pragma once

#include "ops/batch_norm.h"
#include "ops/carry.h"
#include "ops/combine.h"
#include "ops/conv.h"
#include "ops/cost.h"
#include "ops/cross_norm.h"
#include "ops/exchange.h"
#include "ops/loss_scale.h"
#include "ops/matrices.h"
#include "ops/neuron.h"
#include "ops/pool.h"
#include "ops/random.h"
#include "ops/softmax.h"
#include "ops/standardise.h"
#include "ops/transfer.h"
#include "ops/update.h"

namespace gm {

// Calls visitor(Op{}) with the struct of that kind.
template <class Visitor> auto visit_op(int kind, Visitor visitor) {
    switch (kind) {
        case GM_OP_LOAD: return visitor(Load{});
        case GM_OP_STORE: return visitor(Store{});
        case GM_OP_REORDER: return visitor(Reorder{});
        case GM_OP_CONV: return visitor(Conv{});
        case GM_OP_CONV_GRAD_INPUT: return visitor(ConvGradInput{});
        case GM_OP_CONV_GRAD_WEIGHTS: return visitor(ConvGradWeights{});
        case GM_OP_SUM_ROWS: return visitor(SumRows{});
        case GM_OP_POOL: return visitor(Pool{});
        case GM_OP_POOL_GRAD: return visitor(PoolGrad{});
        case GM_OP_CROSS_NORM: return visitor(CrossNorm{});
        case GM_OP_CROSS_NORM_GRAD: return visitor(CrossNormGrad{});
        case GM_OP_MOMENTS: return visitor(Moments{});
        case GM_OP_TRACK_MOMENTS: return visitor(TrackMoments{});
        case GM_OP_BATCH_NORM: return visitor(BatchNorm{});
        case GM_OP_BATCH_NORM_SUMS: return visitor(BatchNormSums{});
        case GM_OP_BATCH_NORM_GRAD: return visitor(BatchNormGrad{});
        case GM_OP_NEURON: return visitor(Neuron{});
        case GM_OP_NEURON_GRAD: return visitor(NeuronGrad{});
        case GM_OP_COMBINE: return visitor(Combine{});
        case GM_OP_SPLICE: return visitor(Splice{});
        case GM_OP_AXIS_MAP: return visitor(AxisMap{});
        case GM_OP_DROPOUT: return visitor(Dropout{});
        case GM_OP_NOISE: return visitor(Noise{});
        case GM_OP_RANDOM_SCALE: return visitor(RandomScale{});
        case GM_OP_SOFTMAX: return visitor(Softmax{});
        case GM_OP_SOFTMAX_GRAD: return visitor(SoftmaxGrad{});
        case GM_OP_COST: return visitor(Cost{});
        case GM_OP_COST_GRAD: return visitor(CostGrad{});
        case GM_OP_ACCUMULATE: return visitor(Accumulate{});
        case GM_OP_UPDATE: return visitor(Update{});
        case GM_OP_LIMIT: return visitor(Limit{});
        case GM_OP_STANDARDISE: return visitor(Standardise{});
        case GM_OP_RECALL: return visitor(Recall{});
        case GM_OP_REMEMBER: return visitor(Remember{});
        case GM_OP_LOOK_AHEAD: return visitor(LookAhead{});
        case GM_OP_AVERAGE: return visitor(Average{});
        case GM_OP_COUNT: return visitor(Count{});
        case GM_OP_FOLD: return visitor(Fold{});
        case GM_OP_UNIT: return visitor(Unit{});
        case GM_OP_MATMUL: return visitor(MatrixProduct{});
        case GM_OP_POST_MOMENTS: return visitor(PostMoments{});
        case GM_OP_MERGE_MOMENTS: return visitor(MergeMoments{});
        case GM_OP_RESCALE: return visitor(Rescale{});
        case GM_OP_ADJUST_SCALE: return visitor(AdjustScale{});
        case GM_OP_REDUCE:
        case GM_OP_MOVE:
        case GM_OP_AWAIT: return visitor(Exchange{});
        default: throw std::invalid_argument("no such op");
    }
}

}  // namespace gm
