#include "cuda/tensor_cores/tilings.h"

#include <algorithm>
#include <map>

#include "ops/conv.h"

namespace gm::cuda {
namespace {

constexpr int kMostPixels = 4096, kMostDepth = 1 << 14;  // more would not fit any card, and might overflow
constexpr int kMostPooled = 1 << 14;                     // pixels of a tile, for which a Divider is still exact
constexpr int kReservedBytes = 1024;                     // of each block's shared memory

// Estimates in a multiprocessor's cycles, from counts of instructions. They only choose what the card gets to time.
constexpr double kCopy = 0.45, kGather = 0.8, kWrite = 0.4, kPoolTap = 0.35, kLoadPixel = 1;  // for each slot or pixel
constexpr double kSharedStep = 17,
                 kLoneStep = 64;  // a warp's step where shared memory limits it, and where nothing does
constexpr double kRoundTrip = 1200, kLaunch = 3000, kPostMoments = 170;  // the last for each warp
constexpr double kPartValue = 8.0 / 1500;  // a partial sum is written and read again, by the whole card

// Keeps the best tiling for each width of a block, and for each count of blocks that share a multiprocessor.
template <class Tiling> class Ranking {
public:
    void consider(const Tiling &tiling, double cycles) {
        const auto [found, is_new] = best_.try_emplace({tiling.panels, tiling.resident}, cycles, tiling);
        if (!is_new && cycles < found->second.first) found->second = {cycles, tiling};
    }

    std::vector<Tiling> best() const {
        std::multimap<double, Tiling> ranked;
        for (const auto &[kind, entry] : best_) ranked.insert(entry);
        std::vector<Tiling> tilings;
        for (const auto &[cycles, tiling] : ranked) tilings.push_back(tiling);
        return tilings;
    }

private:
    std::map<std::pair<int, int>, std::pair<double, Tiling>> best_;
};

// What a patch is cut from, and what is made of it. The input gradient is a convolution of dy with the mirrored
// filters.
struct Source {
    gm_windows rows, columns;
    int row_spread = 1, column_spread = 1;
    int channels, run, outputs;  // the last two are of one group

    explicit Source(const FusedConv &fused) : rows(fused.conv.rows), columns(fused.conv.columns) {
        const gm_conv &a = fused.conv;
        const bool backward = fused.kind == GM_OP_CONV_GRAD_INPUT;
        channels = backward ? a.filters : a.channels;
        run = channels / a.groups;
        outputs = (backward ? a.channels : a.filters) / a.groups;
        if (backward) {
            rows = mirrored(a.rows), row_spread = a.rows.stride;
            columns = mirrored(a.columns), column_spread = a.columns.stride;
        } else if (channels % kSlotValues && a.groups == 1 && columns.dilation == 1) {
            run = int(lesser<int64_t>(int64_t(run) * columns.size, kMostDepth * kSlotValues + 1));
            columns.size = 1;
            narrow_ = true;
        }
    }

    int slots() const { return int(divide_up(run, kSlotValues)); }
    int64_t taps() const { return int64_t(rows.size) * columns.size; }
    bool is_taken() const {
        return outputs % kSlotValues == 0 && (narrow_ || run % kSlotValues == 0) && taps() * slots() <= kMostDepth;
    }

    Patch patch(int images, int height, int width, int slots) const {
        return {{rows, row_spread, height}, {columns, column_spread, width}, images, channels, run, slots};
    }

private:
    static gm_windows mirrored(const gm_windows &w) {
        return {w.count, w.size, 1, 1 - w.start - window_reach(w), w.extent, w.dilation};
    }

