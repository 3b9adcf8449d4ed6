// Convolutions with one filter for each channel, a vector of channels at a time.
//
// A band of the image's rows is copied to a plane of fp32 vectors with zeros on either side. Strips of outputs then sum
// in registers, and no tap needs a test. Weights are held as [vector of channels][tap].
#include <algorithm>

#include "cpu/vector/kernels.h"
#include "ops/conv.h"

namespace gm::cpu::GM_VECTORS {
namespace {

constexpr int kStrip = 7;          // outputs; it divides the usual widths, from 112 down to 7
constexpr int kBand = 16;          // rows of outputs
constexpr int kLongestStride = 8;  // a plane has room for a whole strip of strides

// Along one axis: output `first + i * step`, for i below `count`, reads `source + i * stride` for each tap.
struct Line {
    struct Tap {
        int64_t index, source;
    };
    int64_t first, step, count, stride;
    std::vector<Tap> taps;
    int64_t low = 0, high = 0;  // the least and the greatest source

    void add(int64_t index, int64_t source, int64_t extent) {
        if (source >= extent || source + (count - 1) * stride < 0) return;
        low = taps.empty() ? source : lesser(low, source);
        high = taps.empty() ? source : greater(high, source);
        taps.push_back({index, source});
    }
};

std::vector<Line> forward_lines(const gm_windows &w) {
    Line line{0, 1, w.count, w.stride, {}};
    for (int64_t k = 0; k < w.size; ++k) line.add(k, w.start + k * w.dilation, w.extent);
    return {line};
}

// Inputs that lie a stride apart get their gradients through the same taps, from consecutive outputs.
std::vector<Line> backward_lines(const gm_windows &w) {
    std::vector<Line> lines;
    for (int64_t first = 0; first < lesser(w.stride, w.extent); ++first) {
        Line &line = lines.emplace_back(Line{first, w.stride, divide_up(w.extent - first, w.stride), 1, {}});
        for (int64_t k = 0; k < w.size; ++k)
            if (const int64_t past = first - w.start - k * w.dilation; past % w.stride == 0)
                line.add(k, past / w.stride, w.count);
    }
    return lines;
}

class Depthwise : public Kernel {
protected:
    Depthwise(const gm_conv &args, const Teams &teams, bool backward)
        : Kernel("depthwise"),
          a(args),
          taps(int64_t(a.rows.size) * a.columns.size),
          weight_floats(taps * round_up(a.channels, kLineFloats)),
          downs(backward ? backward_lines(a.rows) : forward_lines(a.rows)),
          acrosses(backward ? backward_lines(a.columns) : forward_lines(a.columns)),
          height(backward ? a.rows.count : a.rows.extent),
          width(backward ? a.columns.count : a.columns.extent),
          output_width(backward ? a.columns.extent : a.columns.count) {
        int64_t end = width, rows = 1;
        for (const Line &line : acrosses) {
            margin = greater(margin, -line.low);
            end = greater(end, line.high + (round_up(line.count, kStrip) - 1) * line.stride + 1);
        }
        for (const Line &line : downs) rows = greater(rows, line.high - line.low + (kBand - 1) * line.stride + 1);
        pitch = (margin + end) * kLanes;
        plane_floats = round_up(lesser(rows, height) * pitch, kLineFloats);
        scratch_bytes = teams.threads * plane_floats * int64_t(sizeof(float));
    }

    // Calls body(index of the first output, step to the next, outputs, channel, lanes, each_tap) for every strip of one
    // case. each_tap(visit) calls visit(the first output's source, step to the next one's, index in the weights).
    template <class Body> GM_INLINE void each_strip(const Work &work, int worker, View image, const Body &body) const {
        float *plane = reinterpret_cast<float *>(work.scratch) + worker * plane_floats;
        std::fill_n(plane, plane_floats, 0.0f);
        plane += margin * kLanes;
        for (const Line &down : downs)
            for (int64_t band = 0; band < down.count; band += kBand) {
                const int64_t end = lesser(band + kBand, down.count);
                const int64_t top = greater<int64_t>(down.low + band * down.stride, 0);
                const int64_t bottom = lesser(down.high + (end - 1) * down.stride + 1, height);
                each_vector(a.channels, [&](int64_t c, int64_t lanes) GM_LAMBDA {
                    copy_rows(plane, image + c, top, bottom, lanes);
                    for (int64_t row = band; row < end; ++row)
                        for (const Line &across : acrosses)
                            each_strip_of_row(plane, top, down, row, across, c, lanes, body);
                });
            }
    }

    int64_t weight_index(int64_t i) const {
        const int64_t channel = i / taps;
        return (channel / kLanes * taps + i % taps) * kLanes + channel % kLanes;
    }

    static float *kept(const Work &work) { return reinterpret_cast<float *>(work.kept); }

    const gm_conv a;
    const int64_t taps, weight_floats;

private:
    GM_INLINE void copy_rows(float *plane, View image, int64_t top, int64_t bottom, int64_t lanes) const {
        const int64_t channels = a.channels, pixels = width, floats = pitch;
        typed(image, [&](auto from) GM_LAMBDA {
            for (int64_t y = top; y < bottom; ++y)
                for (int64_t x = 0; x < pixels; ++x)
                    store(plane + (y - top) * floats + x * kLanes, load(from + (y * pixels + x) * channels, lanes));
        });
    }

