// The libraries' candidates for a product.
#include "cuda/join.h"
#include "cuda/products/products.h"

namespace gm::cuda {
namespace {

struct Library {
    const char *name, *refusal;
    int choices;  // that are worth timing
};
constexpr Library kCudnn{"cuDNN", "cuDNN has no engine for it", 5};
constexpr Library kCublas{"cuBLASLt", "cuBLASLt has no algorithm for it", 4};

// The library's choice of that rank. Only the first is expected to exist.
Candidate choice_of(const Library &library, int rank, const std::function<MaybeKernel(int)> &make) {
    const auto made = [=] {
        const MaybeKernel kernel = make(rank);
        if (!kernel && !rank) throw std::runtime_error(library.refusal);
        return kernel;
    };
    return {library.name + (rank ? " " + std::to_string(rank + 1) : ""), 1, made};
}

}  // namespace

// The first choices come first, since the other library is the likelier to work if one fails.
Candidates library_candidates(int kind, const gm_conv &a, const Join &join) {
    const auto cudnn = [=](int rank) { return make_cudnn_kernel(kind, a, join.cases, join.cudnn, rank); };
    const auto cublas = [=](int rank) { return make_patches_kernel(kind, a, join.cases, join.cublas, rank); };
    Candidates candidates;
    if (a.method == GM_LIBRARY) candidates.push_back(choice_of(kCudnn, 0, cudnn));
    candidates.push_back(choice_of(kCublas, 0, cublas));
    if (a.method == GM_LIBRARY)
        for (int rank = 1; rank < kCudnn.choices; ++rank) candidates.push_back(choice_of(kCudnn, rank, cudnn));
    if (a.method != GM_LIBRARY || is_pointwise(a))  // gathering patches costs more than another algorithm could save
        for (int rank = 1; rank < kCublas.choices; ++rank) candidates.push_back(choice_of(kCublas, rank, cublas));
    return candidates;
}

void offer_products(const Join &join, Candidates &candidates) {
    const gm_op &op = join.ops[0];
    for (int rank = 0; op.kind == GM_OP_MATMUL && rank < kCublas.choices; ++rank)
        candidates.push_back(choice_of(kCublas, rank, [=](int place) {
            return make_matmul_kernel(op.args.matmul, join.cublas, place);
        }));
    if (op.kind != GM_OP_CONV && op.kind != GM_OP_CONV_GRAD_INPUT && op.kind != GM_OP_CONV_GRAD_WEIGHTS) return;
    for (const Candidate &library : library_candidates(op.kind, op.args.conv, join)) candidates.push_back(library);
}

}  // namespace gm::cuda
