// Sums down the columns of a tensor whose rows are `width` values long: for bias gradients and batch norm.
#pragma once

#include "cpu/vector/vec.h"

namespace gm::cpu::GM_VECTORS {

// Short runs of rows are summed in fp32 and added to each thread's totals in fp64.
template <int kSums> class ColumnSums : public Kernel {
public:
    void begin(const Work &work) override { memset(work.kept, 0, kept_bytes); }

protected:
    ColumnSums(int64_t width, const Teams &teams)
        : Kernel("vector"), width(width), row(round_up(width, kLineFloats)), threads(teams.count * teams.threads) {
        kept_bytes = threads * kSums * row * int64_t(sizeof(double));
    }

    using Doubles = double __attribute__((vector_size(8 * kLanes)));

    // A vector of columns in a run of rows.
    struct Run {
        int64_t first, end, step;  // the index of its first value, that past its last row, and from row to row
        int64_t rows, column, lanes;
        int64_t ahead;  // from a value to its like in the next run
        double *totals;
        int64_t totals_step;

        // The processor does not foresee a walk down the columns, so the next run is asked for meanwhile.
        GM_INLINE Vec read(View tensor, int64_t i) const {
            __builtin_prefetch((tensor + (i + ahead)).data, 0, 2);
            return load(tensor + i, lanes);
        }

        GM_INLINE void add(int sum, const Doubles &values) const {
            Doubles total;
            memcpy(&total, totals + sum * totals_step, sizeof total);
            total += values;
            memcpy(totals + sum * totals_step, &total, sizeof total);
        }
        GM_INLINE void add(int sum, Vec values) const { add(sum, __builtin_convertvector(values, Doubles)); }
    };

    // Calls body(run) for each.
    template <class Body> void each_run(const Work &work, int64_t values, const Body &body) const {
        parallel_ranges(values / width, divide_up(kLeastValues, width), [&](int64_t begin, int64_t end, int worker) {
            const Body local = body;  // copies that no store can alias
            const int64_t step = width, totals_step = row, run_rows = greater<int64_t>(kRunFloats / step, 16);
            double *totals = reinterpret_cast<double *>(work.kept) + (work.team + worker) * kSums * row;
            for (int64_t first = begin; first < end; first += run_rows) {
                const int64_t rows = lesser(run_rows, end - first);
                each_vector(step, [&](int64_t c, int64_t lanes) GM_LAMBDA {
                    local(Run{first * step + c, (first + rows) * step, step, rows, c, lanes, run_rows * step,
                              totals + c, totals_step});
                });
            }
        });
    }

    double total(const Work &work, int sum, int64_t column) const {
        double result = 0;
        for (int thread = 0; thread < threads; ++thread)
            result += reinterpret_cast<double *>(work.kept)[(thread * kSums + sum) * row + column];
        return result;
    }

    const int64_t width, row;

private:
    static constexpr int64_t kRunFloats = 2048;  // a run is read once for each vector of columns, from the cache
    const int threads;
};

}  // namespace gm::cpu::GM_VECTORS
