// The product of two whole arrays, on cuBLASLt.
#include "cuda/products/products.h"

namespace gm::cuda {
namespace {

Matrix matrix(int64_t rows, int64_t columns, bool transposed) {
    return transposed ? Matrix{GM_F32, columns, rows, rows, 0, true} : Matrix{GM_F32, rows, columns, columns, 0};
}

}  // namespace

MaybeKernel make_matmul_kernel(const gm_matmul &m, Cublas &cublas, int rank) {
    const Matrix a = matrix(m.rows, m.depth, m.a_transposed), b = matrix(m.depth, m.columns, m.b_transposed);
    const auto plan = cublas.plan({a, b, matrix(m.rows, m.columns, false), 1, false, m.tf32 != 0}, rank);
    if (!plan) return {};
    const auto launch = [=](const Work &work) {
        plan->launch({work(m.a).data, work(m.b).data, work(m.y).data, nullptr, work.scratch}, work.stream);
    };
    return Kernel{"cuBLASLt", launch, plan->workspace_bytes};
}

}  // namespace gm::cuda
