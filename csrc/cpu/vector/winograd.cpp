// 3x3 and 5x5 convolutions with a fraction of the multiplications. The output is cut into squares. A chunk of squares
// is transformed, multiplied by the transformed weights at each point, and transformed back.
//
// Transformed weights are up to seven times as many as the weights. Tiles keep them, or their gradients, for a step.
// Outside tiles they are large, and exist only a piece at a time, in a core's own cache.
#include "cpu/vector/conv_parts.h"
#include "cpu/vector/kernels.h"
#include "cpu/vector/packing.h"
#include "cpu/vector/partial_sums.h"
#include "cpu/vector/winograd_transforms.h"

namespace gm::cpu::GM_VECTORS::winograd {
namespace {

// A chunk should fit in a core's own cache, but must be large enough to pay for reading the weights.
constexpr int64_t kChunkFloats = 48 << 10;
constexpr int kLeastSquares = 12, kLeastPairedSquares = 64, kMostSquares = 192;
// More transformed weights than this take as long to read as to make again.
constexpr int64_t kMostKeptTerms = 1 << 20;

// A tensor as the squares see it. The first square starts at the pixel (top, left).
struct Images {
    gm_tensor tensor;
    int height, width, channels, top, left;
};

Images input_of(const gm_conv &a) {
    return {a.x, a.rows.extent, a.columns.extent, a.channels, a.rows.start, a.columns.start};
}

Images output_of(const gm_conv &a) { return {a.y, a.rows.count, a.columns.count, a.filters, 0, 0}; }

class Winograd : public Kernel {
protected:
    Winograd(const gm_conv &args, const Images &in, const Images &out, const Teams &teams)
        : Kernel("winograd"),
          a(args),
          in(in),
          out(out),
          t(transforms_for(a.rows.size, a.square, a.rounds_points ? Terms(in.tensor) : Terms())),
          terms(t.terms),
          taps(a.rows.size * a.rows.size),
          points(t.points * t.points),
          threads(teams.threads),
          keeps_weights(teams.tiled ||
                        (teams.steady && points * terms.count(in.channels) * out.channels <= kMostKeptTerms)),
          across(int(divide_up(out.width, t.outputs))),
          per_case(across * int(divide_up(out.height, t.outputs))),
          all_squares(int64_t(teams.max_cases) * per_case) {}

    // A row of a point's matrix holds `row_squares` squares. A piece of the weights takes `own_floats`.
    void set_room(int row_squares, int64_t in_floats, int64_t out_floats, int64_t own_floats) {
        const int64_t fitting = kChunkFloats * row_squares / (points * (in_floats + out_floats));
        const int64_t least = terms.paired() ? kLeastPairedSquares : kLeastSquares;
        const int64_t paying = greater(least, int64_t(in.channels) * out.channels / 256);
        const int64_t wanted = keeps_weights ? threads * greater(fitting, paying) : kMostSquares;
        max_squares_ = lesser(round_up(lesser<int64_t>(wanted, kMostSquares), kBlockRows), all_squares);
        const int64_t rows = divide_up(max_squares_, row_squares);
        in_points_ = {nullptr, skewed(in_floats), skewed(rows * skewed(in_floats))};
        out_points_ = {nullptr, skewed(out_floats), skewed(rows * skewed(out_floats))};
        shared_floats_ = points * (in_points_.stride + out_points_.stride);
        own_floats_ = keeps_weights ? 0 : own_floats;
        scratch_bytes = (shared_floats_ + threads * own_floats_) * int64_t(sizeof(float));
    }

    float *own_room(const Work &work, int worker) const {
        return reinterpret_cast<float *>(work.scratch) + shared_floats_ + worker * own_floats_;
    }

    // Calls body(first square, count, room for the input's points, room for the output's).
    template <class Body> void each_chunk(const Work &work, const Body &body) const {
        Points in_points = in_points_, out_points = out_points_;
        in_points.data = reinterpret_cast<float *>(work.scratch);
        out_points.data = in_points.point(points);
        const int64_t all = int64_t(work.cases) * per_case;
        const int64_t size = lesser(max_squares_, even_part(all, divide_up(all, max_squares_), 2));
        for (int64_t first = 0; first < all; first += size)
            body(first, int(lesser(size, all - first)), in_points, out_points);
    }

