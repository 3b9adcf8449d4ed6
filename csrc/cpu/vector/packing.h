// Turns matrices, as they lie in tensors, into the factors that multiply() takes.
#pragma once

#include <optional>

#include "cpu/vector/multiply.h"

namespace gm::cpu::GM_VECTORS {

// A factor's lines are the rows of a left one, or the columns of a right one. Depths are counted in values here.
struct Operand {
    View data;
    int64_t stride;
    enum { kAlong, kAcross } depth_runs;  // value k of line i is at i * stride + k, or at k * stride + i

    Operand from(int64_t line, int64_t k) const {
        return {data + (depth_runs == kAlong ? line * stride + k : k * stride + line), stride, depth_runs};
    }
};

// The size, in whole units, that cuts `all` into at most that many parts.
inline int64_t even_part(int64_t all, int64_t parts, int64_t unit) { return round_up(divide_up(all, parts), unit); }

inline int64_t left_floats(int64_t rows, int64_t terms) { return greater(rows * skewed(terms), terms * skewed(rows)); }

// The factor where it lies, if its values are terms already.
std::optional<Left> left_in_place(Operand a, int depth, Terms terms);

Left pack_left(Operand a, int rows, int depth, Terms terms, float *room);

// Fills the first rows of panels that are `panel_depth` terms deep.
void pack_right(Operand b, int columns, int depth, Terms terms, float *panels, int64_t panel_depth);

// A product that packs its own factors, a piece at a time, just before it uses them.
constexpr int kMostRows = 128, kMostColumns = 256, kPieceTerms = 128;
inline int64_t piece_floats() { return left_floats(kMostRows, kPieceTerms) + packed_floats(kPieceTerms, kMostColumns); }
void pack_and_multiply(Operand a, Operand b, Result c, int rows, int columns, int depth, Terms terms, float *room);

// Cuts a matrix of results into even blocks that pack_and_multiply() takes: `wanted` or more, if it is large enough.
class Blocks {
public:
    Blocks(int rows, int columns, int64_t wanted);

    int64_t count() const { return down_ * across_; }
    Span rows(int64_t block) const { return part(block % down_, height_, rows_); }
    Span columns(int64_t block) const { return part(block / down_, width_, columns_); }

private:
    static Span part(int64_t i, int64_t size, int all) {
        return {int(i * size), int(lesser<int64_t>((i + 1) * size, all))};
    }

    int rows_, columns_;
    int64_t height_, width_, down_, across_;
};

}  // namespace gm::cpu::GM_VECTORS
