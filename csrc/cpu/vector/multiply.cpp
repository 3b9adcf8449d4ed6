#include "cpu/vector/multiply.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// A panel of this depth stays in the first-level cache while the rows pass by.
constexpr int kMaxDepth = 4096 / kPanel < 128 ? 128 : 4096 / kPanel;

GM_INLINE Vec broadcast_term(const void *p) {
    uint32_t term;
    memcpy(&term, p, sizeof term);
    return Vec(Words{} + term);
}

// `last_lanes` of the last vector's columns exist. A wide block has the time to fetch a line for later, `ahead` floats
// after each of b's rows.
template <bool kPaired, int kRows, int kVectors, class A>
GM_INLINE void multiply_block(const A &a, const Right &b, const Result &c, int depth, int last_lanes, int64_t ahead) {
    for (int i = 0; i < kRows && c.add; ++i)
        for (int j = 0; j < kVectors * kLanes; j += kLineFloats) __builtin_prefetch(c.data + i * c.row + j, 1);
    Vec sums[kRows][kVectors] = {};
    const float *right = b.data;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, right += b.step) {
        if constexpr (kLanes * kVectors > 3 * kLineFloats) __builtin_prefetch(right + ahead, 0, 2);
        Vec row[kVectors];
        GM_UNROLL
        for (int j = 0; j < kVectors; ++j) row[j] = load(right + j * kLanes);
        GM_UNROLL
        for (int i = 0; i < kRows; ++i) {
            const Vec factor = broadcast_term(a.at(i, k));
            GM_UNROLL
            for (int j = 0; j < kVectors; ++j) sums[i][j] = add_product<kPaired>(sums[i][j], factor, row[j]);
        }
    }

    const auto each_sum = [&](const auto &body) GM_LAMBDA {
        GM_UNROLL
        for (int i = 0; i < kRows; ++i) {
            GM_UNROLL
            for (int j = 0; j < kVectors; ++j)
                body(sums[i][j], c.data + i * c.row + j * kLanes, j + 1 < kVectors ? kLanes : last_lanes);
        }
    };
    if (c.add) each_sum([](Vec &sum, float *p, int lanes) GM_LAMBDA { sum += load(p, lanes); });
    each_sum([](Vec &sum, float *p, int lanes) GM_LAMBDA { store(p, sum, lanes); });
}

template <bool kPaired, int kRows, int kVectors, class A>
__attribute__((noinline)) void multiply_blocks(A &a, const Right b, Result &c, int count, int depth, int last_lanes) {
    A left = a;
    Result result = c;
    for (int i = 0; i < count; ++i, left = left.from(kRows, 0), result.data += kRows * result.row) {
        // The blocks take turns to bring the next panel nearer.
        const int64_t ahead = i * kLineFloats < kPanel ? b.panel + i * kLineFloats : 0;
        if (last_lanes == kLanes) multiply_block<kPaired, kRows, kVectors>(left, b, result, depth, kLanes, ahead);
        else multiply_block<kPaired, kRows, kVectors>(left, b, result, depth, last_lanes, ahead);
    }
    a = left;
    c = result;
}

template <bool kPaired, int kVectors, class A>
void multiply_panel(A a, const Right &b, Result c, int rows, int columns, int depth) {
    if constexpr (kVectors > 1)
        if (columns <= (kVectors - 1) * kLanes)
            return multiply_panel<kPaired, kVectors - 1>(a, b, c, rows, columns, depth);
    const int last_lanes = columns - (kVectors - 1) * kLanes;
    // A narrow panel needs taller blocks, to have as many sums under way.
    if constexpr (2 * kVectors <= kBlockVectors) {
        constexpr int kTall = 2 * kBlockRows;
        const int tall = rows / kTall - (rows > kTall && rows % kTall && rows % kTall < 3);
        if (tall) multiply_blocks<kPaired, kTall, kVectors>(a, b, c, tall, depth, last_lanes);
        rows -= tall * kTall;
    }
    // Blocks of 4 and 3 keep the multipliers busy, where single rows would not.
    const int odd = rows % kBlockRows;
    const int sixes = rows / kBlockRows - (rows > kBlockRows && odd % 3 && odd != 4);
    int rest = rows - sixes * kBlockRows;
    const int fours = rest / 4;
    rest -= 4 * fours;
    if (sixes) multiply_blocks<kPaired, kBlockRows, kVectors>(a, b, c, sixes, depth, last_lanes);
    if (fours) multiply_blocks<kPaired, 4, kVectors>(a, b, c, fours, depth, last_lanes);
    if (rest == 3) multiply_blocks<kPaired, 3, kVectors>(a, b, c, 1, depth, last_lanes);
    else if (rest) multiply_blocks<kPaired, 1, kVectors>(a, b, c, rest, depth, last_lanes);
}

template <class A>
void multiply_any(const A &a, const Right &b, const Result &c, int rows, int columns, int depth, Terms terms) {
    const auto panel =
        terms.paired() ? multiply_panel<kHasPairs, kBlockVectors, A> : multiply_panel<false, kBlockVectors, A>;
    const int part = depth <= kMaxDepth ? depth : int(divide_up(depth, divide_up(depth, kMaxDepth)));
    for (int k = 0; k < depth; k += part)
        for (int j = 0; j < columns; j += kPanel)
            panel(a.from(0, k), {b.data + j / kPanel * b.panel + k * b.step, b.step, b.panel},
                  {c.data + j, c.row, c.add || k > 0}, rows, lesser(kPanel, columns - j), lesser(part, depth - k));
}

}  // namespace

void multiply(const Left &a, const Right &b, const Result &c, int rows, int columns, int depth, Terms terms) {
    multiply_any(a, b, c, rows, columns, depth, terms);
}

void multiply(const TabledLeft &a, const Right &b, const Result &c, int rows, int columns, int depth, Terms terms) {
    multiply_any(a, b, c, rows, columns, depth, terms);
}

}  // namespace gm::cpu::GM_VECTORS
