// The optimisers, and the other passes over whole arrays.
#include "ops/update.h"

#include "cpu/vector/functions.h"
#include "cpu/vector/kernels.h"
#include "ops/matrices.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// An update's gradient, which is zeroed as it is read if it was pending.
struct Gradient {
    float *values;
    bool pending;

    Gradient(const gm_update &a, const Work &work)
        : values(work(Update::summed(a)).as<float>()), pending(given(a.pending)) {}

    GM_INLINE Vec take(int64_t i, int64_t lanes) const {
        const Vec gradient = load(values + i, lanes);
        if (pending) store(values + i, Vec{}, lanes);
        return gradient;
    }
};

template <bool kAdamw> void update(const gm_update &a, const Work &work) {
    const Descent descent(a, work);
    const Gradient gradient(a, work);
    float *weights = work(a.w).as<float>(), *incs = work(a.inc).as<float>();
    float *means = work(a.mean).as<float>(), *squares = work(a.squares).as<float>();
    const View lowered = work(a.copy);
    parallel_vectors(descent.rate.due ? a.w.size : 0, [=](int64_t i, int64_t lanes) GM_LAMBDA {
        Vec w = load(weights + i, lanes), inc{};
        if constexpr (kAdamw) {
            Vec mean = load(means + i, lanes), square = load(squares + i, lanes);
            descent.adamw(gradient.take(i, lanes), w, inc, mean, square, [](Vec x) { return square_root(x); });
            store(means + i, mean, lanes);
            store(squares + i, square, lanes);
        } else {
            inc = load(incs + i, lanes);
            descent.with_momentum(gradient.take(i, lanes), w, inc);
        }
        store(incs + i, inc, lanes);
        store(weights + i, w, lanes);
        if (lowered) store(lowered + i, w, lanes);
    });
}

void accumulate(const gm_update &a, const Work &work) {
    float *pending = work(a.pending).as<float>();
    const float *gradient = work(a.gradient).as<float>(), take = work.run->rate(a.rate).take;
    parallel_vectors(a.pending.size, [=](int64_t i, int64_t lanes) GM_LAMBDA {
        store(pending + i, load(pending + i, lanes) + take * load(gradient + i, lanes), lanes);
    });
}

void look_ahead(const gm_update &a, const Work &work) {
    const gm_rate rate = Descent(a, work).rate;
    const Gradient gradient(a, work);
    float *means = work(a.mean).as<float>(), *direction = work(a.w).as<float>();
    parallel_vectors(a.w.size, [=](int64_t i, int64_t lanes) GM_LAMBDA {
        if (!rate.due) return store(direction + i, Vec{}, lanes);
        const Vec g = rate.gain * gradient.take(i, lanes), mean = rate.momentum * load(means + i, lanes) + g;
        store(means + i, mean, lanes);
        store(direction + i, g + rate.momentum * mean, lanes);
    });
}

void average(const gm_average &a, const Work &work) {
    float *averages = work(a.average).as<float>();
    const float *w = work(a.w).as<float>(), share = Average::share(a, work);
    const View lowered = work(a.copy);
    parallel_vectors(work.run->rate(a.rate).due ? a.w.size : 0, [=](int64_t i, int64_t lanes) GM_LAMBDA {
        const Vec before = load(averages + i, lanes), after = before + share * (load(w + i, lanes) - before);
        store(averages + i, after, lanes);
        if (lowered) store(lowered + i, after, lanes);
    });
}

// Threads share out the columns, and go down them a row at a time.
void fold(const gm_fold &a, const Work &work) {
    const float *x = work(a.x).as<float>(), *before = work(a.before).as<float>(), take = Fold::factor(a, work);
    const int64_t terms = Fold::has_terms(a, work) ? a.x.size : 0;
    float *y = work(a.y).as<float>();
    parallel_ranges(a.y.size, kLeastValues / 8, [&](int64_t begin, int64_t end, int) {
        for (int64_t j = begin; j < end; ++j) y[j] = before ? before[j] : 0;
        for (int64_t row = begin; row < terms; row += a.y.size)
            each_vector(lesser(end - begin, terms - row), [&](int64_t j, int64_t lanes) GM_LAMBDA {
                const Vec value = take * load(x + row + j, lanes);
                store(y + begin + j, load(y + begin + j, lanes) + (a.squares ? value * value : value), lanes);
            });
    });
}

void unit(const gm_unit &a, const Work &work) {
    const float *x = work(a.x).as<float>(), factor = Unit::factor(a, work);
    float *y = work(a.y).as<float>();
    parallel_vectors(a.y.size,
                     [=](int64_t i, int64_t lanes) GM_LAMBDA { store(y + i, load(x + i, lanes) * factor, lanes); });
}

template <class Args> KernelPtr kernel_of(void (*run)(const Args &, const Work &), const Args &a) {
    return simple_kernel("vector", [=](const Work &work) { run(a, work); });
}

}  // namespace

KernelPtr make_update(int kind, const gm_args &a) {
    switch (kind) {
        case GM_OP_ACCUMULATE: return kernel_of(accumulate, a.update);
        case GM_OP_AVERAGE: return kernel_of(average, a.average);
        case GM_OP_FOLD: return kernel_of(fold, a.fold);
        case GM_OP_UNIT: return kernel_of(unit, a.unit);
        default:
            if (!given(Update::summed(a.update))) return nullptr;
            if (kind == GM_OP_LOOK_AHEAD) return kernel_of(look_ahead, a.update);
            return kernel_of(a.update.kind == GM_UPDATE_ADAMW ? update<true> : update<false>, a.update);
    }
}

}  // namespace gm::cpu::GM_VECTORS
