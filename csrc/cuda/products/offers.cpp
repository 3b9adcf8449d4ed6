// The libraries' candidates for a product.
#include "cuda/join.h"
#include "cuda/products/products.h"

namespace gm::cuda {
namespace {

constexpr const char *kNoEngine = "cuDNN has no engine for it", *kNoAlgorithm = "cuBLASLt has no algorithm for it";

Kernel or_else(const MaybeKernel &kernel, const char *refusal) {
    if (!kernel) throw std::runtime_error(refusal);
    return *kernel;
}

// For any of the three conv ops. Each takes one op.
Candidates library_candidates(int kind, const gm_conv &a, const Join &join) {
    Candidates candidates;
    if (a.method == GM_LIBRARY)
        candidates.push_back(
            {"cuDNN", 1, [=] { return or_else(make_cudnn_kernel(kind, a, join.cases, join.cudnn), kNoEngine); }});
    candidates.push_back(
        {"cuBLASLt", 1, [=] { return or_else(make_patches_kernel(kind, a, join.cases, join.cublas), kNoAlgorithm); }});
    return candidates;
}

}  // namespace

void offer_products(const Join &join, Candidates &candidates) {
    const gm_op &op = join.ops[0];
    if (op.kind == GM_OP_MATMUL)
        candidates.push_back(
            {"cuBLASLt", 1, [=] { return or_else(make_matmul_kernel(op.args.matmul, join.cublas), kNoAlgorithm); }});
    if (op.kind != GM_OP_CONV && op.kind != GM_OP_CONV_GRAD_INPUT && op.kind != GM_OP_CONV_GRAD_WEIGHTS) return;
    for (const Candidate &library : library_candidates(op.kind, op.args.conv, join)) candidates.push_back(library);
}

}  // namespace gm::cuda
