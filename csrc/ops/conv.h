// Convolutional, locally connected and fully connected layers, one output value at a time.
#pragma once

#include "ops/batch_norm.h"

namespace gm {

struct ConvSizes {
    int group_channels, group_filters, taps, depth, modules, banks;

    GM_HD explicit ConvSizes(const gm_conv &a)
        : group_channels(a.channels / a.groups),
          group_filters(a.filters / a.groups),
          taps(a.rows.size * a.columns.size),
          depth(taps * group_channels),
          modules(a.rows.count * a.columns.count),
          banks(a.local ? modules : 1) {}
};

inline bool suits_winograd(const gm_conv &a) {
    return !a.local && a.groups == 1 && a.rows.stride == 1 && a.columns.stride == 1 && a.rows.dilation == 1 &&
           a.columns.dilation == 1 && a.rows.size == a.columns.size && (a.rows.size == 3 || a.rows.size == 5) &&
           (a.square == 4 || (a.rows.size == 3 && (a.square == 2 || a.square == 5))) &&
           (!given(a.bias) || a.bias.size == a.filters);
}

inline bool is_folded(const gm_conv &a) { return given(a.mean) || given(a.addend) || a.activation; }

struct ConvBase {
    static constexpr auto args = &gm_args::conv;

    static void check_sizes(const gm_conv &a, Checker &check) {
        check.windows(a.rows);
        check.windows(a.columns);
        require(a.groups >= 1 && a.channels % a.groups == 0 && a.filters % a.groups == 0,
                "the groups do not divide the channels and filters");
        check.cases(a.x, check.product({a.rows.extent, a.columns.extent, a.channels}));
        check.cases(a.y, check.product({a.rows.count, a.columns.count, a.filters}));
        check.whole(
            a.w, check.product({a.local ? a.y.size : a.filters, a.rows.size, a.columns.size, a.channels / a.groups}));
        if (given(a.bias)) check.exact(a.bias, a.bias.size == a.filters ? a.filters : a.y.size);
        require(a.method == GM_PATCHES || a.method == GM_LIBRARY || (a.method == GM_WINOGRAD && suits_winograd(a)),
                "this method does not suit the convolution");
    }

    static void check_product(const gm_conv &a, Checker &check, const gm_tensor &left, const gm_tensor &right,
                              const gm_tensor &result) {
        check_sizes(a, check);
        check.written(result);
        require(left.type == right.type || (&right == &a.w && right.type == GM_F32 && a.method != GM_LIBRARY),
                "the factors differ in type");
        require(&result == &a.y || !(a.relu || given(a.bias) || is_folded(a)), "a gradient has no bias or neuron");
    }

    // Index of the first weight of one filter's tap (ky, kx), at the output pixel (oy, ox).
    GM_HD static int64_t tap(const gm_conv &a, const ConvSizes &z, int f, int oy, int ox, int ky, int kx) {
        const int64_t filter = (a.local ? int64_t(oy * a.columns.count + ox) * a.filters : 0) + f;
        return filter * z.depth + (ky * a.columns.size + kx) * z.group_channels;
    }
};

struct Conv : ConvBase {
    static void check(const gm_conv &a, Checker &check) {
        check_product(a, check, a.x, a.w, a.y);
        if (!is_folded(a)) return;
        require(a.method != GM_LIBRARY && (!given(a.bias) || a.bias.size == a.filters), "nothing folds into this");
        require(a.activation >= 0 && a.activation <= (a.relu ? 0 : GM_ACTIVATION_HARDSWISH), "no such neuron");
        if (given(a.mean))
            for (const gm_tensor &t : {a.mean, a.variance, a.scale, a.shift}) check.exact(t, a.filters);
        if (given(a.addend)) check.like(a.addend, a.y);
    }
    static int64_t count(const gm_conv &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_conv &a, const Slice &s, int64_t i) {
        const ConvSizes z(a);
        const int j = int(i % a.y.size), f = j % a.filters, module = j / a.filters;
        const int oy = module / a.columns.count, ox = module % a.columns.count;
        const View image = s(a.x) + (i / a.y.size * a.x.size + f / z.group_filters * z.group_channels), w = s(a.w);
        const Span rows = window_taps(a.rows, oy), columns = window_taps(a.columns, ox);
        float sum = given(a.bias) ? s(a.bias)[j % a.bias.size] : 0;
        for (int ky = rows.begin; ky < rows.end; ++ky)
            for (int kx = columns.begin; kx < columns.end; ++kx) {
                const int y = tap_place(a.rows, oy, ky), x = tap_place(a.columns, ox, kx);
                const View pixel = image + (y * a.columns.extent + x) * a.channels;
                const View weights = w + tap(a, z, f, oy, ox, ky, kx);
                for (int c = 0; c < z.group_channels; ++c) sum += pixel[c] * weights[c];
            }
        if (given(a.mean)) sum = Normaliser(a, s, f)(sum);
        if (given(a.addend)) sum += s(a.addend)[i];
        s(a.y).set(i, activated(a, sum));
    }
};

struct ConvGradInput : ConvBase {
    static void check(const gm_conv &a, Checker &check) { check_product(a, check, a.y, a.w, a.x); }
    static int64_t count(const gm_conv &a, const Slice &s) { return s.count(a.x); }

