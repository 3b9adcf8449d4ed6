// Neighbouring values that one thread moves 16 bytes at a time, and what kernels over them have in common.
#pragma once

#include "cuda/kernel.h"
#include "cuda/kernels/launch.h"

namespace gm::cuda {

constexpr int kWide = 8;

// Every loop over a pack must be unrolled, or it leaves the registers.
template <int N> struct Pack {
    float values[N];

    GM_DEVICE float &operator[](int k) { return values[k]; }
    GM_DEVICE float operator[](int k) const { return values[k]; }
};

template <int N, class Call> GM_DEVICE void unrolled(Call call) {
    GM_UNROLL
    for (int k = 0; k < N; ++k) call(k);
}

struct alignas(16) FourFloats {
    float values[4];
};

struct alignas(16) EightHalves {
    uint32_t pairs[4];

    GM_DEVICE uint16_t operator[](int k) const { return uint16_t(pairs[k / 2] >> (k % 2 * 16)); }
    // Of a half that is still 0.
    GM_DEVICE void set(int k, uint32_t half) { pairs[k / 2] |= half << (k % 2 * 16); }
};

struct alignas(16) EightFloats {
    Pack<kWide> values;
};

// Two values in 16 bits each, rounded to nearest. The first has the low bits.
template <int kType> GM_DEVICE uint32_t pair_of(float first, float second) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    if (kType == GM_BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
#else
    if (kType == GM_BF16) return to_bf16(first) | uint32_t(to_bf16(second)) << 16;
    return to_f16(first) | uint32_t(to_f16(second)) << 16;
#endif
}

GM_DEVICE uint16_t half_of(int type, float value) {
    return uint16_t(type == GM_BF16 ? pair_of<GM_BF16>(value, 0) : pair_of<GM_F16>(value, 0));
}

template <int kType> GM_DEVICE EightHalves narrow(const Pack<kWide> &pack) {
    EightHalves halves;
    unrolled<kWide / 2>([&](int k) { halves.pairs[k] = pair_of<kType>(pack[2 * k], pack[2 * k + 1]); });
    return halves;
}

template <int kType> GM_DEVICE Pack<kWide> widen(const EightHalves &halves) {
    Pack<kWide> pack;
    unrolled<kWide>([&](int k) { pack[k] = kType == GM_BF16 ? from_bf16(halves[k]) : from_f16(halves[k]); });
    return pack;
}

// In these N is 1 or kWide, and divides i. This one is for a tensor that is known to be fp32.
template <int N> GM_DEVICE Pack<N> load_exact(View view, int i) {
    if constexpr (N == 1) {
        return {{view.as<float>()[i]}};
    } else {
        const EightFloats floats = view.as<EightFloats>()[unsigned(i) / N];
        return floats.values;
    }
}

template <int N> GM_DEVICE Pack<N> load(View view, int i) {
    if constexpr (N == 1) {
        return {{view[i]}};
    } else {
        if (!view.half()) return load_exact<N>(view, i);
        const EightHalves halves = view.as<EightHalves>()[unsigned(i) / N];
        return view.type == GM_BF16 ? widen<GM_BF16>(halves) : widen<GM_F16>(halves);
    }
}

template <int N> GM_DEVICE void store(View view, int i, const Pack<N> &pack) {
    if constexpr (N == 1) {
        if (view.half()) view.as<uint16_t>()[i] = half_of(view.type, pack[0]);
        else view.as<float>()[i] = pack[0];
    } else if (view.half()) {
        view.as<EightHalves>()[unsigned(i) / N] = view.type == GM_BF16 ? narrow<GM_BF16>(pack) : narrow<GM_F16>(pack);
    } else {
        view.as<EightFloats>()[unsigned(i) / N] = {pack};
    }
}

template <int N> GM_DEVICE void add_to(Pack<N> &sum, const Pack<N> &term) {
    unrolled<N>([&](int k) { sum[k] += term[k]; });
}

template <class T, class Term> GM_DEVICE T team_sum(const Team &team, int count, Term term) {
    return team.reduce(count, T(0), term, [](T a, T b) { return a + b; });
}

// Gives each pack of `values` values a thread of Body<N>, with the widest N that divides `run`.
template <template <int> class Body, class... Members>
void launch_packs(cudaStream_t stream, int64_t values, int64_t run, const Members &...members) {
    if (run % kWide == 0) launch(stream, values / kWide, Body<kWide>{members...});
    else launch(stream, values, Body<1>{members...});
}

// For a body whose members are the op's arguments and the slice.
template <class Body, class Args> Kernel thread_per_item(const char *name, const Args &args, int64_t items) {
    return {name, [=](const Work &work) { launch(work.stream, items, Body{args, work}); }};
}

// The same with a thread for each wide pack; nothing unless `run` is made of whole ones.
template <class Body, class Args> MaybeKernel thread_per_pack(const Args &args, int64_t values, int64_t run) {
    if (run % kWide) return {};
    return thread_per_item<Body>("wide", args, values / kWide);
}

// Divides what is not negative by multiplying, since a GPU takes some twenty instructions for a division.
class Divisor {
public:
    explicit Divisor(int divisor) {
        while (int64_t(1) << shift_ < divisor) ++shift_;
        factor_ = uint32_t((((uint64_t(1) << shift_) - divisor) << 32) / divisor + 1);
    }

    GM_DEVICE int divide(int n) const { return int((uint32_t(uint64_t(uint32_t(n)) * factor_ >> 32) + n) >> shift_); }

private:
    uint32_t factor_;
    int shift_ = 0;
};

// Where value i stands in images of that size.
struct Position {
    int image, y, x, channel;

    GM_DEVICE Position(unsigned i, unsigned height, unsigned width, unsigned channels)
        : image(i / channels / width / height),
          y(i / channels / width % height),
          x(i / channels % width),
          channel(i % channels) {}
};

}  // namespace gm::cuda
