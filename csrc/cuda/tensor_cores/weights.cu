// The weight and bias gradients of conv and local layers, on tensor cores and in fp32 throughout.
//
// The depth of this product is the pixels. A block keeps its sums in registers while tile after tile passes through
// two stages of shared memory. Warps, and then blocks, that share a sum add their parts in a fixed order.
#include "cuda/kernels/upstream.h"
#include "cuda/tensor_cores/kernels.h"
#include "cuda/tensor_cores/tiles.h"

namespace gm::cuda {
namespace {

// Which of the weights a block sums.
struct Portion {
    int bank, group, first_filter, end_filter, first_value;
};

// With kUnpools, dy is never in memory: it is the gradient of a pool, made as a tile needs it.
template <bool kUnpools> struct SumWeightTiles {
    static constexpr int kWarps = kUnpools ? kMostUnpoolingWarps : kMostWarps;

    WeightTiling t;
    gm_conv a;
    Unpooling pool;
    Slice s;
    const uint16_t *x{}, *dy{};
    float *weights{}, *biases{};  // of part 0; the second is optional
    int64_t part_size{};
    int group_filters{};
    Divider panel_size{};

    // Two windows at a time are all that the registers have room for.
    template <class Form> GM_DEVICE EightHalves unpooled(int pixel, int filter) const {
        const Unpooling::Pixel at = pool.pixel(pixel);
        Pack<kWide> sum{};
        for (int oy = at.rows.begin; oy < at.rows.end; ++oy)
            for (int ox = at.columns.begin; ox < at.columns.end; ox += 2) {
                const auto left = pool.fetch<Form>(s, at, oy, ox, filter);
                const auto right = pool.fetch<Form>(s, at, oy, ox + 1, filter);
                pool.add(left, sum), pool.add(right, sum);
            }
        return Form::encode(sum);
    }

    GM_DEVICE void fill_dy(int slot, int pixel, int filter, bool wanted) const {
        if (!kUnpools) return copy_slot(slot, dy, pixel * a.filters + filter, wanted);
        EightHalves halves{};
        if (wanted && a.x.type == GM_BF16) halves = unpooled<Wide<GM_BF16>>(pixel, filter);
        else if (wanted) halves = unpooled<Wide<GM_F16>>(pixel, filter);
        ptx::write_shared(slot, halves);
    }

    GM_DEVICE Portion portion() const {
        const unsigned slice = blockIdx.x % t.slices, panels = slice / t.channel_slices;
        const unsigned groups = panels / t.filter_slices;
        const int group = groups % a.groups, first = panels % t.filter_slices * t.panels * kWarpTile;
        return {int(groups / a.groups), group, group * group_filters + first, (group + 1) * group_filters,
                int(slice % t.channel_slices * t.patch.slots.value * kSlotValues)};
    }

    // The patch, and then panels of dy as [pixel][filter], which are 0 where a tile hangs over the edge.
    GM_DEVICE void start_filling(int stage, const Portion &own, unsigned number) const {
        const Patch &p = t.patch;
        const unsigned line = number / t.tiles_across;
        Pixel corner{int(line / t.tiles_down * p.images), int(line % t.tiles_down * p.rows.tile),
                     int(number % t.tiles_across * p.columns.tile)};
        if (a.local) corner.y = own.bank / a.columns.count, corner.x = own.bank % a.columns.count;
        each_slot(t.stage_size - p.size, [&](int i) {
            int rest = i;
            const int panel = panel_size.split(rest), m = rest / kPanelSlots;
            const int filter = own.first_filter + panel * kWarpTile + swizzled(m, rest % kPanelSlots) * kSlotValues;
            const Pixel at = p.within_tile(m);
            const int image = corner.image + at.image, y = corner.y + at.y, column = corner.x + at.x;
            const bool wanted = at.image < p.images && image < s.cases && y < a.rows.count &&
                                column < a.columns.count && filter < own.end_filter;
            const int pixel = wanted ? (image * a.rows.count + y) * a.columns.count + column : 0;
            fill_dy(stage + p.size + i, pixel, filter, wanted);
        });
        fill_patch(stage, p, x, s.cases, corner, own.group * p.run + own.first_value);
    }

    template <bool kBf16>
    GM_DEVICE void add_tile(WeightSums &sums, int stage, int split, const int (&filters)[2], const int (&depths)[2],
                            bool with_biases) const {
        const auto load = [&](Factors &f, int step, int pixel) {
            unrolled<2>([&](int i) {
                ptx::load_matrices<true>(f.a[i], stage + filters[i] + step * kStepDepth * kPanelSlots);
                ptx::load_matrices<true>(f.b[i], stage + depths[i] + pixel);
            });
        };
        const auto use = [&](const Factors &f) { sums.add<kBf16>(f, with_biases); };
        pipeline(split, t.splits, t.steps, lane() % 16, kStepDepth, load, use);
    }

    // Calls visit(k, values) for the four values that go in a lane's slot k of kHandedSlots / 32.
    template <class Visit> GM_DEVICE static void each_four(Sums &weights, float (&biases)[4], Visit visit) {
        unrolled<2 * kPanelSlots>([&](int k) { visit(k, weights[k / kPanelSlots][k % kPanelSlots]); });
        visit(2 * kPanelSlots, biases);
    }

    // Into the warps of split 0.
    GM_DEVICE void add_splits(Sums &weights, float (&biases)[4], int squares) const {
        const auto slot = [&](int giver, int k) {
            return (giver - squares) * kHandedSlots + k * kWarpThreads + lane();
        };
        __syncthreads();
        if (warp() >= squares)
            each_four(weights, biases, [&](int k, float (&values)[4]) {
                ptx::write_shared(slot(warp(), k), FourFloats{{values[0], values[1], values[2], values[3]}});
            });
        __syncthreads();
        if (warp() >= squares) return;
        for (int giver = warp() + squares; giver < squares * t.splits; giver += squares)
            each_four(weights, biases, [&](int k, float (&values)[4]) {
                const auto given = ptx::read_shared<FourFloats>(slot(giver, k));
                unrolled<4>([&](int v) { values[v] += given.values[v]; });
            });
    }

    GM_DEVICE void write_row(const Sums &sums, int row, float *target, const Portion &own, int first_depth) const {
        const Patch &p = t.patch;
        unrolled<kPanelSlots>([&](int j) {
            int slot = first_depth + j;
            const int tap = p.slots.split(slot), value = own.first_value + slot * kSlotValues + lane() % 4 * 2;
            if (tap >= p.taps()) return;
            const TwoFloats pair = pair_in(sums, row, j);
            float *place = target + tap * p.run + value;
            if (!p.narrow) *reinterpret_cast<TwoFloats *>(place) = pair;
            else
                unrolled<2>([&](int k) {
                    if (value + k < p.run) place[k] = pair.values[k];
                });
        });
    }

    GM_DEVICE void operator()() const {
        const Portion own = portion();
        const int part = blockIdx.x / t.slices, squares = t.panels * t.depth_squares;
        const int split = warp() / squares, panel = warp() % t.panels;
        const int first_depth = warp() % squares / t.panels * kPanelSlots;
        const bool with_biases = biases && first_depth == 0 && own.first_value == 0;
        int filters[2], depths[2];
        unrolled<2>([&](int i) {
            const int pixel = lane() / 16 * 8 + lane() % 8;
            filters[i] = t.patch.size + panel * panel_size.value + panel_slot(pixel, 2 * i + lane() / 8 % 2);
            depths[i] = t.patch.depth_offset(first_depth + 2 * i + lane() / 16);
        });
        each_slot(t.stages_at * kSlotWords, [&](int m) { ptx::write_shared(m, t.patch.pixel(m)); });

        WeightSums sums{};
        // The first round only fills.
        for (int number = part - t.parts, next = 0; number < t.tiles; number += t.parts, next ^= 1) {
            ptx::wait_for_copies();
            __syncthreads();
            if (number + t.parts < t.tiles) start_filling(t.stages_at + next * t.stage_size, own, number + t.parts);
            if (number < 0) continue;
            const int stage = t.stages_at + (next ^ 1) * t.stage_size;
            if (a.x.type == GM_BF16) add_tile<true>(sums, stage, split, filters, depths, with_biases);
            else add_tile<false>(sums, stage, split, filters, depths, with_biases);
        }

        float bias_sums[4];
        unrolled<4>([&](int row) { bias_sums[row] = sums.bias(row); });
        if (t.splits > 1) add_splits(sums.weights, bias_sums, squares);
        if (split) return;
        unrolled<4>([&](int row) {
            const int filter = own.first_filter + panel * kWarpTile + 8 * row + lane() / 4;
            if (filter >= own.end_filter) return;
            const int64_t line = own.bank * a.filters + filter;
            write_row(sums.weights, row, weights + part * part_size + line * t.patch.taps() * t.patch.run, own,
                      first_depth);
            if (with_biases && lane() % 4 == 0) biases[part * part_size + line] = bias_sums[row];
        });
    }
};

// Each part is the weights and then the biases. A warp takes 32 / `sharers` fours of values, so that no lane has more
// than a few parts to read, one after another.
struct SumParts {
    const FourFloats *parts;
    FourFloats *weights, *biases;
    int count, weight_fours, fours, sharers;

