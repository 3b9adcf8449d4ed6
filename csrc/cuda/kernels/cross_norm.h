// Response normalisation over narrow windows: a thread holds its pack of channels and the packs on either side.
#pragma once

#include "cuda/kernels/forms.h"

namespace gm::cuda {

// How far a window may reach from its channel. The gradient looks twice as far, which is one pack.
constexpr int kReach = kWide / 2;

inline bool is_narrow(const gm_cross_norm &a) {
    return !a.blocked && a.size <= 2 * kReach + 1 && a.floor > 0 && a.scale >= 0 && a.channels % kWide == 0;
}

// The thread's own channels are kWide .. 2 * kWide - 1. Those that the pixel does not have are 0.
using Neighbourhood = Pack<3 * kWide>;

GM_DEVICE void set_part(Neighbourhood &around, int part, const Pack<kWide> &pack) {
    unrolled<kWide>([&](int k) { around[part * kWide + k] = pack[k]; });
}

// The packs of a neighbourhood, as they are stored.
template <class Form> struct FetchedAround {
    typename Form::Raw parts[3];

    GM_DEVICE static bool has(int part, int channel, int channels) {
        return unsigned(channel + (part - 1) * kWide) < unsigned(channels);
    }

    GM_DEVICE FetchedAround(View view, int i, int channel, int channels) : parts{} {
        unrolled<3>([&](int part) {
            if (has(part, channel, channels)) parts[part] = Form::fetch(view, i + (part - 1) * kWide);
        });
    }

    GM_DEVICE Neighbourhood decode() const {
        Neighbourhood around;
        unrolled<3>([&](int part) { set_part(around, part, Form::decode(parts[part])); });
        return around;
    }
};

// The sum of term(k) over `size` channels that start `before` channels ahead of c.
template <class Term> GM_DEVICE float window_sum(int c, int before, int size, Term term) {
    float sum = 0;
    unrolled<2 * kReach + 1>([&](int k) {
        if (k - kReach >= -before && k - kReach < size - before) sum += term(c + k - kReach);
    });
    return sum;
}

GM_DEVICE float denominator(const gm_cross_norm &a, const Neighbourhood &x, int c) {
    return a.floor + a.scale * window_sum(c, a.size / 2, a.size, [&](int k) { return x[k] * x[k]; });
}

GM_DEVICE Pack<kWide> normalised(const gm_cross_norm &a, const Neighbourhood &x) {
    Pack<kWide> y;
    unrolled<kWide>([&](int k) { y[k] = x[kWide + k] * quick_power(denominator(a, x, kWide + k), -a.power); });
    return y;
}

// Each output's gradient, by way of its own input and of its window.
struct NormSlopes {
    Neighbourhood direct, through_sum;

    GM_DEVICE void find(const gm_cross_norm &a, const Neighbourhood &x, int c, float dy) {
        const float d = denominator(a, x, c), weighted = dy * quick_power(d, -a.power - 1);
        direct[c] = weighted * d;
        through_sum[c] = weighted * x[c];
    }

    // It needs `through_sum` as far as a window reaches.
    GM_DEVICE Pack<kWide> gradient(const gm_cross_norm &a, const Neighbourhood &x) const {
        Pack<kWide> dx;
        unrolled<kWide>([&](int k) {
            const int c = kWide + k;
            const float sum = window_sum(c, (a.size - 1) / 2, a.size, [&](int holder) { return through_sum[holder]; });
            dx[k] = direct[c] - 2 * a.scale * a.power * x[c] * sum;
        });
        return dx;
    }
};

}  // namespace gm::cuda
