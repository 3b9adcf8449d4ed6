// A term is what one lane of a product takes at a time: a float or, where the processor multiplies them, a pair of
// bf16 values. Either fills four bytes, and is moved about as a float.
#pragma once

#include "cpu/vector/vec.h"

namespace gm::cpu::GM_VECTORS {

#ifdef GM_PAIRS
constexpr bool kHasPairs = true;
#else
constexpr bool kHasPairs = false;
#endif

template <bool kPaired> GM_INLINE Vec add_product(Vec sum, Vec a, Vec b) {
    if constexpr (!kPaired) return sum + a * b;
#if defined(__AVX512BF16__) && GM_LANES == 16
    return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
#else
    return sum + Vec(Words(a) << 16) * Vec(Words(b) << 16) + Vec(Words(a) & 0xffff0000) * Vec(Words(b) & 0xffff0000);
#endif
}

// The next 2 * kLanes of the `values` at p.
GM_INLINE Vec load_pairs(View p, int64_t values) {
#if defined(__AVX512BF16__) && GM_LANES == 16
    if (!p.half())
        return Vec(_mm512_cvtne2ps_pbh(values > kLanes ? load(p + kLanes, values - kLanes) : Vec{}, load(p, values)));
    if (values < 2 * kLanes) return Vec(_mm512_maskz_loadu_epi16((1u << values) - 1, p.data));
    return load(p.as<float>());
#else
    uint16_t halves[2 * kLanes] = {};
    copy(View{halves, GM_BF16}, p, lesser<int64_t>(values, 2 * kLanes));
    return load(reinterpret_cast<float *>(halves));
#endif
}

// Rounds both, and pairs each lane of one with that of the other.
GM_INLINE Vec pair_up(Vec low, Vec high) {
#if defined(__AVX512BF16__) && GM_LANES == 16
    const Words in_turn = Words(lane_numbers()) * 0x10001 + (kLanes << 16);
    return Vec(_mm512_permutexvar_epi16(__m512i(in_turn), __m512i(_mm512_cvtne2ps_pbh(high, low))));
#else
    return Vec(round_to_bf16(low) | round_to_bf16(high) << 16);
#endif
}

class Terms {
public:
    Terms() = default;
    // For a product that reads these activations.
    explicit Terms(const gm_tensor &activations) : bf16_(activations.type == GM_BF16) {}

    GM_INLINE bool paired() const { return kHasPairs && bf16_; }
    GM_INLINE int width() const { return paired() ? 2 : 1; }
    GM_INLINE int64_t count(int64_t values) const { return paired() ? (values + 1) / 2 : values; }

    // Terms of values that follow one another, of which `values` are left.
    GM_INLINE Vec along(View p, int64_t values) const { return paired() ? load_pairs(p, values) : load(p, values); }

    // Terms of two rows that lie apart. A null one counts as zeros; the second counts only in pairs.
    GM_INLINE Vec across(View first, View second, int64_t i, int64_t lanes) const {
        if (!paired()) return load(first + i, lanes);
        if (first && !first.half()) return pair_up(load(first + i, lanes), second ? load(second + i, lanes) : Vec{});
        const auto halves = [&](View row) GM_LAMBDA {
            if (!row) return Words{};
            return row.half() ? load(row.as<uint16_t>() + i, lanes) : round_to_bf16(load(row + i, lanes));
        };
        return Vec(halves(first) | halves(second) << 16);
    }

private:
    bool bf16_ = false;
};

}  // namespace gm::cpu::GM_VECTORS