    GM_DEVICE void operator()(int64_t thread) const {
        const int across = kWarpThreads / sharers, four = int(thread / kWarpThreads) * across + lane() % across;
        FourFloats sum{};
        GM_UNROLL_4
        for (int part = lane() / across; part < (four < fours ? count : 0); part += sharers) {
            const FourFloats term = parts[int64_t(part) * fours + four];
            unrolled<4>([&](int k) { sum.values[k] += term.values[k]; });
        }
        for (int distance = across; distance < kWarpThreads; distance *= 2)
            unrolled<4>([&](int k) { sum.values[k] += __shfl_xor_sync(0xffffffff, sum.values[k], distance); });
        if (four < fours && lane() < across) (four < weight_fours ? weights[four] : biases[four - weight_fours]) = sum;
    }
};

constexpr int kPartsOfLane = 8, kMostSharers = 16;  // two lanes read a whole sector

template <bool kUnpools>
void sum_tiles(const FusedConv &fused, const WeightTiling &t, const Capacity &card, const Work &work) {
    const gm_conv &a = fused.conv;
    const View weights = work(a.w), biases = work(fused.bias_grad);
    SumWeightTiles<kUnpools> body{t, a, kUnpools ? Unpooling(*fused.pool) : Unpooling(), work};
    body.x = work(a.x).as<uint16_t>(), body.dy = work(a.y).as<uint16_t>();
    body.weights = t.parts > 1 ? reinterpret_cast<float *>(work.scratch) : weights.as<float>();
    if (biases) body.biases = t.parts > 1 ? body.weights + a.w.size : biases.as<float>();
    body.part_size = a.w.size + fused.bias_grad.size, body.group_filters = a.filters / a.groups;
    body.panel_size = t.steps * kStepDepth * kPanelSlots;
    launch_blocks(work.stream, card, t.slices * t.parts, t.warps(), t.size, body);
    if (t.parts == 1) return;

    int sharers = 1;
    while (sharers < kMostSharers && sharers * kPartsOfLane < t.parts) sharers *= 2;
    const int fours = int(body.part_size / 4);
    launch(work.stream, round_up(int64_t(fours) * sharers, kWarpThreads),
           SumParts{reinterpret_cast<FourFloats *>(work.scratch), weights.as<FourFloats>(), biases.as<FourFloats>(),
                    t.parts, int(a.w.size / 4), fours, sharers});
}

}  // namespace

Kernel make_weight_kernel(const FusedConv &fused, const WeightTiling &t, const Capacity &card) {
    const auto sum = fused.pool ? sum_tiles<true> : sum_tiles<false>;
    Kernel kernel{name_of(t), [=](const Work &work) { sum(fused, t, card, work); }};
    if (t.parts > 1) kernel.take_scratch(t.parts * (fused.conv.w.size + fused.bias_grad.size) * sizeof(float));
    return kernel;
}

}  // namespace gm::cuda
