// A max pool that has changed places with the batch norm before it: see gpumodel/plan/pooled_norms.py.
#pragma once

#include "ops/checker.h"

namespace gm {

struct ExtremesBase {
    static constexpr auto args = &gm_args::extremes;

    // Gives the size of the small side.
    static int64_t check_inputs(const gm_extremes &a, Checker &check) {
        for (const gm_windows &w : {a.rows, a.columns}) {
            check.windows(w);
            require(w.dilation == 1 && w.stride == w.size && w.start <= 0 && w.start > -w.size &&
                        w.count == divide_up(w.extent - w.start, w.size),
                    "the windows do not tile the image");
        }
        check.exact(a.signs, a.signs.size);
        check.cases(a.x, check.product({a.rows.extent, a.columns.extent, a.signs.size}));
        return check.product({a.rows.count, a.columns.count, a.signs.size});
    }

    // Where in x the window (oy, ox) first has its extreme, or a NaN.
    GM_HD static int64_t place(const gm_extremes &a, const Slice &s, int64_t image, int oy, int ox, int64_t c) {
        const Span rows = window_span(a.rows, oy), columns = window_span(a.columns, ox);
        const View values = s(a.x);
        const float sign = s(a.signs)[c] < 0 ? -1 : 1;
        int64_t best = -1;
        for (int y = rows.begin; y < rows.end; ++y)
            for (int x = columns.begin; x < columns.end; ++x) {
                const int64_t i = ((image * a.rows.extent + y) * a.columns.extent + x) * a.signs.size + c;
                if (values[i] != values[i]) return i;
                if (best < 0 || sign * values[i] > sign * values[best]) best = i;
            }
        return best;
    }
};

struct Extremes : ExtremesBase {
    static void check(const gm_extremes &a, Checker &check) { check.result(a.y, check_inputs(a, check), true); }
    static int64_t count(const gm_extremes &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_extremes &a, const Slice &s, int64_t i) {
        const int64_t window = i / a.signs.size, row = window / a.columns.count;
        const int oy = int(row % a.rows.count), ox = int(window % a.columns.count);
        s(a.y).set(i, s(a.x)[place(a, s, row / a.rows.count, oy, ox, i % a.signs.size)]);
    }
};

struct ExtremesGrad : ExtremesBase {
    static void check(const gm_extremes &a, Checker &check) {
        check.cases(a.dy, check_inputs(a, check));
        check.result(a.y, a.x.size, true);
    }
    static int64_t count(const gm_extremes &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_extremes &a, const Slice &s, int64_t i) {
        const int64_t c = i % a.signs.size, pixel = i / a.signs.size, row = pixel / a.columns.extent;
        const int oy = windows_over(a.rows, int(row % a.rows.extent)).begin;
        const int ox = windows_over(a.columns, int(pixel % a.columns.extent)).begin;
        const int64_t image = row / a.rows.extent, window = (image * a.rows.count + oy) * a.columns.count + ox;
        s(a.y).set(i, place(a, s, image, oy, ox, c) == i ? s(a.dy)[window * a.signs.size + c] : 0);
    }
};

Extremes op_of(Kind<GM_OP_EXTREMES>);
ExtremesGrad op_of(Kind<GM_OP_EXTREMES_GRAD>);

}  // namespace gm
