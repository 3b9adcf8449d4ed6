// What the kernels that compute a convolution term by term share.
#pragma once

#include "cpu/vector/outputs.h"
#include "ops/conv.h"

namespace gm::cpu::GM_VECTORS {

// One thread's part of a forward pass. Its pixels are counted through its cases, and its filters begin with a panel.
struct Portion {
    int64_t first_case;
    int cases;
    Span pixels, filters;
};

// Calls body(portion, worker) on the whole team, for up to `most_cases` at a time. If the threads outnumber the cases,
// they share each: its pixels, or its filters where the weights outweigh the image.
template <class Body> void each_portion(const gm_conv &a, int cases, int most_cases, int threads, const Body &body) {
    constexpr int64_t kLeastProducts = 1 << 17;  // that are worth a thread
    const ConvSizes z(a);
    const int size = int(lesser<int64_t>(most_cases, divide_up(cases, threads)));
    const int blocks = int(divide_up(cases, size)), panels = int(divide_up(z.group_filters, kPanel));
    const int sharers = int(lesser<int64_t>(threads / blocks, a.w.size * (z.modules + kBlockRows) / kLeastProducts));
    const bool even = panels % greater(sharers, 1) == 0 || panels > 4 * sharers;
    const bool by_filters = z.modules < kBlockRows * sharers || (even && z.group_filters > z.modules);
    const int parts = greater(lesser(sharers, by_filters ? panels : z.modules), 1);
    parallel_for(int64_t(blocks) * parts, [&](int64_t item, int worker) {
        const int first = int(item / parts) * size, count = lesser(size, cases - first), part = int(item % parts);
        const Span own = share_of(by_filters ? panels : count * z.modules, part, parts);
        Portion portion{first, count, {0, count * z.modules}, {0, z.group_filters}};
        if (by_filters) portion.filters = {own.begin * kPanel, lesser(own.end * kPanel, z.group_filters)};
        else portion.pixels = own;
        body(portion, worker);
    });
}

// Values under a window that follow one another both in a filter and in the image.
struct Stretch {
    int64_t in_filter, in_image;  // for the first group
    int length;
};

// Calls body(stretch) for all of one window that lies inside the image.
template <class Body> GM_INLINE void each_stretch(const gm_conv &a, int oy, int ox, const Body &body) {
    const Span ys = window_taps(a.rows, oy), xs = window_taps(a.columns, ox);
    const int channels = a.channels / a.groups, pixels = a.groups == 1 && a.columns.dilation == 1 ? xs.size() : 1;
    for (int ky = ys.begin; ky < ys.end; ++ky)
        for (int kx = xs.begin; kx < xs.end; kx += pixels) {
            const int64_t pixel = int64_t(tap_place(a.rows, oy, ky)) * a.columns.extent + tap_place(a.columns, ox, kx);
            body(Stretch{(int64_t(ky) * a.columns.size + kx) * channels, pixel * a.channels, pixels * channels});
        }
}

// Stores rows of sums, `step` apart.
inline void store_rows(View to, int64_t step, const Result sums, int rows, int columns) {
    typed(to, [&](auto p) {
        for (int64_t i = 0; i < rows; ++i) copy(p + i * step, sums.data + i * sums.row, columns);
    });
}

}  // namespace gm::cpu::GM_VECTORS
