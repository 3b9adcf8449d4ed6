// What the convolutions' kernels share: filling shared memory, and a warp's loop over the depth.
#pragma once

#include "cuda/kernels/pack.h"
#include "cuda/tensor_cores/instructions.h"
#include "cuda/tensor_cores/tilings.h"

namespace gm::cuda {

struct alignas(8) TwoFloats {
    float values[2];
};

GM_DEVICE int lane() { return int(ptx::thread() % kWarpThreads); }
GM_DEVICE int warp() { return int(ptx::thread() / kWarpThreads); }

// `count` is a multiple of a warp.
template <class Call> GM_DEVICE void each_slot(int count, Call call) {
    for (int i = ptx::thread(); i < count; i += blockDim.x) call(i);
}

GM_DEVICE void copy_slot(int slot, const uint16_t *tensor, int index, bool wanted) {
    ptx::copy_async(slot, tensor + (wanted ? index : 0), wanted);
}

// The same from any alignment: value k is tensor[index + k] if it is among `wanted`, and else 0.
GM_DEVICE void gather_slot(int slot, const uint16_t *tensor, int index, Span wanted) {
    EightHalves halves{};
    unrolled<kSlotValues>([&](int k) { halves.set(k, k >= wanted.begin && k < wanted.end ? tensor[index + k] : 0); });
    ptx::write_shared(slot, halves);
}

// For the tile whose first output is `corner`. `first` is the first of each tap's values that the block takes.
GM_DEVICE void fill_patch(int target, const Patch &p, const uint16_t *source, int cases, Pixel corner, int first) {
    const int images = lesser(p.images, cases - corner.image), width = p.columns.windows.extent * p.channels;
    each_slot(p.size, [&](int i) {
        int slot = i;
        const int image = p.image_pitch.split(slot), row = p.row_pitch.split(slot), column = p.pixel_pitch.split(slot);
        const int row_phase = p.phase_pitch.split(slot), column_phase = p.slots.split(slot);
        const int y = p.rows.source(p.rows.place(corner.y + row, row_phase));
        const int place = p.columns.place(corner.x + column, column_phase), value = first + slot * kSlotValues;
        const bool inside =
            image < images && row < p.rows.length && column < p.columns.length && row_phase < p.rows.phases && y >= 0;
        const int line = inside ? ((corner.image + image) * p.rows.windows.extent + y) * width : 0;
        if (p.narrow) {
            const int along = place * p.channels + value;
            gather_slot(target + i, source, line + along, {-along, inside ? lesser(width - along, p.run - value) : 0});
        } else {
            const int x = p.columns.source(place);
            copy_slot(target + i, source, line + x * p.channels + value, inside && x >= 0);
        }
    });
}

// A warp's factors for one step, 32 x 16 and 16 x 32. Each of `b` holds two of the instruction's.
struct Factors {
    uint32_t a[2][4], b[2][4];
};

// Of value k of [i][j], the row is 16i + 8(k / 2) + lane / 4 and the column 8j + 2(lane % 4) + k % 2.
using Sums = float[2][kPanelSlots][4];

// A lane's two values in row 8 * row + lane / 4, and slot j.
GM_DEVICE TwoFloats pair_in(const Sums &sums, int row, int j) {
    return {{sums[row / 2][j][row % 2 * 2], sums[row / 2][j][row % 2 * 2 + 1]}};
}

template <bool kBf16> GM_DEVICE void add_product(Sums &sums, const Factors &f) {
    unrolled<2>([&](int i) {
        unrolled<kPanelSlots>([&](int j) {
            ptx::multiply_add<kBf16>(sums[i][j], f.a[i], f.b[j / 2][j % 2 * 2], f.b[j / 2][j % 2 * 2 + 1]);
        });
    });
}

// A square of a weight gradient, with a row for each filter. Their biases' is the product with a column of ones.
struct WeightSums {
    Sums weights;
    float biases[2][4];

    template <bool kBf16> GM_DEVICE void add(const Factors &f, bool with_biases) {
        constexpr uint32_t kOnes = kBf16 ? 0x3f803f80 : 0x3c003c00;
        add_product<kBf16>(weights, f);
        if (with_biases) unrolled<2>([&](int i) { ptx::multiply_add<kBf16>(biases[i], f.a[i], kOnes, kOnes); });
    }

    GM_DEVICE float bias(int row) const { return biases[row / 2][row % 2 * 2]; }
};

// Takes steps first, first + stride and so on below `steps`. Each step's factors are loaded while the one before is
// multiplied, and its word of `table`, of which there are `across` for each step, a step before that.
template <class Load, class Use>
GM_DEVICE void pipeline(int first, int stride, int steps, int table, int across, Load load, Use use) {
    if (first >= steps) return;
    const auto entry_of = [&](int step) { return ptx::read_shared<int>(table + lesser(step, steps - 1) * across); };
    int entry = entry_of(first);
    const auto fetch = [&](Factors &factors, int step) {
        const int next = entry_of(step + stride);
        ptx::together([&] { load(factors, step, entry); });
        entry = next;
    };
    Factors even, odd;
    fetch(even, first);
    _Pragma("unroll 1") for (int step = first + stride;; step += 2 * stride) {
        if (step < steps) fetch(odd, step);
        ptx::together([&] { use(even); });
        if (step >= steps) return;
        if (step + stride < steps) fetch(even, step + stride);
        ptx::together([&] { use(odd); });
        if (step + stride >= steps) return;
    }
}

template <class Body>
__global__ void __launch_bounds__(Body::kWarps *kWarpThreads, 1) block_kernel(const __grid_constant__ Body body) {
    if (ptx::kAvailable) body();
}

// Every launch allows all that the card has, since graphs that need more may have been captured before.
template <class Body>
void launch_blocks(cudaStream_t stream, const Capacity &card, int blocks, int warps, int slots, const Body &body) {
    const auto kernel = block_kernel<Body>;
    check(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                               card.shared_bytes),
          "asking for shared memory");
    const unsigned threads = warps * kWarpThreads;
    const cudaLaunchConfig_t config{unsigned(blocks), threads, size_t(slots) * kSlotBytes, stream, nullptr, 0};
    check(cudaLaunchKernelEx(&config, kernel, body), "launching a kernel");
}

}  // namespace gm::cuda
