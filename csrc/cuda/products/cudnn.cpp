#include "cuda/products/cudnn.h"

#include <cudnn_frontend.h>

namespace gm::cuda {
namespace {

namespace fe = cudnn_frontend;
using fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// Fixed, since a limit that followed the free memory would let a resumed run choose other engines.
constexpr int64_t kMostWorkspace = 512 << 20;

enum Uid : int64_t { kX = 1, kW, kY, kBias };

void check(cudnnStatus_t status, const char *doing) {
    if (status != CUDNN_STATUS_SUCCESS)
        throw std::runtime_error(std::string("cuDNN failed while ") + doing + ": " + cudnnGetErrorString(status));
}

fe::DataType_t data_type(int type) { return type == GM_BF16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::FLOAT; }

// cuDNN lists dimensions in this order whatever the layout; the strides put the channels innermost.
struct Shape {
    Uid uid;
    int64_t count, channels, height, width;

    void apply(fe::graph::Tensor_attributes &tensor, int type) const {
        tensor.set_uid(uid)
            .set_data_type(data_type(type))
            .set_dim({count, channels, height, width})
            .set_stride({height * width * channels, 1, width * channels, channels});
    }
};

Tensor input(Graph &graph, const Shape &shape, int type) {
    fe::graph::Tensor_attributes tensor;
    shape.apply(tensor, type);
    return graph.tensor(tensor);
}

template <class Attributes> Attributes geometry(const Convolution &c) {
    return Attributes()
        .set_padding({c.rows.padding, c.columns.padding})
        .set_stride({c.rows.stride, c.columns.stride})
        .set_dilation({c.rows.dilation, c.columns.dilation});
}

Tensor add_bias_and_relu(Graph &graph, Tensor y, const Convolution &c) {
    const auto mode = [](fe::PointwiseMode_t mode) { return fe::graph::Pointwise_attributes().set_mode(mode); };
    const Shape bias{kBias, 1, c.filters, 1, 1};
    if (c.bias) y = graph.pointwise(y, input(graph, bias, GM_F32), mode(fe::PointwiseMode_t::ADD));
    return c.relu ? graph.pointwise(y, mode(fe::PointwiseMode_t::RELU_FWD)) : y;
}

// cuDNN finds the number of groups from the filters' channels.
void describe(Graph &graph, const Convolution &c) {
    using namespace fe::graph;
    const Shape x{kX, c.cases, c.channels, c.rows.extent, c.columns.extent};
    const Shape w{kW, c.filters, c.channels / c.groups, c.rows.size, c.columns.size};
    const Shape y{kY, c.cases, c.filters, c.rows.outputs(), c.columns.outputs()};
    const auto in = [&](const Shape &shape) { return input(graph, shape, c.factor_type); };
    const auto out = [&](const Shape &shape, Tensor result) { shape.apply(result->set_output(true), c.result_type); };

    graph.set_io_data_type(data_type(c.factor_type))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (c.kind == GM_OP_CONV)
        out(y, add_bias_and_relu(graph, graph.conv_fprop(in(x), in(w), geometry<Conv_fprop_attributes>(c)), c));
    else if (c.kind == GM_OP_CONV_GRAD_INPUT)
        out(x, graph.conv_dgrad(in(y), in(w), geometry<Conv_dgrad_attributes>(c)));
    else
        out(w, graph.conv_wgrad(in(y), in(x), geometry<Conv_wgrad_attributes>(c)));
}

// Takes the first engine that the heuristics rank. Nothing is timed, so every run on this card takes the same.
bool choose_engine(Graph &graph, const Convolution &c, cudnnHandle_t handle) {
    using Note = fe::NumericalNote_t;
    // The fallback engines merely work: a fused or mixed call is not worth one, as the caller has other ways.
    std::vector<fe::HeurMode_t> modes{fe::HeurMode_t::A};
    if (!c.bias && !c.relu && c.factor_type == c.result_type) modes.push_back(fe::HeurMode_t::FALLBACK);
    if (graph.validate().is_bad() || graph.build_operation_graph(handle).is_bad() ||
        graph.create_execution_plans(modes).is_bad())
        return false;

    graph.deselect_workspace_greater_than(kMostWorkspace)
        .deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION})
        .deselect_numeric_notes({Note::NONDETERMINISTIC, Note::REDUCED_PRECISION_REDUCTION, Note::DOWN_CONVERT_INPUTS});
    if (c.factor_type == GM_F32) graph.deselect_numeric_notes({Note::TENSOR_CORE});  // they would round to TF32
    return graph.check_support().is_good() && graph.build_plans().is_good();
}

}  // namespace

int64_t Cudnn::version() { return int64_t(cudnnGetVersion()); }

std::optional<ConvolutionPlan> Cudnn::plan(const Convolution &convolution) {
    if (!handle_) {
        cudnnHandle_t handle;
        check(cudnnCreate(&handle), "starting");
        handle_.reset(handle, cudnnDestroy);
    }
    const auto graph = std::make_shared<Graph>();
    ConvolutionPlan plan{};
    bool found;
    try {
        describe(*graph, convolution);
        found = choose_engine(*graph, convolution, handle_.get()) && graph->get_plan_name(plan.name).is_good() &&
                graph->get_workspace_size(plan.workspace_bytes).is_good();
    } catch (const fe::cudnnException &) {
        found = false;
    }
    if (!found) return std::nullopt;

    plan.launch = [graph, handle = handle_.get()](const ConvolutionPlan::Pointers &at, cudaStream_t stream) {
        std::unordered_map<int64_t, void *> tensors{{kX, at.x}, {kW, at.w}, {kY, at.y}, {kBias, at.bias}};
        check(cudnnSetStream(handle, stream), "choosing a stream");
        fe::error_t status = graph->execute(handle, tensors, at.workspace);
        if (status.is_bad()) throw std::runtime_error("cuDNN failed in a convolution: " + status.get_message());
    };
    return plan;
}

}  // namespace gm::cuda
