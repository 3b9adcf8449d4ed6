// Convolutions with one filter for each channel, a vector of channels at a time.
//
// A strip of a row's outputs sums in registers. Each pixel under it is read once for all the taps of a filter's row,
// straight from the image. Weights are held as [vector of channels][tap].
#include <algorithm>

#include "cpu/vector/kernels.h"
#include "ops/conv.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// Outputs in a strip: enough to keep the multipliers busy. A row takes whichever length overhangs it less.
constexpr int kShortStrip = 7, kLongStrip = 10;
// Channels that are taken down the image together, so that their weights and rows stay in the nearest cache.
constexpr int kBlockChannels = 128;

// Along one axis: output `first + i * step`, for i below `count`, reads `source + i * stride` for each tap.
struct Line {
    struct Tap {
        int64_t index, source;
    };
    int64_t first, step, count, stride;
    std::vector<Tap> taps;  // by rising source
};

std::vector<Line> forward_lines(const gm_windows &w) {
    Line line{0, 1, w.count, w.stride, {}};
    for (int64_t k = 0; k < w.size; ++k) line.taps.push_back({k, w.start + k * w.dilation});
    return {line};
}

// Inputs that lie a stride apart get their gradients through the same taps, from consecutive outputs.
std::vector<Line> backward_lines(const gm_windows &w) {
    std::vector<Line> lines;
    for (int64_t first = 0; first < lesser(w.stride, w.extent); ++first) {
        Line &line = lines.emplace_back(Line{first, w.stride, divide_up(w.extent - first, w.stride), 1, {}});
        for (int64_t k = w.size - 1; k >= 0; --k)
            if (const int64_t past = first - w.start - k * w.dilation; past % w.stride == 0)
                line.taps.push_back({k, past / w.stride});
    }
    return lines;
}

// The last vector ends at the last channel, and so may overlap the one before.
GM_INLINE int64_t first_channel(int64_t vector, int64_t channels) {
    return greater<int64_t>(lesser(vector * kLanes, channels - kLanes), 0);
}

// One row of a case's outputs, for some vectors of channels.
struct Row {
    View image, outputs;  // of the case
    float *weights;       // or the sums for their gradients
    const float *bias;
    bool shared_bias, relu;
    int64_t channels, height, width, output_width;  // the middle two are of the image
    int64_t filter_width, taps;
    const Line *down, *across;
    int64_t number, first_vector, end_vector;
};

// Takes kTaps neighbouring taps at a time, with a stride of kHop, on tensors of kType. kHop 0 takes any convolution.
template <bool kForWeights, int kTaps, int kHop, int kStrip, int kType> void filter_row(const Row &given) {
    constexpr int kApart = kHop ? kHop : 1, kPixels = (kStrip - 1) * kApart + kTaps;
    const Row r = given;  // a copy that no store can alias
    const View image{r.image.data, kHop ? kType : r.image.type}, outputs{r.outputs.data, kHop ? kType : r.outputs.type};
    const int64_t lanes = kHop ? kLanes : lesser<int64_t>(kLanes, r.channels);
    const Line &down = *r.down, &across = *r.across;
    const int64_t hop = kHop ? 1 : across.stride, pixel_step = hop * r.channels, step = across.step * r.channels;
    const int64_t tap_step = kTaps > 1 ? (across.taps[1].index - across.taps[0].index) * kLanes : 0;
    const Line::Tap *const taps = across.taps.data(), *const taps_end = taps + (kHop ? 1 : across.taps.size());
    const int64_t start = ((down.first + r.number * down.step) * r.output_width + across.first) * r.channels;

    const int64_t top = r.number * down.stride;
    const Line::Tap *upper = down.taps.data(), *lower = upper + down.taps.size();
    while (upper < lower && top + upper->source < 0) ++upper;
    while (upper < lower && top + lower[-1].source >= r.height) --lower;

    // A bit for each of the pixels from x on that lies in the image.
    const auto pixels_inside = [&](int64_t x) GM_LAMBDA {
        const auto before = [&](int64_t edge) {
            return (1u << lesser<int64_t>(divide_up(greater<int64_t>(edge - x, 0), hop), kPixels)) - 1;
        };
        return before(r.width) & ~before(0);
    };

    for (int64_t first = 0, count = across.count; first < count; first += kStrip) {
        const int64_t left = first * across.stride, wanted = count - first;
        const unsigned first_inside = kHop ? pixels_inside(left + taps->source) : 0;
        for (int64_t vector = r.first_vector; vector < r.end_vector; ++vector) {
            const int64_t c = first_channel(vector, r.channels), place = start + first * step + c;
            Vec strip[kStrip];
            GM_UNROLL
            for (int j = 0; j < kStrip; ++j)
                strip[j] = kForWeights && j < wanted ? load(outputs + (place + j * step), lanes) : Vec{};

            for (const Line::Tap *vertical = upper; vertical < lower; ++vertical)
                for (const Line::Tap *tap = taps; tap < taps_end; ++tap) {
                    float *w = r.weights + (vector * r.taps + vertical->index * r.filter_width + tap->index) * kLanes;
                    Vec weights[kTaps];
                    GM_UNROLL
                    for (int k = 0; k < kTaps; ++k) weights[k] = load(w + k * tap_step);
                    unsigned inside = kHop ? first_inside : pixels_inside(left + tap->source);
                    asm("" : "+r"(inside));  // or each test would be made beforehand, and take a place on the stack
                    View pixel = image + (((top + vertical->source) * r.width + left + tap->source) * r.channels + c);
#pragma GCC unroll 32
                    for (int i = 0; i < kPixels; ++i, pixel = pixel + pixel_step) {
                        if (__builtin_expect(!(inside >> i & 1), 0)) continue;
                        const Vec v = load(pixel, lanes);
                        GM_UNROLL
                        for (int k = 0; k < kTaps; ++k) {
                            const int j = (i - k) / kApart;
                            if (i < k || (i - k) % kApart || j >= kStrip) continue;
                            if (kForWeights) weights[k] += v * strip[j];
                            else strip[j] += v * weights[k];
                        }
                    }
                    GM_UNROLL
                    for (int k = 0; k < (kForWeights ? kTaps : 0); ++k) store(w + k * tap_step, weights[k]);
                }

            const float least = r.relu ? 0 : -INFINITY;
            GM_UNROLL
            for (int j = 0; j < (kForWeights ? 0 : kStrip); ++j) {
                if (j >= wanted) break;
                const int64_t i = place + j * step;
                const Vec sum = r.bias ? strip[j] + load(r.bias + (r.shared_bias ? c : i), lanes) : strip[j];
                store(outputs + i, at_least(least, sum), lanes);
            }
        }
    }
}

