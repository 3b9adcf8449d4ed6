// Response normalisation by itself, a wide pack to a thread.
#include "cuda/kernels/cross_norm.h"

namespace gm::cuda {
namespace {

template <class Form> struct WideCrossNorm {
    gm_cross_norm a;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        const int i = pack * kWide, channel = unsigned(i) % unsigned(a.channels);
        store(s(a.y), i, normalised(a, FetchedAround<Form>(s(a.x), i, channel, a.channels).decode()));
    }
};

template <class Form> struct WideCrossNormGrad {
    gm_cross_norm a;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        const int i = pack * kWide, channel = unsigned(i) % unsigned(a.channels);
        const FetchedAround<Form> inputs(s(a.x), i, channel, a.channels), gradients(s(a.dy), i, channel, a.channels);
        const Neighbourhood x = inputs.decode(), dy = gradients.decode();
        NormSlopes slopes;
        unrolled<kWide + 2 * kReach>([&](int k) { slopes.find(a, x, kWide - kReach + k, dy[kWide - kReach + k]); });
        store(s(a.y), i, slopes.gradient(a, x));
    }
};

}  // namespace

MaybeKernel make_cross_norm_kernel(const gm_op &op, int cases) {
    const gm_cross_norm &a = op.args.cross_norm;
    if ((op.kind != GM_OP_CROSS_NORM && op.kind != GM_OP_CROSS_NORM_GRAD) || !is_narrow(a)) return {};
    return in_wide_form(wide_type(a.channels, {a.x, a.dy}), [&](auto form) {
        using Form = decltype(form);
        const int64_t packs = values_in(a.y, cases) / kWide;
        if (op.kind == GM_OP_CROSS_NORM) return thread_per_item<WideCrossNorm<Form>>("wide", a, packs);
        return thread_per_item<WideCrossNormGrad<Form>>("wide", a, packs);
    });
}

}  // namespace gm::cuda
