// Neurons, sums and cuts.
#include "cpu/vector/activations.h"
#include "cpu/vector/kernels.h"
#include "ops/combine.h"
#include "ops/neuron.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// y = formula(a, b); b is 0 if it is not given.
template <class Formula> KernelPtr map_kernel(gm_tensor y, gm_tensor a, gm_tensor b, Formula formula) {
    return simple_kernel("vector", [=](const Work &work) {
        const View result = work(y), left = work(a), right = work(b);
        typed_alike({result, left, right}, [&](auto known) {
            parallel_vectors(work.count(y), [=](int64_t i, int64_t lanes) GM_LAMBDA {
                const Vec second = right ? load(known(right) + i, lanes) : Vec{};
                store(known(result) + i, formula(load(known(left) + i, lanes), second), lanes);
            });
        });
    });
}

// The same, where each case's b is repeated for all its rows.
template <class Formula> KernelPtr repeating_kernel(gm_tensor y, gm_tensor a, gm_tensor b, Formula formula) {
    return simple_kernel("vector", [=](const Work &work) {
        parallel_ranges(work.count(y) / b.size, divide_up(kLeastValues, b.size), [&](int64_t begin, int64_t end, int) {
            const int64_t width = b.size, rows = y.size / width;
            const Formula local = formula;  // a copy that no store can alias
            typed_alike({work(y), work(a), work(b)}, [&](auto known) GM_LAMBDA {
                const View result = known(work(y)), left = known(work(a));
                for (int64_t row = begin; row < end;) {
                    const View right = known(work(b)) + row / rows * width;
                    for (const int64_t last = lesser((row / rows + 1) * rows, end); row < last; ++row)
                        each_vector(width, [&](int64_t c, int64_t lanes) GM_LAMBDA {
                            const int64_t i = row * width + c;
                            store(result + i, local(load(left + i, lanes), load(right + c, lanes)), lanes);
                        });
                }
            });
        });
    });
}

GM_INLINE Vec tanh_gelu_gate(Vec x) { return logistic(x * (kGeluLinear + kGeluCubic * x * x)); }

// tanh(ln(1 + e^x)), which above 20 is 1 to the last bit.
GM_INLINE Vec mish_gate(Vec x) {
    const Vec e = exponential(at_most(20, x)), n = e * (e + 2);
    return n / (n + 2);
}

KernelPtr make_value(const gm_neuron &n) {
    const auto map = [&](auto value) {
        return map_kernel(n.y, n.x, {}, [=](Vec x, Vec) GM_LAMBDA { return value(x); });
    };
    const auto of = [&](auto neuron) { return map([=](Vec x) GM_LAMBDA { return neuron.value(x); }); };
    const float a = n.a, b = n.b, c = n.c;
    switch (n.kind) {
        case GM_NEURON_RELU: return map([](Vec x) { return rectify(x); });
        case GM_NEURON_LOGISTIC: return map([](Vec x) { return logistic(x); });
        case GM_NEURON_TANH: return map([=](Vec x) { return a * hyperbolic_tangent(b * x); });
        case GM_NEURON_ABS: return map([](Vec x) { return x < 0 ? -x : x; });
        case GM_NEURON_SQUARE: return map([](Vec x) { return x * x; });
        case GM_NEURON_LINEAR: return map([=](Vec x) { return a * x + b; });
        case GM_NEURON_SIGN: return map([](Vec x) { return x > 0 ? broadcast(1) : x < 0 ? broadcast(-1) : x; });
        case GM_NEURON_GELU: return with_gelu(n.y, of);
        case GM_NEURON_SILU: return with_silu(n.y, of);
        case GM_NEURON_LRELU: return map([=](Vec x) { return x > 0 ? x : a * x; });
        case GM_NEURON_BRELU: return map([=](Vec x) { return clipped(x, a); });
        case GM_NEURON_HARDSIGMOID: return map([](Vec x) { return clipped(x + 3, 6) * (1.0f / 6); });
        case GM_NEURON_HARDSWISH: return of(Hardswish());
        case GM_NEURON_GELUTANH: return map([](Vec x) { return x * tanh_gelu_gate(x); });
        case GM_NEURON_ELU: return map([=](Vec x) { return x > 0 ? x : a * (exponential(x) - 1); });
        case GM_NEURON_MISH: return map([](Vec x) { return x * mish_gate(x); });
        case GM_NEURON_POWER:
            return a > 0 && b >= 0 ? map([=](Vec x) { return inverse_power(a + b * x, -c); }) : nullptr;
        default: return nullptr;
    }
}