using RowFilter = void (*)(const Row &);

template <bool kForWeights, int kTaps, int kHop> RowFilter filter_of(int64_t count, bool half) {
    if (round_up(count, kLongStrip) <= round_up(count, kShortStrip))
        return half ? filter_row<kForWeights, kTaps, kHop, kLongStrip, GM_BF16>
                    : filter_row<kForWeights, kTaps, kHop, kLongStrip, GM_F32>;
    return half ? filter_row<kForWeights, kTaps, kHop, kShortStrip, GM_BF16>
                : filter_row<kForWeights, kTaps, kHop, kShortStrip, GM_F32>;
}

template <bool kForWeights> RowFilter choose_filter(const gm_conv &a, const Line &across) {
    const int64_t taps = across.taps.size();
    const bool neighbours = taps && across.taps.back().source - across.taps.front().source == taps - 1;
    if (neighbours && a.channels >= kLanes && a.x.type == a.y.type) {
        const bool half = a.x.type == GM_BF16;
        const auto is = [&](int64_t size, int64_t hop) { return taps == size && across.stride == hop; };
        if (is(3, 1)) return filter_of<kForWeights, 3, 1>(across.count, half);
        if (is(5, 1)) return filter_of<kForWeights, 5, 1>(across.count, half);
        if (is(7, 1)) return filter_of<kForWeights, 7, 1>(across.count, half);
        if (is(3, 2)) return filter_of<kForWeights, 3, 2>(across.count, half);
        if (is(5, 2)) return filter_of<kForWeights, 5, 2>(across.count, half);
        if constexpr (!kForWeights) {  // the input's gradient under a stride
            if (is(1, 1)) return filter_of<false, 1, 1>(across.count, half);
            if (is(2, 1)) return filter_of<false, 2, 1>(across.count, half);
        }
    }
    return filter_row<kForWeights, 1, 0, kShortStrip, GM_F32>;
}

class Depthwise : public Kernel {
protected:
    Depthwise(int kind, const gm_conv &args)
        : Kernel("depthwise"),
          a(args),
          taps(int64_t(a.rows.size) * a.columns.size),
          vectors(divide_up(a.channels, kLanes)),
          weight_floats(round_up(vectors * taps * kLanes, kLineFloats)),
          backward(kind == GM_OP_CONV_GRAD_INPUT),
          downs(backward ? backward_lines(a.rows) : forward_lines(a.rows)),
          acrosses(backward ? backward_lines(a.columns) : forward_lines(a.columns)) {
        const auto choose = kind == GM_OP_CONV_GRAD_WEIGHTS ? choose_filter<true> : choose_filter<false>;
        for (const Line &across : acrosses) filters.push_back(choose(a, across));
    }

