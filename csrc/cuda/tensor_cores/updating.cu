// The weight gradient of an fc or local layer, which goes straight into the update and is never written.
//
// The update is bound by memory, and this spares it 8 of its 26 bytes a weight.
#include "cuda/kernels/update.h"
#include "cuda/tensor_cores/kernels.h"
#include "cuda/tensor_cores/tiles.h"
#include "ops/conv.h"

namespace gm::cuda {
namespace {

// A block takes 2 panels of filters by 4 of inputs, a square to a warp, and so many cases at a time.
constexpr int kFilterPanels = 2, kInputPanels = 4, kCases = 128;
constexpr int kFilters = kFilterPanels * kWarpTile, kInputs = kInputPanels * kWarpTile;
constexpr int kPanelSize = kCases * kPanelSlots, kSize = (kFilterPanels + kInputPanels) * kPanelSize;
static_assert(kSize * kSlotBytes <= 48 << 10, "every card has so much");

// The sums then take the factors' place, as [filter][half of a pack][pack][4]. The pitches keep the banks apart.
constexpr int kRowPacks = kInputs / kWide, kHalfPitch = kRowPacks + 1, kRowPitch = 2 * kHalfPitch;
static_assert(kFilters * kRowPitch <= kSize && kRowPitch % 8 == 2);

// Which of the weights a block updates.
struct Portion {
    int bank, group, first_filter, end_filter, first_input;
};

struct UpdateFromProduct {
    static constexpr int kWarps = kMostWarps;  // of two blocks

    gm_conv a;
    ConvSizes z;
    gm_update update;
    Slice s;
    const uint16_t *x, *dy;
    float *biases;          // optional
    unsigned down, across;  // blocks, for one group of one bank
    Divisor tap_values, row_taps;

    GM_DEVICE Portion portion() const {
        const unsigned line = blockIdx.x / across, groups = line / down;
        const int group = groups % a.groups, first = group * z.group_filters;
        return {int(groups / a.groups), group, first + int(line % down) * kFilters, first + z.group_filters,
                int(blockIdx.x % across) * kInputs};
    }

    // These give a place within a case, or -1 for zeros.
    GM_DEVICE int place_in_dy(const Portion &own, int column) const {
        const int filter = own.first_filter + column;
        return filter < own.end_filter ? own.bank * a.filters + filter : -1;
    }

    GM_DEVICE int place_in_x(const Portion &own, int column) const {
        const int input = own.first_input + column, tap = tap_values.divide(input), ky = row_taps.divide(tap);
        if (input >= z.depth) return -1;
        const int y = tap_place(a.rows, own.bank / a.columns.count, ky);
        const int along = tap_place(a.columns, own.bank % a.columns.count, tap - ky * a.columns.size);
        if (y < 0 || y >= a.rows.extent || along < 0 || along >= a.columns.extent) return -1;
        return (y * a.columns.extent + along) * a.channels + (own.group - tap) * z.group_channels + input;
    }

    GM_DEVICE void fill(const Portion &own, int first_case) const {
        each_slot(kSize, [&](int i) {
            const int panel = i / kPanelSize, row = i % kPanelSize / kPanelSlots, n = first_case + row;
            const int column = panel * kWarpTile + swizzled(row, i % kPanelSlots) * kSlotValues;
            const bool of_dy = panel < kFilterPanels;
            const int place = of_dy ? place_in_dy(own, column) : place_in_x(own, column - kFilters);
            const bool wanted = n < s.cases && place >= 0;
            copy_slot(i, of_dy ? dy : x, wanted ? n * int(of_dy ? a.y.size : a.x.size) + place : 0, wanted);
        });
    }

