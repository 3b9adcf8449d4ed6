// Describes a convolution to cuDNN as a graph of operations, and chooses among the engines that it offers for that.
#include <algorithm>

#include "cuda/products/cudnn.h"
#include "cuda/products/descriptor.h"

namespace gm::cuda {
namespace {

// Fixed, since a limit that followed the free memory would let a resumed run choose other engines.
constexpr int64_t kMostWorkspace = 512 << 20;
constexpr size_t kMostRankings = 1024;

enum Uid : int64_t { kX = 1, kW, kY, kBias, kSums };

cudnnDataType_t data_type(int type) {
    return type == GM_BF16 ? CUDNN_DATA_BFLOAT16 : type == GM_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

// cuDNN lists dimensions in this order whatever the layout; the strides put the channels innermost.
Descriptor tensor(Uid uid, int type, int64_t count, int64_t channels, int64_t height, int64_t width) {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set_integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, {uid})
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(type))
        .set_integers(CUDNN_ATTR_TENSOR_DIMENSIONS, {count, channels, height, width})
        .set_integers(CUDNN_ATTR_TENSOR_STRIDES, {height * width * channels, 1, width * channels, channels})
        .set_integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, uint8_t(uid == kSums))
        .finalize();
}

Descriptor geometry(const Convolution &c) {
    return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set_integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
        .set_integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {c.rows.padding, c.columns.padding})
        .set_integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {c.rows.padding, c.columns.padding})
        .set_integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, {c.rows.dilation, c.columns.dilation})
        .set_integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {c.rows.stride, c.columns.stride})
        .finalize();
}

// Each direction has its own names for the same attributes.
struct Direction {
    cudnnBackendDescriptorType_t type;
    Descriptor::Name x, w, y, geometry, alpha, beta;
};
constexpr Direction kForward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
constexpr Direction kForInput{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
constexpr Direction kForWeights{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};

Descriptor addition(const Descriptor &sums, const Descriptor &bias, const Descriptor &y) {
    const Descriptor add = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                               .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_ADD)
                               .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                               .finalize();
    return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {add})
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {sums})
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {bias})
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {y})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.f)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.f)
        .finalize();
}

// cuDNN finds the number of groups from the filters' channels.
Descriptor describe(const Convolution &c, cudnnHandle_t handle) {
    const auto type = [&](int result_of) { return c.kind == result_of ? c.result_type : c.factor_type; };
    const auto outputs = [&](Uid uid, int held_in) {
        return tensor(uid, held_in, c.cases, c.filters, c.rows.outputs(), c.columns.outputs());
    };
    const Descriptor x = tensor(kX, type(GM_OP_CONV_GRAD_INPUT), c.cases, c.channels, c.rows.extent, c.columns.extent);
    const Descriptor w =
        tensor(kW, type(GM_OP_CONV_GRAD_WEIGHTS), c.filters, c.channels / c.groups, c.rows.size, c.columns.size);
    const Descriptor y = outputs(kY, type(GM_OP_CONV)), sums = c.bias ? outputs(kSums, GM_F32) : y;

    const Direction &names = c.kind == GM_OP_CONV              ? kForward
                             : c.kind == GM_OP_CONV_GRAD_INPUT ? kForInput
                                                               : kForWeights;
    std::vector<Descriptor> operations{Descriptor(names.type)
                                           .set_parts(names.x, {x})
                                           .set_parts(names.w, {w})
                                           .set_parts(names.y, {sums})
                                           .set_parts(names.geometry, {geometry(c)})
                                           .set(names.alpha, CUDNN_TYPE_FLOAT, 1.f)
                                           .set(names.beta, CUDNN_TYPE_FLOAT, 0.f)
                                           .finalize()};
    if (c.bias) operations.push_back(addition(sums, tensor(kBias, c.factor_type, 1, c.filters, 1, 1), y));

    Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    if (handle) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    return graph.set_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations).finalize();
}

// Engines with their settings, the likely fastest first. Every run on a card gets the same.
std::vector<Descriptor> ranked(const Convolution &c, cudnnBackendHeurMode_t mode, cudnnHandle_t handle,
                               const std::string &described_card) try {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set_parts(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {describe(c, handle)})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!described_card.empty()) {
        const std::vector<char> text(described_card.c_str(), described_card.c_str() + described_card.size() + 1);
        Descriptor card(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
        card.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, text).finalize();
        heuristics.set_parts(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, {card});
    }
    const int64_t count = heuristics.finalize().count(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    return heuristics.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
} catch (const Unsupported &) {
    return {};
}

void execute(const Descriptor &plan, bool bias, const ConvolutionPlan::Pointers &at, cudnnHandle_t handle) {
    std::vector<int64_t> uids{kX, kW, kY};
    std::vector<void *> tensors{at.x, at.w, at.y};
    if (bias) uids.push_back(kBias), tensors.push_back(at.bias);
    Descriptor pointers(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pointers.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, at.workspace)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors)
        .set_integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
    // This late, a refusal is a failure like any other.
    check(cudnnBackendFinalize(pointers.get()), "running a convolution");
    check(cudnnBackendExecute(handle, plan.get(), pointers.get()), "running a convolution");
}

