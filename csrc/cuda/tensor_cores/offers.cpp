// Which ops of a join the kernels on tensor cores take.
#include "cuda/join.h"
#include "cuda/tensor_cores/kernels.h"
#include "ops/conv.h"
#include "ops/pool.h"

namespace gm::cuda {
namespace {

// As in gpumodel/plan/thin_layers.py. Beyond it, cuDNN's kernels are likely to be faster.
constexpr int64_t kMostThinPairs = 64 * 64;

std::optional<Capacity> capacity() {
    int card;
    check(cudaGetDevice(&card), "asking for the GPU");
    const auto attribute = [card](cudaDeviceAttr which) {
        int value;
        check(cudaDeviceGetAttribute(&value, which, card), "reading a GPU's properties");
        return value;
    };
    if (!has_tensor_core_kernels() || attribute(cudaDevAttrComputeCapabilityMajor) < 8) return {};
    return Capacity{attribute(cudaDevAttrMultiProcessorCount), attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

bool has_16_bits(int kind, const gm_conv &a) {
    return a.x.type != GM_F32 && a.y.type == a.x.type && (kind == GM_OP_CONV_GRAD_WEIGHTS || a.w.type == a.x.type);
}

bool is_thin(const FusedConv &fused) {
    const gm_conv &a = fused.conv;
    const bool multiplies_zeros = fused.kind == GM_OP_CONV_GRAD_INPUT && a.rows.stride * a.columns.stride > 1;
    return a.local || (int64_t(a.channels / a.groups) * (a.filters / a.groups) <= kMostThinPairs && !multiplies_zeros);
}

// These take in an op, if it is one that can be. `needed` says whether the result before the product must be written.
bool take_before(FusedConv &fused, const gm_op &op, bool needed) {
    const gm_conv &a = fused.conv;
    if (fused.kind == GM_OP_CONV && op.kind == GM_OP_LOAD && !fused.load) {
        const gm_transfer &load = fused.load.emplace(op.args.transfer);
        return is_same(load.x, a.x) && !load.start && load.channels == a.channels && a.channels <= kMostCropChannels;
    }
    if (fused.kind != GM_OP_CONV_GRAD_WEIGHTS || given(fused.bias_grad)) return false;
    if (op.kind == GM_OP_POOL_GRAD && !fused.pool && !needed) {
        const gm_pool &pool = fused.pool.emplace(op.args.pool);
        return is_same(pool.x, a.y) && pool.y.type == a.y.type && pool.channels == a.filters &&
               (!given(pool.winners) || winner_words(pool) == 1);
    }
    if (op.kind != GM_OP_SUM_ROWS) return false;
    fused.bias_grad = op.args.sum_rows.y;
    return is_same(op.args.sum_rows.x, a.y) && fused.bias_grad.size == int64_t(ConvSizes(a).banks) * a.filters;
}

// Here `needed` is of the result so far.
bool take_after_forward(FusedConv &fused, const gm_op &op, bool needed) {
    const gm_conv &a = fused.conv;
    if (fused.pool || given(fused.tracking.mean)) return false;
    if (fused.moments) {
        if (op.kind != GM_OP_TRACK_MOMENTS) return false;
        fused.tracking = op.args.track_moments;
        return is_same(fused.tracking.mean, fused.moments->mean);
    }
    if (op.kind == GM_OP_MOMENTS) {
        const gm_batch_norm &moments = fused.moments.emplace(op.args.batch_norm);
        return is_same(moments.x, a.y) && moments.mean.size == a.filters;
    }
    if (op.kind != GM_OP_POOL) return false;
    fused.keeps_products = needed;
    const gm_pool &pool = fused.pool.emplace(op.args.pool);
    return is_same(pool.x, a.y) && pool.y.type == a.y.type && pool.channels == a.filters;
}

bool take_after(FusedConv &fused, const gm_op &op, bool needed) {
    const gm_conv &a = fused.conv;
    if (fused.kind == GM_OP_CONV) return take_after_forward(fused, op, needed);
    if (needed || fused.relu_grad || fused.update) return false;
    if (fused.kind == GM_OP_CONV_GRAD_WEIGHTS) {
        if (op.kind != GM_OP_UPDATE || fused.pool) return false;
        const gm_update &update = fused.update.emplace(op.args.update);
        return is_same(update.gradient, a.w) && update.w.size == a.w.size && !given(update.pending);
    }
    if (op.kind == GM_OP_POOL_GRAD && !fused.pool) {
        const gm_pool &pool = fused.pool.emplace(op.args.pool);
        return is_same(pool.y, a.x) && pool.x.type == a.x.type && pool.channels == a.channels;
    }
    if (op.kind != GM_OP_NEURON_GRAD) return false;
    const gm_neuron &neuron = fused.relu_grad.emplace(op.args.neuron);
    return neuron.kind == GM_NEURON_RELU && is_same(neuron.dy, fused.pool ? fused.pool->x : a.x);
}

bool is_product(int kind) {
    return kind == GM_OP_CONV || kind == GM_OP_CONV_GRAD_INPUT || kind == GM_OP_CONV_GRAD_WEIGHTS;
}

// The first `taken` ops, if one kernel can be asked for them.
std::optional<FusedConv> fuse(const Join &join, int taken) {
    int product = 0;
    while (product < taken && !is_product(join.ops[product].kind)) ++product;
    if (product == taken) return {};
    FusedConv fused{join.ops[product].kind, join.cases, join.ops[product].args.conv};
    if (!has_16_bits(fused.kind, fused.conv)) return {};
    for (int op = 0; op < product; ++op)
        if (!take_before(fused, join.ops[op], join.is_needed(op, taken))) return {};
    for (int op = product + 1; op < taken; ++op)
        if (!take_after(fused, join.ops[op], join.is_needed(op - 1, taken))) return {};
    if (!fused.update && !fused.conv.local && fused.conv.method != GM_LIBRARY) return {};  // as an fc layer's
    return fused;
}

std::vector<Kernel> kernels_for(const FusedConv &fused, const Capacity &card) {
    std::vector<Kernel> kernels;
    if (fused.update) {
        if (const MaybeKernel kernel = make_updating_kernel(fused, card)) kernels.push_back(*kernel);
    } else if (fused.kind == GM_OP_CONV_GRAD_WEIGHTS) {
        for (const WeightTiling &t : weight_tilings(fused, card)) kernels.push_back(make_weight_kernel(fused, t, card));
    } else {
        for (const ImageTiling &t : image_tilings(fused, card)) kernels.push_back(make_image_kernel(fused, t, card));
    }
    return kernels;
}

void offer_convolutions(const Join &join, Candidates &candidates, bool ahead) {
    constexpr int kMostOps = 4;
    for (int taken = lesser(join.size, kMostOps); taken > 0; --taken) {
        const auto fused = fuse(join, taken);
        const auto card = fused && (fused->update || is_thin(*fused)) == ahead ? capacity() : std::nullopt;
        if (!card) continue;
        for (Kernel &kernel : kernels_for(*fused, *card)) {
            if (fused->load) kernel.name = "load + " + kernel.name;
            if (fused->pool) kernel.name += " + pool";
            if (fused->moments) kernel.name += " + moments";
            if (given(fused->tracking.mean)) kernel.name += " + tracking";
            if (fused->relu_grad) kernel.name += " + relu";
            if (given(fused->bias_grad)) kernel.name += " + bias";
            if (fused->update) kernel.name += " + update";
            offer(candidates, taken, kernel);
        }
    }
}

}  // namespace

void offer_ahead_of_libraries(const Join &join, Candidates &candidates) { offer_convolutions(join, candidates, true); }
void offer_behind_libraries(const Join &join, Candidates &candidates) { offer_convolutions(join, candidates, false); }

}  // namespace gm::cuda
