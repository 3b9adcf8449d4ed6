// Elementary functions on vectors, good to a few units in the last place.
#pragma once

#include "cpu/vector/vec.h"

namespace gm::cpu::GM_VECTORS {

GM_INLINE Vec square_root(Vec x) {
    GM_UNROLL
    for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
    return x;
}

constexpr float kLog2E = 1.44269504f;
constexpr float kRounder = 12582912;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits

// Half the work of `exponential`. It overflows to infinity, and may stop falling at 2^-126.
GM_INLINE Vec power_of_two(Vec x) {
    const auto below_one = [](Vec f) GM_LAMBDA {  // the polynomial with the least greatest error: 8e-8
        return 1 + f * (0.69315131f + f * (0.24016445f + f * (0.055799915f + f * (0.0090170283f + f * 0.001867131f))));
    };
#if defined(__AVX512DQ__) && GM_LANES == 16
    const Vec fraction = _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(0xffff, below_one(fraction), x);
#else
    x = at_most(128, at_least(-126, x));
#if defined(__AVX2__) && GM_LANES == 8
    const Vec whole = _mm256_floor_ps(x);
#else
    const Vec whole = ((x - 0.5f) + kRounder) - kRounder;
#endif
    return below_one(x - whole) * Vec(Words(whole + (kRounder + 127)) << 23);
#endif
}

// Saturates at about e^-87 and e^88.
GM_INLINE Vec exponential(Vec x) {
    constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
    x = at_most(88, at_least(-87, x));
    const Vec shifted = x * kLog2E + kRounder, n = shifted - kRounder, r = x - n * kLn2High - n * kLn2Low;
    Vec series = broadcast(1);
    GM_UNROLL
    for (int k = 7; k >= 1; --k) series = 1 + series * (r * (1.0f / float(k)));
    return series * Vec((Words(shifted) + 127) << 23);
}

// For positive x; NaN otherwise.
GM_INLINE Vec logarithm(Vec x) {
    constexpr uint32_t kRootHalf = 0x3f3504f3;
    const Ints exponent = Ints(Words(x) - kRootHalf) >> 23;
    const Vec m = Vec(Words(x) - (Words(exponent) << 23)), t = (m - 1) / (m + 1), tt = t * t;
    const Vec series = 2 * t * (1 + tt * (1.0f / 3 + tt * (1.0f / 5 + tt * (1.0f / 7 + tt * (1.0f / 9)))));
    return x > 0 ? series + __builtin_convertvector(exponent, Vec) * 0.693147181f : broadcast(NAN);
}

GM_INLINE Vec hyperbolic_tangent(Vec x) {
    // Near 0 the quotient would cancel, so the series takes over.
    const Vec xx = x * x,
              series = x * (1 + xx * (-1.0f / 3 + xx * (2.0f / 15 + xx * (-17.0f / 315 + xx * (62.0f / 2835)))));
    return xx < 0.0625f ? series : 1 - 2 / (exponential(2 * x) + 1);
}

GM_INLINE Vec logistic(Vec x) { return x < -87 ? Vec{} : 1 / (1 + exponential(-x)); }

// The standard normal density at x, and the share below x, to 1e-7: Abramowitz and Stegun's formula 26.2.17.
struct Normal {
    Vec density, share;

    GM_INLINE explicit Normal(Vec x) : density(0.39894228f * power_of_two(-0.5f * kLog2E * x * x)) {
        const Vec t = 1 / (1 + 0.2316419f * Vec(Words(x) & 0x7fffffff));
        const Vec tail =
            density * t *
            (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
        share = x < 0 ? tail : 1 - tail;
    }
};

// x ^ -power. The usual powers need only square roots.
GM_INLINE Vec inverse_power(Vec x, float power) {
    if (power == 0.75f) return 1 / square_root(x * square_root(x));
    if (power == 0.5f) return 1 / square_root(x);
    return exponential(-power * logarithm(x));
}

}  // namespace gm::cpu::GM_VECTORS
