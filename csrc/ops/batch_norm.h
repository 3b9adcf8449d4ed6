// Batch normalisation, cut where a sum over the whole minibatch is needed.
#pragma once

#include "ops/neuron.h"

namespace gm {

// One channel's map from x to y. The gradient recomputes y's sign from it, so y need not be kept.
struct Normaliser {
    float mean, inverse_deviation, gain, shift;

    template <class Args>
    GM_HD Normaliser(const Args &a, const Slice &s, int64_t c)
        : mean(s(a.mean)[c]),
          inverse_deviation(1 / sqrtf(s(a.variance)[c] + a.epsilon)),
          gain(s(a.scale)[c] * inverse_deviation),
          shift(s(a.shift)[c]) {}

    GM_HD float operator()(float x) const { return (x - mean) * gain + shift; }
    GM_HD float standardise(float x) const { return (x - mean) * inverse_deviation; }
};

template <class Args> GM_HD gm_neuron activation_of(const Args &a) {
    gm_neuron neuron{};
    neuron.kind = a.activation == GM_ACTIVATION_SILU   ? GM_NEURON_SILU
                  : a.activation == GM_ACTIVATION_GELU ? GM_NEURON_GELU
                                                       : GM_NEURON_HARDSWISH;
    return neuron;
}

template <class Args> GM_HD float activated(const Args &a, float x) {
    return a.relu ? rectify(x) : a.activation ? Neuron::value(activation_of(a), x) : x;
}

// How many values each channel's moments are of.
GM_HD float values_per_channel(const gm_batch_norm &a, const Slice &s) {
    return float(a.shared ? s.run->step.cases : s.share.size()) * float(a.x.size / a.mean.size);
}

struct BatchNormBase {
    static constexpr auto args = &gm_args::batch_norm;

    static void check_moments(const gm_batch_norm &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.exact(a.mean, a.mean.size);
        check.exact(a.variance, a.mean.size);
        require(a.x.size % a.mean.size == 0, "the channels do not divide the size");
    }
    static void check_map(const gm_batch_norm &a, Checker &check) {
        check_moments(a, check);
        check.exact(a.scale, a.mean.size);
        check.exact(a.shift, a.mean.size);
        require(a.activation >= 0 && a.activation <= (a.relu ? 0 : GM_ACTIVATION_HARDSWISH), "no such neuron");
    }
    static void check_sums(const gm_batch_norm &a, Checker &check) {
        check_map(a, check);
        check.like(a.dy, a.x);
        check.total(a.dscale, a.mean.size);
        check.total(a.dshift, a.mean.size);
    }
};

// x -> mean, variance
struct Moments : BatchNormBase {
    static void check(const gm_batch_norm &a, Checker &check) {
        check_moments(a, check);
        check.written(a.mean);
        check.written(a.variance);
    }
    static int64_t count(const gm_batch_norm &a, const Slice &) { return a.mean.size; }

    GM_HD static void run(const gm_batch_norm &a, const Slice &s, int64_t c) {
        const View x = s(a.x);
        const double n = values_per_channel(a, s);
        double sum = 0, squares = 0;
        for (int64_t i = c; i < s.count(a.x); i += a.mean.size) sum += x[i];
        for (int64_t i = c; i < s.count(a.x); i += a.mean.size) squares += (x[i] - sum / n) * (x[i] - sum / n);
        s(a.mean).set(c, float(sum / n));
        s(a.variance).set(c, float(squares / n));
    }
};

struct TrackMoments {
    static constexpr auto args = &gm_args::track_moments;

    static void check(const gm_track_moments &a, Checker &check) {
        check.untiled();
        for (const gm_tensor &t : {a.mean, a.variance, a.running_mean, a.running_variance}) check.total(t, a.mean.size);
    }
    static int64_t count(const gm_track_moments &a, const Slice &) { return a.mean.size; }

    GM_HD static void run(const gm_track_moments &a, const Slice &s, int64_t c) {
        const float n = float(s.run->step.cases) * float(a.pixels);
        const View mean = s(a.running_mean), variance = s(a.running_variance);
        mean.set(c, a.keep * mean[c] + (1 - a.keep) * s(a.mean)[c]);
        // One value says nothing of the variance.
        if (n > 1) variance.set(c, a.keep * variance[c] + (1 - a.keep) * s(a.variance)[c] * n / (n - 1));
    }
};

// x, mean, variance, scale, shift, addend -> y
struct BatchNorm : BatchNormBase {
    static void check(const gm_batch_norm &a, Checker &check) {
        check_map(a, check);
        if (given(a.addend)) check.like(a.addend, a.x);
        check.result(a.y, a.x.size, true);
    }
    static int64_t count(const gm_batch_norm &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_batch_norm &a, const Slice &s, int64_t i) {
        const float y = Normaliser(a, s, i % a.mean.size)(s(a.x)[i]) + (given(a.addend) ? s(a.addend)[i] : 0);
        s(a.y).set(i, activated(a, y));
    }
};

// The same inputs, with dy for the addend -> dscale, dshift, and optionally y: the gradient below the neuron or, if
// the moments are fixed, at x
struct BatchNormSums : BatchNormBase {
    static void check(const gm_batch_norm &a, Checker &check) {
        check_sums(a, check);
        if (given(a.y)) check.result(a.y, a.x.size, true);
    }
    static int64_t count(const gm_batch_norm &a, const Slice &) { return a.mean.size; }

    GM_HD static void run(const gm_batch_norm &a, const Slice &s, int64_t c) {
        const Normaliser map(a, s, c);
        const View x = s(a.x), dy = s(a.dy);
        double dscale = 0, dshift = 0;
        for (int64_t i = c; i < s.count(a.x); i += a.mean.size) {
            const float slope = a.activation ? NeuronGrad::slope(activation_of(a), map(x[i])) : 1;
            const float g = a.relu && map(x[i]) <= 0 ? 0 : dy[i] * slope;
            dscale += g * map.standardise(x[i]);
            dshift += g;
            if (given(a.y)) s(a.y).set(i, a.fixed ? g * map.gain : g);
        }
        s(a.dscale).set(c, float(dscale));
        s(a.dshift).set(c, float(dshift));
    }
};

// All of the above, but for the sums if the moments are fixed -> the gradient at x, in y
struct BatchNormGrad : BatchNormBase {
    static void check(const gm_batch_norm &a, Checker &check) {
        check_map(a, check);
        check.like(a.dy, a.x);
        require(!a.activation, "only the sums' op takes the gradient through an activation");
        if (!a.fixed) check_sums(a, check);
        check.result(a.y, a.x.size, true);
    }
    static int64_t count(const gm_batch_norm &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_batch_norm &a, const Slice &s, int64_t i) {
        const int64_t c = i % a.mean.size;
        const Normaliser map(a, s, c);
        const float x = s(a.x)[i];
        float g = a.relu && map(x) <= 0 ? 0 : s(a.dy)[i];
        if (!a.fixed) g -= (s(a.dshift)[c] + map.standardise(x) * s(a.dscale)[c]) / values_per_channel(a, s);
        s(a.y).set(i, g * map.gain);
    }
};

Moments op_of(Kind<GM_OP_MOMENTS>);
TrackMoments op_of(Kind<GM_OP_TRACK_MOMENTS>);
BatchNorm op_of(Kind<GM_OP_BATCH_NORM>);
BatchNormSums op_of(Kind<GM_OP_BATCH_NORM_SUMS>);
BatchNormGrad op_of(Kind<GM_OP_BATCH_NORM_GRAD>);

}  // namespace gm
