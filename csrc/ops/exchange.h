// What ranks hand one another. Each device has its own transport, so the exchanges are only checked here.
#pragma once

#include "ops/checker.h"

namespace gm {

inline bool is_exchange(int kind) { return kind == GM_OP_REDUCE || kind == GM_OP_MOVE || kind == GM_OP_AWAIT; }

// The results of an op that sums over cases. A rank whose share has no case contributes zeros.
inline std::vector<gm_tensor> sums_over_cases(const gm_op &op) {
    const gm_args &a = op.args;
    switch (op.kind) {
        case GM_OP_CONV_GRAD_WEIGHTS: return {a.conv.w};
        case GM_OP_SUM_ROWS: return {a.sum_rows.y};
        case GM_OP_MOMENTS: return {a.batch_norm.mean, a.batch_norm.variance};
        case GM_OP_BATCH_NORM_SUMS: return {a.batch_norm.dscale, a.batch_norm.dshift};
        default: return {};
    }
}

// Whether the op is run even so.
inline bool needs_no_case(const gm_op &op) { return op.kind == GM_OP_REMEMBER; }

struct Exchange {
    static constexpr auto args = &gm_args::exchange;

    static void check(const gm_exchange &a, Checker &check) {
        check.untiled();
        require(given(a.x) || given(a.y), "there is nothing to exchange");
        const gm_tensor &model = given(a.x) ? a.x : a.y;
        if (given(a.x)) check.among(a.x_shares).like(a.x, model);
        if (given(a.y)) check.among(a.y_shares).typed(a.y, model.size, model.per_case, model.type);
        check.written(a.x);
        check.written(a.y);
    }
    static int64_t count(const gm_exchange &, const Slice &) { return 0; }
    GM_HD static void run(const gm_exchange &, const Slice &, int64_t) {}
};

struct PooledMomentsBase {
    static constexpr auto args = &gm_args::pooled_moments;

    static void check(const gm_pooled_moments &a, Checker &check) {
        check.untiled();
        check.total(a.mean, a.mean.size);
        check.total(a.variance, a.mean.size);
        check.total(a.table, check.product({a.shares, 2, a.mean.size}));
    }
};

struct PostMoments : PooledMomentsBase {
    static int64_t count(const gm_pooled_moments &a, const Slice &) { return a.table.size; }

    GM_HD static void run(const gm_pooled_moments &a, const Slice &s, int64_t i) {
        const int64_t line = i / a.mean.size;
        s(a.table).set(i, line / 2 == a.share ? s(line % 2 ? a.variance : a.mean)[i % a.mean.size] : 0);
    }
};

struct MergeMoments : PooledMomentsBase {
    static int64_t count(const gm_pooled_moments &a, const Slice &) { return a.mean.size; }

    GM_HD static void run(const gm_pooled_moments &a, const Slice &s, int64_t c) {
        const int cases = s.run->step.cases;
        const auto weight = [&](int share) { return double(share_of(cases, share, a.shares).size()) / cases; };
        const auto entry = [&](int share, int line) { return s(a.table)[(2 * share + line) * a.mean.size + c]; };
        double mean = 0, variance = 0;
        for (int k = 0; k < a.shares; ++k) mean += weight(k) * entry(k, 0);
        for (int k = 0; k < a.shares; ++k)
            variance += weight(k) * (entry(k, 1) + (entry(k, 0) - mean) * (entry(k, 0) - mean));
        s(a.mean).set(c, float(mean));
        s(a.variance).set(c, float(variance));
    }
};

Exchange op_of(Kind<GM_OP_REDUCE>);
Exchange op_of(Kind<GM_OP_MOVE>);
Exchange op_of(Kind<GM_OP_AWAIT>);
PostMoments op_of(Kind<GM_OP_POST_MOMENTS>);
MergeMoments op_of(Kind<GM_OP_MERGE_MOMENTS>);

}  // namespace gm