    // The pixel at a square's corner, and the index of its first value.
    struct Corner {
        int y, x;
        int64_t index;
    };

    Corner corner_of(const Images &images, int64_t square) const {
        const int within = int(square % per_case);
        const int y = images.top + within / across * t.outputs, x = images.left + within % across * t.outputs;
        return {y, x, square / per_case * images.tensor.size + (int64_t(y) * images.width + x) * images.channels};
    }

    Square locate(const Work &work, const Images &images, int64_t square, int side) const {
        const auto bits_inside = [&](int origin, int extent) {
            const int begin = greater(-origin, 0), end = lesser(side, extent - origin);
            return begin < end ? (1u << end) - (1u << begin) : 0;
        };
        const Corner corner = corner_of(images, square);
        return {work(images.tensor) + corner.index, int64_t(images.width) * images.channels, images.channels,
                bits_inside(corner.y, images.height), bits_inside(corner.x, images.width)};
    }

    const gm_conv a;
    const Images in, out;
    const Transforms t;
    const Terms terms;
    const int taps, points, threads;
    const bool keeps_weights;

private:
    const int across, per_case;
    const int64_t all_squares;
    int64_t max_squares_, shared_floats_, own_floats_;
    Points in_points_, out_points_;
};

// The forward pass; or, `backward`, the input's gradient: dy convolved with the weights turned half round.
class Convolve final : public Winograd {
public:
    Convolve(const gm_conv &args, const Images &from, const Images &to, bool backward, const Teams &teams)
        : Winograd(args, from, to, teams),
          backward(backward),
          depth(int(terms.count(in.channels))),
          panels(int(divide_up(out.channels, kPanel))),
          piece_depth(int(even_part(depth, divide_up(depth, kPieceTerms), kLanes))),
          weight_stride(skewed(keeps_weights ? packed_floats(depth, out.channels) : piece_depth * kPanel)) {
        set_room(1, depth, out.channels, (taps + t.points) * weight_stride);
        if (keeps_weights) kept_bytes = points * weight_stride * int64_t(sizeof(float));
    }

    void begin(const Work &work) override {
        outputs->begin(work);
        if (!keeps_weights) return;
        const int64_t pieces = divide_up(depth, kLanes);
        parallel_for(panels * pieces, [&](int64_t i, int) {
            constexpr int kStride = kLanes * kPanel + kLineFloats;
            alignas(64) float room[kMostTaps * kStride];
            const Piece piece{int(i % pieces) * kLanes, lesser(kLanes, depth - int(i % pieces) * kLanes),
                              int(i / pieces) * kPanel};
            const Points packed = pack_taps(work, piece, {room, kPanel, kStride});
            float *first = reinterpret_cast<float *>(work.kept) + packed_index(piece.k, piece.j, depth);
            for (int line = 0; line < t.points; ++line)
                t.weights_to_points(packed, piece.depth, columns_from(piece.j), line,
                                    {first + line * t.points * weight_stride, kPanel, weight_stride});
        });
    }

    void run(const Work &work) override {
        each_chunk(work, [&](int64_t first, int count, const Points &inputs, const Points &products) {
            parallel_for(count, [&](int64_t i, int) {
                t.inputs_to_points(locate(work, in, first + i, t.inputs), nullptr, inputs.from(i));
            });
            if (keeps_weights) multiply_by_kept(work, count, inputs, products);
            else multiply_by_pieces(work, count, inputs, products);
            parallel_for(count, [&](int64_t i, int) { finish(work, first + i, products.from(i)); });
        });
    }

private:
    // Of the panel that begins at the column j, `depth` terms from the term k.
    struct Piece {
        int k, depth, j;
    };

    int columns_from(int j) const { return lesser(kPanel, int(round_up(out.channels - j, kLanes))); }

