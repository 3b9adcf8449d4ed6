// Any convolution, local or fc layer: the patches under a block of outputs are gathered into the rows of a small
// matrix, which is multiplied by the weights while it is in the cache.
#include "cpu/vector/kernels.h"
#include "cpu/vector/multiply.h"
#include "cpu/vector/partial_sums.h"
#include "ops/conv.h"

namespace gm::cpu::GM_VECTORS {
namespace {

constexpr int64_t kBlockFloats = 24 << 10;  // of patches
constexpr int kLeastRows = 48, kMostRows = 192;

// A product is the work of one group with one bank of weights. Its rows are output pixels: of all cases, one
// after another, or in a local layer the bank's pixel of each case.
class Patches : public Kernel {
protected:
    Patches(const gm_conv &args, const Teams &teams)
        : Kernel("patches"),
          a(args),
          z(args),
          rows_per_case(z.modules / z.banks),
          products(int64_t(z.banks) * a.groups),
          threads(teams.threads),
          patch_row(skewed(z.depth + kLanes)),
          output_row(skewed(z.group_filters)) {
        const int64_t fitting = lesser<int64_t>(greater<int64_t>(kBlockFloats / patch_row, kLeastRows), kMostRows);
        const int64_t all = int64_t(teams.max_cases) * rows_per_case;
        block_rows = int(lesser(all, rows_per_case == 1 ? kMostRows : round_up(fitting, kBlockRows)));
        scratch_bytes = threads * block_rows * (patch_row + output_row) * int64_t(sizeof(float));
    }

    struct Block {
        int64_t product, first;
        int rows;
        float *patches, *outputs;
    };

    // Calls body(block) for the rows from `begin` up to `end`.
    template <class Body>
    void each_block(const Work &work, int worker, int64_t product, int64_t begin, int64_t end, const Body &body) const {
        float *patches = reinterpret_cast<float *>(work.scratch) + worker * block_rows * (patch_row + output_row);
        for (int64_t first = begin; first < end; first += block_rows)
            body(Block{product, first, int(lesser<int64_t>(block_rows, end - first)), patches,
                       patches + block_rows * patch_row});
    }

    int64_t output_step() const { return int64_t(z.banks) * a.filters; }
    int64_t output_index(const Block &b) const { return b.first * output_step() + b.product * z.group_filters; }

    // Patches that lie side by side in one row of the output, and overhang the image alike.
    struct Strip {
        float *patch;  // the first
        int patches;
        int inside;         // where, in a patch, its first value inside the image is
        int64_t source;     // and that value's index in x
        int rows, columns;  // inside the image
    };

    template <class Body> GM_INLINE void each_strip(const Block &b, const Body &body) const {
        const gm_windows down = a.rows, across = a.columns;
        const int last_whole = across.extent - window_reach(across) - across.start;  // in pixels from the first window
        const int module = a.local ? int(b.product / a.groups) : int(b.first % rows_per_case);
        int64_t image = b.first / rows_per_case * a.x.size + b.product % a.groups * z.group_channels;
        int oy = module / across.count, ox = module % across.count;
        for (int done = 0; done < b.rows;) {
            const Span ys = window_taps(down, oy), xs = window_taps(across, ox);
            const int alike =
                a.local || xs.size() < across.size ? 1 : lesser(last_whole / across.stride + 1, across.count) - ox;
            Strip strip{b.patches + done * patch_row, lesser(alike, b.rows - done), 0, 0, 0, 0};
            if (ys.size() > 0 && xs.size() > 0) {
                const int y = tap_place(down, oy, ys.begin), x = tap_place(across, ox, xs.begin);
                strip.inside = (ys.begin * across.size + xs.begin) * z.group_channels;
                strip.source = image + (y * across.extent + x) * a.channels;
                strip.rows = ys.size();
                strip.columns = xs.size();
            }
            body(strip);
            done += strip.patches;
            if (!a.local && (ox += strip.patches) == across.count) ox = 0, oy = oy + 1 == down.count ? 0 : oy + 1;
            if (a.local || (ox == 0 && oy == 0)) image += a.x.size;
        }
    }

