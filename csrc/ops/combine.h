// Ops that join, cut and mix tensors without weights.
#pragma once

#include "ops/checker.h"

namespace gm {

struct Combine {
    static constexpr auto args = &gm_args::combine;

    GM_HD static bool repeats(const gm_combine &a) {
        return given(a.b) && a.b.size < a.y.size && (a.kind == GM_COMBINE_SUM || a.kind == GM_COMBINE_PRODUCT);
    }

    static void check(const gm_combine &a, Checker &check) {
        require(a.kind >= GM_COMBINE_SUM && a.kind <= GM_COMBINE_IF_EQUAL, "no such combination");
        check.result(a.y, a.y.size, a.y.per_case);
        check.like(a.a, a.y);
        if (repeats(a)) {
            check.cases(a.b, a.b.size);
            require(a.y.per_case && a.y.size % a.b.size == 0, "b cannot be repeated to the result's size");
        } else if (given(a.b) || a.kind != GM_COMBINE_SUM) check.like(a.b, a.y);
        if (given(a.c) || a.kind == GM_COMBINE_IF_EQUAL) check.like(a.c, a.y);
    }
    static int64_t count(const gm_combine &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_combine &op, const Slice &s, int64_t i) {
        const int64_t j = repeats(op) ? i / op.y.size * op.b.size + i % op.b.size : i;
        const float a = s(op.a)[i], b = given(op.b) ? s(op.b)[j] : 0;
        const View y = s(op.y);
        switch (op.kind) {
            case GM_COMBINE_SUM: return y.set(i, op.alpha * a + op.beta * b);
            case GM_COMBINE_MAX: return y.set(i, b != b ? b : greater(a, b));
            case GM_COMBINE_PRODUCT: return y.set(i, a * b);
            default: return y.set(i, a == b ? s(op.c)[i] : 0);
        }
    }
};

struct Splice {
    static constexpr auto args = &gm_args::splice;

    static void check(const gm_splice &a, Checker &check) {
        check.cases(a.a, a.a.size);
        if (given(a.b)) check.cases(a.b, a.b.size);
        check.result(a.y, a.y.size, true);
        const int64_t b_size = given(a.b) ? a.b.size : 0;
        require(a.rows >= 1 && a.a.size % a.rows == 0 && b_size % a.rows == 0 && a.y.size % a.rows == 0,
                "the rows do not divide the sizes");
        require(a.start >= 0 && a.start + a.y.size / a.rows <= (a.a.size + b_size) / a.rows, "the cut is too long");
    }
    static int64_t count(const gm_splice &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_splice &a, const Slice &s, int64_t i) {
        const int64_t width = a.y.size / a.rows, a_width = a.a.size / a.rows;
        const int64_t row = i / width, j = a.start + i % width;
        s(a.y).set(i, j < a_width ? s(a.a)[row * a_width + j] : s(a.b)[row * (a.b.size / a.rows) + j - a_width]);
    }
};

struct AxisMap {
    static constexpr auto args = &gm_args::axis_map;

    static void check(const gm_axis_map &a, Checker &check) {
        const int32_t *starts = check.table(a.starts), *sources = check.table(a.sources);
        const int64_t lines = check.product({a.outer, a.inner}), places = a.starts.size - 1;
        check.exact(a.weights, a.sources.size);
        check.like(a.x, a.x);
        check.result(a.y, check.product({lines, places}), a.x.per_case);
        require(a.x.size % lines == 0, "the axis does not divide the size");
        require(starts[0] == 0 && std::is_sorted(starts, starts + places + 1) && starts[places] <= a.sources.size,
                "the table's starts are out of order");
        for (int64_t k = 0; k < a.sources.size; ++k)
            require(sources[k] >= 0 && sources[k] < a.x.size / lines, "the table points outside the axis");
    }
    static int64_t count(const gm_axis_map &a, const Slice &s) { return s.count(a.y); }

    GM_HD static void run(const gm_axis_map &a, const Slice &s, int64_t i) {
        const int64_t places = a.starts.size - 1, j = i / a.inner % places;
        const View line = s(a.x) + (i / a.inner / places * (a.x.size / a.outer) + i % a.inner), weights = s(a.weights);
        const int32_t *starts = s(a.starts).as<int32_t>(), *sources = s(a.sources).as<int32_t>();
        float sum = 0;
        for (int k = starts[j]; k < starts[j + 1]; ++k) sum += weights[k] * line[sources[k] * a.inner];
        s(a.y).set(i, sum);
    }
};

Combine op_of(Kind<GM_OP_COMBINE>);
Splice op_of(Kind<GM_OP_SPLICE>);
AxisMap op_of(Kind<GM_OP_AXIS_MAP>);

}  // namespace gm
