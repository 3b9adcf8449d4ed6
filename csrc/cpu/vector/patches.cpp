// Any convolution that shares its weights, term by term. The patches under the windows are multiplied where they
// lie, in a staged copy of a few images.
#include "cpu/vector/conv_parts.h"
#include "cpu/vector/kernels.h"
#include "cpu/vector/packing.h"
#include "cpu/vector/partial_sums.h"
#include "cpu/vector/staging.h"

namespace gm::cpu::GM_VECTORS {
namespace {

// Enough to pay for reading the weights.
constexpr int kPixelsAtOnce = 96;

bool is_identity(const gm_windows &w) { return w.size == 1 && w.stride == 1 && w.start == 0 && w.count == w.extent; }

class Patches : public Kernel {
protected:
    Patches(const gm_conv &args, const gm_tensor &read, const Teams &teams)
        : Kernel("patches"),
          a(args),
          z(args),
          terms(read),
          pointwise(is_identity(a.rows) && is_identity(a.columns)),
          threads(teams.threads),
          block_cases(int(lesser<int64_t>(divide_up(kPixelsAtOnce * terms.width(), z.modules), teams.max_cases))) {}

    void set_room(int64_t floats) {
        room_floats_ = round_up(floats, kLineFloats);
        scratch_bytes = threads * room_floats_ * int64_t(sizeof(float));
    }

    float *room(const Work &work, int worker) const {
        return reinterpret_cast<float *>(work.scratch) + worker * room_floats_;
    }
    static float *kept(const Work &work) { return reinterpret_cast<float *>(work.kept); }

    // Calls body(first case, cases, worker) for blocks of `block_cases`, on the whole team.
    template <class Body> void each_block(const Work &work, const Body &body) const {
        const int size = int(lesser<int64_t>(block_cases, divide_up(work.cases, threads)));
        parallel_for(divide_up(work.cases, size), [&](int64_t block, int worker) {
            body(block * size, int(lesser<int64_t>(size, work.cases - block * size)), worker);
        });
    }

    // Calls body(first, count) for even parts of `all` that have at most `most`, a multiple of kBlockRows.
    template <class Body> static void each_part(int64_t all, int most, const Body &body) {
        const int64_t size = even_part(all, divide_up(all, most), kBlockRows);
        for (int64_t first = 0; first < all; first += size) body(first, int(lesser(size, all - first)));
    }

    // Calls body(group, first column, columns, room for `depth` terms of them) for the weights' panels.
    template <class Body> void each_panel(const Work &work, int columns, int64_t depth, const Body &body) const {
        const int64_t panels = divide_up(columns, kPanel);
        parallel_ranges(
            a.groups * panels, divide_up(kLeastValues, kPanel * depth), [&](int64_t begin, int64_t end, int) {
                for (int64_t i = begin; i < end; ++i) {
                    const int first = int(i % panels) * kPanel;
                    body(i / panels, first, lesser(kPanel, columns - first), kept(work) + i * kPanel * depth);
                }
            });
    }

    // In bytes, for `window_rows` rows of each of the staged images.
    std::vector<int64_t> window_offsets(const Staging &staging, int window_rows, int value_bytes) const {
        std::vector<int64_t> offsets;
        for (int image = 0; image < block_cases; ++image)
            for (int oy = 0; oy < window_rows; ++oy)
                for (int ox = 0; ox < a.columns.count; ++ox)
                    offsets.push_back((image * staging.size() + staging.window(oy, ox)) * value_bytes);
        return offsets;
    }

    View group_image(const Work &work, int64_t n, int group) const {
        return work(a.x) + (n * a.x.size + group * z.group_channels);
    }

    const gm_conv a;
    const ConvSizes z;
    const Terms terms;
    const bool pointwise;  // the images are the matrix of patches
    const int threads, block_cases;

private:
    int64_t room_floats_ = 0;
};

class Forward final : public Patches {
public:
    Forward(const gm_conv &args, const Teams &teams)
        : Patches(args, args.x, teams),
          staging(a, a.rows.count),
          windows(window_offsets(staging, a.rows.count, 4 / terms.width())),
          sums_row(skewed(z.group_filters)) {
        for (int k = 0; k < z.depth; k += staging.run())
            for (int i = 0; i < staging.run(); i += terms.width())
                taps.push_back(staging.tap(k + i) * 4 / terms.width());
        packed_size = packed_floats(taps.size(), z.group_filters);
        kept_bytes = a.groups * packed_size * int64_t(sizeof(float));
        set_room(kPixelsAtOnce * sums_row + block_cases * staging.size() / terms.width());
    }

