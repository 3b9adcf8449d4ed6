// The softmax, and the costs of classes, with a team for each case.
#pragma once

#include "cuda/kernels/pack.h"
#include "ops/cost.h"

namespace gm::cuda {

GM_DEVICE Partition partition(const Team &team, View x, int size) {
    const auto larger = [](float left, float right) { return greater(left, right); };
    const float largest = team.reduce(size, -INFINITY, [&](int k) { return x[k]; }, larger);
    return {largest, team_sum<float>(team, size, [&](int k) { return expf(x[k] - largest); })};
}

struct TeamSoftmax {
    gm_softmax a;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int n) const {
        const int size = int(a.x.size);
        const View x = s(a.x) + n * size, y = s(a.y) + n * size;
        const Partition z = partition(team, x, size);
        team.each(size, [&](int k) { y.set(k, expf(x[k] - z.largest) / z.sum); });
    }
};

struct Logreg {
    gm_cost a;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int n) const {
        const ClassTargets targets(a, s, n);
        const int size = int(a.x.size), label = targets.label, rivals = label < 0 ? 0 : size;
        const View p = s(a.x) + n * size, values = s(a.y) + n * a.y.size;
        const float truth = label < 0 ? 1 : p[label];
        const int above = team_sum<int>(team, rivals, [&](int k) { return p[k] > truth; });
        const int equal = team_sum<int>(team, rivals, [&](int k) { return p[k] == truth; });
        const auto error = [&](int places) {
            return equal ? 1 - lesser(rectify(float(places - above) / float(equal)), 1.0f) : 1;
        };
        const Partition z = a.through ? partition(team, p, size) : Partition{};
        const float cost =
            team_sum<float>(team, size, [&](int k) { return Cost::logreg_term(a, z, targets[k], p[k]); });
        team.once([&] {
            values.set(0, cost);
            values.set(1, error(1));
            values.set(2, error(a.topk));
        });
    }
};

// Of logreg and crossent.
struct ClassGrad {
    gm_cost a;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int n) const {
        const int size = int(a.x.size);
        const View p = s(a.x) + n * size, dx = s(a.y) + n * size;
        const ClassTargets targets(a, s, n);
        const float total = team_sum<float>(team, size, [&](int k) { return CostGrad::pull(a, p[k], targets[k]); });
        team.each(size, [&](int k) { dx.set(k, CostGrad::class_slope(a, p[k], targets[k], total)); });
    }
};

}  // namespace gm::cuda
