// A library's product needs a pass of ours after it, for its bias and ReLU or to widen it. That pass can do the next
// ops of the join too.
#include "cuda/kernels/tails.h"

#include "cuda/products/products.h"

namespace gm::cuda {
namespace {

// A GPU has no tiles, so their space stands for the scratch memory in which the product waits.
gm_tensor staged(gm_tensor result, int type) {
    result.space = GM_TILE, result.type = type, result.offset = 0;
    return result;
}

Candidate followed_by(const Candidate &product, const gm_tensor &sums, const Tail &tail, int cases) {
    const auto make = [=]() -> MaybeKernel {
        MaybeKernel kernel = product.make();
        if (!kernel) return {};
        const int64_t offset = kernel->take_scratch(values_in(sums, cases) * type_bytes(sums.type));
        kernel->name += " + " + tail.kernel->name;
        kernel->launch = [offset, first = kernel->launch, second = tail.kernel->launch](Work work) {
            work.spaces[GM_TILE] = work.scratch + offset;
            first(work);
            second(work);
        };
        return kernel;
    };
    return {product.name + " + " + tail.kernel->name, tail.ops, make};
}

Tail forward_tail(const Join &join, const gm_tensor &sums) {
    const gm_conv &a = join.ops[0].args.conv;
    if (!given(a.bias) && !a.relu) return {};
    gm_batch_norm map{};
    map.x = sums, map.y = a.y, map.shift = a.bias, map.relu = a.relu;
    Tail tail = pooling_tail(join, 1, map);
    if (!tail.kernel) tail = elementwise_tail(join, map);
    if (tail.kernel) tail.kernel->name.insert(0, "finish + ");
    return tail;
}

Tail updating_tail(const Join &join, const gm_tensor &rounded) {
    const gm_tensor &gradient = join.ops[0].args.conv.w;
    if (!join.is(1, GM_OP_UPDATE) || join.is_needed(0, 2) || rounded.type == gradient.type) return {};
    gm_op update = join.ops[1];
    if (!is_same(update.args.update.gradient, gradient)) return {};
    update.args.update.gradient = rounded;
    Kernel kernel = make_update_kernel(update);
    kernel.name = "update";
    return {kernel, 2};
}

}  // namespace

void offer_tails(const Join &join, Candidates &candidates) {
    const bool forward = join.is(0, GM_OP_CONV);
    if (!forward && !join.is(0, GM_OP_CONV_GRAD_WEIGHTS)) return;
    gm_conv bare = join.ops[0].args.conv;
    gm_tensor &sums = forward ? bare.y : bare.w;
    sums = staged(sums, bare.method == GM_LIBRARY ? bare.x.type : GM_F32);  // cuDNN gives only its factors' type
    bare.bias = {}, bare.relu = false;
    const Tail tail = forward ? forward_tail(join, sums) : updating_tail(join, sums);
    if (!tail.kernel) return;
    for (const Candidate &product : library_candidates(join.ops[0].kind, bare, join))
        candidates.push_back(followed_by(product, sums, tail, join.cases));
}

}  // namespace gm::cuda
