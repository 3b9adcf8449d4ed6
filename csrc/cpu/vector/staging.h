// A copy of one group's channels of an image, padded so that all windows lie wholly inside. Any tap of any window
// is then found by adding two offsets.
#pragma once

#include <vector>

#include "cpu/vector/terms.h"
#include "ops/conv.h"

namespace gm::cpu::GM_VECTORS {

class Staging {
public:
    // Has room for `window_rows` rows of windows. Offsets and sizes are counted in values.
    Staging(const gm_conv &a, int window_rows)
        : rows_(a.rows, window_rows),
          columns_(a.columns, a.columns.count),
          channels_(a.channels / a.groups),
          image_row_(int64_t(a.columns.extent) * a.channels),
          pixel_(channels_ < 4 * kLineFloats ? channels_ : skewed(channels_)),
          row_(columns_.size * pixel_) {
        for (int64_t place = 0; place < columns_.size; ++place) {
            const int64_t source = columns_.source(place, 0);
            if (source < 0) continue;
            Piece *last = pieces_.empty() ? nullptr : &pieces_.back();
            if (last && last->place + last->length == place * pixel_ &&
                last->source + last->length == source * a.channels)
                last->length += channels_;
            else pieces_.push_back({place * pixel_, source * a.channels, channels_});
        }
    }

    // With one value to spare, which the last half of a pair may read.
    int64_t size() const { return round_up(rows_.size * row_ + 1, 2 * kLineFloats); }

    int64_t window(int64_t oy, int64_t ox) const {
        return oy * rows_.window_step * row_ + ox * columns_.window_step * pixel_;
    }

    // The place of a filter's value k, from its window's.
    int64_t tap(int64_t k) const {
        const int64_t ky = k / channels_ / columns_.windows.size, kx = k / channels_ % columns_.windows.size;
        return ky * rows_.tap_step * row_ + kx * columns_.tap_step * pixel_ + k % channels_;
    }

    // A filter's values come in runs of this many that follow one another here too.
    int run() const { return channels_ * (columns_.tap_step == 1 && pixel_ == channels_ ? columns_.windows.size : 1); }

    void fill(View staged, View image) const {
        memset(staged.data, 0, size() * type_bytes(staged.type));
        for (int64_t y = 0; y < rows_.size; ++y)
            if (const View row = row_of(image, y, 0))
                for (const Piece piece : pieces_)
                    copy(staged + (y * row_ + piece.place), row + piece.source, piece.length);
    }

    // Each value is paired with the one that lies `apart` rows of windows below it.
    void fill_with_pairs(float *staged, View image, int apart, Terms terms) const {
        std::fill_n(staged, size(), 0.0f);
        for (int64_t y = 0; y < rows_.size; ++y) {
            const View first = row_of(image, y, 0), second = row_of(image, y, apart);
            for (const Piece piece : pieces_)
                each_vector(piece.length, [&](int64_t i, int64_t lanes) GM_LAMBDA {
                    store(staged + y * row_ + piece.place + i, terms.across(first, second, piece.source + i, lanes),
                          lanes);
                });
        }
    }

private:
    // Windows overlap as they do in the image, unless it is shorter to lay their taps end to end.
    struct Axis {
        gm_windows windows;
        bool end_to_end;
        int64_t size, window_step, tap_step;

        Axis(const gm_windows &w, int64_t count) : windows(w) {
            const int64_t spread = (count - 1) * w.stride + window_reach(w);
            end_to_end = count * w.size < spread;
            size = lesser(count * w.size, spread);
            window_step = end_to_end ? w.size : w.stride;
            tap_step = end_to_end ? 1 : w.dilation;
        }

        // The place in the image, or -1 outside it.
        int64_t source(int64_t place, int64_t first_window) const {
            const gm_windows &w = windows;
            const int64_t past = end_to_end ? place / w.size * w.stride + place % w.size * w.dilation : place;
            const int64_t found = w.start + first_window * w.stride + past;
            return found >= 0 && found < w.extent ? found : -1;
        }
    };

    struct Piece {
        int64_t place, source, length;
    };

    View row_of(View image, int64_t place, int first_window) const {
        const int64_t source = rows_.source(place, first_window);
        return source < 0 ? View{} : image + source * image_row_;
    }

    Axis rows_, columns_;
    int channels_;
    int64_t image_row_, pixel_, row_;
    std::vector<Piece> pieces_;  // of a row
};

}  // namespace gm::cpu::GM_VECTORS
