#include "ops/batch_norm.h"

#include <numeric>
#include <vector>

#include "cpu/vector/activations.h"
#include "cpu/vector/column_sums.h"
#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// Each channel's numbers, worked out once a step. They are repeated for `pixels` pixels, and padded to whole vectors.
class Channels {
public:
    Channels(int64_t count, int64_t pixels)
        : period(count * pixels), row_(skewed(period)), values_(kFields * row_ + kLineFloats) {}

    struct Vectors {
        Vec mean, gain, shift, slope, offset;

        GM_INLINE Vec normalise(Vec x) const { return (x - mean) * gain + shift; }
    };

    struct Table {
        float *data;
        int64_t row;

        GM_INLINE Vectors operator[](int64_t c) const {
            const float *p = data + c;
            return {load(p), load(p + row), load(p + 2 * row), load(p + 3 * row), load(p + 4 * row)};
        }
    };

    // It begins on a cache line, so that no vector lies across two.
    Table table() { return {reinterpret_cast<float *>(round_up(int64_t(values_.data()), 4 * kLineFloats)), row_}; }

    // With `gradient`: dx = gain * dy - slope * (x - mean) - offset.
    void fill(const gm_batch_norm &a, const Work &work, bool gradient) {
        const bool summed = gradient && !a.fixed;
        float *data = table().data;
        for (int64_t c = 0; c < a.mean.size; ++c) {
            const Normaliser map(a, work, c);
            const float share = summed ? map.gain / values_per_channel(a, work) : 0;
            const float fields[kFields] = {map.mean, map.gain, map.shift,
                                           summed ? share * map.inverse_deviation * work(a.dscale)[c] : 0,
                                           summed ? share * work(a.dshift)[c] : 0};
            for (int64_t i = c; i < period; i += a.mean.size)
                for (int field = 0; field < kFields; ++field) data[field * row_ + i] = fields[field];
        }
    }

    const int64_t period;

private:
    static constexpr int kFields = 5;
    int64_t row_;
    std::vector<float> values_;
};

class MomentsKernel final : public ColumnSums<2> {
public:
    MomentsKernel(const gm_batch_norm &args, const Teams &teams) : ColumnSums(args.mean.size, teams), a(args) {}

    void run(const Work &work) override {
        const View x = work(a.x);
        typed_alike({x}, [&](auto known) {
            each_run(work, work.count(a.x), [=](const Run run) GM_LAMBDA {
                // Summed about the run's first value, so that fp32 keeps a small variance beside a large mean.
                const Vec pivot = load(known(x) + run.first, run.lanes);
                Vec sum{}, squares{};
                for (int64_t i = run.first; i < run.end; i += run.step) {
                    const Vec v = run.read(known(x), i) - pivot;
                    sum += v;
                    squares += v * v;
                }
                const Doubles centre = __builtin_convertvector(pivot, Doubles);
                const Doubles about = __builtin_convertvector(sum, Doubles), whole = about + double(run.rows) * centre;
                run.add(0, whole);
                run.add(1, __builtin_convertvector(squares, Doubles) + centre * (about + whole));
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

template <class Activation> class SumsKernel final : public ColumnSums<2> {
public:
    SumsKernel(const gm_batch_norm &args, const Teams &teams)
        : ColumnSums(args.mean.size, teams), a(args), channels(width, 1) {}

    void begin(const Work &work) override {
        ColumnSums::begin(work);
        channels.fill(a, work, false);
    }

    void run(const Work &work) override {
        const View x = work(a.x), dy = work(a.dy), y = work(a.y);
        const Channels::Table table = channels.table();
        const bool fixed = a.fixed;
        const Activation neuron = activation;
        typed_alike({x, dy, y}, [&](auto known) {
            each_run(work, work.count(a.x), [=](const Run run) GM_LAMBDA {
                const Channels::Vectors map = table[run.column];
                const Vec factor = fixed ? map.gain : broadcast(1);
                Vec weighted{}, plain{};
                for (int64_t i = run.first; i < run.end; i += run.step) {
                    const Vec v = run.read(known(x), i);
                    const Vec g = neuron.gradient(map.normalise(v), run.read(known(dy), i));
                    weighted += g * (v - map.mean);
                    plain += g;
                    if (y) store(known(y) + i, g * factor, run.lanes);
                }
                run.add(0, weighted);
                run.add(1, plain);
            });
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
    const Activation activation{};
    Channels channels;
};

// Few channels are taken several pixels at a time, which fill whole vectors and make a loop worth its start.
int64_t pixels_at_once(int64_t channels) {
    constexpr int64_t kLongRow = 256;
    if (channels >= kLongRow) return 1;
    return round_up(divide_up(kLongRow, channels), kLanes / std::gcd<int64_t>(channels, kLanes));
}

template <class Activation, bool kGradient> class MapKernel final : public Kernel {
public:
    explicit MapKernel(const gm_batch_norm &args)
        : Kernel("vector"), a(args), channels(args.mean.size, pixels_at_once(args.mean.size)) {}

    void begin(const Work &work) override { channels.fill(a, work, kGradient); }

    void run(const Work &work) override {
        const int64_t count = work.count(a.x), period = channels.period;
        const View x = work(a.x), y = work(a.y), other = work(kGradient ? a.dy : a.addend);
        const int64_t periods = divide_up(count, period);
        parallel_ranges(periods, divide_up(kLeastValues, period), [&](int64_t begin, int64_t end, int) {
            typed_alike({x, y, other}, [&](auto known) {
                map(known, x, y, other, begin * period, lesser(end * period, count));
            });
        });
    }

private:
    // `other` is dy, or else the addend.
    template <class Known>
    void map(Known known, View x, View y, View other, int64_t begin, int64_t end) {
        const Channels::Table table = channels.table();  // copies that no store can alias
        const int64_t period = channels.period;
        const Activation neuron = activation;
        for (int64_t first = begin; first < end; first += period)
            each_vector(lesser(period, end - first), [&](int64_t c, int64_t lanes) GM_LAMBDA {
                const Channels::Vectors map = table[c];
                const int64_t i = first + c;
                const Vec v = load(known(x) + i, lanes), normal = map.normalise(v);
                if constexpr (kGradient) {
                    const Vec g = neuron.gradient(normal, load(known(other) + i, lanes));
                    store(known(y) + i, map.gain * g - map.slope * (v - map.mean) - map.offset, lanes);
                } else {
                    const Vec sum = other ? normal + load(known(other) + i, lanes) : normal;
                    store(known(y) + i, neuron.value(sum), lanes);
                }
            });
    }

    const gm_batch_norm a;
    const Activation activation{};
    Channels channels;
};

}  // namespace

KernelPtr make_batch_norm(int kind, const gm_batch_norm &a, const Teams &teams) {
    if (kind == GM_OP_MOMENTS) return std::make_unique<MomentsKernel>(a, teams);
    if (kind == GM_OP_BATCH_NORM_GRAD) {
        if (a.relu) return std::make_unique<MapKernel<Relu, true>>(a);
        return std::make_unique<MapKernel<Identity, true>>(a);
    }
    const auto make = [&](auto neuron) -> KernelPtr {
        if (kind == GM_OP_BATCH_NORM_SUMS) return std::make_unique<SumsKernel<decltype(neuron)>>(a, teams);
        return std::make_unique<MapKernel<decltype(neuron), false>>(a);
    };
    return with_activation(a, given(a.y) ? a.y : a.dy, make);
}

}  // namespace gm::cpu::GM_VECTORS