    void begin(const Work &work) override {
        outputs->begin(work);
        each_panel(work, z.group_filters, taps.size(), [&](int64_t group, int first, int columns, float *panel) {
            const Operand w{work(a.w), z.depth, Operand::kAlong};
            for (int k = 0; k < z.depth; k += staging.run(), panel += terms.count(staging.run()) * kPanel)
                pack_right(w.from(group * z.group_filters + first, k), columns, staging.run(), terms, panel,
                           taps.size());
        });
    }

    void run(const Work &work) override {
        each_portion(a, work.cases, block_cases, threads, [&](const Portion &portion, int worker) {
            const Result sums{room(work, worker), sums_row};
            const View staged{sums.data + kPixelsAtOnce * sums_row, terms.paired()};
            const TabledLeft patches{staged.as<char>(), windows.data(), taps.data()};
            for (int group = 0; group < a.groups; ++group) {
                const Operand pixels{group_image(work, portion.first_case, group), a.channels, Operand::kAlong};
                const auto in_place = pointwise ? left_in_place(pixels, z.depth, terms) : std::nullopt;
                for (int n = 0; n < portion.cases && !in_place; ++n)
                    staging.fill(staged + n * staging.size(), group_image(work, portion.first_case + n, group));
                const Right weights =
                    Right::packed(kept(work) + group * packed_size + portion.filters.begin * taps.size(), taps.size());
                const int64_t corner = portion.first_case * a.y.size + group * z.group_filters + portion.filters.begin;
                each_part(portion.pixels.size(), kPixelsAtOnce, [&](int64_t first, int rows) {
                    first += portion.pixels.begin;
                    const int columns = int(round_up(portion.filters.size(), kLanes)), depth = int(taps.size());
                    if (in_place) multiply(in_place->from(first, 0), weights, sums, rows, columns, depth, terms);
                    else multiply(patches.from(first, 0), weights, sums, rows, columns, depth, terms);
                    outputs->write(work, sums, corner + first * a.filters, a.filters, rows, portion.filters.size());
                });
            }
        });
    }

private:
    const Staging staging;
    const std::vector<int64_t> windows;
    std::vector<int64_t> taps;  // of each term
    const int64_t sums_row;
    int64_t packed_size;
    const std::unique_ptr<Outputs> outputs = make_outputs(a);
};

// The product gives each patch's gradient, which is added to the pixels under it.
class InputGradient final : public Patches {
public:
    InputGradient(const gm_conv &args, const Teams &teams)
        : Patches(args, args.y, teams),
          depth(terms.count(z.group_filters)),
          packed_size(packed_floats(depth, z.depth)),
          patch_row(skewed(z.depth)),
          part_pixels(int(lesser<int64_t>(kPixelsAtOnce, round_up(int64_t(block_cases) * z.modules, kBlockRows)))),
          widens(a.x.type == GM_BF16 && !pointwise) {
        kept_bytes = a.groups * packed_size * int64_t(sizeof(float));
        set_room(part_pixels * (patch_row + skewed(depth)) + (widens ? block_cases * a.x.size : 0));
    }

    void begin(const Work &work) override {
        each_panel(work, z.depth, depth, [&](int64_t group, int first, int columns, float *panel) {
            const Operand w{work(a.w), z.depth, Operand::kAcross};
            pack_right(w.from(first, group * z.group_filters), columns, z.group_filters, terms, panel, depth);
        });
    }

