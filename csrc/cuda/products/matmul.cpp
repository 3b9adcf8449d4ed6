// cuBLASLt stores columns where we store rows, so it sees each matrix transposed: its A is our right factor.
#include "cuda/products/matmul.h"

#include <cublasLt.h>

#include <numeric>
#include <vector>

#include "ops/slice.h"

namespace gm::cuda {
namespace {

constexpr uint64_t kMostWorkspace = 32 << 20;  // what NVIDIA recommends for Hopper
constexpr uintptr_t kAlignment = 256;

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

std::string reinstalling() {
    const std::string release = std::to_string(CUBLAS_VER_MAJOR) + "." + std::to_string(CUBLAS_VER_MINOR);
    return "Run `pip install --force-reinstall --no-deps 'nvidia-cublas==" + release + ".*'`";
}

void check(cublasStatus_t status, const char *doing = "describing a product") {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    const std::string text = std::string("cuBLASLt failed while ") + doing + ": " + cublasLtGetStatusString(status);
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(text);
    throw std::runtime_error(text + ". " + reinstalling());
}

// The value's type must be the one that cublasLt.h gives for the attribute.
template <class T> void set(const Layout &layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
    check(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value));
}
template <class T> void set(const Operation &operation, cublasLtMatmulDescAttributes_t attribute, T value) {
    check(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value));
}
template <class T> void set(const Preference &preference, cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
}

Layout make_layout(const Matrix &m, int batches) {
    cublasLtMatrixLayout_t made;
    const cudaDataType type = m.type == GM_BF16 ? CUDA_R_16BF : m.type == GM_F16 ? CUDA_R_16F : CUDA_R_32F;
    check(cublasLtMatrixLayoutCreate(&made, type, m.columns, m.rows, m.row_stride));
    Layout layout(made);
    if (batches > 1) {
        set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches);
        set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
    }
    return layout;
}

Operation make_operation(const Matmul &m) {
    cublasLtMatmulDesc_t made;
    // Both sum in fp32. CUBLAS_COMPUTE_32F never rounds to TF32, and the other is only for fp32 factors.
    const bool rounds = m.tf32 && m.left.type == GM_F32;
    check(cublasLtMatmulDescCreate(&made, rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Operation operation(made);
    set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, m.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, m.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (m.bias) {
        set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        // The heuristics want a pointer, for its alignment. Each launch sets the real one.
        set<void *>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<void *>(kAlignment));
    }
    return operation;
}

Preference make_preference(const Matmul &m) {
    const auto alignment = [&](const Matrix &matrix) {
        const int64_t stride = m.batches > 1 ? matrix.batch_stride * type_bytes(matrix.type) : 0;
        return uint32_t(std::gcd<int64_t>(kAlignment, stride));
    };
    cublasLtMatmulPreference_t made;
    check(cublasLtMatmulPreferenceCreate(&made));
    Preference preference(made);
    set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    // The other ways to split a sum add its parts in the result's type.
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(m.right));
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(m.left));
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(m.result));
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(m.result));
    return preference;
}

struct Call {
    Operation operation;
    Layout a, b, d;
    cublasLtMatmulHeuristicResult_t choice{};

    explicit Call(const Matmul &m)
        : operation(make_operation(m)),
          a(make_layout(m.right, m.batches)),
          b(make_layout(m.left, m.batches)),
          d(make_layout(m.result, m.batches)) {}
};

}  // namespace

int64_t Cublas::version() { return int64_t(cublasLtGetVersion()); }

std::optional<MatmulPlan> Cublas::plan(const Matmul &m, int rank) {
    if (!handle_) {
        cublasLtHandle_t handle;
        check(cublasLtCreate(&handle), "starting");
        handle_.reset(handle, cublasLtDestroy);
    }
    const auto call = std::make_shared<Call>(m);
    int found = 0;
    std::vector<cublasLtMatmulHeuristicResult_t> ranking(rank + 1);
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_.get(), call->operation.get(), call->a.get(), call->b.get(),
                                       call->d.get(), call->d.get(), make_preference(m).get(), rank + 1,
                                       ranking.data(), &found);
    call->choice = ranking[rank];
    const cublasStatus_t outcome = status != CUBLAS_STATUS_SUCCESS ? status
                                   : found > rank                  ? call->choice.state
                                                                   : CUBLAS_STATUS_NOT_SUPPORTED;
    // Whatever is wrong with a bias, the caller goes on to ask without one.
    if (outcome == CUBLAS_STATUS_NOT_SUPPORTED || (m.bias && outcome != CUBLAS_STATUS_SUCCESS)) return std::nullopt;
    check(outcome, "choosing an algorithm");

    const auto launch = [=, handle = handle_.get()](const MatmulPlan::Pointers &at, cudaStream_t stream) {
        const float one = 1, zero = 0;
        if (m.bias) set<void *>(call->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.bias);
        check(cublasLtMatmul(handle, call->operation.get(), &one, at.right, call->a.get(), at.left, call->b.get(),
                             &zero, at.result, call->d.get(), at.result, call->d.get(), &call->choice.algo,
                             at.workspace, call->choice.workspaceSize, stream),
              "multiplying");
    };
    return MatmulPlan{int64_t(call->choice.workspaceSize), launch};
}

}  // namespace gm::cuda
