// Ops on whole arrays. Those of many small arrays share one launch.
#include "cuda/join.h"
#include "cuda/kernels/update.h"
#include "ops/loss_scale.h"

namespace gm::cuda {
namespace {

// Their arguments travel with the launch, which has room for 32 KB.
constexpr int kMostOps = 48;

GM_DEVICE void update_from_memory(const gm_update &a, const Slice &s, int i) {
    const Descent descent(a, s);
    if (!descent.rate.due) return;
    const View summed = s(Update::summed(a));
    update_pack(a, s, descent, i, summed ? load<kWide>(summed, i) : Pack<kWide>{});
    if (given(a.pending)) store(summed, i, Pack<kWide>{});
}

// Takes an op that has no more to it than its single-source form.
struct EachValue {
    static constexpr int kValues = 1;

    template <class Op, class Args> GM_DEVICE static void run(const Args &a, const Slice &s, int i, int) {
        Op::run(a, s, i);
    }
};

struct WideUpdate {
    static constexpr int kValues = kWide;

    template <class Op> GM_DEVICE static void run(const gm_update &a, const Slice &s, int i, int size) {
        if (i + kWide <= size) return update_from_memory(a, s, i);
        for (; i < size; ++i) Op::run(a, s, i);
    }
};

// Each op has whole blocks, so that all threads of a warp read the same arguments.
template <class Op, class Method, class Args, int kRoom> struct Several {
    Slice s;
    int sizes[kRoom], ends[kRoom];  // in values, and in blocks
    Args args[kRoom];

    GM_DEVICE void operator()(const Team &team, int block) const {
        int op = 0;
        while (op < kRoom - 1 && block >= ends[op]) ++op;
        const int64_t i = (int64_t(block - (op ? ends[op - 1] : 0)) * kBlockThreads + team.place()) * Method::kValues;
        if (i < sizes[op]) Method::template run<Op>(args[op], s, int(i), sizes[op]);
    }
};

template <class Op, class Method, int kRoom> Kernel several(const char *name, const gm_op *ops, int count) {
    Several<Op, Method, std::decay_t<decltype(ops->args.*Op::args)>, kRoom> body{};
    int blocks = 0;
    for (int k = 0; k < count; ++k) {
        body.args[k] = ops[k].args.*Op::args;
        body.sizes[k] = int(Op::count(body.args[k], body.s));
        body.ends[k] = blocks += int(divide_up(body.sizes[k], kBlockThreads * Method::kValues));
    }
    const auto launch = [body, blocks](const Work &work) {
        auto placed = body;
        placed.s = work;
        launch_teams(work.stream, blocks, kBlockThreads, placed);
    };
    return {name, launch};
}

template <class Op, class Method = EachValue> void offer_run(const Join &join, Candidates &candidates) {
    int count = 1;
    while (count < kMostOps && join.is(count, join.ops[0].kind)) ++count;
    if (count > 1) offer(candidates, count, several<Op, Method, kMostOps>("several arrays", join.ops, count));
}

}  // namespace

Kernel make_update_kernel(const gm_op &op) { return several<Update, WideUpdate, 1>("wide", &op, 1); }

// Ops of one kind that follow each other in a join are of different arrays.
void offer_several(const Join &join, Candidates &candidates) {
    const gm_op &op = join.ops[0];
    if (op.kind == GM_OP_COUNT) offer_run<Count>(join, candidates);
    if (op.kind == GM_OP_AVERAGE) offer_run<Average>(join, candidates);
    if (op.kind == GM_OP_ACCUMULATE) offer_run<Accumulate>(join, candidates);
    if (op.kind == GM_OP_RESCALE && !op.args.rescale.y.per_case) offer_run<Rescale>(join, candidates);
    if (op.kind != GM_OP_UPDATE) return;
    offer_run<Update, WideUpdate>(join, candidates);
    offer(candidates, 1, make_update_kernel(op));
}

}  // namespace gm::cuda
