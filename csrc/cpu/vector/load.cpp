// Brings a step's cases in from the batch. The loops are plain, for the compiler to vectorise.
#include <algorithm>

#include "cpu/vector/kernels.h"
#include "ops/transfer.h"

namespace gm::cpu::GM_VECTORS {
namespace {

void load_values(const gm_transfer &a, const float *values, View x) {
    if (a.channels == 1) return copy(x, values, a.x.size);
    const int64_t pixels = a.x.size / a.channels;
    for (int64_t p = 0; p < pixels; ++p)
        for (int c = 0; c < a.channels; ++c) x.set(p * a.channels + c, values[c * pixels + p]);
}

// Makes a crop's values row by row, in scratch memory. kChannels is the feed's, if it is a usual count, else 0.
template <int kChannels> class CropRows {
public:
    static constexpr int kScratchLines = 4;

    CropRows(const gm_feed &feed, int64_t crop, float *scratch)
        : feed_(feed), crop_(crop), placement_(feed.placements + kPlacementInts * crop),
          line_(feed.crop_width * channels()), row_(scratch), spare_(row_ + line_), tint_(spare_ + line_),
          scale_(tint_ + line_) {
        repeat(feed.scale, scale_);
        if (feed.tint) repeat(feed.tint + crop * channels(), tint_);
    }

    // `target` may be row().
    template <class Target> void make(int y, Target target) {
        float *pixels = feed_.colours ? spare_ : row_;
        if (feed_.sizes) resize(y, pixels);
        else cut(y, pixels);
        if (feed_.colours) recolour(pixels, row_);
        finish(y, target);
    }
    float *row() const { return row_; }

private:
    int64_t channels() const { return kChannels ? kChannels : feed_.channels; }

    void repeat(const float *__restrict pixel, float *__restrict row) const {
        for (int64_t x = 0; x < feed_.crop_width; ++x)
            for (int c = 0; c < channels(); ++c) row[x * channels() + c] = pixel[c];
    }

    const uint8_t *stored_row(int64_t row) const {
        return feed_.pixels + (placement_[0] * int64_t(feed_.height) + row) * feed_.width * channels();
    }

    void mirror(const uint8_t *__restrict pixels, float *__restrict row, int64_t width) const {
        const int64_t n = channels();
        const auto move = [&](int64_t x) {
            for (int c = 0; c < n; ++c) row[x * n + c] = pixels[(width - 1 - x) * n + c];
        };
        if (kChannels != 3) {
            for (int64_t x = 0; x < width; ++x) move(x);
            return;
        }
        // Four values at a time, of which the next pixel overwrites the last. At the ends there is no room for it.
        using Ints = int32_t __attribute__((vector_size(16)));
        using Floats = float __attribute__((vector_size(16)));
        move(0);
        for (int64_t x = 1; x < width - 1; ++x) {
            const uint8_t *p = pixels + (width - 1 - x) * n;
            const Floats values = __builtin_convertvector(Ints{p[0], p[1], p[2], p[3]}, Floats);
            __builtin_memcpy(row + x * n, &values, sizeof values);
        }
        move(width - 1);
    }

    void cut(int y, float *__restrict row) const {
        const int64_t width = feed_.crop_width, left = placement_[2], n = channels();
        const int stored = within(placement_[1] + y, feed_.height, feed_.border);
        if (stored < 0) return void(std::fill_n(row, line_, 0.0f));

        // The columns from `begin` to `end` of the unmirrored crop lie in the image.
        const int64_t begin = std::clamp<int64_t>(-left, 0, width), end = std::clamp(feed_.width - left, begin, width);
        const uint8_t *__restrict pixels = stored_row(stored);
        const bool mirrored = placement_[3];
        if (!mirrored)
            for (int64_t i = begin * n; i < end * n; ++i) row[i] = pixels[left * n + i];
        else if (begin < end) mirror(pixels + (left + begin) * n, row + (width - end) * n, end - begin);

        const auto pad = [&](int64_t x) {
            const int column = within(int(left + x), feed_.width, feed_.border);
            float *target = row + (mirrored ? width - 1 - x : x) * n;
            for (int c = 0; c < n; ++c) target[c] = column < 0 ? 0 : pixels[column * n + c];
        };
        for (int64_t x = 0; x < begin; ++x) pad(x);
        for (int64_t x = end; x < width; ++x) pad(x);
    }

    void resize(int y, float *__restrict row) const {
        const int32_t *size = feed_.sizes + kSizeInts * crop_;
        const int64_t top = placement_[1], left = placement_[2], n = channels();
        const int width = feed_.crop_width;
        if (top < 0 || left < 0 || top + size[0] > feed_.height || left + size[1] > feed_.width) {
            for (int x = 0; x < width; ++x)
                for (int c = 0; c < n; ++c) row[x * n + c] = resized_pixel(feed_, crop_, y, x, c);
            return;
        }
        const Neighbours rows(y, size[0], feed_.crop_height);
        const uint8_t *upper = stored_row(top + rows.first) + left * n;
        const uint8_t *lower = stored_row(top + rows.second) + left * n;
        const auto down = [&](int64_t i) { return between(upper[i], lower[i], rows.weight); };
        const int stored_width = size[1];
        const bool mirrored = placement_[3];
        for (int x = 0; x < width; ++x) {
            const Neighbours columns(mirrored ? width - 1 - x : x, stored_width, width);
            for (int c = 0; c < n; ++c)
                row[x * n + c] = between(down(columns.first * n + c), down(columns.second * n + c), columns.weight);
        }
    }

    void recolour(const float *__restrict pixels, float *__restrict row) const {
        const float *__restrict map = colour_map(feed_, crop_);
        const int64_t width = feed_.crop_width, n = channels();
        for (int64_t x = 0; x < width; ++x)
            for (int c = 0; c < n; ++c)
                row[x * n + c] = recoloured(map, int(n), c, [&](int k) { return pixels[x * n + k]; });
    }

    template <class Target> void finish(int y, Target target) const {
        const float *row = row_, *mean = feed_.mean + y * line_, *scale = scale_;
        const float *tint = feed_.tint ? tint_ : nullptr;
        each_vector(line_, [&](int64_t i, int64_t lanes) GM_LAMBDA {
            const auto centred = load(row + i, lanes) - load(mean + i, lanes);
            store(target + i, (tint ? centred + load(tint + i, lanes) : centred) * load(scale + i, lanes), lanes);
        });
        const int32_t *cutout = feed_.cutouts ? feed_.cutouts + kBoxInts * crop_ : nullptr;
        if (!cutout || y < cutout[0] || y >= cutout[2]) return;
        each_vector((cutout[3] - cutout[1]) * channels(), [&](int64_t i, int64_t lanes) GM_LAMBDA {
            store(target + (cutout[1] * channels() + i), Vec{}, lanes);
        });
    }

    const gm_feed feed_;  // a copy that no store can alias
    const int64_t crop_;
    const int32_t *const placement_;
    const int64_t line_;
    float *const row_, *const spare_, *const tint_, *const scale_;
};

constexpr int kScratchLines = 2 * CropRows<0>::kScratchLines;
constexpr int64_t kLongestLine = 1 << 15;  // values; bounds the scratch memory, as only a batch tells its width

// Flattened, since a small image's rows are too short to pay for calls.
template <int kChannels> [[gnu::flatten]] void load_crop(const gm_feed &feed, int64_t n, View x, float *scratch) {
    const int64_t line = feed.crop_width * feed.channels, height = feed.crop_height;
    CropRows<kChannels> crop(feed, n, scratch);
    for (int y = 0; y < height; ++y) crop.make(y, x + y * line);
}

template <int kChannels> void load_pixels(const gm_feed &feed, int64_t n, View x, float *scratch) {
    if (!feed.blends) return load_crop<kChannels>(feed, n, x, scratch);
    const int64_t line = feed.crop_width * feed.channels;
    const int32_t *blend = feed.blends + kBlendInts * n, *box = blend + 2;
    CropRows<kChannels> own(feed, blend[0], scratch), other(feed, blend[1], scratch + kScratchLines / 2 * line);
    float *row = own.row(), *over = other.row();
    const float opacity = feed.opacities[n];
    for (int y = 0; y < feed.crop_height; ++y) {
        own.make(y, row);
        if (y >= box[0] && y < box[2]) {
            other.make(y, over);
            const int64_t first = box[1] * feed.channels;
            each_vector(box[3] * feed.channels - first, [=](int64_t i, int64_t lanes) GM_LAMBDA {
                const Vec under = load(row + first + i, lanes);
                store(row + first + i, under + opacity * (load(over + first + i, lanes) - under), lanes);
            });
        }
        copy(x + y * line, row, line);
    }
}

}  // namespace

KernelPtr make_load(const gm_transfer &a, const Teams &teams) {
    const int64_t longest_line = lesser(a.x.size, kLongestLine);
    KernelPtr kernel = simple_kernel("vector", [a, longest_line](const Work &work) {
        const gm_feed &feed = work.run->batch.feeds[a.port];
        const bool by_rows = !feed.values && feed.dims == a.x.size && feed.channels == a.channels &&
                             feed.crop_width * feed.channels <= longest_line;
        parallel_ranges(work.cases, divide_up(kLeastValues, a.x.size), [&](int64_t begin, int64_t end, int worker) {
            float *scratch = reinterpret_cast<float *>(work.scratch) + worker * kScratchLines * longest_line;
            for (int64_t i = begin; i < end; ++i) {
                const int64_t n = work.run->batch.order[work.place(i)];
                const View x = work(a.x) + i * a.x.size;
                if (feed.values) load_values(a, feed.values + n * feed.dims + a.start, x);
                else if (!by_rows)
                    for (int64_t j = 0; j < a.x.size; ++j) Load::run(a, work, i * a.x.size + j);
                else if (feed.channels == 1) load_pixels<1>(feed, n, x, scratch);
                else if (feed.channels == 3) load_pixels<3>(feed, n, x, scratch);
                else load_pixels<0>(feed, n, x, scratch);
            }
        });
    });
    kernel->scratch_bytes = teams.threads * kScratchLines * longest_line * int64_t(sizeof(float));
    return kernel;
}

}  // namespace gm::cpu::GM_VECTORS
