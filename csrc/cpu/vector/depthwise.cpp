// Convolutions with one filter for each channel, a vector of channels at a time. Weights are held as [tap][channel].
#include "cpu/vector/kernels.h"
#include "ops/conv.h"

namespace gm::cpu::GM_VECTORS {
namespace {

class Depthwise : public Kernel {
protected:
    explicit Depthwise(const gm_conv &args)
        : Kernel("depthwise"), a(args), taps(a.rows.size * a.columns.size), row(round_up(a.channels, kLineFloats)) {}

    // Calls body(index in y, channel, lanes, each_tap) for every vector of one case's output.
    // each_tap(visit) calls visit(index in x, index in the weights) for the taps inside the image.
    template <class Body> GM_INLINE void each_output(const Body &body) const {
        const gm_windows down = a.rows, across = a.columns;
        const int64_t channels = a.channels, tap_row = row;
        const int64_t x_down = down.dilation * across.extent * channels, x_across = across.dilation * channels;
        for (int oy = 0; oy < down.count; ++oy)
            for (int ox = 0; ox < across.count; ++ox) {
                const Span ys = window_taps(down, oy), xs = window_taps(across, ox);
                const int64_t corner =
                    (int64_t(window_origin(down, oy)) * across.extent + window_origin(across, ox)) * channels;
                each_vector(channels, [&](int64_t c, int64_t lanes) GM_LAMBDA {
                    body((oy * across.count + ox) * channels + c, c, lanes, [&](const auto &visit) GM_LAMBDA {
                        for (int64_t ky = ys.begin; ky < ys.end; ++ky)
                            for (int64_t kx = xs.begin; kx < xs.end; ++kx)
                                visit(corner + ky * x_down + kx * x_across + c, (ky * across.size + kx) * tap_row + c);
                    });
                });
            }
    }

    static float *kept(const Work &work) { return reinterpret_cast<float *>(work.kept); }

    const gm_conv a;
    const int64_t taps, row;
};

class WithWeights : public Depthwise {
public:
    explicit WithWeights(const gm_conv &args) : Depthwise(args) { kept_bytes = taps * row * int64_t(sizeof(float)); }

    void begin(const Work &work) override {
        const View w = work(a.w);
        for (int64_t i = 0; i < a.w.size; ++i) kept(work)[i % taps * row + i / taps] = w[i];
    }
};

class Forward final : public WithWeights {
public:
    using WithWeights::WithWeights;

    void run(const Work &work) override {
        const float *w = kept(work), *bias = work(a.bias).as<float>();
        const bool shared_bias = a.bias.size == a.filters, relu = a.relu;
        parallel_for(work.cases, [&](int64_t n, int) {
            const View y = work(a.y) + n * a.y.size;
            typed(work(a.x) + n * a.x.size, [&](auto x) {
                each_output([&](int64_t j, int64_t c, int64_t lanes, const auto &each_tap) GM_LAMBDA {
                    Vec sum = bias ? load(bias + (shared_bias ? c : j), lanes) : Vec{};
                    each_tap([&](int64_t i, int64_t k) GM_LAMBDA { sum += load(x + i, lanes) * load(w + k, lanes); });
                    store(y + j, relu ? rectify(sum) : sum, lanes);
                });
            });
        });
    }
};

class InputGradient final : public WithWeights {
public:
    InputGradient(const gm_conv &args, const Teams &teams) : WithWeights(args) {
        if (a.x.type == GM_BF16) scratch_bytes = teams.threads * a.x.size * int64_t(sizeof(float));
    }

    void run(const Work &work) override {
        const float *w = kept(work);
        parallel_for(work.cases, [&](int64_t n, int worker) {
            const View dx = work(a.x) + n * a.x.size, dy = work(a.y) + n * a.y.size;
            float *sums = dx.half() ? reinterpret_cast<float *>(work.scratch) + worker * a.x.size : dx.as<float>();
            std::fill_n(sums, a.x.size, 0.0f);
            each_output([&](int64_t j, int64_t, int64_t lanes, const auto &each_tap) GM_LAMBDA {
                const Vec g = load(dy + j, lanes);
                each_tap([&](int64_t i, int64_t k)
                             GM_LAMBDA { store(sums + i, load(sums + i, lanes) + g * load(w + k, lanes), lanes); });
            });
            if (dx.half()) copy(dx, sums, a.x.size);
        });
    }
};

// Each thread has sums of its own.
class WeightGradient final : public Depthwise {
public:
    WeightGradient(const gm_conv &args, const Teams &teams) : Depthwise(args), threads(teams.count * teams.threads) {
        kept_bytes = threads * taps * row * int64_t(sizeof(float));
    }

    void begin(const Work &work) override { memset(work.kept, 0, kept_bytes); }

    void run(const Work &work) override {
        parallel_ranges(work.cases, 1, [&](int64_t begin, int64_t end, int worker) {
            for (int64_t n = begin; n < end; ++n) add_case(work, n, kept(work) + (work.team + worker) * taps * row);
        });
    }

    void end(const Work &work) override {
        for (int64_t i = 0; i < a.w.size; ++i) {
            float sum = 0;
            for (int thread = 0; thread < threads; ++thread)
                sum += kept(work)[(thread * taps + i % taps) * row + i / taps];
            work(a.w).set(i, sum);
        }
    }

private:
    void add_case(const Work &work, int64_t n, float *sums) const {
        const View dy = work(a.y) + n * a.y.size;
        typed(work(a.x) + n * a.x.size, [&](auto x) {
            each_output([&](int64_t j, int64_t, int64_t lanes, const auto &each_tap) GM_LAMBDA {
                const Vec g = load(dy + j, lanes);
                each_tap([&](int64_t i, int64_t k)
                             GM_LAMBDA { store(sums + k, load(sums + k) + g * load(x + i, lanes)); });
            });
        });
    }

    const int threads;
};

}  // namespace

KernelPtr make_depthwise(int kind, const gm_conv &a, const Teams &teams) {
    if (a.local || a.groups == 1 || a.groups != a.channels || a.groups != a.filters) return nullptr;
    if (kind == GM_OP_CONV) return std::make_unique<Forward>(a);
    if (kind == GM_OP_CONV_GRAD_INPUT) return std::make_unique<InputGradient>(a, teams);
    return std::make_unique<WeightGradient>(a, teams);
}

}  // namespace gm::cpu::GM_VECTORS
