// Vectors of GM_LANES floats. Every file of this folder is compiled once for each instruction set, into the
// namespace GM_VECTORS, so a machine with only AVX2 still tests the source that runs on AVX-512.
#pragma once

#include <initializer_list>
#include <utility>

#include "cpu/kernel.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define GM_INLINE inline __attribute__((always_inline))
#define GM_UNROLL _Pragma("GCC unroll 16")

namespace gm::cpu::GM_VECTORS {

constexpr int kLanes = GM_LANES;
constexpr int kLineFloats = 16;

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

GM_INLINE Vec broadcast(float value) { return value - Vec{}; }

// Both keep a NaN in x. For AVX2 the compiler would compare and blend, which takes twice as long.
#if defined(__AVX2__) && GM_LANES == 8
GM_INLINE Vec at_least(float low, Vec x) { return _mm256_max_ps(broadcast(low), x); }
GM_INLINE Vec at_most(float high, Vec x) { return _mm256_min_ps(broadcast(high), x); }
#else
GM_INLINE Vec at_least(float low, Vec x) { return broadcast(low) > x ? broadcast(low) : x; }
GM_INLINE Vec at_most(float high, Vec x) { return broadcast(high) < x ? broadcast(high) : x; }
#endif
GM_INLINE Vec rectify(Vec x) { return at_least(0, x); }

template <size_t... i> GM_INLINE Ints lane_numbers(std::index_sequence<i...>) { return Ints{int32_t(i)...}; }
GM_INLINE Ints lane_numbers() { return lane_numbers(std::make_index_sequence<kLanes>()); }

// All loads and stores take the first `lanes` values, if that is fewer than all. Missing ones read as 0.
template <class Vector, class Scalar> GM_INLINE Vector load_lanes(const Scalar *p, int64_t lanes) {
    Vector v{};
    if (__builtin_expect(lanes >= kLanes, 1)) {
        memcpy(&v, p, sizeof v);
        return v;
    }
    Scalar some[kLanes] = {};
    memcpy(some, p, lanes * sizeof *p);
    memcpy(&v, some, sizeof v);
    return v;
}

template <class Vector, class Scalar> GM_INLINE void store_lanes(Scalar *p, Vector v, int64_t lanes) {
    if (__builtin_expect(lanes >= kLanes, 1)) {
        memcpy(p, &v, sizeof v);
        return;
    }
    Scalar all[kLanes];
    memcpy(all, &v, sizeof v);
    memcpy(p, all, lanes * sizeof *p);
}

GM_INLINE Vec load(const float *p, int64_t lanes = kLanes) {
#if defined(__AVX512F__) && GM_LANES == 16
    if (lanes < kLanes) return _mm512_maskz_loadu_ps(__mmask16((1 << lanes) - 1), p);
#elif defined(__AVX2__) && GM_LANES == 8
    if (lanes < kLanes) return _mm256_maskload_ps(p, __m256i(lane_numbers() < int32_t(lanes)));
#endif
    return load_lanes<Vec>(p, lanes);
}

GM_INLINE void store(float *p, Vec v, int64_t lanes = kLanes) {
#if defined(__AVX512F__) && GM_LANES == 16
    if (lanes < kLanes) return _mm512_mask_storeu_ps(p, __mmask16((1 << lanes) - 1), v);
#elif defined(__AVX2__) && GM_LANES == 8
    if (lanes < kLanes) {  // in pieces: AVX's masked store is very slow on AMD processors
        __m128 rest = _mm256_castps256_ps128(v);
        if (lanes & 4) _mm_storeu_ps(p, std::exchange(rest, _mm256_extractf128_ps(v, 1)));
        if (lanes & 2) _mm_storeu_si64(p + (lanes & 4), __m128i(std::exchange(rest, _mm_movehl_ps(rest, rest))));
        if (lanes & 1) _mm_store_ss(p + (lanes & 6), rest);
        return;
    }
#endif
    store_lanes(p, v, lanes);
}

// The compiler's own widening and narrowing take several instructions each.
GM_INLINE Words load(const uint16_t *p, int64_t lanes = kLanes) {
#if defined(__AVX512F__) && GM_LANES == 16
    const __m256i halves =
        lanes < kLanes ? _mm256_maskz_loadu_epi16(__mmask16((1 << lanes) - 1), p) : load_lanes<__m256i>(p, lanes);
    return Words(_mm512_maskz_cvtepu16_epi32(0xffff, halves));
#elif defined(__AVX2__) && GM_LANES == 8
    return Words(_mm256_cvtepu16_epi32(load_lanes<__m128i>(p, lanes)));
#else
    return __builtin_convertvector(load_lanes<Halves>(p, lanes), Words);
#endif
}

// The words must fit in 16 bits.
GM_INLINE void store(uint16_t *p, Words v, int64_t lanes = kLanes) {
#if defined(__AVX512F__) && GM_LANES == 16
    if (lanes < kLanes) return _mm512_mask_cvtepi32_storeu_epi16(p, __mmask16((1 << lanes) - 1), __m512i(v));
#endif
#if defined(__AVX2__) && GM_LANES == 8
    const __m256i wide = __m256i(v);
    store_lanes(p, _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)), lanes);