    bool narrow_ = false;
};

// The lengths that cut `count` into nearly equal spans.
std::vector<int> even_lengths(int count) {
    std::vector<int> lengths{lesser(count, kMostPixels)};
    while (lengths.back() > 1) lengths.push_back(int(divide_up(count, divide_up(count, lengths.back() - 1))));
    return lengths;
}

// Calls visit(images, height, width). A tile has several images only if it is all of each, or a local layer's pixel.
template <class Visit> void each_tile(const FusedConv &fused, int rows, int columns, Visit visit) {
    if (fused.conv.local) rows = columns = 1;
    for (const int height : even_lengths(rows))
        for (const int width : even_lengths(columns))
            if (height * width <= kMostPixels) visit(1, height, width);
    for (const int images : even_lengths(fused.cases))
        if (images > 1 && int64_t(images) * rows * columns <= kMostPixels) visit(images, rows, columns);
}

// A tile has `length` of the products, or of the pool's windows.
Cut cut(int kind, int products, const gm_windows *pool, int length) {
    const int tiles = int(divide_up(pool ? pool->count : products, length));
    if (!pool) return {length, {0, length, products, tiles}, {}};
    const int step = length * pool->stride;
    if (kind == GM_OP_CONV)
        return {lesser(step - pool->stride + pool->size, products),
                {pool->start, step, products, tiles},
                {0, length, pool->count, tiles}};
    const int earlier = (pool->size - 1) / pool->stride;  // windows that reach into a tile's places
    return {lesser(length + earlier, products),
            {-earlier, length, products, tiles},
            {pool->start, step, pool->extent, tiles}};
}

bool leaves_no_gap(const gm_windows &w) {
    return w.start <= 0 && (w.size >= w.stride || w.count == 1) && window_origin(w, w.count - 1) + w.size >= w.extent;
}

bool takes_pool(const FusedConv &fused) {
    const gm_pool &pool = *fused.pool;
    const bool forward = fused.kind == GM_OP_CONV;
    const gm_conv &a = fused.conv;
    const bool same_image = forward ? pool.rows.extent == a.rows.count && pool.columns.extent == a.columns.count
                                    : pool.rows.count == a.rows.extent && pool.columns.count == a.columns.extent;
    if (a.local || pool.images != 1 || !same_image || pool.kind == GM_POOL_MAXABS) return false;
    if (given(pool.winners) && (pool.rows.size * pool.columns.size > 16 || (forward && !pool.one_winner))) return false;
    return !forward || !fused.keeps_products || (leaves_no_gap(pool.rows) && leaves_no_gap(pool.columns));
}

int slots_of_block(const Capacity &card, int resident) {
    return ((card.shared_bytes + kReservedBytes) / resident - kReservedBytes) / kSlotBytes;
}

double filling(const Patch &patch, int slots) { return slots * (patch.narrow ? kGather : kCopy); }

double multiplying(int squares, int warps, int steps) {
    return steps * std::max(squares * kSharedStep, divide_up(squares, warps) * kLoneStep);
}

// Blocks that share a multiprocessor take turns at its units, and wait for memory at the same time.
double whole_grid(const Capacity &card, int64_t blocks, int resident, double busy, double waiting) {
    const int64_t each = divide_up(blocks, card.multiprocessors);
    return each * busy + divide_up(each, resident) * waiting;
}

double cycles_of(const ImageTiling &t, const FusedConv &fused, const Capacity &card) {
    const Patch &patch = t.patch;
    const int products = t.panels * t.padded_pixels * kPanelSlots;
    double tile = filling(patch, patch.size) + products * kWrite +
                  multiplying(t.panels * t.padded_pixels / kWarpTile, t.warps, t.steps);
    if (const auto &pool = fused.pool) {
        const double taps = double(pool->rows.size) * pool->columns.size;
        const double spread = fused.kind == GM_OP_CONV ? 1.0 / pool->rows.stride / pool->columns.stride : 1;
        tile += products * spread * taps * kPoolTap;
    }
    if (fused.moments) tile += products * kPoolTap + t.warps * kPostMoments;
    if (fused.load)
        tile += kLoadPixel * patch.images * patch.rows.length * patch.rows.phases *
                (patch.columns.tile * fused.conv.columns.stride + fused.conv.columns.size);
    const double rounds = double(divide_up(t.tiles, t.workers));
    const double weights = filling(patch, t.patch_at - t.weights_at) * (fused.conv.local ? rounds : 1);
    return whole_grid(card, int64_t(t.slices) * t.workers, t.resident, weights + rounds * tile, rounds * kRoundTrip);
}

ImageTiling lay_out(const FusedConv &fused, const Source &source, Cut rows, Cut columns, int images, int panels) {
    const Patch patch = source.patch(images, rows.tile, columns.tile, source.slots());
    const int group_slices = int(divide_up(source.outputs, panels * kWarpTile)), steps = (patch.depth() + 1) / 2;
    const int tiles = int(divide_up(fused.cases, images)) * rows.products.tiles * columns.products.tiles;
    const int padded_pixels = int(round_up(patch.pixels(), kWarpTile)), products = panels * padded_pixels * kPanelSlots;
    const bool backward = fused.kind == GM_OP_CONV_GRAD_INPUT;
    const int weights_at = int(round_up(2 * steps, 32)) / kSlotWords;
    const int patch_at = weights_at + panels * kWarpTile * (2 * steps + !backward), products_at = patch_at + patch.size;
    const int winners_at = products_at + products;
    const int size = winners_at + (backward && fused.pool && given(fused.pool->winners) ? products : 0);
    return {rows,  columns, patch, panels,        0,          0,        group_slices, group_slices * fused.conv.groups,
            tiles, 0,       steps, padded_pixels, weights_at, patch_at, products_at,  winners_at,
            size};
}

double cycles_of(const WeightTiling &t, const FusedConv &fused, const Capacity &card) {
    const double rounds = double(divide_up(t.tiles, t.parts));
    const auto over = [](const gm_windows &w) { return double(w.size) / w.stride; };
    const double of_dy = fused.pool ? kGather + over(fused.pool->rows) * over(fused.pool->columns) * kGather : kCopy;
    const double tile = filling(t.patch, t.patch.size) + (t.stage_size - t.patch.size) * of_dy +
                        multiplying(t.warps(), t.warps(), int(divide_up(t.steps, t.splits)));
    const double waiting =
        kRoundTrip + (rounds - 1) * std::max(kRoundTrip - (t.patch.narrow || fused.pool ? 0 : tile), 0.0);
    const double adding = t.parts > 1 ? kLaunch + kPartValue * t.parts * fused.conv.w.size : 0;
    const double busy = rounds * tile + t.warps() * kHandedSlots * kWrite;
    return whole_grid(card, int64_t(t.slices) * t.parts, t.resident, busy, waiting) + adding;
}

// The most blocks, up to `room`, that all take the same count of tiles or nearly.
int sharers(int tiles, int64_t room) { return int(divide_up(tiles, divide_up(tiles, greater<int64_t>(room, 1)))); }

}  // namespace

std::vector<ImageTiling> image_tilings(const FusedConv &fused, const Capacity &card) {
    const Source source(fused);
    if (!source.is_taken() || (fused.pool && !takes_pool(fused))) return {};
    const gm_windows *down = fused.pool ? &fused.pool->rows : nullptr, *across = down ? &fused.pool->columns : nullptr;
    Ranking<ImageTiling> ranking;
    const auto consider = [&](int images, int height, int width) {
        const Cut rows = cut(fused.kind, source.rows.count, down, height);
        const Cut columns = cut(fused.kind, source.columns.count, across, width);
        if (int64_t(images) * rows.tile * columns.tile > kMostPixels) return;
        if (down && int64_t(images) * rows.pooled.longest() * columns.pooled.longest() > kMostPooled) return;
        for (int panels = 1; panels <= (source.outputs > kWarpTile ? 2 : 1); ++panels) {
            ImageTiling t = lay_out(fused, source, rows, columns, images, panels);
            for (int resident = 1; resident <= 2 && t.size <= slots_of_block(card, resident); ++resident) {
                t.resident = resident, t.warps = kMostWarps / resident;
                t.workers = sharers(t.tiles, card.multiprocessors * resident / t.slices);
                ranking.consider(t, cycles_of(t, fused, card));
            }
        }
    };
    each_tile(fused, (down ? *down : source.rows).count, (across ? *across : source.columns).count, consider);
    return ranking.best();
}

std::vector<WeightTiling> weight_tilings(const FusedConv &fused, const Capacity &card) {
    const Source source(fused);
    const gm_conv &a = fused.conv;
    const int banks = ConvSizes(a).banks, most_warps = fused.pool ? kMostUnpoolingWarps : kMostWarps;
    if (!source.is_taken()) return {};
    Ranking<WeightTiling> ranking;
    const auto consider = [&](const Patch &patch, int panels, int resident) {
        const int squares = int(divide_up(patch.depth(), kPanelSlots));
        const int steps = int(divide_up(patch.pixels(), kStepDepth));
        const int splits = lesser(most_warps / resident / (panels * squares), steps);
        if (!splits) return;
        const int channel_slices = source.slots() / patch.slots.value;
        const int filter_slices = int(divide_up(source.outputs, panels * kWarpTile));
        const int slices = banks * a.groups * filter_slices * channel_slices;
        const int down = a.local ? 1 : int(divide_up(a.rows.count, patch.rows.tile));
        const int across = a.local ? 1 : int(divide_up(a.columns.count, patch.columns.tile));
        const int tiles = int(divide_up(fused.cases, patch.images)) * down * across;
        const int stages_at = int(round_up(steps * kStepDepth, 32)) / kSlotWords;
        const int stage_size = patch.size + panels * steps * kStepDepth * kPanelSlots;
        for (const int parts : {1, sharers(tiles, card.multiprocessors * resident / slices)}) {
            const int handed = (splits - 1) * panels * squares * kHandedSlots;
            const int size = greater(stages_at + (tiles > parts ? 2 : 1) * stage_size, handed);
            const WeightTiling t{patch, panels, resident, squares, splits, channel_slices, filter_slices, slices,
                                 down,  across, tiles,    parts,   steps,  stages_at,      stage_size,    size};
            if (size <= slots_of_block(card, resident)) ranking.consider(t, cycles_of(t, fused, card));
        }
    };
    for (int slots = 1; slots <= source.slots() && source.taps() * slots <= most_warps * kPanelSlots; ++slots) {
        if (source.slots() % slots) continue;
        each_tile(fused, a.rows.count, a.columns.count, [&](int images, int height, int width) {
            const Patch patch = source.patch(images, height, width, slots);
            for (int panels = 1; panels <= (source.outputs > kWarpTile ? 2 : 1); ++panels)
                for (const int resident : {1, 2}) consider(patch, panels, resident);
        });
    }
    return ranking.best();
}

}  // namespace gm::cuda