// See NeuronGrad for whether v is the neuron's input or output.
KernelPtr make_gradient(const gm_neuron &n) {
    const auto map = [&](auto gradient) { return map_kernel(n.y, n.x, n.dy, gradient); };
    const auto of = [&](auto neuron) { return map([=](Vec v, Vec dy) GM_LAMBDA { return neuron.gradient(v, dy); }); };
    const float a = n.a, b = n.b, c = n.c;
    switch (n.kind) {
        case GM_NEURON_RELU: return map([](Vec v, Vec dy) { return v > 0 ? dy : Vec{}; });
        case GM_NEURON_LOGISTIC: return map([](Vec v, Vec dy) { return dy * v * (1 - v); });
        case GM_NEURON_TANH: return map([=](Vec v, Vec dy) { return dy * b * (a - v * v / a); });
        case GM_NEURON_ABS: return map([](Vec v, Vec dy) { return v > 0 ? dy : -dy; });
        case GM_NEURON_SQUARE: return map([](Vec v, Vec dy) { return 2 * dy * v; });
        case GM_NEURON_LINEAR: return map([=](Vec, Vec dy) { return a * dy; });
        case GM_NEURON_GELU: return with_gelu(n.y, of);
        case GM_NEURON_SILU: return with_silu(n.y, of);
        case GM_NEURON_LRELU: return map([=](Vec v, Vec dy) { return v > 0 ? dy : a * dy; });
        case GM_NEURON_BRELU: return map([=](Vec v, Vec dy) { return (v > 0) & (v < a) ? dy : Vec{}; });
        case GM_NEURON_HARDSIGMOID:
            return map([](Vec v, Vec dy) { return (v > -3) & (v < 3) ? dy * (1.0f / 6) : Vec{}; });
        case GM_NEURON_HARDSWISH: return of(Hardswish());
        case GM_NEURON_GELUTANH:
            return map([](Vec v, Vec dy) {
                const Vec gate = tanh_gelu_gate(v);
                return dy * gate * (1 + v * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * v * v));
            });
        case GM_NEURON_ELU: return map([=](Vec v, Vec dy) { return v > 0 ? dy : dy * a * exponential(v); });
        case GM_NEURON_MISH:
            return map([](Vec v, Vec dy) {
                const Vec gate = mish_gate(v);
                return dy * (gate + v * (1 - gate * gate) * logistic(v));
            });
        case GM_NEURON_POWER:
            if (a <= 0 || b < 0) return nullptr;
            return map([=](Vec v, Vec dy) { return dy * (c * b) * inverse_power(a + b * v, -c) / (a + b * v); });
        default: return nullptr;
    }
}

}  // namespace

KernelPtr make_neuron(int kind, const gm_neuron &a) { return kind == GM_OP_NEURON ? make_value(a) : make_gradient(a); }

KernelPtr make_combine(const gm_combine &op) {
    const float alpha = op.alpha, beta = op.beta;
    const auto map = [&](auto formula) {
        return Combine::repeats(op) ? repeating_kernel(op.y, op.a, op.b, formula)
                                    : map_kernel(op.y, op.a, op.b, formula);
    };
    switch (op.kind) {
        case GM_COMBINE_SUM: return map([=](Vec a, Vec b) { return alpha * a + beta * b; });
        case GM_COMBINE_PRODUCT: return map([](Vec a, Vec b) { return a * b; });
        default: return nullptr;
    }
}

KernelPtr make_splice(const gm_splice &a) {
    const int64_t width = a.y.size / a.rows, a_width = a.a.size / a.rows;
    const int64_t from_a = lesser(greater<int64_t>(a_width - a.start, 0), width);
    return simple_kernel("vector", [=](const Work &work) {
        const auto copy_rows = [&](int64_t begin, int64_t end, int) {
            typed_alike({work(a.y), work(a.a), work(a.b)}, [&](auto known) GM_LAMBDA {
                const View y = known(work(a.y)), first = known(work(a.a)), second = known(work(a.b));
                // Rows may be as short as a pixel, so the loop reads only copies that no store can alias.
                const int64_t start = a.start, y_row = width, a_row = a_width, b_row = a.b.size / a.rows, part = from_a;
                for (int64_t row = begin; row < end; ++row) {
                    if (part) copy(y + row * y_row, first + (row * a_row + start), part);
                    if (part < y_row)
                        copy(y + (row * y_row + part), second + (row * b_row + start + part - a_row), y_row - part);
                }
            });
        };
        parallel_ranges(int64_t(work.cases) * a.rows, divide_up(kLeastValues, width), copy_rows);
    });
}

}  // namespace gm::cpu::GM_VECTORS
