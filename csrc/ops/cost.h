// Each case's cost values, and the gradient of the first.
#pragma once

#include "ops/checker.h"

namespace gm {

// What one case of logreg or crossent asks of each class: its targets, mixed, smoothed and weighted.
struct ClassTargets {
    // -1 for a case without a class: it counts as an error, and teaches nothing.
    int label = -1;

    GM_HD ClassTargets(const gm_cost &a, const Slice &s, int64_t n)
        : weights_(s(a.class_weights)), weigh_first_(a.weigh_first) {
        const View own = s(a.targets) + n * a.targets.size;
        const auto checked = [&](float value) { return value >= 0 && value < float(a.x.size) ? int(value) : -1; };
        float present = 1;
        if (a.kind == GM_COST_LOGREG) {
            label = checked(own[0]);
            if (a.targets.size > 1) other_ = checked(own[1]), other_share_ = own[2];
            present = spread(label, 1 - other_share_) + spread(other_, other_share_);
        } else {
            listed_ = own;
            if (weigh_first_ && a.smoothing > 0) {
                present = 0;
                for (int k = 0; k < int(a.x.size); ++k) present += spread(k, own[k]);
            }
        }
        kept_ = 1 - a.smoothing;
        even_ = present * a.smoothing / float(a.x.size);
    }

    GM_HD float operator[](int k) const {
        const float sharp =
            listed_ ? listed_[k] : (k == label ? 1 - other_share_ : 0) + (k == other_ ? other_share_ : 0);
        return weigh_first_ ? kept_ * sharp * weight(k) + even_ : (kept_ * sharp + even_) * weight(k);
    }

private:
    GM_HD float weight(int k) const { return weights_ ? weights_[k] : 1; }
    // What a class's share of the target gives to the smoothing.
    GM_HD float spread(int k, float share) const { return k < 0 ? 0 : weigh_first_ ? share * weight(k) : share; }

    View weights_, listed_{};
    bool weigh_first_;
    int other_ = -1;
    float other_share_ = 0, kept_, even_;
};

// The largest of some scores, and the sum of their exponentials about it.
struct Partition {
    float largest, sum;

    GM_HD float surprise(float score) const { return largest - score + logf(sum); }
};

struct CostBase {
    static constexpr auto args = &gm_args::cost;

    static void check_inputs(const gm_cost &a, Checker &check) {
        require(a.kind >= GM_COST_LOGREG && a.kind <= GM_COST_GIVEN, "no such cost");
        check.cases(a.x, a.x.size);
        if (a.kind == GM_COST_LOGREG) check.cases(a.targets, a.targets.size == 1 ? 1 : 3);
        else if (a.kind < GM_COST_SUM2) check.cases(a.targets, a.x.size);
        if (given(a.class_weights)) check.exact(a.class_weights, a.x.size);
    }
    static int64_t count(const gm_cost &, const Slice &s) { return s.cases; }

    GM_HD static float positive_weight(const gm_cost &a, View class_weights, int k) {
        return a.positive_weight * (class_weights ? class_weights[k] : 1);
    }

    GM_HD static float safe_log(float p) { return p <= 0 ? -50 : logf(p); }

    // The focal loss's factor on -ln p.
    GM_HD static float focus(const gm_cost &a, float p) { return a.gamma == 0 ? 1 : powf(rectify(1 - p), a.gamma); }

    // Its factor on the gradient of -ln p.
    GM_HD static float focus_slope(const gm_cost &a, float p) {
        if (a.gamma == 0) return 1;
        return p >= 1 ? 0 : focus(a, p) * (1 - a.gamma * p * safe_log(p) / (1 - p));
    }
};

struct Cost : CostBase {
    static void check(const gm_cost &a, Checker &check) {
        check_inputs(a, check);
        const int64_t values[] = {3, 2, 3, 2 + 3 * a.x.size, 1, a.x.size};
        check.result(a.y, values[a.kind], true);
    }

    GM_HD static Partition partition(View scores, int size) {
        Partition z{scores[0], 0};
        for (int k = 1; k < size; ++k) z.largest = greater(z.largest, scores[k]);
        for (int k = 0; k < size; ++k) z.sum += expf(scores[k] - z.largest);
        return z;
    }

    // One class's part of logreg's first value.
    GM_HD static float logreg_term(const gm_cost &a, Partition z, float target, float x) {
        if (target == 0) return 0;
        const float surprise = a.through ? z.surprise(x) : -logf(x);
        return target * surprise * (a.gamma == 0 ? 1 : focus(a, expf(-surprise)));
    }

    // Scores rank the classes as their probabilities do.
    GM_HD static void logreg(const gm_cost &a, View p, int size, const ClassTargets &targets, View values) {
        const int label = targets.label;
        int above = 0, equal = 0;
        for (int k = 0; label >= 0 && k < size; ++k) {
            above += p[k] > p[label];
            equal += p[k] == p[label];
        }
        const Partition z = a.through ? partition(p, size) : Partition{};
        float sum = 0;
        for (int k = 0; k < size; ++k) sum += logreg_term(a, z, targets[k], p[k]);
        values.set(0, sum);
        // Classes tied with the true one share the places that are left.
        for (int i = 1; i <= 2; ++i) {
            const float places = float(i == 1 ? 1 : a.topk) - float(above);
            values.set(i, equal ? 1 - lesser(rectify(places / float(equal)), 1.0f) : 1);
        }
    }

