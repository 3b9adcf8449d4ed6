// cuBLASLt's interface as its header describes it: column-major, with attributes of exact sizes.
#include <cublasLt.h>

#include <map>
#include <stdexcept>

#include "emulator.h"
#include "matrices.h"
#include "ops/checker.h"

namespace {

constexpr size_t kWorkspaceBytes = 512;
constexpr int kAlgorithms = 2;

struct Layout {
    cudaDataType type;
    int64_t rows, columns, leading;
    int32_t batches = 1;
    int64_t batch_stride = 0;

    emulator::Strided<gm::View> matrix(const void *data, int batch) const {
        const int ours = type == CUDA_R_16BF ? GM_BF16 : type == CUDA_R_16F ? GM_F16 : GM_F32;
        return {gm::View{const_cast<void *>(data), ours} + batch * batch_stride, rows, columns, 1, leading};
    }
};

struct Operation {
    bool tf32;
    int32_t transpose_a = 0, transpose_b = 0;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    void *bias = nullptr;
};

// An algorithm may count on the alignments that it was promised. It keeps them, after its number.
using Preference = std::map<cublasLtMatmulPreferenceAttributes_t, uint32_t>;
constexpr uint32_t kUsualAlignment = 256;
constexpr cublasLtMatmulPreferenceAttributes_t kAlignments[] = {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                                                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                                                                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};

bool is_aligned(const void *data, uint64_t bytes) { return reinterpret_cast<uintptr_t>(data) % bytes == 0; }

template <class T, class Handle> T &as(Handle handle) { return *reinterpret_cast<T *>(handle); }

template <class Handle, class T> cublasStatus_t make(Handle *handle, T value) {
    *handle = reinterpret_cast<Handle>(new T(value));
    return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Handle> cublasStatus_t destroy(Handle handle) {
    delete &as<T>(handle);
    return CUBLAS_STATUS_SUCCESS;
}

template <class T> cublasStatus_t assign(T &field, const void *value, size_t bytes) {
    if (bytes != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&field, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

bool is_supported(const Operation &op, const Layout &a, const Layout &b, const Layout &d) {
    for (const Layout &layout : {a, b, d})
        if (layout.leading < layout.rows || layout.batches != d.batches) return false;
    return a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F) && (!op.tf32 || a.type == CUDA_R_32F) &&
           (op.transpose_a ? a.columns : a.rows) == d.rows && (op.transpose_b ? b.rows : b.columns) == d.columns &&
           (op.transpose_a ? a.rows : a.columns) == (op.transpose_b ? b.columns : b.rows);
}

}  // namespace

size_t cublasLtGetVersion() { return std::stoull(emulator::setting("EMULATED_CUBLAS", "130102")); }
const char *cublasLtGetStatusString(cublasStatus_t) { return "an emulated error"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) { return make(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) { return make(handle, Preference{}); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
    return destroy<Preference>(handle);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) { return destroy<Layout>(handle); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy<Operation>(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
    const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    gm::require(scale == CUDA_R_32F && (tf32 || compute == CUBLAS_COMPUTE_32F), "the sums are not fp32");
    return make(handle, Operation{tf32});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
    return make(handle, Layout{type, int64_t(rows), int64_t(columns), leading});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void *value,
                                                    size_t bytes) {
    uint64_t workspace_bytes;
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(workspace_bytes, value, bytes);
    return assign(as<Preference>(handle)[name], value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t bytes) {
    switch (name) {
        case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(as<Layout>(handle).batches, value, bytes);
        case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return assign(as<Layout>(handle).batch_stride, value, bytes);
        default: return CUBLAS_STATUS_NOT_SUPPORTED;
    }
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
    switch (name) {
        case CUBLASLT_MATMUL_DESC_TRANSA: return assign(as<Operation>(handle).transpose_a, value, bytes);
        case CUBLASLT_MATMUL_DESC_TRANSB: return assign(as<Operation>(handle).transpose_b, value, bytes);
        case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(as<Operation>(handle).epilogue, value, bytes);
        case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(as<Operation>(handle).bias, value, bytes);
        default: return CUBLAS_STATUS_NOT_SUPPORTED;
    }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int most,
                                              cublasLtMatmulHeuristicResult_t *results, int *found) {
    const Operation &op = as<Operation>(operation);
    // The caller would fall back on slower kernels, which would hide its mistake.
    if (!is_supported(op, as<Layout>(a), as<Layout>(b), as<Layout>(d))) throw std::logic_error("an impossible product");
    *found = emulator::refuses("cublas") || (op.bias && emulator::refuses("fusion")) ? 0 : std::min(most, kAlgorithms);
    Preference &promised = as<Preference>(preference);
    for (int i = 0; i < *found; ++i) {
        results[i].algo.data[0] = i, results[i].workspaceSize = kWorkspaceBytes;
        for (size_t k = 0; k < std::size(kAlignments); ++k)
            results[i].algo.data[1 + k] = promised.emplace(kAlignments[k], kUsualAlignment).first->second;
    }
    return cublasStatus_t(std::stoi(emulator::setting("EMULATED_CUBLAS_STATUS", "0")));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void *, const void *a_data,
                              cublasLtMatrixLayout_t a_layout, const void *b_data, cublasLtMatrixLayout_t b_layout,
                              const void *, const void *, cublasLtMatrixLayout_t, void *d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t, cudaStream_t stream) {
    const Operation op = as<Operation>(operation);
    const Layout a = as<Layout>(a_layout), b = as<Layout>(b_layout), d = as<Layout>(d_layout);
    const uint64_t *promised = algorithm->data + 1;
    if (!is_aligned(a_data, promised[0]) || !is_aligned(b_data, promised[1]) || !is_aligned(d_data, promised[2]) ||
        !is_aligned(op.bias, kUsualAlignment) || !is_aligned(workspace, kUsualAlignment))
        throw std::logic_error("a product is less aligned than was promised");
    const cudaError_t status = emulator::launch("cuBLASLt algo" + std::to_string(algorithm->data[0]), stream, [=] {
        memset(workspace, 0xff, kWorkspaceBytes);
        // Stored by columns, the transposes of all three are stored by rows: D' = B' A'.
        for (int batch = 0; batch < d.batches; ++batch) {
            const auto factor = [&](const Layout &layout, const void *data, bool transpose) {
                const auto matrix = layout.matrix(data, batch);
                return emulator::widen(transpose ? matrix : matrix.transposed(), op.tf32);
            };
            const auto result = d.matrix(d_data, batch).transposed();
            emulator::Dense sums{result.rows, result.columns};
            if (op.epilogue == CUBLASLT_EPILOGUE_BIAS)
                sums = emulator::widen({{op.bias, result.data.type}, result.rows, result.columns, 0, 1}, false);
            add_product(factor(b, b_data, op.transpose_b).strided(), factor(a, a_data, op.transpose_a), sums);
            narrow(sums, result);
        }
    });
    return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
