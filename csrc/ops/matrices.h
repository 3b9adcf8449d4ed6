// Arithmetic on whole arrays: the norms that clipping needs, and the products that Muon does.
#pragma once

#include "ops/checker.h"

namespace gm {

struct Fold {
    static constexpr auto args = &gm_args::fold;

    static void check(const gm_fold &a, Checker &check) {
        check.untiled();
        check.exact(a.x, a.x.size);
        check.total(a.y, a.y.size);
        if (given(a.before)) check.exact(a.before, a.y.size);
        if (a.squares) check.rate(a.rate);
    }
    static int64_t count(const gm_fold &a, const Slice &) { return a.y.size; }

    GM_HD static bool has_terms(const gm_fold &a, const Slice &s) { return !a.squares || s.run->rate(a.rate).due; }
    GM_HD static float factor(const gm_fold &a, const Slice &s) { return a.squares ? s.run->rate(a.rate).take : 1; }

    GM_HD static void run(const gm_fold &a, const Slice &s, int64_t j) {
        const float *x = s(a.x).as<float>(), take = factor(a, s);
        float sum = given(a.before) ? s(a.before)[j] : 0;
        if (has_terms(a, s))
            for (int64_t i = j; i < a.x.size; i += a.y.size) sum += a.squares ? (x[i] * take) * (x[i] * take) : x[i];
        s(a.y).set(j, sum);
    }
};

struct Unit {
    static constexpr auto args = &gm_args::unit;

    static void check(const gm_unit &a, Checker &check) {
        check.untiled();
        check.exact(a.x, a.x.size);
        check.exact(a.squares, 1);
        check.total(a.y, a.x.size);
    }
    static int64_t count(const gm_unit &a, const Slice &) { return a.y.size; }

    GM_HD static float factor(const gm_unit &a, const Slice &s) { return 1 / greater(sqrtf(s(a.squares)[0]), 1e-7f); }
    GM_HD static void run(const gm_unit &a, const Slice &s, int64_t i) { s(a.y).set(i, s(a.x)[i] * factor(a, s)); }
};

struct MatrixProduct {
    static constexpr auto args = &gm_args::matmul;

    static void check(const gm_matmul &a, Checker &check) {
        check.untiled();
        check.exact(a.a, check.product({a.rows, a.depth}));
        check.exact(a.b, check.product({a.depth, a.columns}));
        check.total(a.y, check.product({a.rows, a.columns}));
        check.rate(a.rate);
    }
    static int64_t count(const gm_matmul &a, const Slice &) { return a.y.size; }

    GM_HD static void run(const gm_matmul &m, const Slice &s, int64_t i) {
        const int64_t row = i / m.columns, column = i % m.columns;
        const float *a = s(m.a).as<float>(), *b = s(m.b).as<float>();
        float sum = 0;
        for (int64_t k = 0; k < m.depth; ++k)
            sum += a[m.a_transposed ? k * m.rows + row : row * m.depth + k] *
                   b[m.b_transposed ? column * m.depth + k : k * m.columns + column];
        s(m.y).set(i, sum);
    }
};

Fold op_of(Kind<GM_OP_FOLD>);
Unit op_of(Kind<GM_OP_UNIT>);
MatrixProduct op_of(Kind<GM_OP_MATMUL>);

}  // namespace gm
