#include "cpu/vector/packing.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// Fewer would not pay for packing the right factor.
constexpr int kLeastRows = 24;

// Short pieces of rows that lie far apart are more than the processor foresees by itself.
GM_INLINE void prefetch(View p) { __builtin_prefetch(p.data, 0, 2); }

// Calls write(term's depth, line, terms of kLanes lines from it).
template <class Write> GM_INLINE void each_across(Operand m, int lines, int depth, Terms terms, const Write &write) {
    for (int64_t k = 0, term = 0; k < depth; k += terms.width(), ++term) {
        const View first = m.data + k * m.stride, second = k + 1 < depth ? first + m.stride : View{};
        const int64_t ahead = kLanes * m.stride;
        const bool fetches = k + kLanes < depth;
        each_vector(lines, [&](int64_t i, int64_t lanes) GM_LAMBDA {
            if (fetches) prefetch(first + (ahead + i));
            if (fetches && terms.paired()) prefetch(second + (ahead + i));
            write(term, i, terms.across(first, second, i, lanes));
        });
    }
}

}  // namespace

std::optional<Left> left_in_place(Operand a, int depth, Terms terms) {
    const bool holds_terms = a.depth_runs == Operand::kAlong && a.data.half() == terms.paired() &&
                             depth % terms.width() == 0 && a.stride % terms.width() == 0 &&
                             uintptr_t(a.data.data) % sizeof(float) == 0;
    if (!holds_terms) return std::nullopt;
    return Left{a.data.as<float>(), a.stride / terms.width(), 1};
}

Left pack_left(Operand a, int rows, int depth, Terms terms, float *room) {
    if (a.depth_runs == Operand::kAcross) {
        const int64_t step = skewed(rows);
        each_across(a, rows, depth, terms,
                    [&](int64_t k, int64_t i, Vec v) GM_LAMBDA { store(room + k * step + i, v); });
        return {room, 1, step};
    }
    const int64_t count = terms.count(depth), row = skewed(count);
    for (int64_t i = 0; i < rows; ++i)
        for (int64_t k = 0; k < count; k += kLanes)
            store(room + i * row + k,
                  terms.along(a.data + (i * a.stride + k * terms.width()), depth - k * terms.width()));
    return {room, row, 1};
}

void pack_right(Operand b, int columns, int depth, Terms terms, float *panels, int64_t panel_depth) {
    if (b.depth_runs == Operand::kAcross)
        return each_across(b, columns, depth, terms, [&](int64_t k, int64_t j, Vec v) GM_LAMBDA {
            store(panels + packed_index(k, j, panel_depth), v);
        });
    for (int64_t j = 0; j < columns; j += kLanes)
        each_vector(terms.count(depth), [&](int64_t k, int64_t lanes) GM_LAMBDA {
            const int64_t done = k * terms.width();
            for (int64_t i = j + kLanes; i < lesser<int64_t>(j + 2 * kLanes, columns); ++i) {
                prefetch(b.data + (i * b.stride + done));
                if (terms.paired() && !b.data.half()) prefetch(b.data + (i * b.stride + done + kLanes));
            }
            Vec square[kLanes];
            GM_UNROLL
            for (int i = 0; i < kLanes; ++i)
                square[i] = j + i < columns ? terms.along(b.data + ((j + i) * b.stride + done), depth - done) : Vec{};
            transpose(square);
            float *target = panels + packed_index(k, j, panel_depth);
            for (int i = 0; i < lanes; ++i) store(target + i * kPanel, square[i]);
        });
}

void pack_and_multiply(Operand a, Operand b, Result c, int rows, int columns, int depth, Terms terms, float *room) {
    float *panels = room + left_floats(kMostRows, kPieceTerms);
    const int64_t piece = even_part(depth, divide_up(terms.count(depth), kPieceTerms), kLineFloats * terms.width());
    for (int64_t k = 0; k < depth; k += piece, c.add = true) {
        const int values = int(lesser(piece, depth - k)), count = int(terms.count(values));
        pack_right(b.from(0, k), columns, values, terms, panels, count);
        const Operand part = a.from(0, k);
        const auto in_place = columns <= kPanel ? left_in_place(part, values, terms) : std::nullopt;  // used once
        multiply(in_place ? *in_place : pack_left(part, rows, values, terms, room), Right::packed(panels, count), c,
                 rows, columns, count, terms);
    }
}

Blocks::Blocks(int rows, int columns, int64_t wanted) : rows_(rows), columns_(columns) {
    const int64_t least_down = divide_up(rows, kMostRows);
    width_ = even_part(columns, greater(divide_up(columns, kMostColumns), divide_up(wanted, least_down)), kPanel);
    across_ = divide_up(columns, width_);
    height_ = even_part(rows, greater(least_down, lesser(divide_up(wanted, across_), divide_up(rows, kLeastRows))), 1);
    down_ = divide_up(rows, height_);
}

}  // namespace gm::cpu::GM_VECTORS
