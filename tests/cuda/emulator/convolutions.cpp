// Takes the place of csrc/cuda/products/cudnn.cpp: computes the convolution that is described, with the plain ops.
#include "cuda/products/cudnn.h"
#include "emulator.h"
#include "ops/conv.h"

namespace gm::cuda {
namespace {

constexpr int64_t kWorkspaceBytes = 512;

gm_windows windows(const PaddedAxis &axis) {
    require(axis.padding >= 0 && axis.extent + 2 * axis.padding >= axis.reach(), "cuDNN takes no such axis");
    return {axis.extent, axis.size, axis.stride, -axis.padding, axis.outputs(), axis.dilation};
}

// Each tensor has a space to itself.
gm_conv arguments(const Convolution &c) {
    const auto tensor = [&](int space, int result_of, bool per_case, int64_t size) {
        return gm_tensor{space, c.kind == result_of ? c.result_type : c.factor_type, per_case, size, 0};
    };
    return {tensor(1, GM_OP_CONV_GRAD_INPUT, true, c.rows.extent * c.columns.extent * c.channels),
            tensor(2, GM_OP_CONV_GRAD_WEIGHTS, false, c.filters * c.rows.size * c.columns.size * c.channels / c.groups),
            tensor(3, GM_OP_CONV, true, c.rows.outputs() * c.columns.outputs() * c.filters),
            {c.bias ? 4 : 0, GM_F32, false, c.filters, 0},
            windows(c.rows), windows(c.columns), c.channels, c.filters, c.groups, false, c.relu, GM_LIBRARY, false};
}

template <class Op> void run_all(const gm_conv &a, const Slice &slice) {
    for (int64_t i = 0; i < Op::count(a, slice); ++i) Op::run(a, slice, i);
}

}  // namespace

int64_t Cudnn::version() { return std::stoll(emulator::setting("EMULATED_CUDNN", "91901")); }

std::optional<ConvolutionPlan> Cudnn::plan(const Convolution &c) {
    if (emulator::refuses("cudnn") || ((c.bias || c.relu) && emulator::refuses("fusion")) ||
        (c.factor_type != c.result_type && emulator::refuses("mixed")))
        return std::nullopt;
    const auto run = c.kind == GM_OP_CONV              ? run_all<Conv>
                     : c.kind == GM_OP_CONV_GRAD_INPUT ? run_all<ConvGradInput>
                                                       : run_all<ConvGradWeights>;
    const auto launch = [=, a = arguments(c)](const ConvolutionPlan::Pointers &at, cudaStream_t stream) {
        emulator::enqueue(stream, [=] {
            memset(at.workspace, 0xff, kWorkspaceBytes);
            const auto space = [](void *data) { return static_cast<char *>(data); };
            run(a, {{nullptr, space(at.x), space(at.w), space(at.y), space(at.bias)}, nullptr, 0, c.cases});
        });
    };
    return ConvolutionPlan{"emulated", kWorkspaceBytes, launch};
}

}  // namespace gm::cuda
