// How a convolution's operands lie in shared memory.
//
// A block keeps the patch of the input that a tile of output pixels reads. The value that pixel m meets at depth d is
// then in slot pixel(m) + depth_offset(d), so the matrix of patches is never written out. The pitches put any eight
// successive pixels in different banks.
#pragma once

#include "ops/slice.h"

namespace gm::cuda {

constexpr int kSlotValues = 8, kSlotBytes = 16, kSlotWords = 4;
constexpr int kWarpTile = 32;  // a warp sums a square of this side
constexpr int kStepDepth = 16;
constexpr int kPanelSlots = kWarpTile / kSlotValues;
// On a multiprocessor. A weight gradient that also undoes a pool needs more than 128 registers a thread.
constexpr int kMostWarps = 16, kMostUnpoolingWarps = 12;

// Exact while the dividend times the divisor is below 2^31.
struct Divider {
    int value;
    uint32_t inverse;

    Divider(int64_t value = 1) : value(int(value)), inverse(uint32_t(divide_up(int64_t(1) << 31, value))) {}

    // Gives the quotient, and leaves the remainder.
    GM_HD int split(int &n) const {
        const int quotient = int(uint64_t(uint32_t(2 * n)) * inverse >> 32);
        n -= quotient * value;
        return quotient;
    }
};

// A panel is a matrix whose rows have kPanelSlots slots. They trade places so that eight rows of a column meet no bank
// twice. The same exchange finds a slot's column.
GM_HD int swizzled(int row, int column) { return column ^ (row >> 1 & 3); }
GM_HD int panel_slot(int row, int column) { return row * kPanelSlots + swizzled(row, column); }

struct Pixel {
    int image, y, x;
};

// The places along one axis that `tile` windows read, as `length` rows of `phases` places. From one window to the next
// a tap moves on by one row. A row holds either a stride's places or, where that makes fewer, a window's taps.
struct PatchAxis {
    gm_windows windows;
    int spread;  // the source has a value only at every so many places, as in a strided layer's input gradient
    int tile, phases, length;
    bool by_tap;

    PatchAxis(const gm_windows &w, int spread, int tile) : windows(w), spread(spread), tile(tile) {
        phases = lesser(w.stride, window_reach(w));
        length = tile + (window_reach(w) - 1) / w.stride;
        by_tap = int64_t(w.size) * tile <= int64_t(phases) * length;
        if (by_tap) phases = w.size, length = tile;
    }

    GM_HD int place(int window, int phase) const {
        return window_origin(windows, window) + phase * (by_tap ? windows.dilation : 1);
    }

    // Negative where the source has nothing.
    GM_HD int source(int place) const {
        if (spread > 1) place = place % spread ? -1 : place / spread;
        return place < windows.extent ? place : -1;
    }

    GM_HD int tap_offset(int tap, int row_pitch, int phase_pitch) const {
        const int past = tap * windows.dilation;
        return by_tap ? tap * phase_pitch : past / windows.stride * row_pitch + past % windows.stride * phase_pitch;
    }
};

// [image][row][column][row phase][column phase][slot], each padded with zeros.
//
// Where 8 does not divide the channels the input is narrow. A window's whole row then counts as one tap, whose `run` of
// values is gathered one by one and padded to whole slots.
struct Patch {
    PatchAxis rows, columns;
    int images, channels, run;
    bool narrow;
    Divider slots, phase_pitch, pixel_pitch, row_pitch, image_pitch, tile_width, tile_area;
    int size;  // in slots, as are the pitches

    Patch(const PatchAxis &rows, const PatchAxis &columns, int images, int channels, int run, int slots)
        : rows(rows),
          columns(columns),
          images(images),
          channels(channels),
          run(run),
          narrow(channels % kSlotValues),
          slots(slots),
          phase_pitch(columns.phases * slots),
          pixel_pitch(rows.phases * phase_pitch.value | 1),
          row_pitch(in_step(columns.length * pixel_pitch.value, columns.tile)),
          image_pitch(in_step(rows.length * row_pitch.value, rows.tile * columns.tile)),
          tile_width(columns.tile),
          tile_area(rows.tile * columns.tile),
          size(int(round_up(images * image_pitch.value + 8, 32))) {}

    GM_HD int pixels() const { return images * tile_area.value; }
    GM_HD int taps() const { return rows.windows.size * columns.windows.size; }
    GM_HD int depth() const { return taps() * slots.value; }  // in slots

    GM_HD Pixel within_tile(int m) const {
        const int image = tile_area.split(m), y = tile_width.split(m);
        return {image, y, m};
    }

    // Pixels that only fill up a warp's tile read some slot in the right banks.
    GM_HD int pixel(int m) const {
        const Pixel at = within_tile(m);
        if (at.image >= images) return m * pixel_pitch.value % 8;
        return at.image * image_pitch.value + at.y * row_pitch.value + at.x * pixel_pitch.value;
    }

    GM_HD int depth_offset(int d) const {
        if (d >= depth()) return 0;
        const int tap = slots.split(d), across = columns.windows.size;
        return rows.tap_offset(tap / across, row_pitch.value, phase_pitch.value) +
               columns.tap_offset(tap % across, pixel_pitch.value, slots.value) + d;
    }

private:
    // The least pitch that reaches the banks at which that many pixels in a line would end.
    int in_step(int least, int pixels) const { return least + ((pixels * pixel_pitch.value - least) & 7); }
};

}  // namespace gm::cuda