    template <bool kBf16> GM_DEVICE void add_cases(WeightSums &sums, int cases, bool with_biases) const {
        const int of_dy = warp() % kFilterPanels * kPanelSize;
        const int of_x = (kFilterPanels + warp() / kFilterPanels) * kPanelSize;
        const int dy_row = lane() / 16 * 8 + lane() % 8, dy_column = lane() / 8 % 2;
        const int x_row = lane() % 16, x_column = lane() / 16;
        for (int first = 0; first < cases; first += kStepDepth) {
            Factors f;
            ptx::together([&] {
                unrolled<2>([&](int i) {
                    ptx::load_matrices<true>(f.a[i], of_dy + panel_slot(first + dy_row, 2 * i + dy_column));
                    ptx::load_matrices<true>(f.b[i], of_x + panel_slot(first + x_row, 2 * i + x_column));
                });
            });
            ptx::together([&] { sums.add<kBf16>(f, with_biases); });
        }
    }

    // Leaves the weights' gradients in shared memory.
    GM_DEVICE void hand_over(const WeightSums &sums, const Portion &own, bool with_biases) const {
        const int first_slot = lane() / 2 % 2 * kHalfPitch + warp() / kFilterPanels * kPanelSlots;
        unrolled<4>([&](int row) {
            const int filter = warp() % kFilterPanels * kWarpTile + 8 * row + lane() / 4;
            unrolled<kPanelSlots>([&](int j) {
                ptx::write_shared(2 * (filter * kRowPitch + first_slot + j) + lane() % 2,
                                  pair_in(sums.weights, row, j));
            });
            const int place = place_in_dy(own, filter);
            if (with_biases && lane() % 4 == 0 && place >= 0) biases[place] = sums.bias(row);
        });
    }

    GM_DEVICE void operator()() const {
        const Portion own = portion();
        const bool with_biases = biases && own.first_input == 0 && warp() < kFilterPanels;
        WeightSums sums{};
        for (int first_case = 0; first_case < s.cases; first_case += kCases) {
            fill(own, first_case);
            ptx::wait_for_copies();
            __syncthreads();
            const int cases = lesser(s.cases - first_case, int(kCases));
            if (a.x.type == GM_BF16) add_cases<true>(sums, cases, with_biases);
            else add_cases<false>(sums, cases, with_biases);
            __syncthreads();
        }
        hand_over(sums, own, with_biases);
        __syncthreads();

        const Descent descent(update, s);
        if (!descent.rate.due) return;
        each_slot(kFilters * kRowPacks, [&](int i) {
            const int row = i / kRowPacks, pack = i % kRowPacks;
            const int line = place_in_dy(own, row), input = own.first_input + pack * kWide;
            Pack<kWide> gradient;
            unrolled<2>([&](int half) {
                const auto four = ptx::read_shared<FourFloats>(row * kRowPitch + half * kHalfPitch + pack);
                unrolled<4>([&](int k) { gradient[4 * half + k] = four.values[k]; });
            });
            if (line >= 0 && input < z.depth) update_pack(update, s, descent, line * z.depth + input, gradient);
        });
    }
};

// With more, the product is bound by arithmetic, which cuBLASLt does faster.
constexpr int kMostCases = 512;

}  // namespace

MaybeKernel make_updating_kernel(const FusedConv &fused, const Capacity &card) {
    const gm_conv &a = fused.conv;
    const ConvSizes z(a);
    if (z.banks != z.modules || z.group_channels % kSlotValues || z.group_filters % kSlotValues ||
        fused.cases > kMostCases)
        return {};
    const auto down = unsigned(divide_up(z.group_filters, kFilters)), across = unsigned(divide_up(z.depth, kInputs));
    const auto launch = [=](const Work &work) {
        const UpdateFromProduct body{a,
                                     z,
                                     *fused.update,
                                     work,
                                     work(a.x).as<uint16_t>(),
                                     work(a.y).as<uint16_t>(),
                                     work(fused.bias_grad).as<float>(),
                                     down,
                                     across,
                                     Divisor(z.group_channels),
                                     Divisor(a.columns.size)};
        launch_blocks(work.stream, card, z.banks * a.groups * down * across, kFilterPanels * kInputPanels, kSize, body);
    };
    return Kernel{"mma", launch};
}

}  // namespace gm::cuda
