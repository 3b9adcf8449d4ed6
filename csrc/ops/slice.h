// What an op sees while it runs: typed views of its tensors, for the cases in hand.
#pragma once

#include <cmath>
#include <cstring>

#include "ops/arguments.h"

#ifdef __CUDACC__
#define GM_HD __host__ __device__ __forceinline__
#else
#define GM_HD inline
#endif

namespace gm {

template <class T> GM_HD T lesser(T a, T b) { return b < a ? b : a; }
template <class T> GM_HD T greater(T a, T b) { return a < b ? b : a; }
GM_HD int64_t divide_up(int64_t n, int64_t d) { return (n + d - 1) / d; }
GM_HD int64_t round_up(int64_t n, int64_t d) { return divide_up(n, d) * d; }

// Unlike fmaxf, this keeps a NaN, so that a diverged net shows in its cost.
GM_HD float rectify(float x) { return x < 0 ? 0 : x; }

GM_HD float from_bf16(uint16_t half) {
    const uint32_t bits = uint32_t(half) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Rounds to nearest, ties to even.
GM_HD uint16_t to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? uint16_t(0x7fc0) : uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#ifdef __CUDA_ARCH__
GM_HD float from_f16(uint16_t half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

GM_HD uint16_t to_f16(float value) {
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#else
// A CPU meets fp16 only in tests, so these stay out of its loops.
__attribute__((noinline)) inline float from_f16(uint16_t half) {
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? float(1024 + fraction) * float(1 << exponent) * 0x1p-25f
                                      : float(fraction) * 0x1p-24f;
    return half >> 15 ? -size : size;
}

// Rounds to nearest, ties to even. What is too large becomes infinite.
__attribute__((noinline)) inline uint16_t to_f16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
    if (value != value) return 0x7fff;
    if (fabsf(value) < 0x1p-14f) return uint16_t(sign | uint32_t(lrintf(fabsf(value) * 0x1p24f)));
    const uint32_t rebiased = size - ((127 - 15) << 23);
    return uint16_t(sign | lesser<uint32_t>((rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13, 0x7c00));
}
#endif

GM_HD int type_bytes(int type) { return type == GM_F32 || type == GM_I32 ? 4 : 2; }
GM_HD bool given(const gm_tensor &t) { return t.space != GM_ABSENT; }

// fp32, bf16 or fp16 values, read and written as floats.
struct View {
    void *data;
    int type;

    template <class T> GM_HD T *as() const { return static_cast<T *>(data); }
    GM_HD explicit operator bool() const { return data != nullptr; }
    GM_HD bool half() const { return type != GM_F32; }
    GM_HD View operator+(int64_t i) const { return {as<char>() + i * (half() ? 2 : 4), type}; }
    GM_HD float operator[](int64_t i) const {
        if (!half()) return as<float>()[i];
        return type == GM_BF16 ? from_bf16(as<uint16_t>()[i]) : from_f16(as<uint16_t>()[i]);
    }
    GM_HD void set(int64_t i, float value) const {
        if (!half()) as<float>()[i] = value;
        else as<uint16_t>()[i] = type == GM_BF16 ? to_bf16(value) : to_f16(value);
    }
};

// The batch under way. It lives in the device's memory, so that a captured step reads fresh values.
struct Run {
    gm_batch batch;
    gm_step step;

    GM_HD const gm_rate &rate(int column) const {
        return batch.rates[int64_t(step.rate_row) * batch.rate_columns + column];
    }
};

// Places begin .. end - 1 of an axis.
struct Span {
    int begin, end;

    GM_HD int size() const { return end - begin; }
};

GM_HD Span share_of(int cases, int share, int shares) {
    return {int(int64_t(cases) * share / shares), int(int64_t(cases) * (share + 1) / shares)};
}

// Cases first .. first + cases - 1 of this rank's share of the current step.
struct Slice {
    char *spaces[GM_SPACES];
    const Run *run;
    int first, cases;
    Span share{};

    GM_HD View operator()(const gm_tensor &t) const {
        if (!given(t)) return {nullptr, GM_F32};
        const int64_t skipped = t.per_case && t.space != GM_TILE ? first * t.size : 0;
        return {spaces[t.space] + t.offset + skipped * type_bytes(t.type), t.type};
    }
    GM_HD int64_t count(const gm_tensor &t) const { return t.per_case ? cases * t.size : t.size; }
    // Where case n stands in its step, in its batch, and in the run.
    GM_HD int64_t lane(int64_t n) const { return share.begin + first + n; }
    GM_HD int place(int64_t n) const { return run->step.first + int(lane(n)); }
    GM_HD int64_t position(int64_t n) const { return run->step.position + lane(n); }
};

GM_HD int window_origin(const gm_windows &w, int j) { return w.start + j * w.stride; }

GM_HD int tap_place(const gm_windows &w, int j, int tap) { return window_origin(w, j) + tap * w.dilation; }

// From a window's first place to its last.
GM_HD int window_reach(const gm_windows &w) { return (w.size - 1) * w.dilation + 1; }

// The taps of window j that lie inside the axis.
GM_HD Span window_taps(const gm_windows &w, int j) {
    const int origin = window_origin(w, j);
    if (w.dilation == 1) return {greater(-origin, 0), lesser(w.size, w.extent - origin)};
    const auto taps_before = [&](int place) { return (greater(place - origin, 0) + w.dilation - 1) / w.dilation; };
    return {taps_before(0), lesser(w.size, taps_before(w.extent))};
}

// The tap of window j that is at place i, which it must reach over; -1 if that lies between two.
GM_HD int tap_at(const gm_windows &w, int j, int i) {
    const int past = i - window_origin(w, j);
    return w.dilation == 1 ? past : past % w.dilation ? -1 : past / w.dilation;
}

// The part of window j, which is not dilated, that lies inside the axis.
GM_HD Span window_span(const gm_windows &w, int j) {
    const int origin = window_origin(w, j);
    return {greater(origin, 0), lesser(origin + w.size, w.extent)};
}

// The windows that reach over place i.
GM_HD Span windows_over(const gm_windows &w, int i) {
    const int past = i - w.start, reach = window_reach(w);
    if (past < 0) return {0, 0};
    return {past < reach ? 0 : (past - reach) / w.stride + 1, lesser(past / w.stride + 1, w.count)};
}

}  // namespace gm
