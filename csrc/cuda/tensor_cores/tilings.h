// The ways to share a convolution out between blocks, the likely fastest first.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/tensor_cores/layout.h"

namespace gm::cuda {

constexpr int kMostCropChannels = 4;

struct Capacity {
    int multiprocessors;
    int shared_bytes;  // the most that a block may have
};

// A product with the ops round it that one kernel computes.
struct FusedConv {
    int kind, cases;
    gm_conv conv;
    std::optional<gm_transfer> load{};  // it makes x
    // Of the products. Or the pool's gradient, after an input gradient or before a weight gradient.
    std::optional<gm_pool> pool{};
    std::optional<gm_batch_norm> moments{};
    gm_track_moments tracking{};
    std::optional<gm_neuron> relu_grad{};
    std::optional<gm_update> update{};  // of a weight gradient, which is then not written
    gm_tensor bias_grad{};
    bool keeps_products = true;  // they are written as well as pooled
};

// An axis, cut into `tiles` spans of which the first and last take what is left over.
struct Shares {
    int origin, step, extent, tiles;

    GM_HD int bound(int j) const {
        return j == 0 ? 0 : j == tiles ? extent : lesser(greater(origin + j * step, 0), extent);
    }
    GM_HD Span of(int j) const { return {bound(j), bound(j + 1)}; }
    int longest() const { return greater(greater(of(0).size(), of(tiles - 1).size()), tiles > 2 ? step : 0); }
};

// One axis of the tiles. They overlap where a pool's windows do, and the last is moved back to end with the axis.
struct Cut {
    int tile;
    Shares products, pooled;  // what each tile writes

    GM_HD int first(int j) const {
        return lesser(greater(products.origin + j * products.step, 0), products.extent - tile);
    }
};

// Of a forward pass or an input gradient. A block keeps the weights of some panels of output channels, and takes every
// workers-th tile.
struct ImageTiling {
    Cut rows, columns;
    Patch patch;
    int panels, resident, warps;  // `resident` blocks fit on a multiprocessor
    int group_slices, slices, tiles, workers;
    int steps, padded_pixels;
    int weights_at, patch_at, products_at, winners_at, size;  // in slots; the table of depth offsets comes first

    // So many warps share the moments of a tile's pack of channels.
    GM_HD int moment_splits() const { return warps / (panels * kPanelSlots); }
};

// Of a weight gradient. A block sums some panels of filters by some slots of every tap, over every parts-th tile.
// `splits` of its warps share out the pixels for each square of those sums.
struct WeightTiling {
    Patch patch;
    int panels, resident, depth_squares, splits;
    int channel_slices, filter_slices, slices, tiles_down, tiles_across, tiles, parts;
    int steps;
    int stages_at, stage_size, size;  // in slots; the table of pixels comes first

    int warps() const { return panels * depth_squares * splits; }
};

// It says nothing of what follows from the count of cases.
template <class Tiling> std::string name_of(const Tiling &t) {
    return "mma " + std::to_string(t.panels * kWarpTile) + (t.resident == 1 ? " whole" : " paired");
}

// The sums of a warp's square, and its filters' bias gradients, on their way to another warp.
constexpr int kHandedSlots = (2 * kPanelSlots + 1) * 32;

// None for a shape that the kernels do not take, or that does not fit the card.
std::vector<ImageTiling> image_tilings(const FusedConv &fused, const Capacity &card);
std::vector<WeightTiling> weight_tilings(const FusedConv &fused, const Capacity &card);

}  // namespace gm::cuda
