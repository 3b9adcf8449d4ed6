// Group and layer normalisation. Sums run down the pixels for each channel, so narrow groups fill the vectors too.
#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// The sum of a vector's lanes, in each of them.
GM_INLINE Vec across_lanes(Vec v) {
    constexpr auto lanes = std::make_index_sequence<kLanes>();
    GM_UNROLL
    for (int summed = 1; summed < kLanes; summed *= 2) v = zip<0>(v, v, lanes) + zip<kLanes / 2>(v, v, lanes);
    return v;
}

// One pixel whose channels are one group, as in ConvNeXt. Its few numbers stay in registers.
GM_INLINE void standardise_pixel(View x, View y, View dy, int64_t channels, float epsilon) {
    const float share = 1 / float(channels);
    const auto mean = [&](const auto &term) GM_LAMBDA {
        Vec sum{};
        each_vector(channels, [&](int64_t c, int64_t n)
                                  GM_LAMBDA { sum += lane_numbers() < int32_t(n) ? term(c, n) : Vec{}; });
        return across_lanes(sum) * share;
    };
    const Vec centre = mean([&](int64_t c, int64_t n) GM_LAMBDA { return load(x + c, n); });
    const auto centred = [&](int64_t c, int64_t n) GM_LAMBDA { return load(x + c, n) - centre; };
    const Vec variance = mean([&](int64_t c, int64_t n) GM_LAMBDA { return centred(c, n) * centred(c, n); });
    const float gain = 1 / sqrtf(variance[0] + epsilon);
    if (!dy)
        return each_vector(channels, [&](int64_t c, int64_t n) GM_LAMBDA { store(y + c, centred(c, n) * gain, n); });

    const Vec offset = mean([&](int64_t c, int64_t n) GM_LAMBDA { return load(dy + c, n); });
    const Vec slope = mean([&](int64_t c, int64_t n) GM_LAMBDA { return load(dy + c, n) * centred(c, n); }) * gain;
    each_vector(channels, [&](int64_t c, int64_t n) GM_LAMBDA {
        store(y + c, gain * (load(dy + c, n) - offset - slope * (centred(c, n) * gain)), n);
    });
}

// One image, and four rows of scratch memory that hold a number of its group for each channel.
struct Image {
    int64_t size;
    int channels, width;
    View x, y, dy;
    float *centre, *gain, *offset, *slope;

    // body(index of a vector, its first channel, lanes)
    template <class Body> GM_INLINE void each(const Body &body) const {
        for (int64_t pixel = 0; pixel < size; pixel += channels)
            each_vector(channels, [&](int64_t c, int64_t lanes) GM_LAMBDA { body(pixel + c, c, lanes); });
    }

    template <class Term, class Finish>
    GM_INLINE void average(float *row, const Term &term, const Finish &finish) const {
        std::fill_n(row, channels, 0.0f);
        each([&](int64_t i, int64_t c, int64_t lanes)
                 GM_LAMBDA { store(row + c, load(row + c, lanes) + term(i, c, lanes), lanes); });
        for (float *group = row; group < row + channels; group += width) {
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int c = 0; c < width; ++c) sum += group[c];
            std::fill_n(group, width, finish(sum / float(size / channels * width)));
        }
    }

    void standardise(float epsilon) const {
        const auto same = [](float mean) { return mean; };
        const auto centred = [&](int64_t i, int64_t c, int64_t n)
                                 GM_LAMBDA { return load(x + i, n) - load(centre + c, n); };
        const auto standard = [&](int64_t i, int64_t c, int64_t n)
                                  GM_LAMBDA { return centred(i, c, n) * load(gain + c, n); };
        average(centre, [&](int64_t i, int64_t, int64_t n) GM_LAMBDA { return load(x + i, n); }, same);
        average(
            gain, [&](int64_t i, int64_t c, int64_t n) GM_LAMBDA { return centred(i, c, n) * centred(i, c, n); },
            [=](float variance) { return 1 / sqrtf(variance + epsilon); });
        if (!dy) return each([&](int64_t i, int64_t c, int64_t n) GM_LAMBDA { store(y + i, standard(i, c, n), n); });

        average(offset, [&](int64_t i, int64_t, int64_t n) GM_LAMBDA { return load(dy + i, n); }, same);
        average(
            slope, [&](int64_t i, int64_t c, int64_t n) GM_LAMBDA { return load(dy + i, n) * standard(i, c, n); },
            same);
        each([&](int64_t i, int64_t c, int64_t n) GM_LAMBDA {
            const Vec across = load(dy + i, n) - load(offset + c, n) - load(slope + c, n) * standard(i, c, n);
            store(y + i, load(gain + c, n) * across, n);
        });
    }
};

}  // namespace

KernelPtr make_standardise(const gm_standardise &a, const Teams &teams) {
    const int64_t size = a.x.size / a.images, row = round_up(a.channels, kLineFloats);
    KernelPtr kernel = simple_kernel("vector", [=](const Work &work) {
        const int64_t images = int64_t(work.cases) * a.images;
        parallel_ranges(images, divide_up(kLeastValues, size), [&](int64_t begin, int64_t end, int worker) {
            float *rows = reinterpret_cast<float *>(work.scratch) + worker * 4 * row;
            for (int64_t first = begin * size; first < end * size; first += size) {
                const View dy = given(a.dy) ? work(a.dy) + first : View{};
                if (size == a.channels && a.groups == 1) {
                    standardise_pixel(work(a.x) + first, work(a.y) + first, dy, size, a.epsilon);
                    continue;
                }
                Image{size, a.channels, a.channels / a.groups, work(a.x) + first, work(a.y) + first, dy,
                      rows, rows + row, rows + 2 * row,        rows + 3 * row}
                    .standardise(a.epsilon);
            }
        });
    });
    kernel->scratch_bytes = teams.threads * 4 * row * int64_t(sizeof(float));
    return kernel;
}

}  // namespace gm::cpu::GM_VECTORS
