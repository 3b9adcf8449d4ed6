// The elementwise ops that every net spends time in. An output may lie on top of an input.
#include "cuda/kernels/tails.h"
#include "cuda/kernels/upstream.h"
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

// Or a product.
struct WeightedSum {
    gm_combine op;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        const unsigned i = pack * kWide, size = unsigned(op.y.size), repeated = unsigned(op.b.size);
        const int j = Combine::repeats(op) ? i / size * repeated + i % repeated : i;
        auto a = load<kWide>(s(op.a), i);
        const auto b = given(op.b) ? load<kWide>(s(op.b), j) : Pack<kWide>{};
        if (op.kind == GM_COMBINE_PRODUCT) unrolled<kWide>([&](int k) { a[k] *= b[k]; });
        else unrolled<kWide>([&](int k) { a[k] = op.alpha * a[k] + op.beta * b[k]; });
        store(s(op.y), i, a);
    }
};

// Adds a product's bias and applies its ReLU, and then a neuron or a dropout.
template <class Form> struct FinishAndGoOn {
    gm_batch_norm map;
    gm_neuron neuron;
    gm_random dropout;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        const unsigned i = pack * kWide;
        auto values = load<kWide>(s(map.x), i);
        if (given(map.shift)) add_to(values, load_exact<kWide>(s(map.shift), i % unsigned(map.shift.size)));
        if (map.relu) apply_neuron(GM_NEURON_RELU, values);
        values = Form::emit(s, map.y, i, values);
        if (given(neuron.y)) apply_neuron(neuron.kind, values);
        else drop_out(dropout, s, i, values);
        Form::emit(s, given(neuron.y) ? neuron.y : dropout.y, i, values);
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

Tail elementwise_tail(const Join &join, gm_batch_norm map) {
    const bool drops = join.is(1, GM_OP_DROPOUT);
    if (!drops && !(join.is(1, GM_OP_NEURON) && is_fusible(join.ops[1].args.neuron.kind))) return {};
    const gm_neuron neuron = drops ? gm_neuron{} : join.ops[1].args.neuron;
    const gm_random dropout = drops ? join.ops[1].args.random : gm_random{};
    if (!is_same(drops ? dropout.x : neuron.x, map.y)) return {};
    map.y = only_if(join.is_needed(0, 2), map.y);
    const int type = wide_type(given(map.shift) ? map.shift.size : map.y.size, {map.y, neuron.y, dropout.y});
    const auto make = [&](auto form) {
        const auto both = [=, packs = values_in(map.y, join.cases) / kWide](const Work &work) {
            launch(work.stream, packs, FinishAndGoOn<decltype(form)>{map, neuron, dropout, work});
        };
        return Kernel{drops ? "dropout" : "neuron", both};
    };
    return {in_wide_form(type, make), 2};
}

MaybeKernel make_elementwise_kernel(const gm_op &op, int cases) {
    const gm_args &a = op.args;
    if (op.kind == GM_OP_NEURON || op.kind == GM_OP_NEURON_GRAD)
        return make_neuron_kernel(a.neuron, op.kind == GM_OP_NEURON_GRAD, cases);
    if (op.kind == GM_OP_COMBINE && (a.combine.kind == GM_COMBINE_SUM || a.combine.kind == GM_COMBINE_PRODUCT)) {
        const int64_t values = values_in(a.combine.y, cases);
        return thread_per_pack<WeightedSum>(a.combine, values, Combine::repeats(a.combine) ? a.combine.b.size : values);
    }
    if (op.kind == GM_OP_RESCALE) return over<WideRescale>(a.rescale.y, cases, a.rescale);
    return {};
}

}  // namespace gm::cuda
