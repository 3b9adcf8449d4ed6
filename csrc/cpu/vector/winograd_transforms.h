// Takes squares of pixels, and filters, to the points at which Winograd's method multiplies them, and back.
#pragma once

#include "cpu/vector/multiply.h"

namespace gm::cpu::GM_VECTORS::winograd {

constexpr int kMostTaps = 5 * 5, kMostOutputs = 5 * 5, kMostPoints = 9 * 9;

// A square of an image. Its corner may lie outside; `rows` and `columns` have a bit for each that lies inside.
struct Square {
    View corner;
    int64_t line;
    int channels;
    unsigned rows, columns;
};

// Matrices of terms, one for each point.
struct Points {
    float *data;
    int64_t row, stride;

    float *point(int64_t p) const { return data + p * stride; }
    Points from(int64_t i, int64_t j = 0) const { return {data + i * row + j, row, stride}; }
};

struct Transforms {
    int outputs, inputs, points;  // along one axis
    Terms terms;

    // These fill one row of `to`. A paired term is of two neighbouring channels, or of one in both the squares.
    using ToPoints = void (*)(const Square &square, const Square *partner, Points to);
    ToPoints inputs_to_points, outputs_to_points;
    // From a panel for each tap to a panel for each point of one line of points. `from.row` is also that of `to`.
    void (*weights_to_points)(Points from, int depth, int columns, int line, Points to);

    // These read one row of `from`. The first fills a row of `to` for each pixel, and the second one for each tap.
    void (*outputs_from_points)(Points from, int columns, Result to);
    void (*weights_from_points)(Points from, int columns, Result to);
};

Transforms transforms_for(int taps, int outputs, Terms terms);

}  // namespace gm::cpu::GM_VECTORS::winograd
