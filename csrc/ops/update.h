// The optimisers, and what follows an update: the limits on filters' norms, and the average.
#pragma once

#include "ops/checker.h"

namespace gm {

inline void check_weights(const gm_tensor &w, const gm_tensor &copy, int rate, Checker &check) {
    check.total(w, w.size);
    if (given(copy)) check.result(copy, w.size, false);
    check.untiled();
    check.rate(rate);
}

GM_HD bool proceeds(const gm_tensor &proceed, const Slice &s) { return !given(proceed) || s(proceed)[0] != 0; }

struct Accumulate {
    static constexpr auto args = &gm_args::update;

    static void check(const gm_update &a, Checker &check) {
        check_weights(a.pending, {}, a.rate, check);
        check.exact(a.gradient, a.pending.size);
    }
    static int64_t count(const gm_update &a, const Slice &) { return a.pending.size; }

    GM_HD static void run(const gm_update &a, const Slice &s, int64_t i) {
        s(a.pending).as<float>()[i] += s.run->rate(a.rate).take * s(a.gradient)[i];
    }
};

// The numbers of one array's update in this step. Every kernel takes its formulas from here.
struct Descent {
    gm_rate rate;
    int kind;
    float squares_momentum, epsilon;

    GM_HD Descent(const gm_update &a, const Slice &s)
        : rate(s.run->rate(a.rate)), kind(a.kind), squares_momentum(a.squares_momentum), epsilon(a.epsilon) {
        rate.due = rate.due && proceeds(a.proceed, s);
        if (!rate.due) return;
        if (given(a.norm)) rate.gain *= lesser(a.clip / (sqrtf(s(a.norm)[0]) + 1e-6f), 1.0f);
        if (kind != GM_UPDATE_ADAMW) return;
        // Both moments start at zero. Their corrections are folded into the stride and epsilon.
        const float updates = s(a.updates)[0], root = sqrtf(-expm1f(updates * logf(squares_momentum)));
        rate.stride *= root / -expm1f(updates * logf(rate.momentum));
        epsilon *= root;
    }

    // T is float, or a vector of them.
    template <class T> GM_HD void with_momentum(T gradient, T &w, T &inc) const {
        inc = rate.momentum * inc - rate.gain * gradient - rate.decay * w;
        w += kind == GM_UPDATE_NESTEROV ? rate.momentum * inc - rate.gain * gradient - rate.decay * w : inc;
    }

    template <class T, class Root> GM_HD void adamw(T gradient, T &w, T &inc, T &mean, T &squares, Root root) const {
        const T g = rate.gain * gradient;
        mean = rate.momentum * mean + (1 - rate.momentum) * g;
        squares = squares_momentum * squares + (1 - squares_momentum) * g * g;
        inc = -rate.stride * mean / (root(squares) + epsilon) - rate.decay * w;
        w += inc;
    }
};

struct UpdateBase {
    static constexpr auto args = &gm_args::update;

    GM_HD static const gm_tensor &summed(const gm_update &a) { return given(a.pending) ? a.pending : a.gradient; }

    static void check_gradient(const gm_update &a, Checker &check) {
        check_weights(a.w, a.copy, a.rate, check);
        if (given(summed(a))) check.total(summed(a), a.w.size);
        if (given(a.norm)) check.exact(a.norm, 1);
        if (given(a.proceed)) check.exact(a.proceed, 1);
    }
    static int64_t count(const gm_update &a, const Slice &) { return a.w.size; }

    GM_HD static float take_gradient(const gm_update &a, const Slice &s, int64_t i) {
        const View sums = s(summed(a));
        const float gradient = sums ? sums[i] : 0;
        if (given(a.pending)) sums.set(i, 0);
        return gradient;
    }
};

struct Update : UpdateBase {
    static void check(const gm_update &a, Checker &check) {
        check_gradient(a, check);
        check.total(a.inc, a.w.size);
        require(a.kind >= GM_UPDATE_MOMENTUM && a.kind <= GM_UPDATE_ADAMW, "no such update");
        if (a.kind != GM_UPDATE_ADAMW) return;
        check.total(a.mean, a.w.size);
        check.total(a.squares, a.w.size);
        check.exact(a.updates, 1);
    }

