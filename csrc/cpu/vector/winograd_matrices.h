// Winograd's minimal filtering (Lavin and Gray, 2016), which gives M outputs of a filter with R taps from as few as
// M + R - 1 products:  y = A'[(G g) * (B d)].  The matrices are built at compile time from Cook and Toom's
// interpolation, at infinity, at pairs of points p and -p, and at 0 if one more is needed.
#pragma once

#include <array>

#include "cpu/vector/vec.h"

namespace gm::cpu::GM_VECTORS::winograd {

enum Factor { kA, kG, kB };

// Real points magnify the factors' rounding errors 5 times or more in a square of 4 or 5 outputs, which only fp32 can
// afford. With `kImaginary` the last pair is i and -i. That takes one more product, and magnifies 1.5 to 2.5 times.
template <int kFilterTaps, int kSquareOutputs, bool kImaginary> struct Scheme {
    static constexpr int kTaps = kFilterTaps, kOutputs = kSquareOutputs, kInputs = kOutputs + kTaps - 1;
    static constexpr int kPairs = (kInputs - 1) / 2, kPoints = kInputs + kImaginary;
    static constexpr bool kHasZero = kInputs % 2 == 0, kHasImaginary = kImaginary;

    // The sizes of the pairs that magnify least.
    static constexpr std::array<double, 3> sizes() {
        if (kTaps == 5) return kImaginary ? std::array{0.75, 1.5, 1.0} : std::array{1.0, 0.5, 2.0};
        if (kOutputs == 5) return kImaginary ? std::array{0.5, 1.25, 1.0} : std::array{0.25, 0.875, 1.75};
        if (kOutputs == 4 && !kImaginary) return {0.6875, 1.5};
        return {1, 1};
    }
    static constexpr bool is_imaginary(int pair) { return kImaginary && pair + 1 == kPairs; }
    static constexpr double square(int pair) { return is_imaginary(pair) ? -1 : sizes()[pair] * sizes()[pair]; }
};

// A row for each product: the pairs, the imaginary pair's third, 0, and infinity.
template <class S, Factor kFactor> struct Matrix {
    static constexpr int kColumns = kFactor == kA ? S::kOutputs : kFactor == kG ? S::kTaps : S::kInputs;
    float at[S::kPoints][kColumns] = {};

    constexpr Matrix() {
        for (int j = 0; j < 2 * S::kPairs; ++j) {
            // Re(abc) is 4/3 of the sum of Re(aw) Re(bw) Re(cw) over the cube roots w of 1.
            const bool imaginary = S::is_imaginary(j / 2);
            const double size = imaginary ? 1.7320508075688772 : S::sizes()[j / 2];
            set_pair_row(j, j / 2, j % 2 ? -size : size, imaginary ? -1.0 / 3 : 1);
        }
        if (S::kHasImaginary) set_pair_row(2 * S::kPairs, S::kPairs - 1, 0, 8.0 / 3);
        const Polynomial all = roots_but(-1);
        for (int k = 0; k < kColumns; ++k) {
            const double constant = kFactor == kG ? 1 / all[0] : 1;
            if (S::kHasZero) at[S::kPoints - 2][k] = float(kFactor == kB ? all[k] : k ? 0 : constant);
            at[S::kPoints - 1][k] = float(kFactor == kB ? term(all, k - S::kHasZero) : k + 1 == kColumns);
        }
    }

private:
    using Polynomial = std::array<double, S::kInputs>;

    static constexpr double term(const Polynomial &p, int k) { return k < 0 ? 0 : p[k]; }

    // The polynomial whose roots are the other pairs.
    static constexpr Polynomial roots_but(int pair) {
        Polynomial p{1};
        for (int other = 0; other < S::kPairs; ++other)
            for (int k = S::kInputs - 1; k >= 0 && other != pair; --k) p[k] = term(p, k - 2) - S::square(other) * p[k];
        return p;
    }

    // Even powers of the point are those of its square, and odd ones have the factor `odd` besides.
    constexpr void set_pair_row(int j, int pair, double odd, double weight) {
        const double square = S::square(pair);
        const Polynomial others = roots_but(pair);
        double value = 2 * square, power = 1;
        for (int other = 0; other < S::kPairs; ++other) value *= other == pair ? 1 : square - S::square(other);
        for (int k = 0; k < kColumns; ++k) {
            const double even = S::kHasZero ? term(others, k - 2) : square * others[k];
            if (kFactor == kB) at[j][k] = float(even + odd * term(others, k - 1));
            else at[j][k] = float(power * (k % 2 ? odd : 1) * (kFactor == kG ? weight / value : 1));
            if (k % 2) power *= square;
        }
    }
};

// Along one axis. The loops unroll completely, so that zeros cost nothing. The rows of p and -p differ only in the
// signs of their odd columns, so each pair is computed as a sum and a difference.
template <class S, Factor kFactor> struct Transform {
    using M = Matrix<S, kFactor>;
    static constexpr int kPoints = S::kPoints, kColumns = M::kColumns, kMirrored = 2 * S::kPairs;
    static constexpr M m{};

    template <class Value> static GM_INLINE Value row_times(int j, const Value (&in)[kColumns], int first, int step) {
        Value sum{};
        GM_UNROLL
        for (int k = first; k < kColumns; k += step)
            if (m.at[j][k] != 0) sum = sum + m.at[j][k] * in[k];
        return sum;
    }

    // write(j, row j times the values read(k))
    template <class Read, class Write> static GM_INLINE void apply(const Read &read, const Write &write) {
        decltype(read(0)) in[kColumns];
        GM_UNROLL
        for (int k = 0; k < kColumns; ++k) in[k] = read(k);
        GM_UNROLL
        for (int j = 0; j < kMirrored; j += 2) {
            const auto even = row_times(j, in, 0, 2), odd = row_times(j, in, 1, 2);
            write(j, even + odd);
            write(j + 1, even - odd);
        }
        GM_UNROLL
        for (int j = kMirrored; j < kPoints; ++j) write(j, row_times(j, in, 0, 1));
    }

    // write(k, column k times the values read(j))
    template <class Read, class Write> static GM_INLINE void apply_transposed(const Read &read, const Write &write) {
        Vec in[kPoints];
        GM_UNROLL
        for (int j = 0; j < kPoints; ++j) in[j] = read(j);
        GM_UNROLL
        for (int k = 0; k < kColumns; ++k) {
            Vec sum{};
            GM_UNROLL
            for (int j = 0; j < kMirrored; j += 2) sum += m.at[j][k] * (k % 2 ? in[j] - in[j + 1] : in[j] + in[j + 1]);
            GM_UNROLL
            for (int j = kMirrored; j < kPoints; ++j)
                if (m.at[j][k] != 0) sum += m.at[j][k] * in[j];
            write(k, sum);
        }
    }
};

}  // namespace gm::cpu::GM_VECTORS::winograd
