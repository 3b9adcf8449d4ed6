// cuDNN's backend API, for the graphs that the product describes, and in the place of csrc/cuda/products/cudnn.cpp.
// ../test_cudnn_plans.py holds what it refuses equal to what the real one does.
#include "cuda/products/cudnn.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <map>

#include "convolutions.h"
#include "emulator.h"
#include "ops/checker.h"

struct cudnnContext {
    cudaStream_t stream = nullptr;
};

namespace {

using Name = cudnnBackendAttributeName_t;
using Integers = std::vector<int64_t>;
using gm::require;

constexpr int64_t kWorkspaceBytes = 512;

struct Engine {
    Integers numerical_notes = {}, behaviour_notes = {};
    int64_t workspace_bytes = kWorkspaceBytes;
    bool builds = true;
};

// In the order of the heuristics. The product must pass over all but the last two, which alone can be run.
constexpr int64_t kTensorCoreEngine = 6;
const Engine kEngines[] = {{{}, {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}},
                           {{CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                           {{CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}},
                           {{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
                           {{}, {}, int64_t(1) << 30},
                           {{}, {}, kWorkspaceBytes, false},
                           {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}},
                           {}};

struct Descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized = false;
    std::map<Name, Integers> attributes = {};  // pointers, characters and whole floats too
    int64_t engine = -1;                       // of an engine, or of its configuration
    const Descriptor *heuristics = nullptr;    // that made it

    int64_t operator[](Name name) const { return attributes.at(name).at(0); }
    const Descriptor &part(Name name, size_t i = 0) const {
        return *reinterpret_cast<const Descriptor *>(attributes.at(name).at(i));
    }
};

Descriptor &descriptor(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor *>(handle); }

int64_t read(cudnnBackendAttributeType_t type, const void *values, int64_t i) {
    switch (type) {
        case CUDNN_TYPE_CHAR:
        case CUDNN_TYPE_BOOLEAN: return static_cast<const char *>(values)[i];
        case CUDNN_TYPE_FLOAT: return int64_t(static_cast<const float *>(values)[i]);
        case CUDNN_TYPE_INT64:
        case CUDNN_TYPE_HANDLE:
        case CUDNN_TYPE_VOID_PTR:
        case CUDNN_TYPE_BACKEND_DESCRIPTOR: return static_cast<const int64_t *>(values)[i];
        default: return static_cast<const int32_t *>(values)[i];
    }
}

// A convolution, and perhaps the addition of a bias.
struct Graph {
    const Descriptor *x, *w, *y, *geometry, *bias = nullptr;
    void (*compute)(const emulator::Convolution &);

    explicit Graph(const Descriptor &heuristics) {
        const Descriptor &graph = heuristics.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        const Descriptor &op = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
        const auto take = [&](Name x_name, Name w_name, Name y_name, Name geometry_name, Name alpha, Name beta) {
            x = &op.part(x_name), w = &op.part(w_name), y = &op.part(y_name), geometry = &op.part(geometry_name);
            require(op[alpha] == 1 && op[beta] == 0, "the result is scaled, or added to");
        };
#define TAKE(direction, x, w, y)                                                                                       \
    take(CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##w,       \
         CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##y, CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_CONV_DESC, \
         CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_BETA)
        if (op.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
            TAKE(FORWARD, X, W, Y), compute = emulator::convolve;
        else if (op.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
            TAKE(BWD_DATA, DX, W, DY), compute = emulator::input_gradient;
        else TAKE(BWD_FILTER, X, DW, DY), compute = emulator::weight_gradient;
        require((*geometry)[CUDNN_ATTR_CONVOLUTION_CONV_MODE] == CUDNN_CROSS_CORRELATION &&
                    (*geometry)[CUDNN_ATTR_CONVOLUTION_COMP_TYPE] == CUDNN_DATA_FLOAT,
                "the filters are flipped, or the sums are not fp32");
        if (graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).size() > 1)
            take_bias(graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS, 1));
    }

    void take_bias(const Descriptor &op) {
        const int64_t mode = op.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)[CUDNN_ATTR_POINTWISE_MODE];
        require(mode == CUDNN_POINTWISE_ADD && &op.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC) == y &&
                    (*y)[CUDNN_ATTR_TENSOR_IS_VIRTUAL],
                "only a bias can be fused");
        bias = &op.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
        y = &op.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    }
};

// Times 10.
int compute_capability(const Descriptor &heuristics) {
    if (heuristics.attributes.count(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP)) {
        const Descriptor &card = heuristics.part(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
        const Integers &text = card.attributes.at(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION);
        const std::string json(text.begin(), text.end()), key = "\"deviceVer\":";
        return std::stoi(json.substr(json.find(key) + key.size())) / 10;
    }
    int number;
    cudaDeviceProp card;
    cudaGetDevice(&number);
    cudaGetDeviceProperties(&card, number);
    return card.major * 10 + card.minor;
}

// No precompiled engine mixes types, not even for the bias. bf16 and TF32 came with compute capability 8.0.
Integers offered_engines(const Descriptor &heuristics) {
    const Graph graph(heuristics);
    const int64_t type = (*graph.x)[CUDNN_ATTR_TENSOR_DATA_TYPE];
    for (const Descriptor *tensor : {graph.w, graph.y, graph.bias})
        if (tensor && (*tensor)[CUDNN_ATTR_TENSOR_DATA_TYPE] != type) return {0};
    const bool before_ampere = compute_capability(heuristics) < 80;
    if ((before_ampere && type == CUDNN_DATA_BFLOAT16) || (graph.bias && emulator::refuses("fusion"))) return {};

    const bool tensor_cores =
        !(before_ampere && type == CUDNN_DATA_FLOAT) && !(graph.bias && emulator::refuses("cores"));
    Integers offered;
    for (int64_t engine = 0; engine < int64_t(std::size(kEngines)); ++engine)
        if (engine != kTensorCoreEngine || tensor_cores) offered.push_back(engine);
    return offered;
}

emulator::Images images(const Descriptor &tensor, const Descriptor &pointers) {
    const Integers &sizes = tensor.attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS);
    const int64_t channels = sizes.at(1), height = sizes.at(2), width = sizes.at(3);
    const Integers channels_innermost{height * width * channels, 1, width * channels, channels};
    require(tensor.attributes.at(CUDNN_ATTR_TENSOR_STRIDES) == channels_innermost, "a tensor has another layout");

    const Integers &uids = pointers.attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto uid = std::find(uids.begin(), uids.end(), tensor[CUDNN_ATTR_TENSOR_UNIQUE_ID]);
    const int64_t address = pointers.attributes.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(uid - uids.begin());
    require(address && address % tensor[CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT] == 0, "a tensor is missing or misaligned");

    const int64_t type = tensor[CUDNN_ATTR_TENSOR_DATA_TYPE];
    const int ours = type == CUDNN_DATA_HALF ? GM_F16 : type == CUDNN_DATA_BFLOAT16 ? GM_BF16 : GM_F32;
    return {{reinterpret_cast<void *>(address), ours}, sizes[0], channels, height, width};
}

emulator::Convolution convolution(const Graph &graph, const Descriptor &pointers, bool tf32) {
    const auto pair = [&](Name name) {
        const Integers &values = graph.geometry->attributes.at(name);
        return std::array{values.at(0), values.at(1)};
    };
    const emulator::Convolution c{images(*graph.x, pointers),
                                  images(*graph.w, pointers),
                                  images(*graph.y, pointers),
                                  graph.bias ? images(*graph.bias, pointers).data : gm::View{},
                                  pair(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                                  pair(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                                  pair(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                                  tf32};
    const auto fits = [&](int axis, int64_t extent, int64_t size, int64_t outputs) {
        const int64_t before = c.padding[axis], after = pair(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)[axis];
        const int64_t room = before + extent + after - (size - 1) * c.dilation[axis] - 1;
        return before >= 0 && after >= 0 && room >= 0 && outputs == room / c.stride[axis] + 1;
    };
    require(fits(0, c.x.height, c.w.height, c.y.height) && fits(1, c.x.width, c.w.width, c.y.width),
            "cuDNN takes no such axis");
    return c;
}

template <class T> void write(const Integers &values, int64_t most, int64_t *count, void *target) {
    *count = most ? gm::lesser<int64_t>(most, values.size()) : values.size();
    if (most) std::copy_n(values.begin(), *count, static_cast<T *>(target));
}

void write_engines(const Integers &engines, const Descriptor *heuristics, int64_t most, int64_t *count, void *target) {
    Integers taken(most);
    write<int64_t>(engines, most, count, taken.data());
    for (int64_t i = 0; i < gm::lesser(most, *count); ++i) {
        Descriptor &made = descriptor(static_cast<cudnnBackendDescriptor_t *>(target)[i]);
        made = {made.type, true, {}, taken[i], heuristics};
    }
}

}  // namespace

std::string gm::cuda::Cudnn::load() { return ""; }
int64_t gm::cuda::Cudnn::version() { return std::stoll(emulator::setting("EMULATED_CUDNN", "91901")); }

const char *cudnnGetErrorString(cudnnStatus_t) { return "an emulated error"; }
void cudnnGetLastErrorString(char *, size_t) {}
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return *handle = new cudnnContext, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return delete handle, CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *handle) {
    *handle = new Descriptor{type};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
    delete &descriptor(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name, cudnnBackendAttributeType_t type,
                                       int64_t count, const void *values) {
    if (descriptor(handle).finalized) return CUDNN_STATUS_NOT_INITIALIZED;
    Integers &kept = descriptor(handle).attributes[name] = {};
    for (int64_t i = 0; i < count; ++i) {
        kept.push_back(read(type, values, i));
        if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !descriptor(handle).part(name, i).finalized)
            return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
    Descriptor &d = descriptor(handle);
    if (d.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        if (const int status = std::stoi(emulator::setting("EMULATED_CUDNN_STATUS", "0"))) return cudnnStatus_t(status);
        d.engine = d.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
        if (emulator::refuses("cudnn") || !kEngines[d.engine].builds) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
    }
    d.finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name, cudnnBackendAttributeType_t,
                                       int64_t most, int64_t *count, void *target) {
    const Descriptor &d = descriptor(handle);
    if (!d.finalized) return CUDNN_STATUS_NOT_INITIALIZED;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) write_engines(offered_engines(d), &d, most, count, target);
    else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) write_engines({d.engine}, d.heuristics, most, count, target);
    else if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) write<int64_t>({d.engine}, most, count, target);
    else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)
        write<int32_t>(kEngines[d.engine].numerical_notes, most, count, target);
    else if (name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)
        write<int32_t>(kEngines[d.engine].behaviour_notes, most, count, target);
    else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        write<int64_t>({kEngines[d.engine].workspace_bytes}, most, count, target);
    else return CUDNN_STATUS_BAD_PARAM;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pointers_handle) {
    const Descriptor &plan = descriptor(plan_handle), &pointers = descriptor(pointers_handle);
    require(plan.finalized && pointers.finalized, "a descriptor is not finalized");
    require(plan.engine >= kTensorCoreEngine, "this engine should have been passed over");
    const Graph graph(*plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).heuristics);
    const auto c = convolution(graph, pointers, plan.engine == kTensorCoreEngine);
    void *workspace = reinterpret_cast<void *>(pointers[CUDNN_ATTR_VARIANT_PACK_WORKSPACE]);
    const std::string name = "cuDNN eng" + std::to_string(plan.engine);
    const cudaError_t status = emulator::launch(name, handle->stream, [=, compute = graph.compute] {
        memset(workspace, 0xff, kWorkspaceBytes);
        compute(c);
    });
    return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED_CUDART;
}