    GM_HD static void run(const gm_update &a, const Slice &s, int64_t i) {
        const Descent descent(a, s);
        if (!descent.rate.due) return;
        const auto at = [&](const gm_tensor &t) -> float & { return s(t).as<float>()[i]; };
        const float gradient = take_gradient(a, s, i);
        if (a.kind != GM_UPDATE_ADAMW) descent.with_momentum(gradient, at(a.w), at(a.inc));
        else descent.adamw(gradient, at(a.w), at(a.inc), at(a.mean), at(a.squares), [](float x) { return sqrtf(x); });
        if (given(a.copy)) s(a.copy).set(i, at(a.w));
    }
};

struct LookAhead : UpdateBase {
    static void check(const gm_update &a, Checker &check) {
        check_gradient(a, check);
        check.total(a.mean, a.w.size);
        require(a.kind == GM_UPDATE_MOMENTUM, "only a momentum is looked along");
    }

    GM_HD static void run(const gm_update &a, const Slice &s, int64_t i) {
        const gm_rate rate = Descent(a, s).rate;
        if (!rate.due) return s(a.w).set(i, 0);
        const float g = rate.gain * take_gradient(a, s, i), mean = rate.momentum * s(a.mean)[i] + g;
        s(a.mean).set(i, mean);
        s(a.w).set(i, g + rate.momentum * mean);
    }
};

struct Count {
    static constexpr auto args = &gm_args::count;

    static void check(const gm_count &a, Checker &check) {
        check_weights(a.updates, {}, a.rate, check);
        require(a.updates.size == 1, "a count is one value");
        if (given(a.proceed)) check.exact(a.proceed, 1);
    }
    static int64_t count(const gm_count &, const Slice &) { return 1; }

    GM_HD static void run(const gm_count &a, const Slice &s, int64_t) {
        if (s.run->rate(a.rate).due && proceeds(a.proceed, s)) s(a.updates).as<float>()[0] += 1;
    }
};

struct Average {
    static constexpr auto args = &gm_args::average;

    static void check(const gm_average &a, Checker &check) {
        check_weights(a.average, a.copy, a.rate, check);
        check.exact(a.w, a.average.size);
        check.exact(a.updates, 1);
    }
    static int64_t count(const gm_average &a, const Slice &) { return a.w.size; }

    // The first weights are random, so a young average forgets quickly.
    GM_HD static float share(const gm_average &a, const Slice &s) {
        return greater(1 - a.keep, 9 / (s(a.updates)[0] + 9));
    }

    GM_HD static void run(const gm_average &a, const Slice &s, int64_t i) {
        if (!s.run->rate(a.rate).due) return;
        float &average = s(a.average).as<float>()[i];
        average += share(a, s) * (s(a.w)[i] - average);
        if (given(a.copy)) s(a.copy).set(i, average);
    }
};

struct Limit {
    static constexpr auto args = &gm_args::limit;

    static void check(const gm_limit &a, Checker &check) {
        check_weights(a.w, a.copy, a.rate, check);
        require(a.w.size % check.product({a.parts, a.filters}) == 0, "the filters do not divide the weights");
    }
    static int64_t count(const gm_limit &a, const Slice &) { return a.filters; }

    GM_HD static void run(const gm_limit &a, const Slice &s, int64_t f) {
        if (!s.run->rate(a.rate).due) return;
        const int64_t part = a.w.size / a.parts, length = part / a.filters;
        const double count = double(length * a.parts);
        float *w = s(a.w).as<float>();
        double sum = 0, squares = 0;
        for (int64_t first = f * length; first < a.w.size; first += part)
            for (int64_t i = first; a.contrast && i < first + length; ++i) sum += w[i];
        // In two passes, so that a constant filter's contrast is 0 and not a rounding error.
        const double centre = sum / count;
        for (int64_t first = f * length; first < a.w.size; first += part)
            for (int64_t i = first; i < first + length; ++i) squares += (w[i] - centre) * (w[i] - centre);
        const float norm = float(sqrt(squares) / (a.contrast ? count : 1));
        // An all-zero filter has no direction to be stretched in.
        const float factor = norm > a.high ? a.high / norm : norm < a.low && norm > 0 ? a.low / norm : 1;
        for (int64_t first = f * length; first < a.w.size; first += part)
            for (int64_t i = first; i < first + length; ++i) {
                w[i] *= factor;
                if (given(a.copy)) s(a.copy).set(i, w[i]);
            }
    }
};

Accumulate op_of(Kind<GM_OP_ACCUMULATE>);
Update op_of(Kind<GM_OP_UPDATE>);
LookAhead op_of(Kind<GM_OP_LOOK_AHEAD>);
Count op_of(Kind<GM_OP_COUNT>);
Average op_of(Kind<GM_OP_AVERAGE>);
Limit op_of(Kind<GM_OP_LIMIT>);

}  // namespace gm
