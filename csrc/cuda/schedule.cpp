#include "cuda/schedule.h"

#include <array>

#include "cuda/kernel.h"

namespace gm::cuda {
namespace {

Lane lane_of(const gm_op &op) {
    switch (op.kind) {
        case GM_OP_CONV_GRAD_WEIGHTS: return kWeightGradients;
        case GM_OP_SUM_ROWS:
        case GM_OP_COST:
        case GM_OP_STORE: return kSums;
        case GM_OP_TRACK_MOMENTS:
        case GM_OP_ACCUMULATE:
        case GM_OP_UPDATE:
        case GM_OP_LOOK_AHEAD:
        case GM_OP_AVERAGE:
        case GM_OP_COUNT:
        case GM_OP_FOLD:
        case GM_OP_UNIT:
        case GM_OP_MATMUL:
        case GM_OP_ADJUST_SCALE:
        case GM_OP_LIMIT: return kUpdates;
        case GM_OP_RESCALE: return op.args.rescale.y.per_case ? kMain : kUpdates;
        case GM_OP_COMBINE: return op.args.combine.y.per_case ? kMain : kUpdates;
        case GM_OP_REDUCE:
        case GM_OP_MOVE:
        case GM_OP_AWAIT: return kExchanges;
        default: return kMain;
    }
}

// Bytes are compared, not tensors, since the plan gives one tensor's memory to another.
struct Extent {
    int space;
    int64_t begin, end;
};

struct Footprint {
    std::vector<Extent> reads, writes;
};

std::optional<Footprint> footprint_of(const gm_op &op, const gm_stage &stage, int max_cases) {
    const auto operands = operands_of(op);
    if (!operands) return std::nullopt;
    const auto extents = [&](const std::vector<gm_tensor> &tensors, int shares) {
        std::vector<Extent> result;
        for (const gm_tensor &t : tensors)
            if (given(t))
                result.push_back({t.space, t.offset,
                                  t.offset + values_in(t, int(divide_up(max_cases, shares))) * type_bytes(t.type)});
        return result;
    };
    const bool moves = op.kind == GM_OP_MOVE;
    return Footprint{extents(operands->reads, moves ? op.args.exchange.x_shares : stage.shares),
                     extents(operands->writes, moves ? op.args.exchange.y_shares : stage.shares)};
}

bool overlap(const std::vector<Extent> &these, const std::vector<Extent> &those) {
    for (const Extent &a : these)
        for (const Extent &b : those)
            if (a.space == b.space && a.begin < b.end && b.begin < a.end) return true;
    return false;
}

bool conflict(const std::optional<Footprint> &a, const std::optional<Footprint> &b) {
    return !a || !b || overlap(a->writes, b->reads) || overlap(a->writes, b->writes) || overlap(a->reads, b->writes);
}

Operands batch_norm_operands(int kind, const gm_batch_norm &a) {
    if (kind == GM_OP_MOMENTS) return {{a.x}, {a.mean, a.variance}};
    if (kind == GM_OP_BATCH_NORM_SUMS) return {{a.x, a.dy, a.mean, a.variance, a.scale, a.shift}, {a.dscale, a.dshift}};
    return {{a.x, a.dy, a.mean, a.variance, a.scale, a.shift, a.dscale, a.dshift}, {a.y}};
}

Operands update_operands(const gm_update &a) {
    return {{a.gradient, a.updates, a.norm, a.proceed}, {a.pending, a.w, a.inc, a.copy, a.mean, a.squares}};
}

}  // namespace

std::optional<Operands> operands_of(const gm_op &op) {
    const gm_args &a = op.args;
    switch (op.kind) {
        case GM_OP_LOAD: return Operands{{}, {a.transfer.x}};
        case GM_OP_STORE: return Operands{{a.transfer.x}, {}};
        case GM_OP_REORDER: return Operands{{a.reorder.x}, {a.reorder.y}};
        case GM_OP_CONV: return Operands{{a.conv.x, a.conv.w, a.conv.bias}, {a.conv.y}};
        case GM_OP_CONV_GRAD_INPUT: return Operands{{a.conv.y, a.conv.w}, {a.conv.x}};
        case GM_OP_CONV_GRAD_WEIGHTS: return Operands{{a.conv.x, a.conv.y}, {a.conv.w}};
        case GM_OP_SUM_ROWS: return Operands{{a.sum_rows.x}, {a.sum_rows.y}};
        case GM_OP_POOL: return Operands{{a.pool.x}, {a.pool.y, a.pool.winners}};
        case GM_OP_POOL_GRAD: return Operands{{a.pool.y, a.pool.winners}, {a.pool.x}};
        case GM_OP_CROSS_NORM:
        case GM_OP_CROSS_NORM_GRAD: return Operands{{a.cross_norm.x, a.cross_norm.dy}, {a.cross_norm.y}};
        case GM_OP_MOMENTS:
        case GM_OP_BATCH_NORM:
        case GM_OP_BATCH_NORM_SUMS:
        case GM_OP_BATCH_NORM_GRAD: return batch_norm_operands(op.kind, a.batch_norm);
        case GM_OP_TRACK_MOMENTS:
            return Operands{{a.track_moments.mean, a.track_moments.variance},
                            {a.track_moments.running_mean, a.track_moments.running_variance}};
        case GM_OP_NEURON:
        case GM_OP_NEURON_GRAD: return Operands{{a.neuron.x, a.neuron.dy}, {a.neuron.y}};
        case GM_OP_COMBINE: return Operands{{a.combine.a, a.combine.b, a.combine.c}, {a.combine.y}};
        case GM_OP_SPLICE: return Operands{{a.splice.a, a.splice.b}, {a.splice.y}};
        case GM_OP_AXIS_MAP: return Operands{{a.axis_map.x, a.axis_map.weights}, {a.axis_map.y}};
        case GM_OP_DROPOUT:
        case GM_OP_NOISE: return Operands{{a.random.x}, {a.random.y}};
        case GM_OP_RANDOM_SCALE: return Operands{{a.random_scale.x}, {a.random_scale.y}};
        case GM_OP_SOFTMAX:
        case GM_OP_SOFTMAX_GRAD: return Operands{{a.softmax.x, a.softmax.dy}, {a.softmax.y}};
        case GM_OP_COST:
        case GM_OP_COST_GRAD: return Operands{{a.cost.x, a.cost.targets, a.cost.class_weights}, {a.cost.y}};
        case GM_OP_ACCUMULATE:
        case GM_OP_UPDATE:
        case GM_OP_LOOK_AHEAD: return update_operands(a.update);
        case GM_OP_AVERAGE: return Operands{{a.average.w, a.average.updates}, {a.average.average, a.average.copy}};
        case GM_OP_COUNT: return Operands{{a.count.proceed}, {a.count.updates}};
        case GM_OP_RESCALE: return Operands{{a.rescale.x, a.rescale.factor}, {a.rescale.y}};
        case GM_OP_ADJUST_SCALE: return Operands{{a.adjust_scale.sum}, {a.adjust_scale.scale, a.adjust_scale.y}};
        case GM_OP_FOLD: return Operands{{a.fold.x, a.fold.before}, {a.fold.y}};
        case GM_OP_UNIT: return Operands{{a.unit.x, a.unit.squares}, {a.unit.y}};
        case GM_OP_MATMUL: return Operands{{a.matmul.a, a.matmul.b}, {a.matmul.y}};
        case GM_OP_STANDARDISE: return Operands{{a.standardise.x, a.standardise.dy}, {a.standardise.y}};
        case GM_OP_RECALL: return Operands{{a.carry.memory}, {a.carry.x}};
        case GM_OP_REMEMBER: return Operands{{a.carry.x}, {a.carry.memory}};
        case GM_OP_LIMIT: return Operands{{}, {a.limit.w, a.limit.copy}};
        case GM_OP_POST_MOMENTS:
            return Operands{{a.pooled_moments.mean, a.pooled_moments.variance}, {a.pooled_moments.table}};
        case GM_OP_MERGE_MOMENTS:
            return Operands{{a.pooled_moments.table}, {a.pooled_moments.mean, a.pooled_moments.variance}};
        case GM_OP_REDUCE: return Operands{{}, {a.exchange.x}};
        case GM_OP_MOVE: return Operands{{a.exchange.x}, {a.exchange.y}};
        case GM_OP_AWAIT: return Operands{};
        default: return std::nullopt;
    }
}

// A lane runs in order, so an op waits only for the last op of each other lane that it conflicts with.
std::vector<Turn> schedule(const std::vector<gm_op> &ops, const std::vector<gm_stage> &stages, int max_cases) {
    std::vector<Turn> turns;
    std::vector<std::optional<Footprint>> footprints;
    // A lane has already waited for all of another lane's ops before this one.
    std::array<std::array<int, kLanes>, kLanes> first_unawaited{};
    for (const gm_op &op : ops) {
        Turn turn{lane_of(op), {}};
        footprints.push_back(footprint_of(op, stages[turns.size()], max_cases));
        for (int earlier = int(turns.size()) - 1; earlier >= 0; --earlier) {
            int &first = first_unawaited[turn.lane][turns[earlier].lane];
            if (turns[earlier].lane == turn.lane || earlier < first) continue;
            if (!conflict(footprints[earlier], footprints.back())) continue;
            turn.after.push_back(earlier);
            turns[earlier].awaited = true;
            first = earlier + 1;
        }
        turns.push_back(turn);
    }
    return turns;
}

}  // namespace gm::cuda
