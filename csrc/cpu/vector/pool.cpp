// Pooling, a vector of channels at a time.
#include "ops/pool.h"

#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {
namespace {

constexpr int kWordBits = 16;

// Calls body(index of the window, oy, ox) for some rows of one image's windows.
template <class Body> GM_INLINE void each_window(const gm_pool &a, int64_t image, Span rows, const Body &body) {
    int64_t window = (image * a.rows.count + rows.begin) * a.columns.count;
    for (int oy = rows.begin; oy < rows.end; ++oy)
        for (int ox = 0; ox < a.columns.count; ++ox) body(window++, oy, ox);
}

// Calls body(index of the pixel's first channel, its bit among the winners) for a window's pixels in the image.
// kSide is the window's side if it is known to be square and wholly inside, else 0.
template <int kSide, class Body> GM_INLINE void each_pixel(const gm_pool &a, int oy, int ox, const Body &body) {
    if constexpr (kSide > 0) {
        const int64_t line = int64_t(a.columns.extent) * a.channels;
        const int64_t corner = window_origin(a.rows, oy) * line + window_origin(a.columns, ox) * a.channels;
        GM_UNROLL
        for (int i = 0; i < kSide * kSide; ++i) body(corner + i / kSide * line + i % kSide * int64_t(a.channels), i);
    } else {
        const Span rows = window_span(a.rows, oy), columns = window_span(a.columns, ox);
        for (int y = rows.begin; y < rows.end; ++y)
            for (int x = columns.begin; x < columns.end; ++x)
                body(int64_t(y * a.columns.extent + x) * a.channels, winner_bit(a, oy, ox, y, x));
    }
}

// Calls body(kSide as a constant), so that the common windows get unrolled loops.
template <class Body> GM_INLINE void with_side(const gm_pool &a, int oy, int ox, const Body &body) {
    const int side = a.rows.size;
    const bool whole =
        a.columns.size == side && window_span(a.rows, oy).size() == side && window_span(a.columns, ox).size() == side;
    if (whole && side == 2) body(std::integral_constant<int, 2>());
    else if (whole && side == 3) body(std::integral_constant<int, 3>());
    else body(std::integral_constant<int, 0>());
}

template <class Data> void pool_image(const gm_pool a, int64_t image, Span rows, Data x, View y, uint16_t *winners) {
    each_window(a, image, rows, [&](int64_t window, int oy, int ox) GM_LAMBDA {
        const float share = pool_share(a, oy, ox);
        with_side(a, oy, ox, [&](auto side) GM_LAMBDA {
            each_vector(a.channels, [&](int64_t c, int64_t lanes) GM_LAMBDA {
                const auto each_value = [&](const auto &body) GM_LAMBDA {
                    each_pixel<side()>(a, oy, ox,
                                       [&](int64_t i, int bit) GM_LAMBDA { body(load(x + (i + c), lanes), bit); });
                };
                const int64_t index = window * a.channels + c;
                Vec sum{};
                each_value([&](Vec v, int) GM_LAMBDA { sum += v; });
                if (a.kind != GM_POOL_MAX) return store(y + index, sum * share, lanes);

                Vec largest = broadcast(-INFINITY);
                each_value([&](Vec v, int) GM_LAMBDA { largest = v > largest ? v : largest; });
                largest = sum == sum ? largest : sum;  // a NaN must not be lost
                if (winners) {                         // before any store, after which the values would be loaded again
                    Words bits{};
                    each_value([&](Vec v, int bit) GM_LAMBDA { bits = v == largest ? bits | 1u << bit : bits; });
                    if (a.one_winner) bits &= -bits;
                    store(winners + index, a.relu ? (largest > 0 ? bits : Words{}) : bits, lanes);
                }
                store(y + index, a.relu ? rectify(largest) : largest, lanes);
            });
        });
    });
}

// Adds each window's gradient to its pixels, in fp32.
void unpool_image(const gm_pool a, int64_t image, float *dx, View dy, const uint16_t *winners) {
    each_window(a, image, {0, a.rows.count}, [&](int64_t window, int oy, int ox) GM_LAMBDA {
        const float share = pool_share(a, oy, ox);
        with_side(a, oy, ox, [&](auto side) GM_LAMBDA {
            each_vector(a.channels, [&](int64_t c, int64_t lanes) GM_LAMBDA {
                const int64_t index = window * a.channels + c;
                const Vec g = load(dy + index, lanes) * share;
                const auto add = [&](int64_t i, Vec v)
                                     GM_LAMBDA { store(dx + i + c, load(dx + i + c, lanes) + v, lanes); };
                if (!winners) return each_pixel<side()>(a, oy, ox, [&](int64_t i, int) GM_LAMBDA { add(i, g); });
                const Words bits = load(winners + index, lanes);
                each_pixel<side()>(
                    a, oy, ox, [&](int64_t i, int bit) GM_LAMBDA { add(i, Ints(bits << (31 - bit)) < 0 ? g : Vec{}); });
            });
        });
    });
}

KernelPtr make_forward(const gm_pool &a, int threads) {
    return simple_kernel("vector", [=](const Work &work) {
        const int64_t images = int64_t(work.cases) * a.images;
        const int bands = int(lesser<int64_t>(divide_up(threads, images), a.rows.count));  // so that threads share one
        parallel_for(images * bands, [&](int64_t item, int) {
            const int64_t image = item / bands;
            const Span rows = share_of(a.rows.count, int(item % bands), bands);
            typed(work(a.x) + image * (a.x.size / a.images),
                  [&](auto x) { pool_image(a, image, rows, x, work(a.y), work(a.winners).as<uint16_t>()); });
        });
    });
}

KernelPtr make_gradient(const gm_pool &a, const Teams &teams) {
    const int64_t size = a.x.size / a.images;
    KernelPtr kernel = simple_kernel("vector", [a, size](const Work &work) {
        parallel_for(int64_t(work.cases) * a.images, [&](int64_t image, int worker) {
            const View dx = work(a.x) + image * size;
            float *sums = dx.half() ? reinterpret_cast<float *>(work.scratch) + worker * size : dx.as<float>();
            std::fill_n(sums, size, 0.0f);
            unpool_image(a, image, sums, work(a.y), work(a.winners).as<uint16_t>());
            if (dx.half()) copy(dx, sums, size);
        });
    });
    if (a.x.type == GM_BF16) kernel->scratch_bytes = teams.threads * size * int64_t(sizeof(float));
    return kernel;
}

}  // namespace

KernelPtr make_pool(int kind, const gm_pool &a, const Teams &teams) {
    const bool many_winners = given(a.winners) && a.rows.size * a.columns.size > kWordBits;
    if (a.kind == GM_POOL_MAXABS || a.channels == 1 || many_winners) return nullptr;
    return kind == GM_OP_POOL ? make_forward(a, teams.threads) : make_gradient(a, teams);
}

}  // namespace gm::cpu::GM_VECTORS