    Points pack_taps(const Work &work, Piece piece, Points room) const {
        const int first = piece.k * terms.width(), values = lesser(piece.depth * terms.width(), in.channels - first);
        for (int tap = 0; tap < taps; ++tap) {
            const Operand w{work(a.w) + int64_t(tap) * a.channels, int64_t(taps) * a.channels,
                            backward ? Operand::kAcross : Operand::kAlong};
            pack_right(w.from(piece.j, first), lesser(kPanel, out.channels - piece.j), values, terms,
                       room.point(backward ? taps - 1 - tap : tap), piece.depth);
        }
        return room;
    }

    void multiply_by_kept(const Work &work, int count, const Points &inputs, const Points &products) const {
        const float *weights = reinterpret_cast<float *>(work.kept);
        parallel_for(points, [&](int64_t p, int) {
            multiply({inputs.point(p), inputs.row, 1}, Right::packed(weights + p * weight_stride, depth),
                     {products.point(p), products.row}, count, int(round_up(out.channels, kLanes)), depth, terms);
        });
    }

    // Threads share out the panels, and the lines of points too if the panels are few.
    void multiply_by_pieces(const Work &work, int count, const Points &inputs, const Points &products) const {
        const int parts = panels % threads ? lesser(t.points, int(divide_up(3 * threads, panels))) : 1;
        parallel_for(panels * parts, [&](int64_t item, int worker) {
            const int j = int(item / parts) * kPanel, columns = columns_from(j);
            const Span lines = share_of(t.points, int(item % parts), parts);
            const Points room{own_room(work, worker), kPanel, weight_stride};
            const Points weights{room.point(taps), kPanel, weight_stride};
            for (int k = 0; k < depth; k += piece_depth) {
                const Piece piece{k, lesser(piece_depth, depth - k), j};
                const Points packed = pack_taps(work, piece, room);
                for (int line = lines.begin; line < lines.end; ++line) {
                    t.weights_to_points(packed, piece.depth, columns, line, weights);
                    for (int i = 0, p = line * t.points; i < t.points; ++i, ++p)
                        multiply({inputs.point(p) + k, inputs.row, 1}, Right::rows(weights.point(i), kPanel),
                                 {products.point(p) + j, products.row, k > 0}, count, columns, piece.depth, terms);
                }
            }
        });
    }

    void finish(const Work &work, int64_t square, Points products) const {
        constexpr int kMostColumns = 128;
        alignas(64) float room[kMostOutputs * kMostColumns];
        const Corner corner = corner_of(out, square);
        const int height = lesser(t.outputs, out.height - corner.y), width = lesser(t.outputs, out.width - corner.x);
        const int64_t channels = out.channels;
        for (int c = 0; c < channels; c += kMostColumns) {
            const int columns = lesser(kMostColumns, out.channels - c), row = int(round_up(columns, kLanes));
            t.outputs_from_points(products.from(0, c), columns, {room, row});
            for (int y = 0; y < height; ++y) {
                const Result sums{room + y * t.outputs * row, row};
                const int64_t first = corner.index + y * channels * out.width + c;
                if (backward) store_rows(work(a.x) + first, channels, sums, width, columns);
                else outputs->write(work, sums, first, channels, width, columns);
            }
        }
    }

    const bool backward;
    const int depth, panels, piece_depth;
    const int64_t weight_stride;
    const std::unique_ptr<Outputs> outputs = make_outputs(a);
};

// The forward formula's own derivative: dw = G'[sum over squares of (A dy) * (B d)].
class WeightGradient final : public Winograd {
public:
    WeightGradient(const gm_conv &args, const Teams &teams)
        : Winograd(args, input_of(args), output_of(args), teams),
          shares(teams.count),
          row(keeps_weights ? round_up(a.channels, kLanes) : kPanel),
          stride(skewed(row * (keeps_weights ? a.filters : kPieceFilters))) {
        set_room(terms.width(), a.channels, a.filters, points * stride);
        if (keeps_weights) kept_bytes = teams.count * points * stride * int64_t(sizeof(float));
    }

    void begin(const Work &) override { shares.reset(); }