    template <class Body>
    GM_INLINE void each_strip_of_row(const float *plane, int64_t top, const Line &down, int64_t row, const Line &across,
                                     int64_t c, int64_t lanes, const Body &body) const {
        const int64_t step = across.step * a.channels, hop = across.stride * kLanes;
        const int64_t start = ((down.first + row * down.step) * output_width + across.first) * a.channels + c;
        for (int64_t i = 0; i < across.count; i += kStrip)
            body(start + i * step, step, across.count - i, c, lanes, [&](const auto &visit) GM_LAMBDA {
                for (const Line::Tap &vertical : down.taps) {
                    const int64_t y = vertical.source + row * down.stride;
                    if (y < 0 || y >= height) continue;
                    const float *sources = plane + (y - top) * pitch + i * hop;
                    const int64_t weights = c * taps + vertical.index * a.columns.size * kLanes;
                    for (const Line::Tap &tap : across.taps)
                        visit(sources + tap.source * kLanes, hop, weights + tap.index * kLanes);
                }
            });
    }

    const std::vector<Line> downs, acrosses;
    const int64_t height, width, output_width;  // the first two are of the image that is read
    int64_t margin = 0, pitch, plane_floats;
};

// The forward pass, or the gradient at the input.
class Filtering final : public Depthwise {
public:
    Filtering(const gm_conv &args, const Teams &teams, bool backward)
        : Depthwise(args, teams, backward),
          source(backward ? a.y : a.x),
          result(backward ? a.x : a.y),
          biases(backward ? gm_tensor{} : a.bias),
          rectifies(a.relu && !backward) {
        kept_bytes = weight_floats * int64_t(sizeof(float));
    }

    void begin(const Work &work) override {
        const View w = work(a.w);
        memset(work.kept, 0, kept_bytes);
        for (int64_t i = 0; i < a.w.size; ++i) kept(work)[weight_index(i)] = w[i];
    }

    void run(const Work &work) override {
        parallel_for(work.cases, [&](int64_t n, int worker) {
            typed(work(result) + n * result.size,
                  [&](auto y) { filter(work, worker, work(source) + n * source.size, y); });
        });
    }

private:
    template <class Data> void filter(const Work &work, int worker, View x, Data y) const {
        const float *w = kept(work), *bias = work(biases).as<float>();
        const bool shared_bias = biases.size == a.filters, relu = rectifies;
        const auto strip = [=](int64_t first, int64_t step, int64_t outputs, int64_t c, int64_t lanes,
                               const auto &each_tap) GM_LAMBDA {
            Vec sums[kStrip] = {};
            each_tap([&](const float *from, int64_t hop, int64_t k) GM_LAMBDA {
                const Vec weight = load(w + k);
                GM_UNROLL
                for (int j = 0; j < kStrip; ++j) sums[j] += load(from + j * hop) * weight;
            });
            GM_UNROLL
            for (int j = 0; j < kStrip; ++j) {
                if (j >= outputs) break;
                const int64_t i = first + j * step;
                const Vec sum = bias ? sums[j] + load(bias + (shared_bias ? c : i), lanes) : sums[j];
                store(y + i, relu ? rectify(sum) : sum, lanes);
            }
        };
        each_strip(work, worker, x, strip);
    }

    const gm_tensor source, result, biases;
    const bool rectifies;
};

// Each thread has sums of its own.
class WeightGradient final : public Depthwise {
public:
    WeightGradient(const gm_conv &args, const Teams &teams)
        : Depthwise(args, teams, false), threads(teams.count * teams.threads) {
        kept_bytes = threads * weight_floats * int64_t(sizeof(float));
    }

    void begin(const Work &work) override { memset(work.kept, 0, kept_bytes); }

    void run(const Work &work) override {
        parallel_ranges(work.cases, 1, [&](int64_t begin, int64_t end, int worker) {
            for (int64_t n = begin; n < end; ++n)
                typed(work(a.y) + n * a.y.size, [&](auto dy) { add_case(work, worker, work(a.x) + n * a.x.size, dy); });
        });
    }

    void end(const Work &work) override {
        for (int64_t i = 0; i < a.w.size; ++i) {
            const float *parts = kept(work) + weight_index(i);
            float sum = 0;
            for (int thread = 0; thread < threads; ++thread) sum += parts[thread * weight_floats];
            work(a.w).set(i, sum);
        }
    }

private:
    template <class Data> void add_case(const Work &work, int worker, View x, Data dy) const {
        float *sums = kept(work) + (work.team + worker) * weight_floats;
        const auto strip = [=](int64_t first, int64_t step, int64_t outputs, int64_t, int64_t lanes,
                               const auto &each_tap) GM_LAMBDA {
            Vec gradients[kStrip];
            GM_UNROLL
            for (int j = 0; j < kStrip; ++j) gradients[j] = j < outputs ? load(dy + (first + j * step), lanes) : Vec{};
            each_tap([&](const float *from, int64_t hop, int64_t k) GM_LAMBDA {
                Vec sum{};
                GM_UNROLL
                for (int j = 0; j < kStrip; ++j) sum += load(from + j * hop) * gradients[j];
                store(sums + k, load(sums + k) + sum);
            });
        };
        each_strip(work, worker, x, strip);
    }

    const int threads;
};

}  // namespace

KernelPtr make_depthwise(int kind, const gm_conv &a, const Teams &teams) {
    if (a.local || a.groups == 1 || a.groups != a.channels || a.groups != a.filters) return nullptr;
    if (greater(a.rows.stride, a.columns.stride) > kLongestStride) return nullptr;
    if (kind == GM_OP_CONV_GRAD_WEIGHTS) return std::make_unique<WeightGradient>(a, teams);
    return std::make_unique<Filtering>(a, teams, kind == GM_OP_CONV_GRAD_INPUT);
}

}  // namespace gm::cpu::GM_VECTORS
