#include "cuda/choice.h"

#include "ops/exchange.h"
#include "runtime/out_of_memory.h"

namespace gm::cuda {
namespace {

template <auto make> void offer_alone(const Join &join, Candidates &candidates) {
    offer(candidates, 1, make(join.ops[0], join.cases));
}

// In the order in which their candidates are tried.
constexpr void (*kFamilies[])(const Join &, Candidates &) = {
    offer_head,
    offer_ahead_of_libraries,
    offer_tails,
    offer_products,
    offer_behind_libraries,
    offer_pools,
    offer_batch_norm,
    offer_extremes,
    offer_gradients,
    offer_several,
    offer_alone<make_cross_norm_kernel>,
    offer_alone<make_elementwise_kernel>,
    offer_alone<make_load_kernel>,
    offer_alone<make_row_kernel>,
};

Join join_from(const Script &script, int op, int cases, Machine &machine) {
    size_t end = op + 1;
    while (end < script.ops.size() && script.turns[end].joined && !script.turns[end].huge) ++end;
    Cudnn &cudnn = machine.streams[script.turns[op].stream].cudnn;
    return {&script.ops[op], &script.turns[op], op, int(end) - op, cases, cudnn, machine.cublas};
}

Kernel last_resort(const gm_op &op, int cases, Machine &machine) {
    if (is_exchange(op.kind)) return make_exchange_kernel(op, cases, *machine.nccl);
    return cases ? make_plain_kernel(op) : make_caseless_kernel(op);
}

}  // namespace

Candidates list_candidates(const Script &script, int op, int cases, Machine &machine) {
    Candidates candidates;
    if (cases && !machine.plain && !script.turns[op].huge) {
        const Join join = join_from(script, op, cases, machine);
        for (const auto family : kFamilies) family(join, candidates);
    }
    offer(candidates, 1, last_resort(script.ops[op], cases, machine));
    return candidates;
}

MaybeKernel try_to_make(const Candidate &candidate, std::string &trouble) try {
    return candidate.make();
} catch (const OutOfMemory &) {
    throw;
} catch (const std::runtime_error &error) {
    if (trouble.find(error.what()) == trouble.npos) (trouble += trouble.empty() ? "" : "; ") += error.what();
    return {};
}

ChosenKernel choose_kernel(const Script &script, int op, int cases, int first, Machine &machine) {
    const Candidates candidates = list_candidates(script, op, cases, machine);
    const int count = int(candidates.size());
    std::string trouble;
    if (script.turns[op].huge && !machine.plain && !is_exchange(script.ops[op].kind))
        trouble = "a tensor has 2^31 values or more; use a smaller --mini";
    for (int i = greater(first, 0); i < count - 1; ++i)
        if (const MaybeKernel kernel = try_to_make(candidates[i], trouble))
            return {*kernel, candidates[i].ops, i, count, trouble};
    return {*candidates.back().make(), 1, count - 1, count, trouble};
}

}  // namespace gm::cuda