    // Threads share out the rows of all cases. Each has its weights `weights_apart` floats after the last one's.
    void filter(const Work &work, float *weights, int64_t weights_apart) const {
        const int64_t rows = downs.front().count;  // no other line has more
        const int64_t least = divide_up(kLeastValues * rows, greater(a.x.size, a.y.size));
        parallel_ranges(work.cases * rows, least, [&](int64_t begin, int64_t end, int worker) {
            for (int64_t n = begin / rows; n * rows < end; ++n)
                filter_case(work, n, greater<int64_t>(begin - n * rows, 0), end - n * rows,
                            weights + worker * weights_apart);
        });
    }

    // Calls body(index in the weights, index in their packing).
    template <class Body> void each_weight(const Body &body) const {
        const int64_t channels = a.channels, count = taps;
        for (int64_t vector = 0; vector < vectors; ++vector)
            for (int64_t tap = 0, first = first_channel(vector, channels); tap < count; ++tap)
                for (int64_t lane = 0; lane < lesser<int64_t>(kLanes, channels); ++lane)
                    body((first + lane) * count + tap, (vector * count + tap) * kLanes + lane);
    }

    static float *kept(const Work &work) { return reinterpret_cast<float *>(work.kept); }

    const gm_conv a;
    const int64_t taps, vectors, weight_floats;

private:
    void filter_case(const Work &work, int64_t n, int64_t begin, int64_t end, float *weights) const {
        const View x = work(a.x) + n * a.x.size, y = work(a.y) + n * a.y.size;
        Row row{};
        row.image = backward ? y : x, row.outputs = backward ? x : y;
        row.weights = weights, row.bias = work(a.bias).as<float>();
        row.shared_bias = a.bias.size == a.filters, row.relu = a.relu;
        row.channels = a.channels, row.height = backward ? a.rows.count : a.rows.extent;
        row.width = backward ? a.columns.count : a.columns.extent;
        row.output_width = backward ? a.columns.extent : a.columns.count;
        row.filter_width = a.columns.size, row.taps = taps;
        const int64_t block = divide_up(vectors, greater(a.channels / kBlockChannels, 1));
        for (; row.first_vector < vectors; row.first_vector += block) {
            row.end_vector = lesser(row.first_vector + block, vectors);
            for (row.number = begin; row.number < lesser(end, downs.front().count); ++row.number)
                for (const Line &down : downs)
                    for (size_t k = 0; row.number < down.count && k < acrosses.size(); ++k) {
                        row.down = &down, row.across = &acrosses[k];
                        filters[k](row);
                    }
        }
    }

    const bool backward;
    const std::vector<Line> downs, acrosses;
    std::vector<RowFilter> filters;  // for each of the acrosses
};

// The forward pass, or the gradient at the input.
class Filtering final : public Depthwise {
public:
    Filtering(int kind, const gm_conv &args) : Depthwise(kind, args) {
        kept_bytes = weight_floats * int64_t(sizeof(float));
    }

    void begin(const Work &work) override {
        memset(work.kept, 0, kept_bytes);
        each_weight([w = work(a.w), packed = kept(work)](int64_t i, int64_t k) { packed[k] = w[i]; });
    }

    void run(const Work &work) override { filter(work, kept(work), 0); }
};

// Each thread has sums of its own.
class WeightGradient final : public Depthwise {
public:
    WeightGradient(const gm_conv &args, const Teams &teams)
        : Depthwise(GM_OP_CONV_GRAD_WEIGHTS, args), threads(teams.count * teams.threads) {
        kept_bytes = threads * weight_floats * int64_t(sizeof(float));
    }

    void begin(const Work &work) override { memset(work.kept, 0, kept_bytes); }

    void run(const Work &work) override { filter(work, kept(work) + work.team * weight_floats, weight_floats); }

    void end(const Work &work) override {
        float *sums = kept(work);
        for (int64_t i = 0; i < weight_floats; i += kLanes) {
            Vec total{};
            for (int thread = 0; thread < threads; ++thread) total += load(sums + thread * weight_floats + i);
            store(sums + i, total);
        }
        each_weight([dw = work(a.w).as<float>(), sums](int64_t i, int64_t k) { dw[i] = sums[k]; });
    }

private:
    const int threads;
};

}  // namespace

KernelPtr make_depthwise(int kind, const gm_conv &a, const Teams &teams) {
    if (a.local || a.groups == 1 || a.groups != a.channels || a.groups != a.filters || is_folded(a)) return nullptr;
    if (kind == GM_OP_CONV_GRAD_WEIGHTS) return std::make_unique<WeightGradient>(a, teams);
    return std::make_unique<Filtering>(kind, a);
}

}  // namespace gm::cpu::GM_VECTORS
