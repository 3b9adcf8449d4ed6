// Group and layer normalisation. Sums run down the pixels for each channel, so narrow groups fill the vectors too.
#include "cpu/vector/functions.h"
#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// Lane i becomes the sum of vector i's lanes.
GM_INLINE Vec across_lanes(Vec (&vectors)[kLanes]) {
    constexpr auto lanes = std::make_index_sequence<kLanes>();
    GM_UNROLL
    for (int half = kLanes / 2; half; half /= 2) {
        GM_UNROLL
        for (int i = 0; i < half; ++i) {
            const Vec a = vectors[i], b = vectors[i + half];
            vectors[i] = zip<0>(a, b, lanes) + zip<kLanes / 2>(a, b, lanes);
        }
    }
    return vectors[0];
}

// Up to kLanes pixels whose channels are one group, as in ConvNeXt. Each has a lane for its few numbers.
GM_INLINE void standardise_pixels(View x, View y, View dy, int pixels, int64_t channels, float epsilon) {
    const float share = 1 / float(channels);
    // body(pixel, index of a vector, lanes)
    const auto each_of = [&](int p, const auto &body) GM_LAMBDA {
        each_vector(channels, [&](int64_t c, int64_t n) GM_LAMBDA { body(p, p * channels + c, n); });
    };
    const auto mean = [&](const auto &term) GM_LAMBDA {
        Vec sums[kLanes];
        for (int p = 0; p < kLanes; ++p) {
            Vec sum{};
            if (p < pixels)
                each_of(p, [&](int, int64_t i, int64_t n) GM_LAMBDA {
                    const Vec v = term(p, i, n);
                    sum += n == kLanes ? v : lane_numbers() < int32_t(n) ? v : Vec{};
                });
            sums[p] = sum;
        }
        return across_lanes(sums) * share;
    };
    float centre[kLanes], gain[kLanes], offset[kLanes], slope[kLanes];
    const auto centred = [&](int p, int64_t i, int64_t n) GM_LAMBDA { return load(x + i, n) - centre[p]; };
    const auto standard = [&](int p, int64_t i, int64_t n) GM_LAMBDA { return centred(p, i, n) * gain[p]; };
    store(centre, mean([&](int, int64_t i, int64_t n) GM_LAMBDA { return load(x + i, n); }));
    const Vec variance =
        mean([&](int p, int64_t i, int64_t n) GM_LAMBDA { return centred(p, i, n) * centred(p, i, n); });
    store(gain, 1 / square_root(variance + epsilon));
    if (!dy) {
        for (int p = 0; p < pixels; ++p)
            each_of(p, [&](int, int64_t i, int64_t n) GM_LAMBDA { store(y + i, standard(p, i, n), n); });
        return;
    }
    store(offset, mean([&](int, int64_t i, int64_t n) GM_LAMBDA { return load(dy + i, n); }));
    store(slope, mean([&](int p, int64_t i, int64_t n) GM_LAMBDA { return load(dy + i, n) * standard(p, i, n); }));
    for (int p = 0; p < pixels; ++p)
        each_of(p, [&](int, int64_t i, int64_t n) GM_LAMBDA {
            store(y + i, gain[p] * (load(dy + i, n) - offset[p] - slope[p] * standard(p, i, n)), n);
        });
}

KernelPtr make_per_pixel(const gm_standardise &a) {
    return simple_kernel("vector", [=](const Work &work) {
        const int64_t all = int64_t(work.cases) * a.images;
        parallel_ranges(all, divide_up(kLeastValues, a.channels), [&](int64_t begin, int64_t end, int) {
            const View x = work(a.x), y = work(a.y), dy = work(a.dy);
            typed_alike({x, y, dy}, [&](auto known) {
                for (int64_t pixel = begin; pixel < end; pixel += kLanes) {
                    const int64_t i = pixel * a.channels;
                    standardise_pixels(known(x) + i, known(y) + i, known(dy ? dy + i : dy),
                                       int(lesser<int64_t>(kLanes, end - pixel)), a.channels, a.epsilon);
                }
            });
        });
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
    if (size == a.channels && a.groups == 1) return make_per_pixel(a);
    KernelPtr kernel = simple_kernel("vector", [=](const Work &work) {
        const int64_t images = int64_t(work.cases) * a.images;
        parallel_ranges(images, divide_up(kLeastValues, size), [&](int64_t begin, int64_t end, int worker) {
            float *rows = reinterpret_cast<float *>(work.scratch) + worker * 4 * row;
            for (int64_t first = begin * size; first < end * size; first += size) {
                const View dy = given(a.dy) ? work(a.dy) + first : View{};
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