    void run(const Work &work) override {
        each_chunk(work, [&](int64_t first, int count, const Points &x, const Points &dy) {
            const bool begun = shares.join(work.team);
            const int depth = int(terms.count(count));
            transform(work, t.inputs_to_points, in, t.inputs, first, count, x);
            transform(work, t.outputs_to_points, out, t.outputs, first, count, dy);
            if (keeps_weights)
                return multiply_points(dy, x, kept_sums(work, work.team), a.filters, a.channels, depth, begun);
            const int64_t blocks = divide_up(a.filters, kPieceFilters);
            parallel_for(divide_up(a.channels, kPanel) * blocks, [&](int64_t item, int worker) {
                const int f = int(item % blocks) * kPieceFilters, filters = lesser(kPieceFilters, a.filters - f);
                const int c = int(item / blocks) * kPanel, columns = lesser(kPanel, a.channels - c);
                const Points sums{own_room(work, worker), row, stride};
                multiply_points(dy.from(0, f), x.from(0, c), sums, filters, columns, depth, false);
                for (int i = 0; i < filters; ++i)
                    t.weights_from_points(sums.from(i), columns, gradient(work, f + i, c, begun));
            });
        });
    }

    void end(const Work &work) override {
        parallel_for(keeps_weights ? a.filters : 0, [&](int64_t filter, int) {
            alignas(64) float room[kMostPoints * kPanel];
            const Points totals{room, kPanel, kPanel};
            for (int c = 0; c < a.channels; c += kPanel) {
                const int columns = lesser(kPanel, a.channels - c);
                const Points sums = kept_sums(work, 0).from(filter, c);
                for (int p = 0; p < points; ++p)
                    for (int j = 0; j < columns; j += kLanes)
                        store(totals.point(p) + j, shares.total(sums.point(p) + j, points * stride, kLanes));
                t.weights_from_points(totals, columns, gradient(work, filter, c, false));
            }
        });
    }

private:
    static constexpr int kPieceFilters = 24;

    Points kept_sums(const Work &work, int team) const {
        return {reinterpret_cast<float *>(work.kept) + team * points * stride, row, stride};
    }

    Result gradient(const Work &work, int64_t filter, int channel, bool add) const {
        return {work(a.w).as<float>() + filter * taps * a.channels + channel, a.channels, add};
    }

    // A pair is of two squares that follow one another.
    void transform(const Work &work, Transforms::ToPoints to_points, const Images &images, int side, int64_t first,
                   int count, Points to) const {
        parallel_for(terms.count(count), [&](int64_t k, int) {
            const int64_t i = k * terms.width();
            const bool has_partner = terms.paired() && i + 1 < count;
            const Square partner = has_partner ? locate(work, images, first + i + 1, side) : Square{};
            to_points(locate(work, images, first + i, side), terms.paired() ? &partner : nullptr, to.from(k));
        });
    }

    void multiply_points(Points dy, Points x, Points sums, int filters, int channels, int depth, bool add) const {
        for (int p = 0; p < points; ++p)
            multiply({dy.point(p), 1, dy.row}, Right::rows(x.point(p), x.row), {sums.point(p), sums.row, add}, filters,
                     int(round_up(channels, kLanes)), depth, terms);
    }

    Shares shares;
    const int64_t row, stride;
};

}  // namespace
}  // namespace gm::cpu::GM_VECTORS::winograd

namespace gm::cpu::GM_VECTORS {

KernelPtr make_winograd(int kind, const gm_conv &a, const Teams &teams) {
    using namespace winograd;
    if (kind == GM_OP_CONV_GRAD_WEIGHTS) return std::make_unique<WeightGradient>(a, teams);
    Images x = input_of(a), y = output_of(a);
    if (kind == GM_OP_CONV) return std::make_unique<Convolve>(a, x, y, false, teams);
    y.top = 1 - a.rows.size - std::exchange(x.top, 0);
    y.left = 1 - a.columns.size - std::exchange(x.left, 0);
    return std::make_unique<Convolve>(a, y, x, true, teams);
}

}  // namespace gm::cpu::GM_VECTORS