    GM_HD static void run(const gm_conv &a, const Slice &s, int64_t i) {
        const ConvSizes z(a);
        const int j = int(i % a.x.size), c = j % a.channels, pixel = j / a.channels;
        const int y = pixel / a.columns.extent, x = pixel % a.columns.extent;
        const int first_filter = c / z.group_channels * z.group_filters;
        const View dy = s(a.y) + i / a.x.size * a.y.size, w = s(a.w) + c % z.group_channels;
        const Span rows = windows_over(a.rows, y), columns = windows_over(a.columns, x);
        float sum = 0;
        for (int oy = rows.begin; oy < rows.end; ++oy)
            for (int ox = columns.begin; ox < columns.end; ++ox) {
                const int ky = tap_at(a.rows, oy, y), kx = tap_at(a.columns, ox, x);
                if (ky < 0 || kx < 0) continue;
                for (int f = first_filter; f < first_filter + z.group_filters; ++f)
                    sum += dy[(oy * a.columns.count + ox) * a.filters + f] * w[tap(a, z, f, oy, ox, ky, kx)];
            }
        s(a.x).set(i, sum);
    }
};

struct ConvGradWeights : ConvBase {
    static void check(const gm_conv &a, Checker &check) {
        check_product(a, check, a.x, a.y, a.w);
        check.total(a.w, a.w.size);
    }
    static int64_t count(const gm_conv &a, const Slice &) { return a.w.size; }

    GM_HD static void run(const gm_conv &a, const Slice &s, int64_t i) {
        const ConvSizes z(a);
        const int place = int(i % z.depth) / z.group_channels, filter = int(i / z.depth), f = filter % a.filters;
        const int c = f / z.group_filters * z.group_channels + int(i % z.group_channels);
        const Span modules = a.local ? Span{filter / a.filters, filter / a.filters + 1} : Span{0, z.modules};
        const View images = s(a.x), dy = s(a.y);
        float sum = 0;
        for (int m = modules.begin; m < modules.end; ++m) {
            const int y = tap_place(a.rows, m / a.columns.count, place / a.columns.size);
            const int x = tap_place(a.columns, m % a.columns.count, place % a.columns.size);
            if (y < 0 || y >= a.rows.extent || x < 0 || x >= a.columns.extent) continue;
            float over_cases = 0;
            for (int n = 0; n < s.cases; ++n)
                over_cases += images[n * a.x.size + (y * a.columns.extent + x) * a.channels + c] *
                              dy[n * a.y.size + m * a.filters + f];
            sum += over_cases;
        }
        s(a.w).set(i, sum);
    }
};

// The gradient of a bias.
struct SumRows {
    static constexpr auto args = &gm_args::sum_rows;

    static void check(const gm_sum_rows &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.total(a.y, a.y.size);
        require(a.x.size % a.y.size == 0, "the rows do not divide the input");
    }
    static int64_t count(const gm_sum_rows &a, const Slice &) { return a.y.size; }

    GM_HD static void run(const gm_sum_rows &a, const Slice &s, int64_t j) {
        const View x = s(a.x);
        double sum = 0;
        for (int64_t i = j; i < s.count(a.x); i += a.y.size) sum += x[i];
        s(a.y).set(j, float(sum));
    }
};

Conv op_of(Kind<GM_OP_CONV>);
ConvGradInput op_of(Kind<GM_OP_CONV_GRAD_INPUT>);
ConvGradWeights op_of(Kind<GM_OP_CONV_GRAD_WEIGHTS>);
SumRows op_of(Kind<GM_OP_SUM_ROWS>);

}  // namespace gm
