// The arithmetic of the stand-ins for cuDNN and cuBLASLt. Factors are widened to fp32 once, and summed in fp32.
#pragma once

#include <vector>

#include "ops/slice.h"

namespace emulator {

// Value (i, j) is at data[i * row_step + j * column_step].
template <class Data> struct Strided {
    Data data;
    int64_t rows, columns, row_step, column_step;

    Strided transposed() const { return {data, columns, rows, column_step, row_step}; }
};

// Row after row, without gaps.
struct Dense {
    int64_t rows, columns;
    std::vector<float> values = std::vector<float>(rows * columns);

    float *row(int64_t i) { return values.data() + i * columns; }
    const float *row(int64_t i) const { return values.data() + i * columns; }
    Strided<const float *> strided() const { return {values.data(), rows, columns, columns, 1}; }
};

// With `tf32`, fp32 values are rounded as tensor cores round them.
Dense widen(const Strided<gm::View> &source, bool tf32);
void narrow(const Dense &source, const Strided<gm::View> &target);

// sums += left * right
void add_product(const Strided<const float *> &left, const Dense &right, Dense &sums);

}  // namespace emulator
