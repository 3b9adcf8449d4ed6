// The forward pass and the input gradient of conv and local layers, on tensor cores.
//
// A block holds its weights and a tile's patch in shared memory, so its warps run through the depth without a barrier.
// They leave the rounded products there too, from where these are written, pooled or spread over a pool's windows
// while the next patch arrives.
#include "cuda/tensor_cores/crops.h"
#include "cuda/tensor_cores/kernels.h"
#include "cuda/tensor_cores/moments.h"
#include "cuda/tensor_cores/tiles.h"
#include "ops/conv.h"
#include "ops/pool.h"

namespace gm::cuda {
namespace {

// A block's work in one round.
struct Tile {
    int number, down, across;  // the last two along each axis
    Pixel corner;
    int group, first_output, end_output;
};

GM_DEVICE Pack<kWide> widened(const EightHalves &halves, int type) {
    return type == GM_BF16 ? widen<GM_BF16>(halves) : widen<GM_F16>(halves);
}

GM_DEVICE uint32_t rounded_pair(float low, float high, int type) {
    return type == GM_BF16 ? pair_of<GM_BF16>(low, high) : pair_of<GM_F16>(low, high);
}

template <bool kBackward> struct ConvolveTiles {
    static constexpr int kWarps = kMostWarps;

    ImageTiling t;
    gm_conv a;
    gm_transfer loading;  // x is absent if there is none
    gm_pool pool;         // likewise
    Slice s;
    const uint16_t *source{}, *weights{};
    const float *bias{};
    View products{}, pooled{}, winners{}, relu_outputs{};  // each may be absent
    PartMoments *moments{};
    int type{}, outputs{}, group_outputs{};
    Divider weight_pitch{}, panel_size{}, pooled_width{}, pooled_height{}, pooled_images{};
    int parting_bit = 31;

    GM_DEVICE Tile tile_at(int number) const {
        const unsigned slice = blockIdx.x % t.slices, line = unsigned(number) / t.columns.products.tiles;
        const int across = unsigned(number) % t.columns.products.tiles, down = line % t.rows.products.tiles;
        const int image = line / t.rows.products.tiles * t.patch.images, group = slice / t.group_slices;
        const int first = group * group_outputs + slice % t.group_slices * t.panels * kWarpTile;
        const Pixel corner{image, t.rows.first(down), t.columns.first(across)};
        return {number, down, across, corner, group, first, (group + 1) * group_outputs};
    }

    // ---- Filling shared memory ----

    // [filter][depth], with an odd pitch.
    GM_DEVICE void fill_weights(const Tile &tile) const {
        const Patch &p = t.patch;
        const int bank = a.local ? tile.corner.y * a.columns.count + tile.corner.x : 0;
        each_slot(t.patch_at - t.weights_at, [&](int i) {
            int slot = i;
            const int filter = tile.first_output + weight_pitch.split(slot), tap = p.slots.split(slot);
            const bool wanted = filter < tile.end_output && tap < p.taps();
            const int value = slot * kSlotValues;
            const int index = wanted ? ((bank * a.filters + filter) * p.taps() + tap) * p.run + value : 0;
            if (p.narrow) gather_slot(t.weights_at + i, weights, index, {0, wanted ? p.run - value : 0});
            else copy_slot(t.weights_at + i, weights, index, wanted);
        });
    }

    // Panels of [mirrored tap][filter][channel].
    GM_DEVICE void fill_mirrored_weights(const Tile &tile) const {
        const Patch &p = t.patch;
        each_slot(t.patch_at - t.weights_at, [&](int i) {
            int rest = i;
            const int panel = weight_pitch.split(rest), row = rest / kPanelSlots;
            const int channel = tile.first_output + panel * kWarpTile + swizzled(row, rest % kPanelSlots) * kSlotValues;
            int slot = row / kSlotValues, bank = 0;
            const int tap = p.slots.split(slot), filter = tile.group * p.run + slot * kSlotValues + row % kSlotValues;
            if (a.local) {
                const int y = p.rows.source(tap_place(p.rows.windows, tile.corner.y, tap / a.columns.size));
                const int x = p.columns.source(tap_place(p.columns.windows, tile.corner.x, tap % a.columns.size));
                bank = y < 0 || x < 0 ? -1 : y * a.columns.count + x;
            }
            const bool wanted = channel < tile.end_output && tap < p.taps() && bank >= 0;
            const int line = wanted ? (bank * a.filters + filter + 1) * p.taps() - 1 - tap : 0;
            copy_slot(t.weights_at + i, weights, (line - tile.group) * group_outputs + channel, wanted);
        });
    }

    // The places that a tile reads, and those up to the next tile's, so that all of x is written.
    GM_DEVICE static Span loaded(const gm_windows &w, const Cut &cut, int j) {
        const int end = window_origin(w, cut.first(j) + cut.tile - 1) + window_reach(w);
        const int next = j + 1 < cut.products.tiles ? window_origin(w, cut.first(j + 1)) : w.extent;
        return {j ? greater(window_origin(w, cut.first(j)), 0) : 0, lesser(greater(end, next), w.extent)};
    }

    // Where patches overlap, blocks write the same values to x. Each reads back only what it wrote itself.
    GM_DEVICE void load_crops(const Tile &tile) const {
        const Region region{loaded(a.rows, t.rows, tile.down), loaded(a.columns, t.columns, tile.across),
                            a.columns.extent};
        const int end = lesser(tile.corner.image + t.patch.images, s.cases);
        for (int image = tile.corner.image; image < end; ++image) load_region(loading, s, image, region);
        __syncthreads();
    }

    GM_DEVICE void start_filling(const Tile &tile, bool with_weights) const {
        if constexpr (kBackward) {
            if (with_weights) fill_mirrored_weights(tile);
        } else {
            if (with_weights) fill_weights(tile);
            if (given(loading.x)) load_crops(tile);
        }
        fill_patch(t.patch_at, t.patch, source, s.cases, tile.corner, tile.group * t.patch.run);
    }

    // ---- Multiplying ----

    // Pairs of pixels may trade places, so that those which a pool's neighbouring windows read lie in different banks.
    GM_DEVICE int product_slot(int panel, int m, int column) const {
        return panel * panel_size.value + panel_slot(m ^ (m >> parting_bit & 1), column);
    }

    GM_DEVICE void start_from_bias(Sums &sums, const Tile &tile, int first_pixel, int first_output) const {
        unrolled<4>([&](int row) {
            int place = first_output + lane() % 4 * 2;
            if (bias && a.bias.size != a.filters) {
                const Pixel at = t.patch.within_tile(first_pixel + 8 * row + lane() / 4);
                place += ((tile.corner.y + at.y) * a.columns.count + tile.corner.x + at.x) * a.filters;
            }
            unrolled<kPanelSlots>([&](int j) {
                const bool wanted = bias && first_output + j * kSlotValues < tile.end_output;
                const TwoFloats pair =
                    wanted ? *reinterpret_cast<const TwoFloats *>(bias + place + j * kSlotValues) : TwoFloats{};
                unrolled<2>([&](int k) { sums[row / 2][j][row % 2 * 2 + k] = pair.values[k]; });
            });
        });
    }

    template <bool kBf16> GM_DEVICE void sum_square(Sums &sums, int first_pixel, int panel) const {
        int pixels[2], filters[2];
        unrolled<2>([&](int i) {
            pixels[i] = t.patch_at + t.patch.pixel(first_pixel + 16 * i + lane() % 16);
            const int filter = panel * kWarpTile + 16 * i + lane() / 16 * 8 + lane() % 8;
            filters[i] =
                t.weights_at + (kBackward ? panel * weight_pitch.value + panel_slot(lane() % 16, 2 * i + lane() / 16)
                                          : filter * weight_pitch.value + lane() / 8 % 2);
        });
        const auto load = [&](Factors &f, int step, int depth_offset) {
            unrolled<2>([&](int i) {
                ptx::load_matrices<false>(f.a[i], pixels[i] + depth_offset);
                ptx::load_matrices<kBackward>(f.b[i], filters[i] + step * (kBackward ? kStepDepth * kPanelSlots : 2));
            });
        };
        pipeline(0, 1, t.steps, lane() / 16, 2, load, [&](const Factors &f) { add_product<kBf16>(sums, f); });
    }

    GM_DEVICE void multiply(const Tile &tile) const {
        for (int square = warp(); square < t.panels * t.padded_pixels / kWarpTile; square += t.warps) {
            const int panel = square % t.panels, first_pixel = square / t.panels * kWarpTile;
            Sums sums{};
            if (!kBackward) start_from_bias(sums, tile, first_pixel, tile.first_output + panel * kWarpTile);
            if (type == GM_BF16) sum_square<true>(sums, first_pixel, panel);
            else sum_square<false>(sums, first_pixel, panel);
            unrolled<4>([&](int row) {
                unrolled<kPanelSlots>([&](int j) {
                    const TwoFloats pair = pair_in(sums, row, j);
                    float low = pair.values[0], high = pair.values[1];
                    if (!kBackward && a.relu) low = rectify(low), high = rectify(high);
                    const int slot = t.products_at + product_slot(panel, first_pixel + 8 * row + lane() / 4, j);
                    ptx::write_shared(slot * kSlotWords + lane() % 4, rounded_pair(low, high, type));
                });
            });
        }
    }

    // ---- Finishing ----

    // Calls visit(slot, y, x, index), where the index in the products' tensor is negative for a slot that has none.
    template <class Visit> GM_DEVICE void each_product(const Tile &tile, Visit visit) const {
        each_slot(t.panels * panel_size.value, [&](int i) {
            const int panel = panel_size.split(i), m = i / kPanelSlots, column = i % kPanelSlots;
            const Pixel at = t.patch.within_tile(m);
            const int image = tile.corner.image + at.image, y = tile.corner.y + at.y, x = tile.corner.x + at.x;
            const int output = tile.first_output + panel * kWarpTile + column * kSlotValues;
            const bool exists = at.image < t.patch.images && image < s.cases && output < tile.end_output;
            const int pixel = exists ? (image * t.rows.products.extent + y) * t.columns.products.extent + x : 0;
            visit(product_slot(panel, m, column), y, x, exists ? pixel * outputs + output : -1);
        });
    }

    // Gives the gradient below a ReLU, if there is one. `make` is called by all lanes.
    template <class Make> GM_DEVICE void write_gradient(View target, int index, Make make) const {
        const Pack<kWide> relu = relu_outputs && index >= 0 ? load<kWide>(relu_outputs, index) : Pack<kWide>{};
        Pack<kWide> gradient = make();
        if (relu_outputs) unrolled<kWide>([&](int k) { gradient[k] *= relu[k] > 0 ? 1.0f : 0.0f; });
        if (index >= 0) store(target, index, gradient);
    }

    // Tiles may overlap, but only one owns each pixel.
    GM_DEVICE bool owns(const Tile &tile, int y, int x) const {
        const Span rows = t.rows.products.of(tile.down), columns = t.columns.products.of(tile.across);
        return y >= rows.begin && y < rows.end && x >= columns.begin && x < columns.end;
    }

    GM_DEVICE void post_moments(const Tile &tile) const {
        const int packs = t.panels * kPanelSlots, pack = warp() % packs, split = warp() / packs;
        const int output = tile.first_output + pack * kWide, splits = t.moment_splits();
        if (output >= tile.end_output) return;
        const auto values = [&](int m) {
            const int slot = t.products_at + product_slot(pack / kPanelSlots, m, pack % kPanelSlots);
            return widened(ptx::read_shared<EightHalves>(slot), type);
        };
        WarpMoments sums{values(0)};
        for (int m = split * kWarpThreads + lane(); m < t.padded_pixels; m += splits * kWarpThreads) {
            const Pixel at = t.patch.within_tile(m);
            const Pack<kWide> own = values(m);
            const bool exists = at.image < lesser(t.patch.images, s.cases - tile.corner.image);
            if (exists && owns(tile, tile.corner.y + at.y, tile.corner.x + at.x)) sums.add(own);
        }
        sums.post(moments + (int64_t(output) * t.tiles + tile.number) * splits + split, t.tiles * splits);
    }

    GM_DEVICE void write_products(const Tile &tile) const {
        each_product(tile, [&](int slot, int y, int x, int index) {
            if (!owns(tile, y, x)) index = -1;
            const auto halves = ptx::read_shared<EightHalves>(t.products_at + slot);
            if (kBackward && relu_outputs) write_gradient(products, index, [&] { return widened(halves, type); });
            else if (index >= 0) products.as<EightHalves>()[unsigned(index) / kWide] = halves;
        });
    }

    // Calls visit(y, x, index, slot_of) for what the pool or its gradient writes, with an index as above.
    // slot_of(y, x) is where the products of those channels are. Eight lanes take two pixels that are side by side.
    template <class Visit> GM_DEVICE void each_pooled(const Tile &tile, Visit visit) const {
        const Span rows = t.rows.pooled.of(tile.down), columns = t.columns.pooled.of(tile.across);
        const int count = t.panels * t.patch.images * pooled_height.value * pooled_width.value * kPanelSlots;
        each_slot(int(round_up(count, kWarpThreads)), [&](int i) {
            int x = i / kPanelSlots, y = pooled_width.split(x), own_image = pooled_height.split(y);
            const int panel = pooled_images.split(own_image), image = tile.corner.image + own_image;
            const int column = i % kPanelSlots, output = tile.first_output + panel * kWarpTile + column * kSlotValues;
            y += rows.begin, x += columns.begin;
            const bool exists =
                i < count && image < s.cases && y < rows.end && x < columns.end && output < tile.end_output;
            const int pixel = exists ? (image * t.rows.pooled.extent + y) * t.columns.pooled.extent + x : 0;
            const int origin = (own_image * t.rows.tile - tile.corner.y) * t.columns.tile - tile.corner.x;
            visit(y, x, exists ? pixel * outputs + output : -1, [&](int row, int place) {
                return product_slot(panel, origin + row * t.columns.tile + place, column);
            });
        });
    }

    // Calls visit(values, bit) for the places of window (y, x) that lie in the image.
    template <class SlotOf, class Visit>
    GM_DEVICE void each_in_window(int y, int x, bool exists, SlotOf slot_of, Visit visit) const {
        for (int ky = 0; ky < pool.rows.size; ++ky)
            for (int kx = 0; kx < pool.columns.size; ++kx) {
                const int row = window_origin(pool.rows, y) + ky, place = window_origin(pool.columns, x) + kx;
                const bool inside = exists && unsigned(row) < unsigned(pool.rows.extent) &&
                                    unsigned(place) < unsigned(pool.columns.extent);
                const auto halves = ptx::read_shared<EightHalves>(t.products_at + slot_of(row, place), inside);
                if (inside) visit(widened(halves, type), 1u << (ky * pool.columns.size + kx) % 16);
            }
    }

    GM_DEVICE void write_maxima(const Tile &tile) const {
        each_pooled(tile, [&](int y, int x, int index, auto slot_of) {
            const int first =
                winner_bit(pool, y, x, window_span(pool.rows, y).begin, window_span(pool.columns, x).begin);
            Pack<kWide> best;
            uint32_t winner[kWide];
            unrolled<kWide>([&](int k) { best[k] = -INFINITY, winner[k] = 1u << first % 16; });
            each_in_window(y, x, index >= 0, slot_of, [&](const Pack<kWide> &values, uint32_t bit) {
                unrolled<kWide>([&](int k) {
                    if (values[k] > best[k] || values[k] != values[k]) best[k] = values[k], winner[k] = bit;
                });
            });
            if (index < 0) return;
            EightHalves words{};
            unrolled<kWide>([&](int k) {
                words.set(k, best[k] != best[k] || (pool.relu && best[k] <= 0) ? 0 : winner[k]);
                if (pool.relu) best[k] = rectify(best[k]);
            });
            store(pooled, index, best);
            if (winners) winners.as<EightHalves>()[unsigned(index) / kWide] = words;
        });
    }

    GM_DEVICE void write_sums(const Tile &tile) const {
        each_pooled(tile, [&](int y, int x, int index, auto slot_of) {
            Pack<kWide> sum{};
            each_in_window(y, x, index >= 0, slot_of, [&](const Pack<kWide> &values, uint32_t) {
                unrolled<kWide>([&](int k) { sum[k] += values[k]; });
            });
            if (index < 0) return;
            const float share = pool_share(pool, y, x);
            unrolled<kWide>([&](int k) { sum[k] *= share; });
            store(pooled, index, sum);
        });
    }

    // All lanes take the same count of turns, from the earliest window that could reach over their place.
    template <class SlotOf> GM_DEVICE Pack<kWide> pool_gradient(int y, int x, bool exists, SlotOf slot_of) const {
        const int last_row = (y - pool.rows.start) / pool.rows.stride;
        const int last_column = (x - pool.columns.start) / pool.columns.stride;
        const auto reaches = [](const gm_windows &w, int j, int place) {
            return unsigned(j) < unsigned(w.count) && unsigned(place - window_origin(w, j)) < unsigned(w.size);
        };
        Pack<kWide> sum{};
        for (int up = t.rows.products.origin; up <= 0; ++up)
            for (int left = t.columns.products.origin; left <= 0; ++left) {
                const int oy = last_row + up, ox = last_column + left, slot = slot_of(oy, ox);
                const bool inside = exists && reaches(pool.rows, oy, y) && reaches(pool.columns, ox, x);
                const Pack<kWide> dy = widened(ptx::read_shared<EightHalves>(t.products_at + slot, inside), type);
                if (winners) {
                    const auto words = ptx::read_shared<EightHalves>(t.winners_at + slot, inside);
                    const int bit = inside ? winner_bit(pool, oy, ox, y, x) : 0;
                    unrolled<kWide>([&](int k) { sum[k] += words[k] >> bit & 1 ? dy[k] : 0; });
                } else if (inside) {
                    const float share = pool_share(pool, oy, ox);
                    unrolled<kWide>([&](int k) { sum[k] += dy[k] * share; });
                }
            }
        return sum;
    }

    GM_DEVICE void finish(const Tile &tile) const {
        if (products) write_products(tile);
        if (!kBackward && moments) post_moments(tile);
        if (!pooled) return;
        if constexpr (kBackward) {
            each_pooled(tile, [&](int y, int x, int index, auto slot_of) {
                write_gradient(pooled, index, [&] { return pool_gradient(y, x, index >= 0, slot_of); });
            });
        } else {
            if (pool.kind == GM_POOL_MAX) write_maxima(tile);
            else write_sums(tile);
        }
    }

    GM_DEVICE void operator()() const {
        each_slot(t.weights_at * kSlotWords, [&](int d) { ptx::write_shared(d, t.patch.depth_offset(d)); });
        // The first round only fills.
        for (int number = int(blockIdx.x / t.slices) - t.workers; number < t.tiles; number += t.workers) {
            if (number >= 0) {
                const Tile tile = tile_at(number);
                ptx::wait_for_copies();
                __syncthreads();
                if (kBackward && winners)
                    each_product(tile, [&](int slot, int, int, int index) {
                        copy_slot(t.winners_at + slot, winners.as<uint16_t>(), index, index >= 0);
                    });
                multiply(tile);
                ptx::wait_for_copies();
                __syncthreads();
            }
            if (number + t.workers < t.tiles) start_filling(tile_at(number + t.workers), number < 0 || a.local);
            if (number >= 0) finish(tile_at(number));
        }
    }
};

template <bool kBackward>
void convolve(const FusedConv &fused, const ImageTiling &t, const Capacity &card, const Work &work) {
    const gm_conv &a = fused.conv;
    const gm_pool pool = fused.pool.value_or(gm_pool{});
    const gm_neuron relu = fused.relu_grad.value_or(gm_neuron{});
    ConvolveTiles<kBackward> body{t, a, fused.load.value_or(gm_transfer{}), pool, work};
    body.source = work(kBackward ? a.y : a.x).template as<uint16_t>();
    body.weights = work(a.w).as<uint16_t>(), body.bias = work(a.bias).as<float>();
    body.products = work(kBackward ? a.x : a.y), body.pooled = work(kBackward ? pool.x : pool.y);
    if (fused.relu_grad) (fused.pool ? body.pooled : body.products) = work(relu.y);
    if (fused.pool && (kBackward || !fused.keeps_products)) body.products = {};
    body.winners = work(pool.winners), body.relu_outputs = work(relu.x);
    body.type = a.w.type, body.outputs = kBackward ? a.channels : a.filters;
    body.group_outputs = body.outputs / a.groups;
    body.weight_pitch = kBackward ? t.steps * kStepDepth * kPanelSlots : 2 * t.steps + 1;
    body.panel_size = t.padded_pixels * kPanelSlots;
    if (fused.pool) {
        body.pooled_width = round_up(t.columns.pooled.longest(), 2), body.pooled_height = t.rows.pooled.longest();
        body.pooled_images = t.patch.images;
        if (!kBackward && pool.columns.stride % 2 == 0) body.parting_bit = __builtin_ctz(pool.columns.stride);
    }
    if (fused.moments) body.moments = reinterpret_cast<PartMoments *>(work.scratch);
    launch_blocks(work.stream, card, t.slices * t.workers, t.warps, t.size, body);
    if (!fused.moments) return;
    const int parts = t.tiles * t.moment_splits();
    launch_teams(work.stream, a.filters, parts,
                 MergeMoments{*fused.moments, fused.tracking, work, body.moments, parts});
}

}  // namespace

bool has_tensor_core_kernels() { return ptx::kCompiled; }

Kernel make_image_kernel(const FusedConv &fused, const ImageTiling &tiling, const Capacity &card) {
    const auto launch = fused.kind == GM_OP_CONV ? convolve<false> : convolve<true>;
    Kernel kernel{name_of(tiling), [=](const Work &work) { launch(fused, tiling, card, work); }};
    if (fused.moments)
        kernel.take_scratch(int64_t(fused.conv.filters) * tiling.tiles * tiling.moment_splits() * sizeof(PartMoments));
    return kernel;
}

}  // namespace gm::cuda
