// The elementwise ops that every net spends time in. An output may lie on top of an input.
#include "cuda/kernels/pack.h"
#include "ops/loss_scale.h"
#include "ops/neuron.h"

namespace gm::cuda {
namespace {

// The kind is a constant, so that each of these holds only its own formula.
template <int kKind> struct WideNeuron {
    gm_neuron a;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        const gm_neuron neuron{{}, {}, {}, kKind, a.a, a.b, a.c};
        auto x = load<kWide>(s(a.x), pack * kWide);
        if (given(a.dy)) {
            const auto dy = load<kWide>(s(a.dy), pack * kWide);
            unrolled<kWide>([&](int k) { x[k] = dy[k] * NeuronGrad::slope(neuron, x[k]); });
        } else {
            unrolled<kWide>([&](int k) { x[k] = Neuron::value(neuron, x[k]); });
        }
        store(s(a.y), pack * kWide, x);
    }
};

struct WeightedSum {
    gm_combine op;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        auto a = load<kWide>(s(op.a), pack * kWide);
        const auto b = given(op.b) ? load<kWide>(s(op.b), pack * kWide) : Pack<kWide>{};
        unrolled<kWide>([&](int k) { a[k] = op.alpha * a[k] + op.beta * b[k]; });
        store(s(op.y), pack * kWide, a);
    }
};

struct WideRescale {
    gm_rescale a;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        const float factor = s(a.factor)[0];
        auto x = load<kWide>(s(a.x), pack * kWide);
        unrolled<kWide>([&](int k) { x[k] = Rescale::value(x[k], factor); });
        store(s(a.y), pack * kWide, x);
    }
};

template <class Body, class Args> MaybeKernel over(const gm_tensor &result, int cases, const Args &args) {
    return thread_per_pack<Body>(args, values_in(result, cases), values_in(result, cases));
}

MaybeKernel make_neuron_kernel(gm_neuron a, bool gradient, int cases) {
    if (!gradient) a.dy = {};
    switch (a.kind) {
        case GM_NEURON_RELU: return over<WideNeuron<GM_NEURON_RELU>>(a.y, cases, a);
        case GM_NEURON_LRELU: return over<WideNeuron<GM_NEURON_LRELU>>(a.y, cases, a);
        case GM_NEURON_GELU: return over<WideNeuron<GM_NEURON_GELU>>(a.y, cases, a);
        case GM_NEURON_SILU: return over<WideNeuron<GM_NEURON_SILU>>(a.y, cases, a);
        case GM_NEURON_BRELU: return over<WideNeuron<GM_NEURON_BRELU>>(a.y, cases, a);
        case GM_NEURON_HARDSWISH: return over<WideNeuron<GM_NEURON_HARDSWISH>>(a.y, cases, a);
        case GM_NEURON_GELUTANH: return over<WideNeuron<GM_NEURON_GELUTANH>>(a.y, cases, a);
        default: return {};
    }
}

}  // namespace

MaybeKernel make_elementwise_kernel(const gm_op &op, int cases) {
    const gm_args &a = op.args;
    if (op.kind == GM_OP_NEURON || op.kind == GM_OP_NEURON_GRAD)
        return make_neuron_kernel(a.neuron, op.kind == GM_OP_NEURON_GRAD, cases);
    if (op.kind == GM_OP_COMBINE && a.combine.kind == GM_COMBINE_SUM)
        return over<WeightedSum>(a.combine.y, cases, a.combine);
    if (op.kind == GM_OP_RESCALE) return over<WideRescale>(a.rescale.y, cases, a.rescale);
    return {};
}

}  // namespace gm::cuda
