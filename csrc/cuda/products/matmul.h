// Batched matrix products on cuBLASLt.
#pragma once

#include <functional>
#include <optional>

#include "cuda/handles.h"

struct cublasLtContext;

namespace gm::cuda {

// As it is stored: row after row, `row_stride` values apart. The batch's next one starts `batch_stride` values on.
struct Matrix {
    int type;
    int64_t rows, columns, row_stride, batch_stride;
    bool transposed = false;  // in the product
};

// result = left * right, summed in fp32. All pointers are multiples of 256.
struct Matmul {
    Matrix left, right, result;
    int batches;
    bool bias;  // one value of the result's type is added to each of its columns
    bool tf32;  // fp32 factors may be rounded to TF32
};

struct MatmulPlan {
    struct Pointers {
        void *left, *right, *result, *bias, *workspace;
    };

    int64_t workspace_bytes;
    std::function<void(const Pointers &, cudaStream_t)> launch;
};

class Cublas {
public:
    static int64_t version();  // of the library that was loaded: 130102 is 13.1.2

    // With the algorithm at that place in cuBLASLt's ranking, if it has one. Throws if it is broken.
    // The plan does not outlive this object.
    std::optional<MatmulPlan> plan(const Matmul &matmul, int rank);

private:
    std::shared_ptr<cublasLtContext> handle_;  // made on first use
};

}  // namespace gm::cuda
