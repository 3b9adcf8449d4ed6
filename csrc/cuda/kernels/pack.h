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

// N is 1 or kWide, and divides i.
template <int N> GM_DEVICE Pack<N> load(View view, int i) {
    Pack<N> pack;
    if constexpr (N == 1) {
        pack[0] = view[i];
    } else if (view.half()) {
        const EightHalves halves = view.as<EightHalves>()[unsigned(i) / N];
        if (view.type == GM_BF16) unrolled<N>([&](int k) { pack[k] = from_bf16(halves[k]); });
        else unrolled<N>([&](int k) { pack[k] = from_f16(halves[k]); });
    } else {
        const FourFloats *halves = view.as<FourFloats>() + unsigned(i) / 4, low = halves[0], high = halves[1];
        unrolled<4>([&](int k) { pack[k] = low.values[k], pack[4 + k] = high.values[k]; });
    }
    return pack;
}

template <int N> GM_DEVICE void store(View view, int i, const Pack<N> &pack) {
    if constexpr (N == 1) {
        view.set(i, pack[0]);
    } else if (view.half()) {
        EightHalves halves{};
        if (view.type == GM_BF16) unrolled<N>([&](int k) { halves.set(k, to_bf16(pack[k])); });
        else unrolled<N>([&](int k) { halves.set(k, to_f16(pack[k])); });
        view.as<EightHalves>()[unsigned(i) / N] = halves;
    } else {
        view.as<FourFloats>()[unsigned(i) / 4] = {{pack[0], pack[1], pack[2], pack[3]}};
        view.as<FourFloats>()[unsigned(i) / 4 + 1] = {{pack[4], pack[5], pack[6], pack[7]}};
    }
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
