#include "cpu/vector/winograd_transforms.h"

#include "cpu/vector/winograd_matrices.h"

namespace gm::cpu::GM_VECTORS::winograd {
namespace {

// The halves of paired terms, which are transformed side by side in fp32.
struct Both {
    Vec low, high;
};

GM_INLINE Both operator+(Both a, Both b) { return {a.low + b.low, a.high + b.high}; }
GM_INLINE Both operator-(Both a, Both b) { return {a.low - b.low, a.high - b.high}; }
GM_INLINE Both operator*(float a, Both b) { return {a * b.low, a * b.high}; }

template <bool kPaired> GM_INLINE auto values_of(Vec terms) {
    if constexpr (kPaired) return Both{Vec(Words(terms) << 16), Vec(Words(terms) & 0xffff0000)};
    else return terms;
}

GM_INLINE Vec terms_of(Vec values) { return values; }
[[maybe_unused]] GM_INLINE Vec terms_of(Both values) { return pair_up(values.low, values.high); }

template <bool kPaired> using Values = decltype(values_of<kPaired>(Vec{}));

// A row of a square.
struct Row {
    int64_t start;
    unsigned inside;

    GM_INLINE Row(const Square &square, int y)
        : start(y * square.line), inside(square.rows >> y & 1 ? square.columns : 0) {}
    GM_INLINE bool holds(int x) const { return inside >> x & 1; }
};

template <class S, Factor kFactor, bool kPaired> void to_points(const Square &given, const Square *partner, Points to) {
    using T = Transform<S, kFactor>;
    const Square square = given, other = partner ? *partner : given;
    const int64_t channels = square.channels, step = kPaired && !partner ? 2 * kLanes : kLanes;
    const bool whole = (square.rows & square.columns) == (1u << T::kColumns) - 1;
    for (int64_t c = 0; c < channels; c += step, to.data += kLanes) {
        Values<kPaired> half[T::kPoints][T::kColumns];
        const auto along_rows = [&](const auto &read) GM_LAMBDA {
            for (int y = 0; y < T::kColumns; ++y) {
                const Row row(square, y), other_row(other, y);
                T::apply([&](int x) GM_LAMBDA { return read(row, other_row, x, row.start + x * channels + c); },
                         [&](int j, auto v) GM_LAMBDA { half[j][y] = v; });
            }
        };
        const auto of_one_square = [&](const auto &read) GM_LAMBDA {
            if (whole && !kPaired)
                return along_rows([&](Row, Row, int, int64_t i) GM_LAMBDA { return values_of<kPaired>(read(i)); });
            along_rows([&](Row row, Row, int x, int64_t i)
                           GM_LAMBDA { return values_of<kPaired>(row.holds(x) ? read(i) : Vec{}); });
        };
        const View halves{square.corner.data, GM_BF16};
        const int64_t left = channels - c;
        if constexpr (kPaired) {
            const View other_halves{other.corner.data, GM_BF16};
            const auto of_two_squares = [&](int64_t lanes) GM_LAMBDA {
                along_rows([&](Row row, Row other_row, int x, int64_t i) GM_LAMBDA {
                    return Both{row.holds(x) ? load(halves + i, lanes) : Vec{},
                                other_row.holds(x) ? load(other_halves + i, lanes) : Vec{}};
                });
            };
            const auto of_neighbours = [&](int64_t values) GM_LAMBDA {
                of_one_square([&](int64_t i) GM_LAMBDA { return load_pairs(halves + i, values); });
            };
            if (partner && left >= step) of_two_squares(kLanes);
            else if (partner) of_two_squares(left);
            else if (left >= step) of_neighbours(2 * kLanes);
            else of_neighbours(left);
        } else {
            if (left < step) of_one_square([&](int64_t i) GM_LAMBDA { return load(square.corner + i, left); });
            else if (square.corner.half()) of_one_square([&](int64_t i) GM_LAMBDA { return load(halves + i); });
            else of_one_square([&](int64_t i) GM_LAMBDA { return load(square.corner.as<float>() + i); });
        }
        float *line = to.data;
        for (int j = 0; j < T::kPoints; ++j, line += T::kPoints * to.stride)
            T::apply([&](int y) GM_LAMBDA { return half[j][y]; },
                     [&](int i, auto v) GM_LAMBDA { store(line + i * to.stride, terms_of(v)); });
    }
}

template <class S, bool kPaired> void weights_to_points(Points from, int depth, int columns, int line, Points to) {
    using T = Transform<S, kG>;
    float factors[S::kTaps];
    memcpy(factors, T::m.at[line], sizeof factors);
    for (int64_t k = 0; k < depth; ++k)
        for (int64_t i = k * from.row; i < k * from.row + columns; i += kLanes) {
            const auto along_row = [&](int y) GM_LAMBDA {
                Values<kPaired> sum{};
                GM_UNROLL
                for (int x = 0; x < S::kTaps; ++x)
                    sum = sum + factors[x] * values_of<kPaired>(load(from.point(y * S::kTaps + x) + i));
                return sum;
            };
            T::apply(along_row, [&](int p, auto v) GM_LAMBDA { store(to.point(p) + i, terms_of(v)); });
        }
}

template <class S, Factor kFactor> void from_points(Points from, int columns, Result to) {
    using T = Transform<S, kFactor>;
    for (int c = 0; c < columns; c += kLanes) {
        Vec half[T::kColumns][T::kPoints];
        const float *line = from.data + c;
        for (int j = 0; j < T::kPoints; ++j, line += T::kPoints * from.stride)
            T::apply_transposed([&](int i) GM_LAMBDA { return load(line + i * from.stride); },
                                [&](int y, Vec v) GM_LAMBDA { half[y][j] = v; });
        const int lanes = kFactor == kG ? columns - c : kLanes;
        for (int y = 0; y < T::kColumns; ++y)
            T::apply_transposed([&](int j) GM_LAMBDA { return half[y][j]; },
                                [&](int x, Vec v) GM_LAMBDA {
                                    float *p = to.data + (y * T::kColumns + x) * to.row + c;
                                    store(p, kFactor == kG && to.add ? v + load(p, lanes) : v, lanes);
                                });
    }
}

template <int kTaps, int kOutputs, bool kPaired> Transforms transforms(Terms terms) {
    using S = Scheme<kTaps, kOutputs, kPaired && (kOutputs > 2)>;
    return {kOutputs,
            S::kInputs,
            S::kPoints,
            terms,
            to_points<S, kB, kPaired>,
            to_points<S, kA, kPaired>,
            weights_to_points<S, kPaired>,
            from_points<S, kA>,
            from_points<S, kG>};
}

template <int kTaps, int kOutputs> Transforms in_terms(Terms terms) {
    return terms.paired() ? transforms<kTaps, kOutputs, kHasPairs>(terms) : transforms<kTaps, kOutputs, false>(terms);
}

}  // namespace

Transforms transforms_for(int taps, int outputs, Terms terms) {
    if (taps == 5) return in_terms<5, 4>(terms);
    return outputs == 2 ? in_terms<3, 2>(terms) : outputs == 4 ? in_terms<3, 4>(terms) : in_terms<3, 5>(terms);
}

}  // namespace gm::cpu::GM_VECTORS::winograd
