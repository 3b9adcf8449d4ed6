// Neurons that run alone or at the end of a batch norm or a product. `gradient` takes the neuron's input.
#pragma once

#include "cpu/vector/functions.h"

namespace gm::cpu::GM_VECTORS {

GM_INLINE Vec clipped(Vec x, float high) { return at_most(high, rectify(x)); }

struct Identity {
    static GM_INLINE Vec value(Vec x) { return x; }
    static GM_INLINE Vec gradient(Vec, Vec dy) { return dy; }
};

struct Relu {
    static GM_INLINE Vec value(Vec x) { return rectify(x); }
    static GM_INLINE Vec gradient(Vec x, Vec dy) { return x <= 0 ? Vec{} : dy; }
};

struct Silu {
    static GM_INLINE Vec value(Vec x) { return x / (1 + power_of_two(-kLog2E * x)); }
    static GM_INLINE Vec gradient(Vec x, Vec dy) {
        const Vec gate = 1 / (1 + power_of_two(-kLog2E * x));
        return dy * gate * (1 + x * (1 - gate));
    }
};

struct Gelu {
    static GM_INLINE Vec value(Vec x) { return x * Normal(x).share; }
    static GM_INLINE Vec gradient(Vec x, Vec dy) {
        const Normal normal(x);
        return dy * (normal.share + x * normal.density);
    }
};

struct Hardswish {
    static GM_INLINE Vec value(Vec x) { return x * (clipped(x + 3, 6) * (1.0f / 6)); }
    static GM_INLINE Vec gradient(Vec x, Vec dy) {
        return x <= -3 ? Vec{} : x >= 3 ? dy : dy * (x * (1.0f / 3) + 0.5f);
    }
};

#if defined(__AVX512F__) && GM_LANES == 16
// A function on 0 and above as 32 parabolas, which lie in registers. The last is 0, and goes on for ever.
template <int kPiecesPerUnit> class Parabolas {
public:
    template <class Function> explicit Parabolas(const Function &f) {
        constexpr float kReach = 0.4330127f / kPiecesPerUnit;  // to Chebyshev's points, from a piece's middle
        for (int half = 0; half < 2; ++half) {
            const Ints piece = lane_numbers() + half * kLanes;
            const Vec middle = __builtin_convertvector(piece, Vec) / float(kPiecesPerUnit);
            const Vec below = f(middle - kReach), at = f(middle), above = f(middle + kReach);
            const Vec slope = (above - below) / (2 * kReach), bend = (above + below - 2 * at) / (2 * kReach * kReach);
            const Vec factors[] = {at - middle * (slope - middle * bend), slope - 2 * middle * bend, bend};
            for (int k = 0; k < 3; ++k) factors_[k][half] = piece < kLast ? factors[k] : Vec{};
        }
    }

    // |x|, or where the last piece begins if that is less.
    static GM_INLINE Vec size(Vec x) {
        const Vec most = broadcast(float(kLast) / kPiecesPerUnit), size = Vec(Words(x) & 0x7fffffff);
        return most < size ? most : size;
    }

    GM_INLINE Vec operator()(Vec size) const {
        const __m512i piece = __m512i(size + kRounder / kPiecesPerUnit);
        const auto factor = [&](int k) GM_LAMBDA {
            return _mm512_permutex2var_ps(factors_[k][0], piece, factors_[k][1]);
        };
        return factor(0) + size * (factor(1) + size * factor(2));
    }

private:
    static constexpr int kLast = 31;
    Vec factors_[3][2];
};

// For results in bf16: x * gate(x), where gate(x) + gate(-x) = 1. The gate is within 1e-4, and the slope 4e-4.
template <class Exact, int kPiecesPerUnit> class Tabled {
public:
    GM_INLINE Vec value(Vec x) const {
        const Vec size = gate_.size(x);
        return rectify(x) - size * gate_(size);
    }
    GM_INLINE Vec gradient(Vec x, Vec dy) const {
        const Vec part = dy * slope_(slope_.size(x));
        return x < 0 ? part : dy - part;
    }

private:
    // Both are of -x.
    Parabolas<kPiecesPerUnit> gate_{[](Vec x) { return x == 0 ? broadcast(0.5f) : Exact::value(-x) / -x; }};
    Parabolas<kPiecesPerUnit> slope_{[](Vec x) { return Exact::gradient(-x, broadcast(1)); }};
};

using RoughSilu = Tabled<Silu, 2>;
using RoughGelu = Tabled<Gelu, 4>;
#else
using RoughSilu = Silu;
using RoughGelu = Gelu;
#endif

// These give make(neuron), with one that is as exact as the tensor's type needs.
template <class Make> auto with_silu(const gm_tensor &t, const Make &make) {
    return t.type == GM_BF16 ? make(RoughSilu()) : make(Silu());
}
template <class Make> auto with_gelu(const gm_tensor &t, const Make &make) {
    return t.type == GM_BF16 ? make(RoughGelu()) : make(Gelu());
}
// For the neuron at the end of a batch norm or a product.
template <class Args, class Make> auto with_activation(const Args &a, const gm_tensor &t, const Make &make) {
    switch (a.activation) {
        case GM_ACTIVATION_SILU: return with_silu(t, make);
        case GM_ACTIVATION_GELU: return with_gelu(t, make);
        case GM_ACTIVATION_HARDSWISH: return make(Hardswish());
        default: return a.relu ? make(Relu()) : make(Identity());
    }
}

}  // namespace gm::cpu::GM_VECTORS
