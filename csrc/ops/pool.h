#pragma once

#include "ops/checker.h"

namespace gm {

GM_HD bool picks_winners(const gm_pool &a) { return a.kind == GM_POOL_MAX || a.kind == GM_POOL_MAXABS; }
GM_HD int winner_words(const gm_pool &a) { return (a.rows.size * a.columns.size + 15) / 16; }

// Which bit of `winners` stands for the input pixel (y, x) in the window (oy, ox).
GM_HD int winner_bit(const gm_pool &a, int oy, int ox, int y, int x) {
    return (y - window_origin(a.rows, oy)) * a.columns.size + x - window_origin(a.columns, ox);
}

// What a pixel counts for in the average or sum of the window (oy, ox).
GM_HD float pool_share(const gm_pool &a, int oy, int ox) {
    if (a.kind != GM_POOL_AVG) return 1;
    return 1.0f / float(window_span(a.rows, oy).size() * window_span(a.columns, ox).size());
}

struct PoolBase {
    static constexpr auto args = &gm_args::pool;

    static void check_sizes(const gm_pool &a, Checker &check) {
        for (const gm_windows &w : {a.rows, a.columns}) {
            check.windows(w);
            require(w.dilation == 1, "a pool is not dilated");
            require(window_span(w, 0).size() > 0 && window_span(w, w.count - 1).size() > 0,
                    "a window lies outside the image");
        }
        require(a.kind >= GM_POOL_MAX && a.kind <= GM_POOL_SUM, "no such pool");
        require(picks_winners(a) || !(a.relu || given(a.winners)), "only a maximum has winners, or a neuron");
        require(check.product({a.rows.size, a.columns.size}) <= check.kMaxExtent, "the window is too large");
        check.cases(a.x, check.product({a.images, a.rows.extent, a.columns.extent, a.channels}));
        check.cases(a.y, check.product({a.images, a.rows.count, a.columns.count, a.channels}));
        if (given(a.winners)) check.typed(a.winners, check.product({a.y.size, winner_words(a)}), true, GM_U16);
    }
};

struct Pool : PoolBase {
    static void check(const gm_pool &a, Checker &check) {
        check_sizes(a, check);
        check.written(a.y);
        check.written(a.winners);
    }
    static int64_t count(const gm_pool &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_pool &a, const Slice &s, int64_t i) {
        const int64_t window = i / a.channels, row = window / a.columns.count;
        const int c = int(i % a.channels), ox = int(window % a.columns.count), oy = int(row % a.rows.count);
        const View image = s(a.x) + (row / a.rows.count * a.rows.extent * a.columns.extent * a.channels + c);
        const Span rows = window_span(a.rows, oy), columns = window_span(a.columns, ox);

        float result = a.kind == GM_POOL_MAX ? -INFINITY : 0;
        for (int y = rows.begin; y < rows.end; ++y)
            for (int x = columns.begin; x < columns.end; ++x) {
                const float value = image[(y * a.columns.extent + x) * a.channels];
                if (!picks_winners(a)) result += value;
                else if (value != value || (a.kind == GM_POOL_MAX ? value > result : fabsf(value) >= fabsf(result)))
                    result = value;
            }
        s(a.y).set(i, a.relu ? rectify(result) : result * pool_share(a, oy, ox));
        if (!given(a.winners)) return;

        uint16_t *words = s(a.winners).as<uint16_t>() + window * winner_words(a) * a.channels + c;
        for (int word = 0; word < winner_words(a); ++word) words[word * a.channels] = 0;
        if (a.relu && result <= 0) return;
        for (int y = rows.begin; y < rows.end; ++y)
            for (int x = columns.begin; x < columns.end; ++x) {
                if (image[(y * a.columns.extent + x) * a.channels] != result) continue;
                const int bit = winner_bit(a, oy, ox, y, x);
                words[bit / 16 * a.channels] |= uint16_t(1 << bit % 16);
                if (a.one_winner) return;
            }
    }
};

// Gathers for each input pixel: windows overlap, so scattering would need atomics.
struct PoolGrad : PoolBase {
    static void check(const gm_pool &a, Checker &check) {
        check_sizes(a, check);
        check.written(a.x);
        require(given(a.winners) == picks_winners(a), "the gradient of a maximum needs its winners");
    }
    static int64_t count(const gm_pool &a, const Slice &s) { return s.count(a.x); }

    GM_HD static void run(const gm_pool &a, const Slice &s, int64_t i) {
        const int64_t pixel = i / a.channels, row = pixel / a.columns.extent;
        const int c = int(i % a.channels), x = int(pixel % a.columns.extent), y = int(row % a.rows.extent);
        const Span rows = windows_over(a.rows, y), columns = windows_over(a.columns, x);
        const uint16_t *winners = s(a.winners).as<uint16_t>();
        const View dy = s(a.y);
        float sum = 0;
        for (int oy = rows.begin; oy < rows.end; ++oy)
            for (int ox = columns.begin; ox < columns.end; ++ox) {
                const int64_t window = (row / a.rows.extent * a.rows.count + oy) * a.columns.count + ox;
                const int bit = winner_bit(a, oy, ox, y, x);
                if (!winners || (winners[(window * winner_words(a) + bit / 16) * a.channels + c] >> bit % 16 & 1))
                    sum += dy[window * a.channels + c] * pool_share(a, oy, ox);
            }
        s(a.x).set(i, sum);
    }
};

Pool op_of(Kind<GM_OP_POOL>);
PoolGrad op_of(Kind<GM_OP_POOL_GRAD>);

}  // namespace gm