    // Calls body(place in a patch, index in x, lanes) for each vector of a strip, each patch's in rising order.
    template <class Body> GM_INLINE void each_piece(const Strip &strip, const Body &body) const {
        // Without groups or dilation, the pixels of a window's row follow one another in x as they do in the patch.
        const int runs = a.groups == 1 && a.columns.dilation == 1 ? 1 : strip.columns,
                  length = strip.columns / greater(runs, 1) * z.group_channels;
        const int64_t patch_step = patch_row, source_step = int64_t(a.columns.stride) * a.channels;
        for (int y = 0; y < strip.rows; ++y)
            for (int x = 0; x < runs; ++x) {
                float *run = strip.patch + strip.inside + (y * a.columns.size + x) * z.group_channels;
                const int64_t source =
                    strip.source + (y * a.rows.dilation * a.columns.extent + x * a.columns.dilation) * a.channels;
                if (length >= 4 * kLanes)
                    for (int k = 0; k < strip.patches; ++k)
                        each_vector(length, [&](int64_t i, int64_t lanes) GM_LAMBDA {
                            body(run + k * patch_step + i, source + k * source_step + i, lanes);
                        });
                else
                    each_vector(length, [&](int64_t i, int64_t lanes) GM_LAMBDA {
                        for (int k = 0; k < strip.patches; ++k)
                            body(run + k * patch_step + i, source + k * source_step + i, lanes);
                    });
            }
    }

    void gather(const Work &work, const Block &b) const {
        typed(work(a.x), [&](auto x) GM_LAMBDA {
            each_strip(b, [&](const Strip strip) GM_LAMBDA {
                if (strip.rows * strip.columns < z.taps)
                    std::fill_n(strip.patch, (strip.patches - 1) * patch_row + z.depth, 0.0f);
                // Vectors are stored whole. Their spare lanes are zeros, which the next run overwrites.
                each_piece(strip,
                           [&](float *place, int64_t i, int64_t lanes) GM_LAMBDA { store(place, load(x + i, lanes)); });
            });
        });
    }

    // The block's rows of y as fp32, copied only if need be.
    Left outputs(const Work &work, const Block &b) const {
        const View y = work(a.y) + output_index(b);
        if (!y.bf16 && output_step() <= 4 * kLineFloats) return {y.as<float>(), output_step(), 1};
        for (int i = 0; i < b.rows; ++i) copy(b.outputs + i * output_row, y + i * output_step(), z.group_filters);
        return {b.outputs, output_row, 1};
    }

    const gm_conv a;
    const ConvSizes z;
    const int rows_per_case;
    const int64_t products;
    const int threads;
    const int64_t patch_row, output_row;
    int block_rows;
};

class Forward final : public Patches {
public:
    Forward(const gm_conv &args, const Teams &teams)
        : Patches(args, teams), packed_size(packed_floats(z.depth, z.group_filters)) {
        kept_bytes = products * packed_size * int64_t(sizeof(float));
    }

    void begin(const Work &work) override {
        const int64_t strips = divide_up(z.group_filters, kLanes);
        parallel_ranges(products * strips, divide_up(kLeastValues, z.depth), [&](int64_t begin, int64_t end, int) {
            for (int64_t i = begin; i < end; ++i) pack(work, i / strips, int(i % strips) * kLanes);
        });
    }

