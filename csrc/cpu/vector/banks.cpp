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
    struct Block {
        int64_t matrix;
        Span rows, columns;
        float *room;
        Result sums;
    };

    // Calls body(block) for the blocks of that many matrices of results.
    template <class Body>
    void each_block(const Work &work, int64_t matrices, int rows, int columns, const Body &body) const {
        const Blocks blocks(rows, columns, threads == 1 ? 1 : divide_up(2 * threads, matrices));
        parallel_for(matrices * blocks.count(), [&](int64_t item, int worker) {
            const int64_t block = item % blocks.count();
            float *room = reinterpret_cast<float *>(work.scratch) + worker * room_floats();
            const Span across = blocks.columns(block);
            body(Block{item / blocks.count(),
                       blocks.rows(block),
                       across,
                       room,
                       {room + piece_floats(), skewed(across.size())}});
        });
    }

    // A bank holds the filters of one group at one output pixel.
    int64_t banks() const { return int64_t(z.modules) * a.groups; }

    // Calls body(stretch) for the bank's window, in its group's channels.
    template <class Body> void each_stretch_of(int64_t bank, const Body &body) const {
        const int module = int(bank / a.groups), first_channel = int(bank % a.groups) * z.group_channels;
        each_stretch(a, module / a.columns.count, module % a.columns.count,
                     [&](const Stretch s) { body(Stretch{s.in_filter, s.in_image + first_channel, s.length}); });
    }

    static void clear(const Result &sums, int rows, int columns) {
        for (int64_t i = 0; i < rows; ++i) std::fill_n(sums.data + i * sums.row, columns, 0.0f);
    }

    static int64_t room_floats() { return piece_floats() + kMostRows * skewed(kMostColumns); }

    const gm_conv a;
    const ConvSizes z;
    const Terms terms;
    const int threads;
};

struct Forward final : Banks {
    using Banks::Banks;

    void begin(const Work &work) override { outputs->begin(work); }

    void run(const Work &work) override {
        each_block(work, banks(), work.cases, z.group_filters, [&](Block b) {
            const int64_t filter = b.matrix * z.group_filters + b.columns.begin;
            const Operand x{work(a.x), a.x.size, Operand::kAlong}, w{work(a.w), z.depth, Operand::kAlong};
            each_stretch_of(b.matrix, [&](const Stretch s) {
                pack_and_multiply(x.from(b.rows.begin, s.in_image), w.from(filter, s.in_filter), b.sums, b.rows.size(),
                                  b.columns.size(), s.length, terms, b.room);
                b.sums.add = true;
            });
            if (!b.sums.add) clear(b.sums, b.rows.size(), b.columns.size());
            outputs->write(work, b.sums, b.rows.begin * a.y.size + filter, a.y.size, b.rows.size(), b.columns.size());
        });
    }

    const std::unique_ptr<Outputs> outputs = make_outputs(a);
};

// Each piece of an image's row collects from the windows over it.
struct InputGradient final : Banks {
    using Banks::Banks;

    void run(const Work &work) override {
        const int row_values = a.columns.extent * a.channels;
        each_block(work, a.rows.extent, work.cases, row_values, [&](const Block b) {
            const int64_t first = b.matrix * row_values + b.columns.begin;
            const Span down = windows_over(a.rows, int(b.matrix));
            const Span across{windows_over(a.columns, b.columns.begin / a.channels).begin,
                              windows_over(a.columns, (b.columns.end - 1) / a.channels).end};
            clear(b.sums, b.rows.size(), b.columns.size());
            for (int64_t row = int64_t(down.begin) * a.columns.count; row < int64_t(down.end) * a.columns.count;
                 row += a.columns.count)
                for (int64_t bank = (row + across.begin) * a.groups; bank < (row + across.end) * a.groups; ++bank)
                    collect(work, b, first, bank);
            for (int64_t i = 0; i < b.rows.size(); ++i)
                copy(work(a.x) + ((b.rows.begin + i) * a.x.size + first), b.sums.data + i * b.sums.row,
                     b.columns.size());
        });
    }

    // The block begins at the image's value `first`.
    void collect(const Work &work, const Block &b, int64_t first, int64_t bank) const {
        const int64_t filter = bank * z.group_filters;
        const Operand dy{work(a.y), a.y.size, Operand::kAlong}, w{work(a.w), z.depth, Operand::kAcross};
        each_stretch_of(bank, [&](const Stretch s) {
            const int64_t begin = greater(s.in_image, first),
                          end = lesser(s.in_image + s.length, first + b.columns.size());
            if (begin >= end) return;
            pack_and_multiply(dy.from(b.rows.begin, filter), w.from(s.in_filter + begin - s.in_image, filter),
                              {b.sums.data + (begin - first), b.sums.row, true}, b.rows.size(), int(end - begin),
                              z.group_filters, terms, b.room);
        });
    }
};

struct WeightGradient final : Banks {
    using Banks::Banks;

    void run(const Work &work) override {
        each_block(work, banks(), z.group_filters, z.depth, [&](const Block b) {
            const int64_t filter = b.matrix * z.group_filters + b.rows.begin;
            const Operand dy{work(a.y) + filter, a.y.size, Operand::kAcross}, x{work(a.x), a.x.size, Operand::kAcross};
            float *dw = work(a.w).as<float>() + filter * z.depth;
            int64_t done = b.columns.begin;
            each_stretch_of(b.matrix, [&](const Stretch s) {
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
    // Packed once, a matrix serves a few cases faster. A very large one would take as much memory again.
    constexpr int64_t kMostKeptWeights = 1 << 22;
    if (!a.local && teams.steady && teams.max_cases <= teams.threads && a.w.size <= kMostKeptWeights) return nullptr;
    require(!teams.tiled, "a local layer cannot run in tiles");
    if (kind == GM_OP_CONV) return std::make_unique<Forward>(a, a.x, teams);
    if (kind == GM_OP_CONV_GRAD_INPUT) return std::make_unique<InputGradient>(a, a.y, teams);
    return std::make_unique<WeightGradient>(a, a.x, teams);
}

}  // namespace gm::cpu::GM_VECTORS
