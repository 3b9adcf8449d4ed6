// The kernels that only a rank among others has.
#include "cuda/kernel.h"
#include "cuda/nccl.h"
#include "ops/exchange.h"

namespace gm::cuda {

Kernel make_exchange_kernel(const gm_op &op, int cases, const Nccl &nccl) {
    const gm_exchange a = op.args.exchange;
    // The schedule already makes whatever needs the result wait for it.
    if (op.kind == GM_OP_AWAIT) return {"none", [](const Work &) {}};
    if (op.kind == GM_OP_REDUCE)
        return {"NCCL",
                [a, &nccl](const Work &work) { nccl.sum(work(a.x).as<float>(), a.x.size, a.senders, work.stream); }};

    std::vector<Parcel> staying, leaving;
    for (const Parcel &p : nccl.ranks().parcels(a, cases)) (p.from == p.to ? staying : leaving).push_back(p);
    const auto launch = [=, &nccl](const Work &work) {
        char *x = work(a.x).as<char>(), *y = work(a.y).as<char>();
        for (const Parcel &p : staying) copy(y + p.y_offset, x + p.x_offset, p.bytes, work.stream);
        if (!leaving.empty()) nccl.exchange(x, y, leaving, work.stream);
    };
    return {"NCCL", launch};
}

Kernel make_caseless_kernel(const gm_op &op) {
    if (needs_no_case(op)) return make_plain_kernel(op);
    const auto launch = [sums = sums_over_cases(op)](const Work &work) {
        for (const gm_tensor &sum : sums)
            check(cudaMemsetAsync(work(sum).data, 0, sum.size * sizeof(float), work.stream), "clearing a sum");
    };
    return {"zeros", launch};
}

}  // namespace gm::cuda