    void run(const Work &work) override {
        // Threads share out the products if there are enough, else the rows.
        const int64_t rows = int64_t(work.cases) * rows_per_case;
        const int64_t helpings = greater<int64_t>(lesser<int64_t>(rows / (threads * block_rows), kHelpings), 1);
        const int64_t parts = threads == 1 || products >= 4 * threads ? 1 : threads * helpings;
        parallel_for(products * parts, [&](int64_t item, int worker) {
            const int64_t part = item / products;
            each_block(work, worker, item % products, rows * part / parts, rows * (part + 1) / parts,
                       [&](const Block &b) { compute(work, b); });
        });
    }

private:
    float *packed(const Work &work, int64_t product) const {
        return reinterpret_cast<float *>(work.kept) + product * packed_size;
    }

    void pack(const Work &work, int64_t product, int filter) const {
        const View w = work(a.w) + (product * z.group_filters + filter) * z.depth;
        float *column = packed(work, product) + packed_index(0, filter, z.depth);
        each_vector(z.depth, [&](int64_t k, int64_t lanes) GM_LAMBDA {
            Vec square[kLanes];
            GM_UNROLL
            for (int i = 0; i < kLanes; ++i)
                square[i] = filter + i < z.group_filters ? load(w + (int64_t(i) * z.depth + k), lanes) : Vec{};
            transpose(square);
            for (int i = 0; i < lanes; ++i) store(column + (k + i) * kPanel, square[i]);
        });
    }

    void compute(const Work &work, const Block &b) const {
        gather(work, b);
        const Left patches{b.patches, patch_row, 1};
        const Right weights = Right::packed(packed(work, b.product), z.depth);
        const View y = work(a.y) + output_index(b);
        const float *bias = work(a.bias).as<float>();
        const auto bias_of = [&](int i) { return bias + (output_index(b) + i * output_step()) % a.bias.size; };
        if (!y.bf16 && (!bias || output_step() % a.bias.size == 0)) {
            const Result result{y.as<float>(), output_step(), false, bias ? bias_of(0) : nullptr, bool(a.relu)};
            return multiply(patches, weights, result, b.rows, z.group_filters, z.depth);
        }
        multiply(patches, weights, {b.outputs, output_row}, b.rows, z.group_filters, z.depth);
        for (int i = 0; i < b.rows; ++i) {
            const float *sums = b.outputs + i * output_row, *own_bias = bias ? bias_of(i) : nullptr;
            each_vector(z.group_filters, [&](int64_t f, int64_t lanes) GM_LAMBDA {
                const Vec sum = load(sums + f, lanes) + (bias ? load(own_bias + f, lanes) : Vec{});
                store(y + (i * output_step() + f), a.relu ? rectify(sum) : sum, lanes);
            });
        }
    }

    const int64_t packed_size;
};

// The product gives each patch's gradient, which is added back to the pixels that it was gathered from.
class InputGradient final : public Patches {
public:
    InputGradient(const gm_conv &args, const Teams &teams)
        : Patches(args, teams), packed_size(packed_floats(z.group_filters, z.depth)), sums_offset(scratch_bytes) {
        kept_bytes = products * packed_size * int64_t(sizeof(float));
        if (a.x.type == GM_BF16) scratch_bytes += teams.max_cases * a.x.size * int64_t(sizeof(float));
    }

    void begin(const Work &work) override {
        parallel_ranges(products * z.group_filters, divide_up(kLeastValues, z.depth),
                        [&](int64_t begin, int64_t end, int) {
                            for (int64_t filter = begin; filter < end; ++filter) {
                                const View w = work(a.w) + filter * z.depth;
                                float *row = packed(work, filter / z.group_filters) + filter % z.group_filters * kPanel;
                                each_vector(z.depth, [&](int64_t k, int64_t lanes) GM_LAMBDA {
                                    store(row + packed_index(0, k, z.group_filters), load(w + k, lanes));
                                });
                            }
                        });
    }

