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

// Just the places that the windows cover, with the padding written out.
PaddedAxis framed(const gm_windows &w) {
    return {(w.count - 1) * w.stride + window_reach(w), w.size, w.stride, 0, w.dilation};
}

// The most that cuDNN will do in one call. `c` is left as what was planned.
std::optional<ConvolutionPlan> plan_most(Convolution &c, Cudnn &cudnn) {
    if (auto plan = cudnn.plan(c)) return plan;
    if (c.bias || c.relu) c.bias = c.relu = false;
    // Only a gradient may be rounded on its way: an fp32 result of the forward pass is a class score.
    else if (c.kind == GM_OP_CONV_GRAD_WEIGHTS && c.factor_type == GM_BF16) c.result_type = GM_BF16;
    else return std::nullopt;
    return cudnn.plan(c);
}

}  // namespace

MaybeKernel make_cudnn_kernel(int kind, const gm_conv &a, int cases, Cudnn &cudnn) {
    const bool fully_connected = is_pointwise(a) && a.x.size == a.channels;
    if (a.method != GM_LIBRARY || a.local || fully_connected) return {};
    const bool forward = kind == GM_OP_CONV, for_input = kind == GM_OP_CONV_GRAD_INPUT;
    // Not every engine takes uneven padding. A copy of the input in a frame of zeros leaves them all to choose from.
    const bool in_frame = !is_symmetric(a.rows) || !is_symmetric(a.columns);
    const auto axis = in_frame ? framed : padded;
    const bool fusible = !given(a.bias) || a.bias.size == a.filters;
    Convolution c{kind,
                  cases,
                  a.channels,
                  a.filters,
                  a.groups,
                  axis(a.rows),
                  axis(a.columns),
                  for_input ? a.y.type : a.x.type,
                  (forward     ? a.y
                   : for_input ? a.x
                               : a.w)
                      .type,
                  fusible && given(a.bias),
                  fusible && a.relu};
    const double frame_values = double(cases) * c.rows.extent * c.columns.extent * a.channels;
    const auto plan = frame_values <= INT32_MAX ? plan_most(c, cudnn) : std::nullopt;
    if (!plan) return {};

    const bool unfinished = given(a.bias) != c.bias || bool(a.relu) != c.relu;
    const bool rounded = !forward && !for_input && c.result_type == GM_BF16;
    Kernel kernel{"cuDNN " + plan->name.substr(0, plan->name.find('_')), {}};
    kernel.name += std::string(in_frame ? " + frame" : "") + (unfinished || rounded ? " + finish" : "");
    const int64_t workspace = kernel.take_scratch(plan->workspace_bytes);
    const int64_t frame = kernel.take_scratch(in_frame ? int64_t(frame_values) * type_bytes(a.x.type) : 0);
    const int64_t rounded_gradient = kernel.take_scratch(rounded ? a.w.size * type_bytes(GM_BF16) : 0);
    const Box image_box{0, 0, a.rows.extent, a.columns.extent};
    const Box frame_box{a.rows.start, a.columns.start, c.rows.extent, c.columns.extent};

    kernel.launch = [=](const Work &work) {
        const View image = work(a.x), y = work(a.y), bias = work(a.bias);
        const View x = in_frame ? View{work.scratch + frame, image.type} : image;
        const View w = rounded ? View{work.scratch + rounded_gradient, true} : work(a.w);
        if (in_frame && !for_input) reframe({image, image_box, x, frame_box, a.channels}, cases, work.stream);
        plan->launch({x.data, w.data, y.data, bias.data, work.scratch + workspace}, work.stream);
        if (in_frame && for_input) reframe({x, frame_box, image, image_box, a.channels}, cases, work.stream);
        if (unfinished) finish({y, y, bias, int(a.bias.size), a.relu != 0}, work.count(a.y), work.stream);
        if (rounded) finish({w, work(a.w)}, a.w.size, work.stream);
    };
    return kernel;
}

}  // namespace gm::cuda
