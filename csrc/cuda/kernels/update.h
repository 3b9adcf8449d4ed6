// The update of a wide pack of weights.
#pragma once

#include "cuda/kernels/pack.h"
#include "ops/update.h"

namespace gm::cuda {

// In a step where the rate is due.
GM_DEVICE void update_pack(const gm_update &a, const Slice &s, const Descent &descent, int i, const Pack<kWide> &g) {
    const auto exact = [&](const gm_tensor &t) { return View{s(t).data, GM_F32}; };
    auto w = load<kWide>(exact(a.w), i), inc = load<kWide>(exact(a.inc), i);
    if (a.kind == GM_UPDATE_ADAMW) {
        auto mean = load<kWide>(exact(a.mean), i), squares = load<kWide>(exact(a.squares), i);
        const auto root = [](float x) { return sqrtf(x); };
        unrolled<kWide>([&](int k) { descent.adamw(g[k], w[k], inc[k], mean[k], squares[k], root); });
        store(exact(a.mean), i, mean);
        store(exact(a.squares), i, squares);
    } else {
        unrolled<kWide>([&](int k) { descent.with_momentum(g[k], w[k], inc[k]); });
    }
    store(exact(a.inc), i, inc);
    store(exact(a.w), i, w);
    if (given(a.copy)) store(s(a.copy), i, w);
}

}  // namespace gm::cuda
