// Brings a convolution into a form that cuDNN takes.
#include "cuda/kernels/staging.h"
#include "cuda/products/products.h"

namespace gm::cuda {
namespace {

PaddedAxis padded(const gm_windows &w) { return {w.extent, w.size, w.stride, -w.start, w.dilation}; }

bool is_symmetric(const gm_windows &w) {
    const PaddedAxis axis = padded(w);
    return axis.padding >= 0 && axis.padding < axis.reach() && w.extent + 2 * axis.padding >= axis.reach() &&
           axis.outputs() == w.count;
}

// Not every engine takes uneven padding. A copy of the input in a frame of zeros leaves them all to choose from.
bool needs_frame(const gm_conv &a) { return !is_symmetric(a.rows) || !is_symmetric(a.columns); }

// Just the places that the windows cover, with the padding written out.
PaddedAxis framed(const gm_windows &w) {
    return {(w.count - 1) * w.stride + window_reach(w), w.size, w.stride, 0, w.dilation};
}

// Some shapes get tensor cores only without their bias, and those save far more than a fused bias does.
std::optional<ConvolutionPlan> plan_biased(Convolution &c, Cudnn &cudnn) {
    const auto fused = cudnn.plan(c);
    if (fused && (fused->tensor_cores || !c.may_use_tensor_cores())) return fused;
    c.bias = false;
    const auto alone = cudnn.plan(c);
    c.bias = fused && !(alone && alone->tensor_cores);
    return c.bias ? fused : alone;
}

// The most that cuDNN will do in one call. `c` is left as what was planned.
std::optional<ConvolutionPlan> plan_most(Convolution &c, Cudnn &cudnn) {
    if (c.bias) return plan_biased(c, cudnn);
    if (auto plan = cudnn.plan(c)) return plan;
    // cuDNN 9.19 gives no fp32 result from 16-bit factors. A weight gradient may be rounded on its way, and in fp16
    // an overflow then gives the infinity that loss scaling looks for. Class scores may not be.
    if (c.kind != GM_OP_CONV_GRAD_WEIGHTS || c.result_type == c.factor_type) return std::nullopt;
    c.result_type = c.factor_type;
    return cudnn.plan(c);
}

}  // namespace

std::optional<Convolution> convolution_for(int kind, const gm_conv &a, int cases) {
    const bool fully_connected = is_pointwise(a) && a.x.size == a.channels;
    if (a.method != GM_LIBRARY || a.local || fully_connected) return std::nullopt;
    const auto axis = needs_frame(a) ? framed : padded;
    const gm_tensor &factor = kind == GM_OP_CONV_GRAD_INPUT ? a.y : a.x;
    const gm_tensor &result = kind == GM_OP_CONV ? a.y : kind == GM_OP_CONV_GRAD_INPUT ? a.x : a.w;
    // A ReLU takes a pass of ours anyway, which adds the bias at no cost.
    const bool bias = given(a.bias) && a.bias.size == a.filters && !a.relu;
    return Convolution{kind,        cases,       a.channels, a.filters,  a.groups, axis(a.rows), axis(a.columns),
                       factor.type, result.type, bias,       a.tf32 != 0};
}

MaybeKernel make_cudnn_kernel(int kind, const gm_conv &a, int cases, Cudnn &cudnn, int rank) {
    const auto whole = convolution_for(kind, a, cases);
    if (!whole) return {};
    Convolution c = *whole;
    const double frame_values = double(cases) * c.rows.extent * c.columns.extent * a.channels;
    auto plan = frame_values <= INT32_MAX ? plan_most(c, cudnn) : std::nullopt;
    if (plan && rank) plan = cudnn.plan(c, rank);
    if (!plan) return {};

    const bool in_frame = needs_frame(a), for_input = kind == GM_OP_CONV_GRAD_INPUT;
    const bool unfinished = given(a.bias) != c.bias || a.relu;
    const bool rounds_gradient = c.result_type != whole->result_type, rounds_bias = c.bias && c.factor_type != GM_F32;
    Kernel kernel{"cuDNN eng" + std::to_string(plan->engine) + (plan->tensor_cores ? " on tensor cores" : ""), {}};
    kernel.name += std::string(in_frame ? " + frame" : "") + (unfinished || rounds_gradient ? " + finish" : "");
    const int factor_bytes = type_bytes(c.factor_type);
    const int64_t workspace = kernel.take_scratch(plan->workspace_bytes);
    const int64_t frame = kernel.take_scratch(in_frame ? int64_t(frame_values) * type_bytes(a.x.type) : 0);
    const int64_t rounded_gradient = kernel.take_scratch(rounds_gradient ? a.w.size * factor_bytes : 0);
    const int64_t rounded_bias = kernel.take_scratch(rounds_bias ? a.bias.size * factor_bytes : 0);
    kernel.repeated_bytes = unfinished ? 2 * values_in(a.y, cases) * factor_bytes : 0;
    const Box image_box{0, 0, a.rows.extent, a.columns.extent};
    const Box frame_box{a.rows.start, a.columns.start, c.rows.extent, c.columns.extent};

    kernel.launch = [=](const Work &work) {
        const View image = work(a.x), y = work(a.y);
        const View x = in_frame ? View{work.scratch + frame, image.type} : image;
        const View w = rounds_gradient ? View{work.scratch + rounded_gradient, c.factor_type} : work(a.w);
        const View bias = rounds_bias ? View{work.scratch + rounded_bias, c.factor_type} : work(a.bias);
        if (rounds_bias) finish({work(a.bias), bias}, a.bias.size, work.stream);
        if (in_frame && !for_input) reframe({image, image_box, x, frame_box, a.channels}, cases, work.stream);
        plan->launch({x.data, w.data, y.data, bias.data, work.scratch + workspace}, work.stream);
        if (in_frame && for_input) reframe({x, frame_box, image, image_box, a.channels}, cases, work.stream);
        if (unfinished) finish({y, y, bias, int(a.bias.size), a.relu != 0}, work.count(a.y), work.stream);
        if (rounds_gradient) finish({w, work(a.w)}, a.w.size, work.stream);
    };
    return kernel;
}

}  // namespace gm::cuda
