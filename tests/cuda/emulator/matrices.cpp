#include "matrices.h"

namespace emulator {
namespace {

// Keeps 10 bits of the fraction: the nearest such value, and of two the farther from zero.
float round_to_tf32(float value) {
    if (!std::isfinite(value)) return value;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0x1000) & ~0x1fffu;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

// Takes the columns from `first` on, kWidth at a time, whose sums stay in vector registers. Gives the first one left.
// The sanitizers' checks would keep the loops from being vectorised.
template <int kWidth>
__attribute__((optimize("O3"), no_sanitize("undefined"))) int64_t add_columns(const Strided<const float *> &left,
                                                                              const float *right, float *sums,
                                                                              int64_t columns, int64_t first) {
    for (; first + kWidth <= columns; first += kWidth)
        for (int64_t i = 0; i < left.rows; ++i) {
            float held[kWidth] = {};
            for (int64_t k = 0; k < left.columns; ++k) {
                const float factor = left.data[i * left.row_step + k * left.column_step];
#pragma GCC unroll 32
                for (int j = 0; j < kWidth; ++j) held[j] += factor * right[k * columns + first + j];
            }
            for (int j = 0; j < kWidth; ++j) sums[i * columns + first + j] += held[j];
        }
    return first;
}

}  // namespace

Dense widen(const Strided<gm::View> &source, bool tf32) {
    Dense wide{source.rows, source.columns};
    for (int64_t i = 0; i < source.rows; ++i)
        for (int64_t j = 0; j < source.columns; ++j)
            wide.row(i)[j] = source.data[i * source.row_step + j * source.column_step];
    if (tf32 && source.data.type == GM_F32)
        for (float &value : wide.values) value = round_to_tf32(value);
    return wide;
}

void narrow(const Dense &source, const Strided<gm::View> &target) {
    for (int64_t i = 0; i < target.rows; ++i)
        for (int64_t j = 0; j < target.columns; ++j)
            target.data.set(i * target.row_step + j * target.column_step, source.row(i)[j]);
}

void add_product(const Strided<const float *> &left, const Dense &right, Dense &sums) {
    int64_t done = 0;
    for (auto add : {add_columns<32>, add_columns<16>, add_columns<8>, add_columns<4>, add_columns<1>})
        done = add(left, right.row(0), sums.row(0), sums.columns, done);
}

}  // namespace emulator