    // The classes tied for the largest probability.
    struct Leaders {
        float count = 0, target_sum = 0;
        bool any_target = false;

        GM_HD Leaders(View p, View t, int size) {
            float largest = p[0];
            for (int k = 1; k < size; ++k) largest = greater(largest, p[k]);
            for (int k = 0; k < size; ++k) {
                if (p[k] != largest) continue;
                count += 1;
                target_sum += t[k];
                any_target |= t[k] > 0;
            }
        }
    };

    GM_HD static void crossent(View p, View t, const ClassTargets &targets, int size, View values) {
        float sum = 0;
        for (int k = 0; k < size; ++k) sum -= targets[k] * safe_log(p[k]);
        const Leaders leaders(p, t, size);
        values.set(0, sum);
        values.set(1, leaders.any_target ? 1 - 1 / leaders.count : 1);
    }

    GM_HD static void binary(const gm_cost &a, View p, View t, View weights, int size, View values) {
        float sum = 0, wrong = 0;
        for (int k = 0; k < size; ++k) {
            const float declared = p[k] > 0.5f;
            const float yes = positive_weight(a, weights, k) * t[k] * focus(a, p[k]);
            sum -= yes * safe_log(p[k]) + (1 - t[k]) * focus(a, 1 - p[k]) * safe_log(1 - p[k]);
            wrong += declared != t[k];
            if (a.kind != GM_COST_DCE) continue;
            values.set(2 + 3 * k, declared);
            values.set(3 + 3 * k, t[k]);
            values.set(4 + 3 * k, declared == t[k] ? t[k] : 0);
        }
        values.set(0, sum);
        values.set(1, wrong / float(size));
        if (a.kind == GM_COST_DCE) return;
        const Leaders leaders(p, t, size);
        values.set(2, 1 - leaders.target_sum / leaders.count);
    }

    GM_HD static void run(const gm_cost &a, const Slice &s, int64_t n) {
        const int size = int(a.x.size);
        const View x = s(a.x) + n * size, values = s(a.y) + n * a.y.size;
        if (a.kind == GM_COST_LOGREG) return logreg(a, x, size, {a, s, n}, values);
        if (a.kind == GM_COST_CROSSENT) return crossent(x, s(a.targets) + n * size, {a, s, n}, size, values);
        if (a.kind == GM_COST_GIVEN) {
            for (int k = 0; k < size; ++k) values.set(k, x[k]);
            return;
        }
        if (a.kind != GM_COST_SUM2) return binary(a, x, s(a.targets) + n * size, s(a.class_weights), size, values);
        float sum = 0;
        for (int k = 0; k < size; ++k) sum += x[k] * x[k];
        values.set(0, sum);
    }
};

struct CostGrad : CostBase {
    static void check(const gm_cost &a, Checker &check) {
        check_inputs(a, check);
        check.result(a.y, a.x.size, true);
    }

    // t / p, where a target of 0 asks nothing even of a probability of 0.
    GM_HD static float ratio(float t, float p) { return t == 0 ? 0 : t / p; }

    // How hard a class's target pulls at its probability.
    GM_HD static float pull(const gm_cost &a, float p, float target) {
        return target == 0 ? 0 : target * focus_slope(a, p);
    }

    GM_HD static float class_slope(const gm_cost &a, float p, float target, float all_pulls) {
        return a.coeff * (a.through ? p * all_pulls - pull(a, p, target) : -ratio(pull(a, p, target), p));
    }

    GM_HD static void run(const gm_cost &a, const Slice &s, int64_t n) {
        const int size = int(a.x.size);
        const View x = s(a.x) + n * size, dx = s(a.y) + n * size;
        if (a.kind == GM_COST_SUM2) {
            for (int k = 0; k < size; ++k) dx.set(k, 2 * a.coeff * x[k]);
        } else if (a.kind == GM_COST_GIVEN) {
            for (int k = 0; k < size; ++k) dx.set(k, k ? 0 : a.coeff);
        } else if (a.kind == GM_COST_LOGREG || a.kind == GM_COST_CROSSENT) {
            const ClassTargets t(a, s, n);
            float total = 0;
            for (int k = 0; k < size; ++k) total += pull(a, x[k], t[k]);
            for (int k = 0; k < size; ++k) dx.set(k, class_slope(a, x[k], t[k], total));
        } else {
            const View t = s(a.targets) + n * size, weights = s(a.class_weights);
            for (int k = 0; k < size; ++k) {
                const float p = x[k], yes = pull(a, p, positive_weight(a, weights, k) * t[k]);
                const float no = pull(a, 1 - p, 1 - t[k]);
                dx.set(k, a.coeff * (a.through ? no * p - yes * (1 - p) : ratio(no, 1 - p) - ratio(yes, p)));
            }
        }
    }
};

Cost op_of(Kind<GM_OP_COST>);
CostGrad op_of(Kind<GM_OP_COST_GRAD>);

}  // namespace gm
