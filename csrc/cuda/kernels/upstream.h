// The ops that bring a gradient down to a layer, done by the kernel that uses the gradient there.
#pragma once

#include "cuda/join.h"
#include "cuda/kernels/forms.h"
#include "ops/combine.h"
#include "ops/pool.h"
#include "ops/random.h"

namespace gm::cuda {

// Value i and those of its pack, of a dropout whose cases are made of wide packs.
template <int N> GM_DEVICE void drop_out(const gm_random &a, const Slice &s, unsigned i, Pack<N> &x) {
    static_assert(kWide == Dropout::kValuesPerDraw);
    const unsigned size = unsigned(a.x.size), draw = a.whole_cases ? 0 : i % size / kWide;
    const RandomBits bits = philox(s.run->batch.seed, s.position(i / size), a.stream, draw);
    unrolled<N>([&](int k) { x[k] *= Dropout::factor(a, a.whole_cases ? bits.half_word(0) : bits.half_word(k)); });
}

// A pool's gradient at one pack of one pixel of its input. The winners fit one word.
struct Unpooling {
    gm_pool a{};
    Divisor width{1}, height{1}, row_stride{1}, column_stride{1};

    Unpooling() = default;
    explicit Unpooling(const gm_pool &a)
        : a(a),
          width(a.columns.extent),
          height(a.rows.extent),
          row_stride(a.rows.stride),
          column_stride(a.columns.stride) {}

    static bool takes(const gm_pool &a) {
        return a.channels % kWide == 0 && (!given(a.winners) || winner_words(a) == 1);
    }
    bool is_disjoint() const { return a.rows.size <= a.rows.stride && a.columns.size <= a.columns.stride; }

    struct Pixel {
        int image, y, x;
        Span rows, columns;  // the windows over it
    };

    // What one window has for a pixel. Left at zero, it gives nothing.
    template <class Form> struct Share {
        typename Form::Raw dy;
        EightHalves winners;
        int bit;
        float weight;
    };

    GM_DEVICE Pixel pixel(int row) const {
        const auto over = [](const gm_windows &w, const Divisor &stride, int i) {
            const int past = i - w.start;
            if (past < 0) return Span{0, 0};
            return Span{past < w.size ? 0 : stride.divide(past - w.size) + 1, lesser(stride.divide(past) + 1, w.count)};
        };
        const int line = width.divide(row), image = height.divide(line);
        const int y = line - image * a.rows.extent, x = row - line * a.columns.extent;
        return {image, y, x, over(a.rows, row_stride, y), over(a.columns, column_stride, x)};
    }

    template <class Form>
    GM_DEVICE Share<Form> fetch(const Slice &s, const Pixel &at, int oy, int ox, int channel) const {
        Share<Form> share{};
        if (oy >= at.rows.end || ox >= at.columns.end) return share;
        const int i = ((at.image * a.rows.count + oy) * a.columns.count + ox) * a.channels + channel;
        share.dy = Form::fetch(s(a.y), i);
        if (given(a.winners)) share.winners = s(a.winners).as<EightHalves>()[unsigned(i) / kWide];
        share.bit = winner_bit(a, oy, ox, at.y, at.x);
        share.weight = pool_share(a, oy, ox);
        return share;
    }

    template <class Form> GM_DEVICE void add(const Share<Form> &share, Pack<kWide> &sum) const {
        if (share.weight == 0) return;
        const auto dy = Form::decode(share.dy);
        const uint32_t low = 1u << (share.bit & 15), high = low << 16;
        if (!given(a.winners)) unrolled<kWide>([&](int k) { sum[k] += dy[k] * share.weight; });
        else unrolled<kWide>([&](int k) { sum[k] += share.winners.pairs[k / 2] & (k % 2 ? high : low) ? dy[k] : 0; });
    }

    // Most pools have up to two windows by two over a pixel, which are fetched together.
    template <class Form> GM_DEVICE Pack<kWide> gather(const Slice &s, int row, int channel) const {
        const Pixel at = pixel(row);
        Pack<kWide> sum{};
        for (int oy = at.rows.begin; oy < at.rows.end; oy += 2)
            for (int ox = at.columns.begin; ox < at.columns.end; ox += 2) {
                Share<Form> shares[4];
                unrolled<4>([&](int k) { shares[k] = fetch<Form>(s, at, oy + k / 2, ox + k % 2, channel); });
                unrolled<4>([&](int k) { add(shares[k], sum); });
            }
        return Form::emit(s, a.x, row * a.channels + channel, sum);
    }
};

// In this order, each if it is there: a pool's gradient, a sum or a dropout; cmrnorm's gradient; a neuron's.
// A result that is not needed is made absent.
struct Upstream {
    enum Start { kTensor, kPool, kSum, kDropout };

