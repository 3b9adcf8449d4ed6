// Large products, and those in bf16, on oneDNN. Activations are handed over as they lie; weights are reordered
// into the layout that oneDNN asks for at each step, since each step changes them.
#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <utility>
#include <vector>

#include "cpu/kernel.h"
#include "ops/conv.h"

namespace gm::cpu {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

memory::data_type type_of(const gm_tensor &t) {
    return t.type == GM_BF16 ? memory::data_type::bf16 : memory::data_type::f32;
}

// A primitive for one case count, and which tensor each of its arguments is.
struct Call {
    dnnl::primitive_desc description;
    struct Argument {
        int id;
        gm_tensor tensor;
        memory::desc ours;
    };
    std::vector<Argument> arguments;
    int result;
};

class Problem {
public:
    Problem(const gm_conv &a, int cases) : a(a), z(a), cases(cases) {
        // Our own scratch memory is shared by all ops, where oneDNN would keep some for each.
        plain.set_scratchpad_mode(dnnl::scratchpad_mode::user);
        fused.set_scratchpad_mode(dnnl::scratchpad_mode::user);
        dnnl::post_ops neuron;
        if (a.relu) neuron.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
        fused.set_post_ops(neuron);
    }

    Call describe(int kind, const dnnl::engine &engine) const {
        const bool dense = a.x.size == a.channels && z.modules == 1 && z.taps == 1 && a.groups == 1 &&
                           a.rows.start == 0 && a.columns.start == 0;
        return dense ? product(kind, engine) : convolution(kind, engine);
    }

private:
    Call product(int kind, const dnnl::engine &engine) const {
        const auto matrix = [](const gm_tensor &t, memory::dim rows, memory::dim columns, bool transposed = false) {
            return transposed ? memory::desc({columns, rows}, type_of(t), Tag::ba)
                              : memory::desc({rows, columns}, type_of(t), Tag::ab);
        };
        using Argument = Call::Argument;
        const bool forward = kind == GM_OP_CONV, for_weights = kind == GM_OP_CONV_GRAD_WEIGHTS;
        const memory::desc x = matrix(a.x, cases, a.channels), y = matrix(a.y, cases, a.filters, for_weights);
        const memory::desc w = matrix(a.w, a.filters, a.channels, forward), b = bias({1, a.filters}, Tag::ab);
        const Argument left = forward ? Argument{DNNL_ARG_SRC, a.x, x} : Argument{DNNL_ARG_SRC, a.y, y};
        const Argument right = for_weights ? Argument{DNNL_ARG_WEIGHTS, a.x, x} : Argument{DNNL_ARG_WEIGHTS, a.w, w};
        const Argument result = forward       ? Argument{DNNL_ARG_DST, a.y, y}
                                : for_weights ? Argument{DNNL_ARG_DST, a.w, w}
                                              : Argument{DNNL_ARG_DST, a.x, x};
        return {dnnl::matmul::primitive_desc(engine, left.ours, right.ours, b, result.ours, fused),
                {left, right, result, {DNNL_ARG_BIAS, a.bias, b}},
                DNNL_ARG_DST};
    }

    Call convolution(int kind, const dnnl::engine &engine) const {
        const memory::desc x({cases, a.channels, a.rows.extent, a.columns.extent}, type_of(a.x), Tag::nhwc);
        const memory::desc y({cases, a.filters, a.rows.count, a.columns.count}, type_of(a.y), Tag::nhwc);
        memory::dims shape{a.groups, z.group_filters, z.group_channels, a.rows.size, a.columns.size};
        if (a.groups == 1) shape.erase(shape.begin());
        const memory::desc w(shape, type_of(a.w), a.groups == 1 ? Tag::ohwi : Tag::gohwi),
            b = bias({a.filters}, Tag::a);
        const memory::desc any(shape, type_of(a.w), Tag::any);
        const memory::dims strides{a.rows.stride, a.columns.stride}, before{-a.rows.start, -a.columns.start};
        const memory::dims after{overhang(a.rows), overhang(a.columns)};
        const auto direct = dnnl::algorithm::convolution_direct;
        const auto training = dnnl::prop_kind::forward_training;

        using Forward = dnnl::convolution_forward::primitive_desc;
        if (kind == GM_OP_CONV)
            return {Forward(engine, training, direct, x, any, b, y, strides, before, after, fused),
                    {{DNNL_ARG_SRC, a.x, x},
                     {DNNL_ARG_WEIGHTS, a.w, w},
                     {DNNL_ARG_DST, a.y, y},
                     {DNNL_ARG_BIAS, a.bias, b}},
                    DNNL_ARG_DST};
        const memory::desc hint_x(x.get_dims(), type_of(a.y), Tag::nhwc), hint_w(shape, type_of(a.y), Tag::any);
        const Forward hint(engine, training, direct, hint_x, hint_w, y, strides, before, after);
        if (kind == GM_OP_CONV_GRAD_INPUT)
            return {dnnl::convolution_backward_data::primitive_desc(engine, direct, x, any, y, strides, before, after,
                                                                    hint, plain),
                    {{DNNL_ARG_DIFF_SRC, a.x, x}, {DNNL_ARG_WEIGHTS, a.w, w}, {DNNL_ARG_DIFF_DST, a.y, y}},
                    DNNL_ARG_DIFF_SRC};
        return {dnnl::convolution_backward_weights::primitive_desc(engine, direct, x, any, y, strides, before, after,
                                                                   hint, plain),
                {{DNNL_ARG_SRC, a.x, x}, {DNNL_ARG_DIFF_WEIGHTS, a.w, w}, {DNNL_ARG_DIFF_DST, a.y, y}},
                DNNL_ARG_DIFF_WEIGHTS};
    }