#else
    store_lanes(p, __builtin_convertvector(v, Halves), lanes);
#endif
}

GM_INLINE Vec load(View p, int64_t lanes = kLanes) {
    return p.half() ? Vec(load(p.as<uint16_t>(), lanes) << 16) : load(p.as<float>(), lanes);
}

GM_INLINE Words round_to_bf16(Vec v) {
    const Words bits = Words(v), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return v == v ? rounded : Words{} + 0x7fc0;
}

GM_INLINE void store(View p, Vec v, int64_t lanes = kLanes) {
    if (!p.half()) return store(p.as<float>(), v, lanes);
#if defined(__AVX512BF16__) && GM_LANES == 16
    const __m256i halves = __m256i(_mm512_cvtneps_pbh(v));
    if (lanes < kLanes) _mm256_mask_storeu_epi16(p.data, __mmask16((1 << lanes) - 1), halves);
    else store_lanes(p.as<uint16_t>(), halves, kLanes);
#else
    store(p.as<uint16_t>(), round_to_bf16(v), lanes);
#endif
}

// Calls body(i, lanes) for each vector of 0 .. count - 1. For whole vectors `lanes` is a constant.
template <class Body> GM_INLINE void each_vector(int64_t count, const Body &body) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
    if (i < count) body(i, count - i);
}

#define GM_LAMBDA __attribute__((always_inline))

template <class To, class From> GM_INLINE void copy(To to, From from, int64_t count) {
    each_vector(count, [&](int64_t i, int64_t lanes) GM_LAMBDA { store(to + i, load(from + i, lanes), lanes); });
}

// Calls body(p) with `view` as a plain pointer if it is fp32, so that a hot loop is compiled without the test.
template <class Body> GM_INLINE void typed(View view, const Body &body) {
    if (view.half()) body(View{view.data, GM_BF16});
    else body(view.as<float>());
}

// Calls body(known). If all the views that are given have one type, known(view) tells it to the compiler.
template <class Body> GM_INLINE void typed_alike(std::initializer_list<View> views, const Body &body) {
    bool halves = true, floats = true;
    for (const View view : views)
        if (view) (view.half() ? floats : halves) = false;
    if (halves) body([](View view) GM_LAMBDA { return View{view.data, GM_BF16}; });
    else if (floats) body([](View view) GM_LAMBDA { return View{view.data, GM_F32}; });
    else body([](View view) GM_LAMBDA { return view; });
}

// Lanes of a and b in turn, from the lane kFirst.
template <int kFirst, size_t... i> GM_INLINE Vec zip(Vec a, Vec b, std::index_sequence<i...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (kFirst + i / 2 + i % 2 * kLanes)...);
#else
    return __builtin_shuffle(a, b, Ints{int32_t(kFirst + i / 2 + i % 2 * kLanes)...});
#endif
}

GM_INLINE void transpose(Vec (&rows)[kLanes]) {
    GM_UNROLL
    for (int round = 1; round < kLanes; round *= 2) {
        Vec mixed[kLanes];
        GM_UNROLL
        for (int i = 0; i < kLanes / 2; ++i) {
            mixed[2 * i] = zip<0>(rows[i], rows[i + kLanes / 2], std::make_index_sequence<kLanes>());
            mixed[2 * i + 1] = zip<kLanes / 2>(rows[i], rows[i + kLanes / 2], std::make_index_sequence<kLanes>());
        }
        GM_UNROLL
        for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
    }
}

// A row length that is an odd number of cache lines, so that a column's values fall into different cache sets.
inline int64_t skewed(int64_t floats) { return (divide_up(floats, kLineFloats) | 1) * kLineFloats; }

// An elementwise op is worth a second thread from this many values.
constexpr int64_t kLeastValues = 1 << 13;

// Calls body(i, lanes) for each vector of `count` values, on the whole team.
template <class Body> void parallel_vectors(int64_t count, const Body &body) {
    parallel_ranges(divide_up(count, kLanes), kLeastValues / kLanes, [&](int64_t begin, int64_t end, int) {
        const Body local = body;  // a copy that no store can alias
        const int64_t first = begin * kLanes;
        each_vector(lesser(end * kLanes, count) - first,
                    [&](int64_t i, int64_t lanes) GM_LAMBDA { local(first + i, lanes); });
    });
}

}  // namespace gm::cpu::GM_VECTORS