template <class Note> bool has(const std::vector<Note> &notes, Note note) {
    return std::find(notes.begin(), notes.end(), note) != notes.end();
}

Descriptor engine_of(const Descriptor &choice) {
    return choice.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
}

std::vector<cudnnBackendNumericalNote_t> numerics_of(const Descriptor &engine) {
    return engine.values<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
}

bool is_acceptable(const Descriptor &choice, const Convolution &c) try {
    const Descriptor engine = engine_of(choice);
    const auto numerics = numerics_of(engine);
    const auto behaviour =
        engine.values<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
    return !has(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) &&
           !has(numerics, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) &&
           !has(numerics, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
           !has(numerics, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
           (!has(numerics, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) || c.may_use_tensor_cores());
} catch (const Unsupported &) {
    return false;
}

// Nothing if the engine turns out not to take the convolution, or wants too much memory.
std::optional<ConvolutionPlan> plan_with(const Descriptor &choice, const Convolution &c, cudnnHandle_t handle) try {
    const Descriptor engine = engine_of(choice);
    const bool tensor_cores = has(numerics_of(engine), CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.set_parts(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {choice}).finalize();
    const int64_t workspace_bytes = plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    if (workspace_bytes > kMostWorkspace) return std::nullopt;

    const auto launch = [plan, handle, bias = c.bias](const ConvolutionPlan::Pointers &at, cudaStream_t stream) {
        check(cudnnSetStream(handle, stream), "choosing a stream");
        execute(plan, bias, at, handle);
    };
    return ConvolutionPlan{engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX), tensor_cores, workspace_bytes, launch};
} catch (const Unsupported &) {
    return std::nullopt;
}

}  // namespace

void Cudnn::start() {
    if (const std::string failure = load(); !failure.empty()) cudnn_is_broken(failure);
    if (described_card_.empty()) {
        cudnnHandle_t handle;
        check(cudnnCreate(&handle), "starting");
        handle_.reset(handle, cudnnDestroy);
    }
    // With parts that load but do not work together, cuDNN reports success and finds nothing.
    const PaddedAxis axis{8, 3, 1, 1, 1};
    const Convolution simplest{GM_OP_CONV, 8, 8, 8, 1, axis, axis, GM_F32, GM_F32, false, false};
    if (ranked(simplest, CUDNN_HEUR_MODE_A, handle_.get(), described_card_).empty())
        cudnn_is_broken("it has no engine for the simplest convolution on this card");
    started_ = true;
}

struct Cudnn::Ranking {
    std::map<int, std::optional<ConvolutionPlan>> plans;  // by rank; the first is always there
    std::vector<Descriptor> later;                        // all that cuDNN lists after the first
};

Cudnn::Ranking Cudnn::rank_engines(const Convolution &c) const {
    std::vector<cudnnBackendHeurMode_t> modes{CUDNN_HEUR_MODE_A};
    // The fallback engines merely work: a fused or mixed call is not worth one, as the caller has other ways.
    if (!c.bias && c.factor_type == c.result_type) modes.push_back(CUDNN_HEUR_MODE_FALLBACK);
    std::exception_ptr failure;  // one engine's is no reason to give up the others
    for (const cudnnBackendHeurMode_t mode : modes) {
        const std::vector<Descriptor> choices = ranked(c, mode, handle_.get(), described_card_);
        for (auto choice = choices.begin(); choice != choices.end(); ++choice) try {
                if (!is_acceptable(*choice, c)) continue;
                if (auto plan = plan_with(*choice, c, handle_.get())) return {{{0, plan}}, {choice + 1, choices.end()}};
            } catch (const OutOfMemory &) {  // or the choice would follow the free memory
                throw;
            } catch (const std::runtime_error &) {
                if (!failure) failure = std::current_exception();
            }
    }
    if (failure) std::rethrow_exception(failure);
    return {{{0, std::nullopt}}, {}};
}

std::optional<ConvolutionPlan> Cudnn::plan(const Convolution &c, int rank) {
    if (!started_) start();
    std::vector<int> key{c.kind, c.cases, c.channels, c.filters, c.groups, c.factor_type, c.result_type};
    key.insert(key.end(), {c.bias, c.tf32});
    for (const PaddedAxis &a : {c.rows, c.columns})
        key.insert(key.end(), {a.extent, a.size, a.stride, a.padding, a.dilation});
    if (rankings_.size() >= kMostRankings) rankings_.clear();
    std::shared_ptr<Ranking> &ranking = rankings_[key];
    if (!ranking) ranking = std::make_shared<Ranking>(rank_engines(c));
    if (const auto found = ranking->plans.find(rank); found != ranking->plans.end()) return found->second;
    int place = 0;
    for (const Descriptor &choice : ranking->later)
        if (is_acceptable(choice, c) && ++place == rank)
            return ranking->plans[rank] = plan_with(choice, c, handle_.get());
    return std::nullopt;
}

}  // namespace gm::cuda