    static memory::dim overhang(const gm_windows &w) {
        return greater(window_origin(w, w.count - 1) + w.size - w.extent, 0);
    }

    memory::desc bias(const memory::dims &shape, Tag tag) const {
        return given(a.bias) ? memory::desc(shape, memory::data_type::f32, tag) : memory::desc();
    }

    const gm_conv &a;
    const ConvSizes z;
    const memory::dim cases;
    dnnl::primitive_attr plain, fused;
};

class LibraryKernel final : public Kernel {
public:
    LibraryKernel(const gm_op &op, int max_cases) : Kernel("oneDNN"), op_(op) {
        prepare(max_cases);
        name += std::string(" ") + call_.description.impl_info_str();
        scratch_bytes = needed_bytes();
    }

    void run(const Work &work) override {
        if (work.cases != cases_) prepare(work.cases);
        // A short minibatch may get another implementation, which may need more room than was set aside.
        const memory spare = needed_bytes() <= scratch_bytes
                                 ? memory()
                                 : memory({{needed_bytes()}, memory::data_type::u8, Tag::a}, engine_);
        char *room = spare ? static_cast<char *>(spare.get_data_handle()) : work.scratch;
        const auto take = [&](const memory::desc &layout) {
            return memory(layout, engine_, std::exchange(room, room + padded(layout)));
        };

        std::unordered_map<int, memory> arguments{{DNNL_ARG_SCRATCHPAD, take(call_.description.scratchpad_desc())}};
        memory result;
        for (const Call::Argument &argument : call_.arguments) {
            if (!given(argument.tensor)) continue;
            memory ours(argument.ours, engine_, work(argument.tensor).data);
            const bool reordered = wanted(argument) != argument.ours;
            memory &theirs = arguments[argument.id] = reordered ? take(wanted(argument)) : ours;
            if (reordered && argument.id == call_.result) result = ours;
            else if (reordered) dnnl::reorder(ours, theirs).execute(stream_, ours, theirs);
        }
        primitive_.execute(stream_, arguments);
        if (result) dnnl::reorder(arguments[call_.result], result).execute(stream_, arguments[call_.result], result);
        stream_.wait();
    }

private:
    // oneDNN caches primitives itself, so going back to an earlier case count is cheap.
    void prepare(int cases) {
        call_ = Problem(op_.args.conv, cases).describe(op_.kind, engine_);
        primitive_ = dnnl::primitive(call_.description);
        cases_ = cases;
    }

    memory::desc wanted(const Call::Argument &argument) const {
        return call_.description.query_md(dnnl::query::exec_arg_md, argument.id);
    }

    static int64_t padded(const memory::desc &layout) { return round_up(int64_t(layout.get_size()), 4096); }

    int64_t needed_bytes() const {
        int64_t bytes = padded(call_.description.scratchpad_desc());
        for (const Call::Argument &argument : call_.arguments)
            if (given(argument.tensor) && wanted(argument) != argument.ours) bytes += padded(wanted(argument));
        return bytes;
    }

    const gm_op op_;
    dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream_{engine_};
    Call call_;
    dnnl::primitive primitive_;
    int cases_ = 0;
};

// oneDNN's fast paths want every window to touch the image, and the windows to be all that fit.
bool is_ordinary(const gm_windows &w) {
    const int overhang = window_origin(w, w.count - 1) + w.size - w.extent;
    return w.dilation == 1 && w.start <= 0 && -w.start < w.size && overhang < w.size && overhang > -w.stride;
}

// This holds for the calling thread, which is one engine's alone.
void use_threads(int threads) {
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
}

}  // namespace

KernelPtr make_library_kernel(const gm_op &op, const Teams &teams) {
    if (op.kind != GM_OP_CONV && op.kind != GM_OP_CONV_GRAD_INPUT && op.kind != GM_OP_CONV_GRAD_WEIGHTS) return nullptr;
    const gm_conv &a = op.args.conv;
    if (a.method != GM_LIBRARY || a.local || (given(a.bias) && a.bias.size != a.filters)) return nullptr;
    if (!is_ordinary(a.rows) || !is_ordinary(a.columns)) return nullptr;
    try {
        KernelPtr kernel = std::make_unique<LibraryKernel>(op, teams.max_cases);
        // Its reference code, which it falls back on without a word, is far slower than our own kernels.
        return kernel->name.find("ref") == std::string::npos ? std::move(kernel) : nullptr;
    } catch (const dnnl::error &error) {
        if (error.status != dnnl_unimplemented) throw;
        return nullptr;
    }
}

LibrarySupport library_support() {
    // Each instruction set's number holds the bits of those that it extends.
    const auto has = [](dnnl::cpu_isa set) { return (int(dnnl::get_effective_cpu_isa()) & int(set)) == int(set); };
    return {true, has(dnnl::cpu_isa::avx512_core_bf16), has(dnnl::cpu_isa::avx512_core_amx)};
}

}  // namespace gm::cpu

// What onednn_bridge.cpp looks for.
#pragma GCC visibility push(default)
extern "C" gm::cpu::Kernel *gm_onednn_kernel(const gm_op &op, const gm::cpu::Teams &teams) {
    gm::cpu::use_threads(teams.threads);
    return gm::cpu::make_library_kernel(op, teams).release();
}
extern "C" void gm_onednn_run(const gm::cpu::Loop &loop, int threads) {
    gm::cpu::use_threads(threads);
#pragma omp parallel for schedule(static, 1)
    for (int share = 0; share < loop.shares; ++share) loop.run(loop.body, share);
}
extern "C" gm::cpu::LibrarySupport gm_onednn_support() { return gm::cpu::library_support(); }
#pragma GCC visibility pop