    Start start = kTensor;
    bool has_norm = false, has_neuron = false;
    gm_tensor dy{}, result{};  // what the first op reads, and the last one writes
    Unpooling pool;
    gm_combine sum{};
    gm_random dropout{};
    gm_cross_norm norm{};
    gm_neuron neuron{};
    int ops = 0;

    // Takes those that the join begins with.
    explicit Upstream(const Join &join) {
        const gm_args &first = join.ops[0].args;
        if (join.is(0, GM_OP_POOL_GRAD) && Unpooling::takes(first.pool)) {
            start = kPool, pool = Unpooling(first.pool);
            take(first.pool.y, first.pool.x);
        } else if (join.is(0, GM_OP_COMBINE) && is_sum_of_two(first.combine)) {
            start = kSum, sum = first.combine;
            take(sum.a, sum.y);
        } else if (join.is(0, GM_OP_DROPOUT) && first.random.x.size % kWide == 0) {
            start = kDropout, dropout = first.random;
            take(dropout.x, dropout.y);
        }
        if (join.is(ops, GM_OP_CROSS_NORM_GRAD) && start <= kPool && leads_to(join.ops[ops].args.cross_norm.dy)) {
            has_norm = true, norm = join.ops[ops].args.cross_norm;
            take(norm.dy, norm.y);
        }
        if (!join.is(ops, GM_OP_NEURON_GRAD)) return;
        if (const gm_neuron &next = join.ops[ops].args.neuron; is_fusible(next.kind) && leads_to(next.dy)) {
            has_neuron = true, neuron = next;
            take(neuron.dy, neuron.y);
        }
    }

    static bool is_sum_of_two(const gm_combine &a) {
        return a.kind == GM_COMBINE_SUM && a.y.per_case && given(a.b) && !Combine::repeats(a);
    }

    bool leads_to(const gm_tensor &gradient) const { return !ops || is_same(result, gradient); }

    // For a kernel that takes so many ops in all, and finds its gradient there.
    void serve(const Join &join, int taken, const gm_tensor &gradient) {
        if (!ops) dy = gradient;
        int op = 0;
        const auto spare = [&](gm_tensor &t) { t = only_if(join.is_needed(op++, taken), t); };
        if (start != kTensor) spare(start == kPool ? pool.a.x : start == kSum ? sum.y : dropout.y);
        if (has_norm) spare(norm.y);
        if (has_neuron) spare(neuron.y);
    }

    // With the kernel's own tensors.
    int type(int64_t columns, const gm_tensor &x = {}, const gm_tensor &y = {}) const {
        return wide_type(columns, {dy, pool.a.x, sum.b, sum.y, dropout.y, norm.x, norm.y, neuron.x, neuron.y, x, y});
    }

    template <class Form> struct Fetched {
        typename Form::Raw dy, addend, saved;
    };

    // Unless it starts with a pool, or has a norm.
    template <class Form> GM_DEVICE Fetched<Form> fetch(const Slice &s, int i) const {
        Fetched<Form> fetched{Form::fetch(s(dy), i), {}, saved<Form>(s, i)};
        if (start == kSum) fetched.addend = Form::fetch(s(sum.b), i);
        return fetched;
    }

    template <class Form>
    GM_DEVICE typename Form::Values started(const Slice &s, int i, const Fetched<Form> &fetched) const {
        auto gradient = Form::decode(fetched.dy);
        if (start != kSum) return gradient;
        const auto addend = Form::decode(fetched.addend);
        unrolled<Form::N>([&](int k) { gradient[k] = sum.alpha * gradient[k] + sum.beta * addend[k]; });
        return Form::emit(s, sum.y, i, gradient);
    }

    template <class Form> GM_DEVICE typename Form::Raw saved(const Slice &s, int i) const {
        return has_neuron ? Form::fetch(s(neuron.x), i) : typename Form::Raw{};
    }

    // `kind` is the neuron's. As a constant, it spares the kernel the others' code.
    template <class Form>
    GM_DEVICE auto below_neuron(const Slice &s, int i, int kind, const typename Form::Raw &saved,
                                typename Form::Values gradient) const {
        if (!has_neuron) return gradient;
        apply_slope(kind, Form::decode(saved), gradient);
        return Form::emit(s, neuron.y, i, gradient);
    }

private:
    void take(const gm_tensor &read, const gm_tensor &written) {
        if (!ops++) dy = read;
        result = written;
    }
};

}  // namespace gm::cuda
