#include "cuda/choice.h"

#include "cuda/products/products.h"
#include "ops/exchange.h"
#include "runtime/out_of_memory.h"

namespace gm::cuda {
namespace {

MaybeKernel or_else(MaybeKernel kernel, const char *refusal) {
    if (!kernel) throw std::runtime_error(refusal);
    return kernel;
}

// Nothing if the tier is not meant for the op. A library that is meant for it, and gives nothing, throws.
MaybeKernel kernel_of_tier(int tier, const gm_op &op, int cases, Cudnn &cudnn, Cublas &cublas) {
    const char *const no_algorithm = "cuBLASLt has no algorithm for it";
    if (op.kind == GM_OP_CONV || op.kind == GM_OP_CONV_GRAD_INPUT || op.kind == GM_OP_CONV_GRAD_WEIGHTS) {
        const gm_conv &a = op.args.conv;
        if (tier == GM_TIER_PATCHES) return or_else(make_patches_kernel(op.kind, a, cases, cublas), no_algorithm);
        if (a.method != GM_LIBRARY) return {};
        return or_else(make_cudnn_kernel(op.kind, a, cases, cudnn), "cuDNN has no engine for it");
    }
    if (tier != GM_TIER_TUNED) return {};
    if (op.kind == GM_OP_MATMUL) return or_else(make_matmul_kernel(op.args.matmul, cublas), no_algorithm);
    for (auto make : {make_column_kernel, make_cross_norm_kernel, make_elementwise_kernel, make_load_kernel,
                      make_pool_kernel, make_row_kernel})
        if (MaybeKernel kernel = make(op, cases)) return kernel;
    return {};
}

}  // namespace

ChosenKernel choose_kernel(const gm_op &op, const gm_turn &turn, int cases, int first_tier, Machine &machine) {
    if (is_exchange(op.kind)) return {make_exchange_kernel(op, cases, *machine.nccl)};
    if (!cases) return {make_caseless_kernel(op)};
    if (machine.plain) return {make_plain_kernel(op)};
    if (turn.huge)
        return {make_plain_kernel(op), GM_TIER_PLAIN, "a tensor has 2^31 values or more; use a smaller --mini"};
    std::string trouble;
    Cudnn &cudnn = machine.streams[turn.stream].cudnn;
    for (int tier = first_tier; tier < GM_TIER_PLAIN; ++tier) {
        try {
            if (MaybeKernel kernel = kernel_of_tier(tier, op, cases, cudnn, machine.cublas))
                return {*kernel, tier, trouble};
        } catch (const OutOfMemory &) {
            throw;
        } catch (const std::runtime_error &error) {
            trouble += (trouble.empty() ? "" : "; ") + std::string(error.what());
        }
    }
    return {make_plain_kernel(op), GM_TIER_PLAIN, trouble};
}

}  // namespace gm::cuda
