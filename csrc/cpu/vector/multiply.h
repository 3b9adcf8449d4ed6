// The matrix product under every convolution, on one thread. Its depth is counted in terms.
#pragma once

#include "cpu/vector/terms.h"

namespace gm::cpu::GM_VECTORS {

// The block of results that stays in registers: 12 of AVX2's 16, 24 of AVX-512's 32.
constexpr int kBlockRows = 6;
constexpr int kBlockVectors = kLanes == 16 ? 4 : 2;
constexpr int kPanel = kBlockVectors * kLanes;

// Term (i, k) is data[i * row + k * step].
struct Left {
    const float *data;
    int64_t row, step;

    GM_INLINE const void *at(int64_t i, int64_t k) const { return data + i * row + k * step; }
    GM_INLINE Left from(int64_t i, int64_t k) const { return {data + i * row + k * step, row, step}; }
};

// Term (i, k) lies rows[i] + steps[k] bytes after data.
struct TabledLeft {
    const char *data;
    const int64_t *rows, *steps;

    GM_INLINE const void *at(int64_t i, int64_t k) const { return data + rows[i] + steps[k]; }
    GM_INLINE TabledLeft from(int64_t i, int64_t k) const { return {data, rows + i, steps + k}; }
};

// Term (k, j) is data[j / kPanel * panel + k * step + j % kPanel]. Rows are read in whole vectors.
struct Right {
    const float *data;
    int64_t step, panel;

    static Right rows(const float *data, int64_t step) { return {data, step, kPanel}; }
    static Right packed(const float *data, int64_t depth) { return {data, kPanel, depth * kPanel}; }
};

inline int64_t packed_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanel); }
inline int64_t packed_index(int64_t k, int64_t j, int64_t depth) {
    return (j / kPanel * depth + k) * kPanel + j % kPanel;
}

struct Result {
    float *data;
    int64_t row;
    bool add = false;  // to what is there
};

void multiply(const Left &a, const Right &b, const Result &c, int rows, int columns, int depth, Terms terms = {});
void multiply(const TabledLeft &a, const Right &b, const Result &c, int rows, int columns, int depth, Terms terms);

}  // namespace gm::cpu::GM_VECTORS
