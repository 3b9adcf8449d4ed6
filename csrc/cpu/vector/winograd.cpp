// 3x3 and 5x5 convolutions with a quarter and a sixth of the multiplications. The output is cut into squares of
// 4x4 pixels. A chunk of squares is transformed, multiplied by the transformed weights at each point, and
// transformed back.
#include "cpu/vector/kernels.h"
#include "cpu/vector/multiply.h"
#include "cpu/vector/partial_sums.h"
#include "cpu/vector/winograd_transforms.h"

namespace gm::cpu::GM_VECTORS::winograd {
namespace {

// A chunk should fit in a core's own cache, but must be large enough to pay for reading the weights.
constexpr int64_t kChunkFloats = 48 << 10;
constexpr int kLeastSquares = 12, kMostSquares = 192;

// A tensor as the squares see it. Square (i, j) starts at the pixel (top + 4i, left + 4j).
struct Images {
    gm_tensor tensor;
    int height, width, channels, top, left;
};

// Transformed squares: [point][square][channel].
struct Points {
    float *data;
    int64_t row, stride;

    float *point(int64_t p) const { return data + p * stride; }
};

template <int kTaps> class Winograd : public Kernel {
protected:
    static constexpr int kSide = kOutputs + kTaps - 1, kPoints = kSide * kSide;

    Winograd(const gm_conv &args, const Images &in, const Images &out, const Teams &teams)
        : Kernel("winograd"),
          a(args),
          in(in),
          out(out),
          across(int(divide_up(out.width, kOutputs))),
          per_case(across * int(divide_up(out.height, kOutputs))),
          weight_stride(skewed(packed_floats(in.channels, out.channels))) {
        const int64_t fitting = teams.threads * kChunkFloats / (kPoints * (int64_t(in.channels) + out.channels));
        const int64_t paying = int64_t(in.channels) * out.channels / 256;
        const int64_t wanted = lesser<int64_t>(greater<int64_t>(greater(fitting, paying), kLeastSquares), kMostSquares);
        max_squares = int(lesser(round_up(wanted, kBlockRows), int64_t(teams.max_cases) * per_case));
        scratch_bytes = kPoints * (stride_of(in) + stride_of(out)) * int64_t(sizeof(float));
    }

    int64_t stride_of(const Images &images) const { return skewed(max_squares * skewed(images.channels)); }

    // Calls body(first square, count, room for the input's points, room for the output's).
    template <class Body> void each_chunk(const Work &work, const Body &body) const {
        float *room = reinterpret_cast<float *>(work.scratch);
        const Points in_points{room, skewed(in.channels), stride_of(in)};
        const Points out_points{in_points.point(kPoints), skewed(out.channels), stride_of(out)};
        const int64_t all = int64_t(work.cases) * per_case;
        const int64_t size = lesser<int64_t>(max_squares, round_up(divide_up(all, divide_up(all, max_squares)), 2));
        for (int64_t first = 0; first < all; first += size)
            body(first, int(lesser(size, all - first)), in_points, out_points);
    }

    // The index of a square's corner, which may lie outside the image, and a bit for each row and column inside.
    struct Square {
        int64_t corner;
        unsigned rows, columns;
        bool whole;

        GM_INLINE bool holds(int y, int x) const { return (rows >> y & 1 ? columns : 0) >> x & 1; }
    };

    static unsigned bits_inside(int origin, int side, int extent) {
        const int begin = greater(-origin, 0), end = lesser(side, extent - origin);
        return begin < end ? (1u << end) - (1u << begin) : 0;
    }

    Square locate(const Images &images, int64_t index, int side) const {
        const int within = int(index % per_case);
        const int y = images.top + within / across * kOutputs, x = images.left + within % across * kOutputs;
        const unsigned rows = bits_inside(y, side, images.height), columns = bits_inside(x, side, images.width);
        return {index / per_case * images.tensor.size + (int64_t(y) * images.width + x) * images.channels, rows,
                columns, (rows & columns) == (1u << side) - 1};
    }

    // Calls body(data, channel, lanes, whether the square is whole) for each vector of channels. It is compiled
    // apart for the usual cases, in which all but the channel are constants.
    template <class Body>
    static GM_INLINE void each_vector_of(View view, const Square &square, int64_t channels, const Body &body) {
        const int64_t full = channels / kLanes * kLanes;
        typed(view, [&](auto data) GM_LAMBDA {
            if (square.whole)
                for (int64_t c = 0; c < full; c += kLanes) body(data, c, kLanes, true);
            else
                for (int64_t c = 0; c < full; c += kLanes) body(data, c, kLanes, false);
        });
        if (full < channels) body(view, full, channels - full, false);
    }

    template <Factor kFactor>
    void transform(const Work &work, const Images &images, int64_t first, int count, const Points points) const {
        using T = Transform<kTaps, kFactor>;
        parallel_for(count, [&](int64_t i, int) {
            const Square square = locate(images, first + i, T::kColumns);
            const int64_t channels = images.channels, line = images.width * channels, stride = points.stride;
            float *target = points.data + i * points.row;
            each_vector_of(work(images.tensor), square, channels,
                           [&](auto data, int64_t c, int64_t lanes, bool whole) GM_LAMBDA {
                               const auto read = [&](int y, int x) GM_LAMBDA {
                                   return whole || square.holds(y, x)
                                              ? load(data + (square.corner + c + y * line + x * channels), lanes)
                                              : Vec{};
                               };
                               T::to_points(read, target + c, stride);
                           });
        });
    }

    const gm_conv a;
    const Images in, out;
    const int across, per_case;
    const int64_t weight_stride;
    int max_squares;
};

Images input_of(const gm_conv &a) {
    return {a.x, a.rows.extent, a.columns.extent, a.channels, a.rows.start, a.columns.start};
}

Images output_of(const gm_conv &a) { return {a.y, a.rows.count, a.columns.count, a.filters, 0, 0}; }

// The forward pass; or, `backward`, the input's gradient: dy convolved with the weights turned half round.
template <int kTaps> class Convolve final : public Winograd<kTaps> {
    using Base = Winograd<kTaps>;
    using Base::a, Base::in, Base::out, Base::kPoints, Base::weight_stride;

public:
    Convolve(const gm_conv &args, const Images &from, const Images &to, bool backward, const Teams &teams)
        : Base(args, from, to, teams), backward(backward) {
        this->kept_bytes = kPoints * weight_stride * int64_t(sizeof(float));
    }

    void begin(const Work &work) override {
        const int64_t blocks = divide_up(in.channels, kLanes);
        parallel_for(divide_up(out.channels, kPanel) * blocks, [&](int64_t i, int) {
            const int first = int(i / blocks) * kPanel;
            for (int j = first; j < lesser(first + kPanel, out.channels); j += kLanes)
                transform_weights(work, int(i % blocks) * kLanes, j);
        });
    }

    void run(const Work &work) override {
        const float *weights = reinterpret_cast<float *>(work.kept);
        this->each_chunk(work, [&](int64_t first, int count, const Points &inputs, const Points &products) {
            this->template transform<kB>(work, in, first, count, inputs);
            parallel_for(kPoints, [&](int64_t p, int) {
                multiply({inputs.point(p), inputs.row, 1}, Right::packed(weights + p * weight_stride, in.channels),
                         {products.point(p), products.row}, count, int(round_up(out.channels, kLanes)), in.channels);
            });
            parallel_for(count, [&](int64_t i, int) {
                finish(work, first + i, products.data + i * products.row, products.stride);
            });
        });
    }

private:
    // A square of kLanes input channels from k and kLanes output channels from j.
    void transform_weights(const Work &work, int k, int j) const {
        constexpr int kAllTaps = kTaps * kTaps;
        const int filter = backward ? k : j, channel = backward ? j : k;
        const View w = work(a.w);
        Vec taps[kAllTaps][kLanes];
        for (int tap = 0; tap < kAllTaps; ++tap) {
            Vec(&square)[kLanes] = taps[backward ? kAllTaps - 1 - tap : tap];
            for (int i = 0; i < kLanes; ++i)
                square[i] = filter + i < a.filters
                                ? load(w + (((filter + i) * int64_t(kAllTaps) + tap) * a.channels + channel),
                                       a.channels - channel)
                                : Vec{};
            if (!backward) transpose(square);
        }
        float *weights = reinterpret_cast<float *>(work.kept);
        for (int i = 0; i < lesser(kLanes, in.channels - k); ++i) {
            float *points = weights + packed_index(k + i, j, in.channels);
            // The points are more streams than the processor follows by itself.
            for (int p = 0; p < kPoints; ++p) __builtin_prefetch(points + p * weight_stride + 2 * kPanel, 1, 2);
            Transform<kTaps, kG>::to_points([&](int y, int x) GM_LAMBDA { return taps[y * kTaps + x][i]; }, points,
                                            weight_stride);
        }
    }

    void finish(const Work &work, int64_t index, const float *products, int64_t stride) const {
        const auto square = this->locate(out, index, kOutputs);
        const int64_t channels = out.channels, line = out.width * channels;
        const float *bias = work(a.bias).template as<float>();
        const Vec least = broadcast(a.relu ? 0 : -INFINITY);
        Base::each_vector_of(work(out.tensor), square, channels,
                             [&](auto data, int64_t c, int64_t lanes, bool whole) GM_LAMBDA {
                                 const Vec shift = bias ? load(bias + c, lanes) : Vec{};
                                 const auto write = [&](int y, int x, Vec v) GM_LAMBDA {
                                     if (whole || square.holds(y, x))
                                         store(data + (square.corner + c + y * line + x * channels),
                                               least > v + shift ? least : v + shift, lanes);
                                 };
                                 Transform<kTaps, kA>::from_points(
                                     [&](int p) GM_LAMBDA { return load(products + p * stride + c); }, write);
                             });
    }

    const bool backward;
};

// The forward formula's own derivative: dw = G'[sum over squares of (A dy) * (B d)].
template <int kTaps> class WeightGradient final : public Winograd<kTaps> {
    using Base = Winograd<kTaps>;
    using Base::a, Base::in, Base::out, Base::kPoints;

public:
    WeightGradient(const gm_conv &args, const Teams &teams)
        : Base(args, input_of(args), output_of(args), teams),
          shares(teams.count),
          row(round_up(a.channels, kLanes)),
          stride(skewed(row * a.filters)) {
        this->kept_bytes = teams.count * kPoints * stride * int64_t(sizeof(float));
    }

    void begin(const Work &) override { shares.reset(); }

    void run(const Work &work) override {
        float *sums = reinterpret_cast<float *>(work.kept) + work.team * kPoints * stride;
        this->each_chunk(work, [&](int64_t first, int count, const Points &x, const Points &dy) {
            const bool begun = shares.join(work.team);
            this->template transform<kB>(work, in, first, count, x);
            this->template transform<kA>(work, out, first, count, dy);
            parallel_for(kPoints, [&](int64_t p, int) {
                multiply({dy.point(p), 1, dy.row}, Right::rows(x.point(p), x.row), {sums + p * stride, row, begun},
                         a.filters, int(row), count);
            });
        });
    }

    void end(const Work &work) override {
        parallel_for(a.filters, [&](int64_t filter, int) {
            const float *sums = reinterpret_cast<float *>(work.kept) + filter * row;
            float *dw = work(a.w).template as<float>() + filter * kTaps * kTaps * a.channels;
            for (int c = 0; c < a.channels; c += kLanes)
                Transform<kTaps, kG>::from_points(
                    [&](int p) GM_LAMBDA { return shares.total(sums + p * stride + c, kPoints * stride, kLanes); },
                    [&](int y, int x, Vec v)
                        GM_LAMBDA { store(dw + (y * kTaps + x) * a.channels + c, v, a.channels - c); });
        });
    }

private:
    Shares shares;
    const int64_t row, stride;
};

template <int kTaps> KernelPtr make(int kind, const gm_conv &a, const Teams &teams) {
    if (kind == GM_OP_CONV_GRAD_WEIGHTS) return std::make_unique<WeightGradient<kTaps>>(a, teams);
    Images x = input_of(a), y = output_of(a);
    if (kind == GM_OP_CONV) return std::make_unique<Convolve<kTaps>>(a, x, y, false, teams);
    y.top = 1 - kTaps - std::exchange(x.top, 0);
    y.left = 1 - kTaps - std::exchange(x.left, 0);
    return std::make_unique<Convolve<kTaps>>(a, y, x, true, teams);
}

}  // namespace
}  // namespace gm::cpu::GM_VECTORS::winograd

namespace gm::cpu::GM_VECTORS {

KernelPtr make_winograd(int kind, const gm_conv &a, const Teams &teams) {
    return a.rows.size == 3 ? winograd::make<3>(kind, a, teams) : winograd::make<5>(kind, a, teams);
}

}  // namespace gm::cpu::GM_VECTORS
