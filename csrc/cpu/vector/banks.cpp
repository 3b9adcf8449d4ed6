// Local and fc layers, which use a weight once for each case. Packing all weights beforehand would cost as much as
// reading them, so each thread packs what it needs as it goes.
#include "cpu/vector/conv_parts.h"
#include "cpu/vector/kernels.h"
#include "cpu/vector/packing.h"

namespace gm::cpu::GM_VECTORS {
namespace {

class Banks : public Kernel {
public:
    Banks(const gm_conv &args, const gm_tensor &read, const Teams &teams)
        : Kernel("banks"), a(args), z(args), terms(read), threads(teams.threads) {
        scratch_bytes = threads * room_floats() * int64_t(sizeof(float));
    }

protected:
    // A block of the results of one group at one pixel.
    struct Block {
        int pixel, group;
        Span rows, columns;
        float *room;
        Result sums;
    };

    template <class Body> void each_block(const Work &work, int pixels, int rows, int columns, const Body &body) const {
        const int64_t products = int64_t(pixels) * a.groups;
        const Blocks blocks(rows, columns, threads == 1 ? 1 : divide_up(2 * threads, products));
        parallel_for(products * blocks.count(), [&](int64_t item, int worker) {
            const int64_t product = item / blocks.count(), block = item % blocks.count();
            float *room = reinterpret_cast<float *>(work.scratch) + worker * room_floats();
            const Span across = blocks.columns(block);
            body(Block{int(product / a.groups),
                       int(product % a.groups),
                       blocks.rows(block),
                       across,
                       room,
                       {room + piece_floats(), skewed(across.size())}});
        });
    }

    void add_to_sums(Block &b, Operand left, Operand right, int depth) const {
        pack_and_multiply(left.from(b.rows.begin, 0), right.from(b.columns.begin, 0), b.sums, b.rows.size(),
                          b.columns.size(), depth, terms, b.room);
        b.sums.add = true;
    }

    static void clear(const Result &sums, int rows, int columns) {
        for (int64_t i = 0; i < rows; ++i) std::fill_n(sums.data + i * sums.row, columns, 0.0f);
    }

    // Of a group's first filter at an output pixel: its index in a case of y, and its row of the weights.
    int64_t first_filter(int module, int group) const { return int64_t(module) * a.filters + group * z.group_filters; }

    static int64_t room_floats() { return piece_floats() + kMostRows * skewed(kMostColumns); }

    const gm_conv a;
    const ConvSizes z;
    const Terms terms;
    const int threads;
};

struct Forward final : Banks {
    using Banks::Banks;

    void run(const Work &work) override {
        each_block(work, z.modules, work.cases, z.group_filters, [&](Block b) {
            const int64_t filter = first_filter(b.pixel, b.group);
            const View x = work(a.x) + b.group * z.group_channels, w = work(a.w) + filter * z.depth;
            each_stretch(a, b.pixel / a.columns.count, b.pixel % a.columns.count, [&](const Stretch s) {
                add_to_sums(b, {x + s.in_image, a.x.size, Operand::kAlong}, {w + s.in_filter, z.depth, Operand::kAlong},
                            s.length);
            });
            if (!b.sums.add) clear(b.sums, b.rows.size(), b.columns.size());
            write_outputs(a, work, b.sums, b.rows.begin * a.y.size + filter + b.columns.begin, a.y.size, b.rows.size(),
                          b.columns.size());
        });
    }
};

// Each pixel of the input collects from the windows over it.
struct InputGradient final : Banks {
    using Banks::Banks;

    void run(const Work &work) override {
        each_block(work, a.rows.extent * a.columns.extent, work.cases, z.group_channels, [&](Block b) {
            const int y = b.pixel / a.columns.extent, x = b.pixel % a.columns.extent;
            const Span down = windows_over(a.rows, y), across = windows_over(a.columns, x);
            for (int oy = down.begin; oy < down.end; ++oy)
                for (int ox = across.begin; ox < across.end; ++ox) {
                    const int ky = tap_at(a.rows, oy, y), kx = tap_at(a.columns, ox, x);
                    if (ky < 0 || kx < 0) continue;
                    const View dy = work(a.y) + first_filter(oy * a.columns.count + ox, b.group);
                    const View w = work(a.w) + ConvBase::tap(a, z, b.group * z.group_filters, oy, ox, ky, kx);
                    add_to_sums(b, {dy, a.y.size, Operand::kAlong}, {w, z.depth, Operand::kAcross}, z.group_filters);
                }
            if (!b.sums.add) clear(b.sums, b.rows.size(), b.columns.size());
            const View dx = work(a.x) + (int64_t(b.pixel) * a.channels + b.group * z.group_channels + b.columns.begin);
            for (int64_t i = 0; i < b.rows.size(); ++i)
                copy(dx + (b.rows.begin + i) * a.x.size, b.sums.data + i * b.sums.row, b.columns.size());
        });
    }
};

struct WeightGradient final : Banks {
    using Banks::Banks;

    void run(const Work &work) override {
        each_block(work, z.modules, z.group_filters, z.depth, [&](const Block b) {
            const int64_t filter = first_filter(b.pixel, b.group) + b.rows.begin;
            const Operand dy{work(a.y) + filter, a.y.size, Operand::kAcross};
            const Operand x{work(a.x) + b.group * z.group_channels, a.x.size, Operand::kAcross};
            float *dw = work(a.w).as<float>() + filter * z.depth;
            int64_t done = b.columns.begin;
            each_stretch(a, b.pixel / a.columns.count, b.pixel % a.columns.count, [&](const Stretch s) {
                const int64_t begin = greater(s.in_filter, done),
                              end = lesser<int64_t>(s.in_filter + s.length, b.columns.end);
                if (begin >= end) return;
                clear({dw + done, z.depth}, b.rows.size(), int(begin - done));
                pack_and_multiply(dy, x.from(s.in_image + begin - s.in_filter, 0), {dw + begin, z.depth}, b.rows.size(),
                                  int(end - begin), work.cases, terms, b.room);
                done = end;
            });
            clear({dw + done, z.depth}, b.rows.size(), int(b.columns.end - done));
        });
    }
};

}  // namespace

KernelPtr make_banks(int kind, const gm_conv &a, const Teams &teams) {
    if (!a.local && (teams.tiled || ConvSizes(a).modules > 1)) return nullptr;
    require(!teams.tiled, "a local layer cannot run in tiles");
    if (kind == GM_OP_CONV) return std::make_unique<Forward>(a, a.x, teams);
    if (kind == GM_OP_CONV_GRAD_INPUT) return std::make_unique<InputGradient>(a, a.y, teams);
    return std::make_unique<WeightGradient>(a, a.x, teams);
}

}  // namespace gm::cpu::GM_VECTORS