    void run(const Work &work) override {
        each_block(work, [&](int64_t first_case, int cases, int worker) {
            const Result patches{room(work, worker), patch_row};
            float *left = patches.data + part_pixels * patch_row;
            const View dx = work(a.x) + first_case * a.x.size;
            float *sums = widens ? left + part_pixels * skewed(depth) : dx.as<float>();
            if (!pointwise) std::fill_n(sums, cases * a.x.size, 0.0f);
            for (int group = 0; group < a.groups; ++group) {
                const Operand dy{work(a.y) + (first_case * a.y.size + group * z.group_filters), a.filters,
                                 Operand::kAlong};
                const Right weights = Right::packed(kept(work) + group * packed_size, depth);
                const auto in_place = left_in_place(dy, z.group_filters, terms);
                const int64_t channel = group * z.group_channels;
                each_part(int64_t(cases) * z.modules, part_pixels, [&](int64_t first, int rows) {
                    multiply(in_place ? in_place->from(first, 0)
                                      : pack_left(dy.from(first, 0), rows, z.group_filters, terms, left),
                             weights, patches, rows, int(round_up(z.depth, kLanes)), int(depth), terms);
                    if (pointwise) store_rows(dx + (first * a.channels + channel), a.channels, patches, rows, z.depth);
                    else add_patches(patches.data, first, rows, sums + channel);
                });
            }
            if (widens) copy(dx, sums, cases * a.x.size);
        });
    }

private:
    // Neighbours whose windows overhang the image alike are taken together.
    void add_patches(const float *patches, int64_t first, int count, float *sums) const {
        const gm_windows across = a.columns;
        const int last_whole = (across.extent - window_reach(across) - across.start) / across.stride;
        const int64_t patch_step = patch_row, image_step = int64_t(across.stride) * a.channels;
        for (int done = 0, alike; done < count; done += alike) {
            const int module = int((first + done) % z.modules), ox = module % across.count;
            const bool whole = window_taps(across, ox).size() == across.size;
            alike = whole ? lesser(lesser(last_whole + 1, across.count) - ox, count - done) : 1;
            float *image = sums + (first + done) / z.modules * a.x.size;
            each_stretch(a, module / across.count, ox, [&, alike](const Stretch s) GM_LAMBDA {
                const float *patch = patches + done * patch_step + s.in_filter;
                float *sum = image + s.in_image;
                for (int k = 0; k < alike; ++k, patch += patch_step, sum += image_step)
                    each_vector(s.length, [&](int64_t i, int64_t lanes) GM_LAMBDA {
                        store(sum + i, load(sum + i, lanes) + load(patch + i, lanes), lanes);
                    });
            });
        }
    }

    const int64_t depth, packed_size, patch_row;
    const int part_pixels;
    const bool widens;  // the sums for a pixel are made in fp32, apart from the tensor
};

// The sum runs over pixels, so a pair is a pixel of an image's upper half and its like in the lower half.
// Each team has its own sums, as [group][value of a filter][filter].
class WeightGradient final : public Patches {
public:
    WeightGradient(const gm_conv &args, const Teams &teams)
        : Patches(args, args.x, teams),
          shares(teams.count),
          window_rows(int(terms.count(a.rows.count))),
          per_case(window_rows * a.columns.count),
          staging(a, window_rows),
          windows(window_offsets(staging, window_rows, sizeof(float))),
          sums_row(round_up(z.group_filters, kLanes)),
          share_size(skewed(a.groups * sums_row * z.depth)) {
        for (int k = 0; k < z.depth; ++k) taps.push_back(staging.tap(k) * sizeof(float));
        kept_bytes = teams.count * share_size * int64_t(sizeof(float));
        set_room(pointwise ? packed_floats(kDepth, sums_row) + kDepth * skewed(z.depth)
                           : kDepth * skewed(sums_row) + block_cases * staging.size());
    }

    void begin(const Work &) override { shares.reset(); }

    void run(const Work &work) override {
        const bool begun = shares.join(work.team);
        // Threads share out the groups if there are enough, else each filter's values.
        const int parts = a.groups >= 4 * threads ? 1 : lesser(threads, z.depth);
        parallel_for(int64_t(a.groups) * parts, [&](int64_t item, int worker) {
            const int group = int(item / parts);
            const Span own = share_of(z.depth, int(item % parts), parts);
            Result sums{kept(work) + work.team * share_size + (int64_t(group) * z.depth + own.begin) * sums_row,
                        sums_row, begun};
            if (pointwise) return multiply_pixels(work, group, own, sums, room(work, worker));
            float *dy = room(work, worker), *staged = dy + kDepth * skewed(sums_row);
            const TabledLeft patches{reinterpret_cast<char *>(staged), taps.data() + own.begin, windows.data()};
            for (int n = 0; n < work.cases; n += block_cases) {
                const int cases = lesser(block_cases, work.cases - n);
                for (int i = 0; i < cases; ++i) stage(staged + i * staging.size(), group_image(work, n + i, group));
                each_part(int64_t(cases) * per_case, kDepth, [&](int64_t first, int depth) {
                    const Right outputs =
                        pack_outputs(work(a.y) + (n * a.y.size + group * z.group_filters), first, depth, dy);
                    multiply(patches.from(0, first), outputs, sums, own.size(), int(sums_row), depth, terms);
                    sums.add = true;
                });
            }
        });
    }

