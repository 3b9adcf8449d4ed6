#pragma once

#include "ops/checker.h"

namespace gm {

GM_HD float logistic(float x) { return 1 / (1 + expf(-x)); }

GM_HD float normal_share(float x) { return 0.5f * erfcf(-0.70710678f * x); }
GM_HD float normal_density(float x) { return 0.39894228f * expf(-0.5f * x * x); }

GM_HD float softplus(float x) { return rectify(x) + log1pf(expf(-fabsf(x))); }
GM_HD float hard_sigmoid(float x) { return lesser(rectify(x + 3), 6.0f) / 6; }

// GELU's approximation by tanh is x * logistic(x * (kGeluLinear + kGeluCubic * x^2)).
constexpr float kGeluLinear = 1.5957691f, kGeluCubic = 0.071354816f;

// CIELAB's curve is a line below kLabKnee. cuda-convnet's nets were trained with 0.3333 for a third.
constexpr float kLabKnee = 0.0088564517f, kLabSlope = 7.787037f, kLabOffset = 0.13793103f, kLabPower = 0.3333f;
constexpr float kSoftreluCut = 4;

struct NeuronBase {
    static constexpr auto args = &gm_args::neuron;

    static void check(const gm_neuron &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.result(a.y, a.x.size, true);
        require(a.kind >= 0 && a.kind < GM_NEURON_KINDS, "no such neuron");
    }
    static int64_t count(const gm_neuron &a, const Slice &s) { return s.count(a.y); }
};

struct Neuron : NeuronBase {
    GM_HD static float value(const gm_neuron &n, float x) {
        switch (n.kind) {
            case GM_NEURON_LOGISTIC: return logistic(x);
            case GM_NEURON_RELU: return rectify(x);
            case GM_NEURON_BRELU: return lesser(rectify(x), n.a);
            case GM_NEURON_SOFTRELU: return x > kSoftreluCut ? x : log1pf(expf(x));
            case GM_NEURON_ABS: return fabsf(x);
            case GM_NEURON_SQUARE: return x * x;
            case GM_NEURON_SQRT: return sqrtf(x);
            case GM_NEURON_TANH: return n.a * tanhf(n.b * x);
            case GM_NEURON_LINEAR: return n.a * x + n.b;
            case GM_NEURON_LOG: return logf(n.a + x);
            case GM_NEURON_DRELU: return x - n.a * tanhf(x / n.a);
            case GM_NEURON_POWER: return powf(n.a + n.b * x, n.c);
            case GM_NEURON_GELU: return x * normal_share(x);
            case GM_NEURON_SILU: return x * logistic(x);
            case GM_NEURON_LRELU: return x > 0 ? x : n.a * x;
            case GM_NEURON_HARDSIGMOID: return hard_sigmoid(x);
            case GM_NEURON_HARDSWISH: return x * hard_sigmoid(x);
            case GM_NEURON_GELUTANH: return x * logistic(x * (kGeluLinear + kGeluCubic * x * x));
            case GM_NEURON_ELU: return x > 0 ? x : n.a * expm1f(x);
            case GM_NEURON_SOFTPLUS: return softplus(x);
            case GM_NEURON_MISH: return x * tanhf(softplus(x));
            case GM_NEURON_EXP: return expf(x);
            case GM_NEURON_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
            default: return n.a + (x > kLabKnee ? powf(x, kLabPower) : kLabSlope * x + kLabOffset);
        }
    }

    GM_HD static void run(const gm_neuron &a, const Slice &s, int64_t i) { s(a.y).set(i, value(a, s(a.x)[i])); }
};

struct NeuronGrad : NeuronBase {
    static void check(const gm_neuron &a, Checker &check) {
        NeuronBase::check(a, check);
        check.like(a.dy, a.x);
    }

    GM_HD static float slope(const gm_neuron &n, float v) {
        switch (n.kind) {
            // v is the neuron's output:
            case GM_NEURON_LOGISTIC: return v * (1 - v);
            case GM_NEURON_RELU: return v > 0;
            case GM_NEURON_SQRT: return 0.5f / v;
            case GM_NEURON_TANH: return n.b * (n.a - v * v / n.a);
            case GM_NEURON_LINEAR: return n.a;
            case GM_NEURON_EXP: return v;
            // v is its input:
            case GM_NEURON_SIGN: return 0;
            case GM_NEURON_BRELU: return v > 0 && v < n.a;  // an output in bf16 may be rounded to below a
            case GM_NEURON_SOFTRELU: return v > n.a ? 1 : logistic(v);  // a: where the gradient is cut
            case GM_NEURON_ABS: return v > 0 ? 1.0f : -1.0f;
            case GM_NEURON_SQUARE: return 2 * v;
            case GM_NEURON_LOG: return 1 / (n.a + v);
            case GM_NEURON_DRELU: return tanhf(v / n.a) * tanhf(v / n.a);
            case GM_NEURON_POWER: return n.c * n.b * powf(n.a + n.b * v, n.c - 1);
            case GM_NEURON_GELU: return normal_share(v) + v * normal_density(v);
            case GM_NEURON_SILU: return logistic(v) * (1 + v * logistic(-v));
            case GM_NEURON_LRELU: return v > 0 ? 1 : n.a;
            case GM_NEURON_HARDSIGMOID: return fabsf(v) < 3 ? 1.0f / 6 : 0;
            case GM_NEURON_HARDSWISH: return v <= -3 ? 0 : v >= 3 ? 1 : v / 3 + 0.5f;
            case GM_NEURON_GELUTANH: {
                const float gate = logistic(v * (kGeluLinear + kGeluCubic * v * v));
                return gate * (1 + v * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * v * v));
            }
            case GM_NEURON_ELU: return v > 0 ? 1 : n.a * expf(v);
            case GM_NEURON_SOFTPLUS: return logistic(v);
            case GM_NEURON_MISH: {
                const float gate = tanhf(softplus(v));
                return gate + v * (1 - gate * gate) * logistic(v);
            }
            default: return v > kLabKnee ? kLabPower * powf(v, kLabPower - 1) : kLabSlope;
        }
    }

    GM_HD static void run(const gm_neuron &a, const Slice &s, int64_t i) {
        s(a.y).set(i, s(a.dy)[i] * slope(a, s(a.x)[i]));
    }
};

Neuron op_of(Kind<GM_OP_NEURON>);
NeuronGrad op_of(Kind<GM_OP_NEURON_GRAD>);

}  // namespace gm
