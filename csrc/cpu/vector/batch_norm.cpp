#include "ops/batch_norm.h"

#include <vector>

#include "cpu/vector/column_sums.h"
#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// Each channel's numbers, worked out once a step and padded to whole vectors.
class Channels {
public:
    explicit Channels(int64_t count) : row_(round_up(count, kLanes)), values_(kFields * row_) {}

    struct Vectors {
        Vec mean, gain, shift, slope, offset;

        GM_INLINE Vec normalise(Vec x) const { return (x - mean) * gain + shift; }
        GM_INLINE Vec gate(Vec x, Vec dy, bool relu) const { return relu ? (normalise(x) <= 0 ? Vec{} : dy) : dy; }
    };

    // With `gradient`: dx = gain * dy - slope * (x - mean) - offset.
    void fill(const gm_batch_norm &a, const Work &work, bool gradient) {
        const bool summed = gradient && !a.fixed;
        for (int64_t c = 0; c < a.mean.size; ++c) {
            const Normaliser map(a, work, c);
            const float share = summed ? map.gain / values_per_channel(a, work) : 0;
            const float fields[kFields] = {map.mean, map.gain, map.shift,
                                           summed ? share * map.inverse_deviation * work(a.dscale)[c] : 0,
                                           summed ? share * work(a.dshift)[c] : 0};
            for (int field = 0; field < kFields; ++field) values_[field * row_ + c] = fields[field];
        }
    }

    GM_INLINE Vectors operator[](int64_t c) const {
        const float *p = values_.data() + c;
        return {load(p), load(p + row_), load(p + 2 * row_), load(p + 3 * row_), load(p + 4 * row_)};
    }

private:
    static constexpr int kFields = 5;
    int64_t row_;
    std::vector<float> values_;
};

class MomentsKernel final : public ColumnSums<2> {
public:
    MomentsKernel(const gm_batch_norm &args, const Teams &teams) : ColumnSums(args.mean.size, teams), a(args) {}

    void run(const Work &work) override {
        typed(work(a.x), [&](auto x) {
            each_run(work, work.count(a.x),
                     [&](int64_t i, int64_t end, int64_t, int64_t lanes, double *totals) GM_LAMBDA {
                         // Summed about the run's first value, so that fp32 keeps a small variance beside a large mean.
                         const Vec pivot = load(x + i, lanes);
                         Vec sum{}, squares{};
                         double rows = 0;
                         for (; i < end; i += width, ++rows) {
                             const Vec v = load(x + i, lanes) - pivot;
                             sum += v;
                             squares += v * v;
                         }
                         for (int k = 0; k < kLanes; ++k) {
                             totals[k] += sum[k] + rows * pivot[k];
                             totals[row + k] += squares[k] + pivot[k] * (2.0 * sum[k] + rows * pivot[k]);
                         }
                     });
        });
    }

    void end(const Work &work) override {
        const double n = double(work.cases) * double(a.x.size / width);
        for (int64_t c = 0; c < width; ++c) {
            const double mean = total(work, 0, c) / n;
            work(a.mean).set(c, float(mean));
            work(a.variance).set(c, gm::rectify(float(total(work, 1, c) / n - mean * mean)));
        }
    }

private:
    const gm_batch_norm a;
};

class SumsKernel final : public ColumnSums<2> {
public:
    SumsKernel(const gm_batch_norm &args, const Teams &teams)
        : ColumnSums(args.mean.size, teams), a(args), channels(width) {}

    void begin(const Work &work) override {
        ColumnSums::begin(work);
        channels.fill(a, work, false);
    }

    void run(const Work &work) override {
        const View x = work(a.x), dy = work(a.dy);
        each_run(work, work.count(a.x),
                 [&](int64_t i, int64_t end, int64_t c, int64_t lanes, double *totals) GM_LAMBDA {
                     const Channels::Vectors map = channels[c];
                     Vec weighted{}, plain{};
                     for (; i < end; i += width) {
                         const Vec v = load(x + i, lanes), g = map.gate(v, load(dy + i, lanes), a.relu);
                         weighted += g * (v - map.mean);
                         plain += g;
                     }
                     add(totals, 0, weighted);
                     add(totals, 1, plain);
                 });
    }

    void end(const Work &work) override {
        for (int64_t c = 0; c < width; ++c) {
            work(a.dscale).set(c, float(total(work, 0, c)) * Normaliser(a, work, c).inverse_deviation);
            work(a.dshift).set(c, float(total(work, 1, c)));
        }
    }

private:
    const gm_batch_norm a;
    Channels channels;
};

template <bool kGradient> class MapKernel final : public Kernel {
public:
    explicit MapKernel(const gm_batch_norm &args) : Kernel("vector"), a(args), channels(args.mean.size) {}

    void begin(const Work &work) override { channels.fill(a, work, kGradient); }

    void run(const Work &work) override {
        parallel_ranges(work.count(a.x) / a.mean.size, divide_up(kLeastValues, a.mean.size),
                        [&](int64_t begin, int64_t end, int) {
                            const View x = work(a.x), y = work(a.y), dy = kGradient ? work(a.dy) : x;
                            const int64_t width = a.mean.size;
                            const bool relu = a.relu;
                            for (int64_t first = begin * width; first < end * width; first += width)
                                each_vector(width, [&](int64_t c, int64_t lanes) GM_LAMBDA {
                                    const Channels::Vectors map = channels[c];
                                    const Vec v = load(x + (first + c), lanes);
                                    Vec result = relu ? rectify(map.normalise(v)) : map.normalise(v);
                                    if (kGradient) {
                                        const Vec g = map.gate(v, load(dy + (first + c), lanes), relu);
                                        result = map.gain * g - map.slope * (v - map.mean) - map.offset;
                                    }
                                    store(y + (first + c), result, lanes);
                                });
                        });
    }

private:
    const gm_batch_norm a;
    Channels channels;
};

}  // namespace

KernelPtr make_batch_norm(int kind, const gm_batch_norm &a, const Teams &teams) {
    if (kind == GM_OP_MOMENTS) return std::make_unique<MomentsKernel>(a, teams);
    if (kind == GM_OP_BATCH_NORM_SUMS) return std::make_unique<SumsKernel>(a, teams);
    if (kind == GM_OP_BATCH_NORM) return std::make_unique<MapKernel<false>>(a);
    return std::make_unique<MapKernel<true>>(a);
}

}  // namespace gm::cpu::GM_VECTORS