    void end(const Work &work) override {
        const int64_t strips = sums_row / kLanes;
        parallel_ranges(a.groups * strips, divide_up(kLeastValues, kLanes * z.depth),
                        [&](int64_t begin, int64_t end, int) {
                            for (int64_t i = begin; i < end; ++i) write_filters(work, i / strips, i % strips * kLanes);
                        });
    }

private:
    static constexpr int kDepth = 21 * kBlockRows;

    // Here a pair is of two pixels that follow one another, in whichever cases.
    void multiply_pixels(const Work &work, int group, Span channels, Result sums, float *room) const {
        const Operand x{group_image(work, 0, group), a.channels, Operand::kAcross};
        const Operand dy{work(a.y) + group * z.group_filters, a.filters, Operand::kAcross};
        each_part(int64_t(work.cases) * z.modules, kDepth * terms.width(), [&](int64_t first, int pixels) {
            const int depth = int(terms.count(pixels));
            pack_right(dy.from(0, first), z.group_filters, pixels, terms, room, depth);
            const Left left = pack_left(x.from(channels.begin, first), channels.size(), pixels, terms,
                                        room + packed_floats(kDepth, sums_row));
            multiply(left, Right::packed(room, depth), sums, channels.size(), int(sums_row), depth, terms);
            sums.add = true;
        });
    }

    void stage(float *staged, View image) const {
        if (terms.paired()) staging.fill_with_pairs(staged, image, window_rows, terms);
        else staging.fill({staged, GM_F32}, image);
    }

    Right pack_outputs(View dy, int64_t first, int depth, float *room) const {
        const int64_t row = skewed(sums_row), filters = a.filters;
        const int with_partner = z.modules - per_case;
        dy = dy + first / per_case * a.y.size;
        for (int k = 0, module = int(first % per_case); k < depth; ++k) {
            const View upper = dy + module * filters,
                       lower = module < with_partner ? upper + per_case * filters : View{};
            each_vector(z.group_filters, [&](int64_t f, int64_t lanes) GM_LAMBDA {
                store(room + k * row + f, terms.across(upper, lower, f, lanes));
            });
            if (++module == per_case) module = 0, dy = dy + a.y.size;
        }
        return Right::rows(room, row);
    }

    // kLanes of a group's filters.
    void write_filters(const Work &work, int64_t group, int64_t first) const {
        const float *sums = kept(work) + group * z.depth * sums_row + first;
        float *dw = work(a.w).as<float>() + (group * z.group_filters + first) * z.depth;
        each_vector(z.depth, [&](int64_t k, int64_t lanes) GM_LAMBDA {
            Vec square[kLanes] = {};
            for (int i = 0; i < lanes; ++i) square[i] = shares.total(sums + (k + i) * sums_row, share_size, kLanes);
            transpose(square);
            for (int64_t i = 0; i < lesser<int64_t>(kLanes, z.group_filters - first); ++i)
                store(dw + i * z.depth + k, square[i], lanes);
        });
    }

    Shares shares;
    const int window_rows, per_case;
    const Staging staging;
    const std::vector<int64_t> windows;
    std::vector<int64_t> taps;
    const int64_t sums_row, share_size;
};

}  // namespace

KernelPtr make_patches(int kind, const gm_conv &a, const Teams &teams) {
    if (kind == GM_OP_CONV) return std::make_unique<Forward>(a, teams);
    if (kind == GM_OP_CONV_GRAD_INPUT) return std::make_unique<InputGradient>(a, teams);
    return std::make_unique<WeightGradient>(a, teams);
}

}  // namespace gm::cpu::GM_VECTORS