    // Threads share out the cases, since one case's patches overlap.
    void run(const Work &work) override {
        const View dx = work(a.x);
        float *sums = dx.bf16 ? reinterpret_cast<float *>(work.scratch + sums_offset) : dx.as<float>();
        parallel_ranges(work.cases, 1, [&](int64_t begin, int64_t end, int worker) {
            const int64_t first = begin * a.x.size, count = (end - begin) * a.x.size;
            std::fill_n(sums + first, count, 0.0f);
            for (int64_t product = 0; product < products; ++product)
                each_block(work, worker, product, begin * rows_per_case, end * rows_per_case,
                           [&](const Block &b) { compute(work, b, sums); });
            if (dx.bf16) copy(dx + first, sums + first, count);
        });
    }

private:
    float *packed(const Work &work, int64_t product) const {
        return reinterpret_cast<float *>(work.kept) + product * packed_size;
    }

    void compute(const Work &work, const Block &b, float *sums) const {
        multiply(outputs(work, b), Right::packed(packed(work, b.product), z.group_filters), {b.patches, patch_row},
                 b.rows, z.depth, z.group_filters);
        each_strip(b, [&](const Strip strip) GM_LAMBDA {
            each_piece(strip, [&](const float *place, int64_t i, int64_t lanes)
                                  GM_LAMBDA { store(sums + i, load(sums + i, lanes) + load(place), lanes); });
        });
    }

    const int64_t packed_size, sums_offset;
};

// A single team sums straight into the gradient. Several each have their own sums, laid out like the patches.
class WeightGradient final : public Patches {
public:
    WeightGradient(const gm_conv &args, const Teams &teams)
        : Patches(args, teams),
          shares(teams.count),
          alone(teams.count == 1),
          share_size(a.w.size / z.depth * patch_row) {
        if (!alone) kept_bytes = teams.count * share_size * int64_t(sizeof(float));
    }

    void begin(const Work &) override { shares.reset(); }

    void run(const Work &work) override {
        float *dw = alone ? work(a.w).as<float>() : reinterpret_cast<float *>(work.kept) + work.team * share_size;
        const int64_t row = alone ? z.depth : patch_row;
        const bool begun = shares.join(work.team);
        // Threads share out the products if there are enough, else the filters.
        const int64_t parts = products >= 4 * threads ? 1 : lesser(threads, z.group_filters);
        parallel_for(products * parts, [&](int64_t item, int worker) {
            const int64_t part = item / products, first = z.group_filters * part / parts;
            const int filters = int(z.group_filters * (part + 1) / parts - first);
            each_block(work, worker, item % products, 0, int64_t(work.cases) * rows_per_case, [&](const Block &b) {
                gather(work, b);
                const Left dy = outputs(work, b);
                const Result result{dw + (b.product * z.group_filters + first) * row, row, begun || b.first > 0};
                multiply({dy.data + first, 1, dy.row}, Right::rows(b.patches, patch_row), result, filters, z.depth,
                         b.rows);
            });
        });
    }

    void end(const Work &work) override {
        if (alone) return;
        parallel_ranges(a.w.size / z.depth, divide_up(kLeastValues, z.depth), [&](int64_t begin, int64_t end, int) {
            for (int64_t filter = begin; filter < end; ++filter) {
                const float *sums = reinterpret_cast<float *>(work.kept) + filter * patch_row;
                float *dw = work(a.w).as<float>() + filter * z.depth;
                each_vector(z.depth, [&](int64_t k, int64_t lanes) GM_LAMBDA {
                    store(dw + k, shares.total(sums + k, share_size, lanes), lanes);
                });
            }
        });
    }

private:
    Shares shares;
    const bool alone;
    const int64_t share_size;
};

}  // namespace

KernelPtr make_patches(int kind, const gm_conv &a, const Teams &teams) {
    if (kind == GM_OP_CONV) return std::make_unique<Forward>(a, teams);
    if (kind == GM_OP_CONV_GRAD_INPUT) return std::make_unique<InputGradient>(a, teams);
    return std::make_unique<WeightGradient>(a, teams);
}

}  // namespace gm::cpu::GM_VECTORS
