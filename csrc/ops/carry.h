// What a recurrent layer hands from one step's cases to the next's.
#pragma once

#include "ops/checker.h"

namespace gm {

struct CarryBase {
    static constexpr auto args = &gm_args::carry;

    static void check_sizes(const gm_carry &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.total(a.memory, check.product({check.step_cases(), a.x.size}));
    }
    GM_HD static int64_t first_value(const gm_carry &a, const Slice &s) { return s.lane(0) * a.x.size; }
};

struct Recall : CarryBase {
    static void check(const gm_carry &a, Checker &check) {
        check_sizes(a, check);
        check.written(a.x);
    }
    static int64_t count(const gm_carry &a, const Slice &s) { return s.count(a.x); }

    GM_HD static void run(const gm_carry &a, const Slice &s, int64_t i) {
        s(a.x).set(i, s(a.memory)[first_value(a, s) + i]);
    }
};

// Places that have no case in hand get zeros.
struct Remember : CarryBase {
    static void check(const gm_carry &a, Checker &check) {
        check_sizes(a, check);
        check.untiled();
    }
    static int64_t count(const gm_carry &a, const Slice &) { return a.memory.size; }

    GM_HD static void run(const gm_carry &a, const Slice &s, int64_t i) {
        const int64_t own = i - first_value(a, s);
        s(a.memory).set(i, own >= 0 && own < s.count(a.x) ? s(a.x)[own] : 0);
    }
};

Recall op_of(Kind<GM_OP_RECALL>);
Remember op_of(Kind<GM_OP_REMEMBER>);

}  // namespace gm
