// Ops that draw. Draws depend only on the seed, the layer and the case's position in the run.
#pragma once

#include "ops/neuron.h"
#include "ops/philox.h"

namespace gm {

struct RandomBase {
    static constexpr auto args = &gm_args::random;

    static void check(const gm_random &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.result(a.y, a.x.size, true);
    }
};

// Its own gradient too: the mask is drawn again rather than kept.
struct Dropout : RandomBase {
    static constexpr int kValuesPerDraw = 8;  // 16 bits each

    static int64_t count(const gm_random &a, const Slice &s) { return s.cases * divide_up(a.x.size, kValuesPerDraw); }

    GM_HD static float factor(const gm_random &a, uint32_t draw) { return float(draw) < a.keep * 65536 ? a.scale : 0; }

    GM_HD static void run(const gm_random &a, const Slice &s, int64_t i) {
        const int64_t draws = divide_up(a.x.size, kValuesPerDraw), n = i / draws, first = i % draws * kValuesPerDraw;
        const uint32_t draw = a.whole_cases ? 0 : uint32_t(i % draws);
        const RandomBits bits = philox(s.run->batch.seed, s.position(n), a.stream, draw);
        const View x = s(a.x) + (n * a.x.size + first), y = s(a.y) + (n * a.x.size + first);
        for (int k = 0; k < kValuesPerDraw && first + k < a.x.size; ++k)
            y.set(k, x[k] * factor(a, bits.half_word(a.whole_cases ? 0 : k)));
    }
};

// Adds normal noise of variance logistic(x).
struct Noise : RandomBase {
    static int64_t count(const gm_random &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_random &a, const Slice &s, int64_t i) {
        const RandomBits bits = philox(s.run->batch.seed, s.position(i / a.x.size), a.stream, uint32_t(i % a.x.size));
        const float normal = sqrtf(-2 * logf(bits.uniform(0))) * cosf(6.2831853f * bits.uniform(1));
        const float x = s(a.x)[i];
        s(a.y).set(i, x + normal * sqrtf(logistic(x)));
    }
};

// Shrinks the images by a random factor and cuts a random square, with one draw for the whole minibatch.
struct RandomScale {
    static constexpr auto args = &gm_args::random_scale;

    static void check(const gm_random_scale &a, Checker &check) {
        check.cases(a.x, check.product({a.x_side, a.x_side, a.channels}));
        check.result(a.y, check.product({a.y_side, a.y_side, a.channels}), true);
        require(a.sizes >= 1 && a.sizes <= a.x_side, "the count of sizes is out of range");
    }
    static int64_t count(const gm_random_scale &a, const Slice &s) { return s.count(a.y); }

    // Size k of the choices has the weight (k + 1) squared.
    GM_HD static int draw_growth(int sizes, float uniform) {
        const float n = float(sizes);
        float left = uniform * n * (n + 1) * (2 * n + 1) / 6;
        int k = 0;
        while (k + 1 < sizes && (left -= float(k + 1) * float(k + 1)) > 0) ++k;
        return k;
    }

    struct Sample {
        int low, high;
        float share;  // of `high`
    };

    GM_HD static Sample sample(int j, int from, int to, float step) {
        if (from == to) return {j, j, 0};
        const float wanted = float(j) * step + (float(from) - float(to) * step) / 2;
        const float t = greater(lesser(wanted, float(from) - 1.01f), 0.0f);
        return {int(t), lesser(int(t) + 1, from - 1), t - float(int(t))};
    }

    GM_HD static void run(const gm_random_scale &a, const Slice &s, int64_t i) {
        const RandomBits bits = philox(s.run->batch.seed, s.run->step.position, a.stream, 0);
        const int growth = draw_growth(a.sizes, bits.uniform(0)), side = a.y_side + growth;
        const float most = float(a.x_side) / float(side), least = greater(1.0f, float(a.x_side) / float(side + 1));
        const float step = least + (most - least) * bits.uniform(1);
        const int pixel = int(i % a.y.size) / a.channels;
        const Sample y = sample(pixel / a.y_side + int(bits.words[2] % (growth + 1)), a.x_side, side, step);
        const Sample x = sample(pixel % a.y_side + int(bits.words[3] % (growth + 1)), a.x_side, side, step);
        const View image = s(a.x) + (i / a.y.size * a.x.size + i % a.channels);
        const View upper = image + y.low * a.x_side * a.channels, lower = image + y.high * a.x_side * a.channels;
        const float top = upper[x.low * a.channels] * (1 - x.share) + upper[x.high * a.channels] * x.share;
        const float bottom = lower[x.low * a.channels] * (1 - x.share) + lower[x.high * a.channels] * x.share;
        s(a.y).set(i, top * (1 - y.share) + bottom * y.share);
    }
};

Dropout op_of(Kind<GM_OP_DROPOUT>);
Noise op_of(Kind<GM_OP_NOISE>);
RandomScale op_of(Kind<GM_OP_RANDOM_SCALE>);

}  // namespace gm
