// Ops whose single-source form gives one thread a whole case or filter. Here a team shares it.
#include "cuda/kernels/classes.h"
#include "ops/standardise.h"

namespace gm::cuda {
namespace {

struct TeamSoftmaxGrad {
    gm_softmax a;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int n) const {
        const int size = int(a.x.size);
        const View p = s(a.x) + n * size, dy = s(a.dy) + n * size, dx = s(a.y) + n * size;
        const float expected = team_sum<float>(team, size, [&](int k) { return p[k] * dy[k]; });
        team.each(size, [&](int k) { dx.set(k, p[k] * (dy[k] - expected)); });
    }
};

struct SumOfSquares {
    gm_cost a;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int n) const {
        const View x = s(a.x) + n * a.x.size;
        const float sum = team_sum<float>(team, int(a.x.size), [&](int k) { return x[k] * x[k]; });
        team.once([&] { s(a.y).set(n, sum); });
    }
};

// The other costs' gradients take each value alone, so each can pass for a case of size 1.
struct ValueGrad {
    gm_cost a;
    Slice s;

    GM_DEVICE void operator()(int i) const { CostGrad::run(a, s, i); }
};

Kernel value_grad_kernel(gm_cost a, int cases) {
    const int64_t values = values_in(a.x, cases);
    a.x.size = 1;
    return thread_per_item<ValueGrad>("values", a, values);
}

struct TeamLimit {
    gm_limit a;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int filter) const {
        if (!s.run->rate(a.rate).due) return;
        const int part = int(a.w.size) / a.parts, length = part / a.filters, count = length * a.parts;
        const auto place = [&](int k) { return k / length * part + filter * length + k % length; };
        const View w = s(a.w), copy = s(a.copy);
        // In double precision, so that a constant filter's contrast is exactly 0.
        const auto weight = [&](int k) { return w[place(k)]; };
        const float mean = a.contrast ? float(team_sum<double>(team, count, weight) / count) : 0;
        const float squares = team_sum<float>(team, count, [&](int k) {
            const float deviation = weight(k) - mean;
            return deviation * deviation;
        });
        const float norm = sqrtf(squares) / (a.contrast ? count : 1);
        const float factor = norm > a.high ? a.high / norm : norm < a.low && norm > 0 ? a.low / norm : 1;
        team.each(count, [&](int k) {
            const float limited = weight(k) * factor;
            w.set(place(k), limited);
            if (copy) copy.set(place(k), limited);
        });
    }
};

struct TeamStandardise {
    gm_standardise a;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int i) const {
        const Group group(a, i);
        const auto mean = [&](const auto &term) {
            return team_sum<float>(team, group.size(), [&](int k) { return term(group.place(k)); }) /
                   float(group.size());
        };
        standardise(a, s, mean,
                    [&](const auto &call) { team.each(group.size(), [&](int k) { call(group.place(k)); }); });
    }
};

template <class Body, class Args> Kernel team_per_row(const Args &a, int rows, int64_t length) {
    return {"teams", [=](const Work &work) { launch_teams(work.stream, rows, length, Body{a, work}); }};
}

}  // namespace

MaybeKernel make_row_kernel(const gm_op &op, int cases) {
    const gm_softmax &softmax = op.args.softmax;
    const gm_cost &cost = op.args.cost;
    const gm_limit &limit = op.args.limit;
    const gm_standardise &norm = op.args.standardise;
    switch (op.kind) {
        case GM_OP_SOFTMAX: return team_per_row<TeamSoftmax>(softmax, cases, softmax.x.size);
        case GM_OP_SOFTMAX_GRAD: return team_per_row<TeamSoftmaxGrad>(softmax, cases, softmax.x.size);
        case GM_OP_COST:
            if (cost.kind == GM_COST_LOGREG) return team_per_row<Logreg>(cost, cases, cost.x.size);
            if (cost.kind == GM_COST_SUM2) return team_per_row<SumOfSquares>(cost, cases, cost.x.size);
            return {};
        case GM_OP_COST_GRAD:
            if (cost.kind == GM_COST_LOGREG || cost.kind == GM_COST_CROSSENT)
                return team_per_row<ClassGrad>(cost, cases, cost.x.size);
            if (given(cost.class_weights) || cost.kind == GM_COST_GIVEN) return {};  // these go by a value's place
            return value_grad_kernel(cost, cases);
        case GM_OP_LIMIT: return team_per_row<TeamLimit>(limit, limit.filters, limit.w.size / limit.filters);
        case GM_OP_STANDARDISE:
            return team_per_row<TeamStandardise>(norm, cases * norm.images * norm.groups, Group(norm, 0).size());
        default: return {};
    }
}

}  // namespace gm::cuda
