// Pooling, with what comes before it: a bias or a batch norm, a ReLU, and response normalisation.
#include "ops/pool.h"

#include "cuda/kernels/columns.h"
#include "cuda/kernels/cross_norm.h"
#include "cuda/kernels/tails.h"

namespace gm::cuda {
namespace {

constexpr int kMostFusedTaps = 16;

// One pack of one window, which takes in its pixels one by one. The winners fit one word, so they lie as y does.
template <bool kMaximum> class Window {
public:
    GM_DEVICE Window() {
        unrolled<kWide>([&](int k) { result_[k] = kMaximum ? -INFINITY : 0; });
    }

    GM_DEVICE void take(const gm_pool &a, const Pack<kWide> &values, int tap) {
        const uint32_t bit = 1u << tap % 16;
        unrolled<kWide>([&](int k) {
            if (!kMaximum) {
                result_[k] += values[k];
                return;
            }
            if (values[k] > result_[k] || values[k] != values[k]) result_[k] = values[k], winners_[k] = 0;
            if (values[k] == result_[k] && !(a.one_winner && winners_[k])) winners_[k] |= bit;
        });
    }

    GM_DEVICE void write(const gm_pool &a, const Slice &s, int image, int oy, int ox, int channel) {
        const int i = ((image * a.rows.count + oy) * a.columns.count + ox) * a.channels + channel;
        const float share = kMaximum ? 1 : pool_share(a, oy, ox);
        EightHalves words{};
        unrolled<kWide>([&](int k) {
            words.set(k, a.relu && result_[k] <= 0 ? 0 : winners_[k]);
            result_[k] = a.relu ? rectify(result_[k]) : result_[k] * share;
        });
        store(s(a.y), i, result_);
        if (kMaximum && given(a.winners)) s(a.winners).as<EightHalves>()[unsigned(i) / kWide] = words;
    }

private:
    Pack<kWide> result_;
    uint32_t winners_[kWide] = {};
};

// Of the windows over a place, one writes what is computed for it: the last.
GM_DEVICE bool owns(const gm_windows &w, int window, int place) {
    return window == w.count - 1 || place < window_origin(w, window + 1);
}

bool covers_the_image(const gm_pool &a) {
    const auto covers = [](const gm_windows &w) {
        return w.start <= 0 && w.stride <= w.size && window_origin(w, w.count - 1) + w.size >= w.extent;
    };
    return covers(a.rows) && covers(a.columns);
}

GM_HD bool changes_values(const gm_batch_norm &map) { return given(map.shift) || map.relu; }

// `map` leads from its x to the pool's, as ChannelMap has it. A pixel in several windows is mapped by each.
template <class Form, bool kMaximum> struct MappedPool {
    static constexpr int kAtOnce = 3;

    gm_batch_norm map;
    gm_pool a;
    Slice s;

    GM_DEVICE void operator()(int pack) const {
        const Position at(pack * kWide, a.rows.count, a.columns.count, a.channels);
        const ChannelMap<kWide> channel_map(map, s, at.channel);
        const Span rows = window_span(a.rows, at.y), columns = window_span(a.columns, at.x);
        Window<kMaximum> window;
        for (int y = rows.begin; y < rows.end; ++y)
            for (int first = columns.begin; first < columns.end; first += kAtOnce) {
                const int start = ((at.image * a.rows.extent + y) * a.columns.extent + first) * a.channels + at.channel;
                typename Form::Raw fetched[kAtOnce] = {};
                unrolled<kAtOnce>([&](int k) {
                    if (first + k < columns.end) fetched[k] = Form::fetch(s(map.x), start + k * a.channels);
                });
                unrolled<kAtOnce>([&](int k) {
                    if (first + k >= columns.end) return;
                    auto values = Form::decode(fetched[k]);
                    if (changes_values(map)) {
                        values = channel_map(values);
                        if (map.relu) apply_neuron(GM_NEURON_RELU, values);
                        if (owns(a.rows, at.y, y) && owns(a.columns, at.x, first + k))
                            values = Form::emit(s, map.y, start + k * a.channels, values);
                        else values = Form::decode(Form::encode(values));
                    }
                    window.take(a, values, winner_bit(a, at.y, at.x, y, first + k));
                });
            }
        window.write(a, s, at.image, at.y, at.x, at.channel);
    }
};

// A norm is too dear to be repeated for each window. So a block normalises a tile into shared memory, and pools that.
struct Tiling {
    static constexpr int kPixels = 256, kPixelBytes = 128;

    int lanes, slabs;   // the packs of a pixel that a block takes, and how many blocks share the pixel
    int rows, columns;  // of a tile, in windows
    int down, across;   // how many tiles an image has

    Tiling(const gm_pool &a, int type) {
        constexpr int kSide = 16;
        static_assert(kSide * kSide <= kPixels && kMostFusedTaps <= kSide);
        slabs = int(divide_up(a.channels * type_bytes(type), kPixelBytes));
        lanes = int(divide_up(a.channels / kWide, slabs));
        const auto cut = [](const gm_windows &w, int &tiles, int &windows) {
            windows = int(divide_up(w.count, divide_up(w.count, (kSide - w.size) / w.stride + 1)));
            tiles = int(divide_up(w.count, windows));
        };
        cut(a.rows, down, rows);
        cut(a.columns, across, columns);
    }
};

GM_DEVICE void *tile_memory() {
    __shared__ FourFloats tile[Tiling::kPixels * Tiling::kPixelBytes / sizeof(FourFloats)];
    return tile;
}

// Here `map` has only a bias and a ReLU.
template <class Form, bool kMaximum> struct NormalisedPool {
    gm_batch_norm map;
    gm_cross_norm norm;
    gm_pool a;
    Tiling tiling;
    Slice s;

    GM_DEVICE void operator()(const Team &team, int block) const {
        const Position tile(block, tiling.down, tiling.across, tiling.slabs);
        const int lane = team.place() % tiling.lanes, channel = (tile.channel * tiling.lanes + lane) * kWide;
        const int levels = kBlockThreads / tiling.lanes, level = team.place() / tiling.lanes;
        const bool works = level < levels && channel < a.channels;
        const Span down{tile.y * tiling.rows, lesser((tile.y + 1) * tiling.rows, a.rows.count)};
        const Span across{tile.x * tiling.columns, lesser((tile.x + 1) * tiling.columns, a.columns.count)};
        const Span rows{window_span(a.rows, down.begin).begin, window_span(a.rows, down.end - 1).end};
        const Span columns{window_span(a.columns, across.begin).begin, window_span(a.columns, across.end - 1).end};
        auto *const staged = static_cast<typename Form::Raw *>(tile_memory()) + lane;

        Pack<kWide> biases[3] = {};
        unrolled<3>([&](int part) {
            if (works && given(map.shift) && FetchedAround<Form>::has(part, channel, a.channels))
                biases[part] = load_exact<kWide>(s(map.shift), channel + (part - 1) * kWide);
        });
        for (int pixel = level; works && pixel < rows.size() * columns.size(); pixel += levels) {
            const int y = rows.begin + pixel / columns.size(), x = columns.begin + pixel % columns.size();
            const int i = ((tile.image * a.rows.extent + y) * a.columns.extent + x) * a.channels + channel;
            const bool own = owns(a.rows, down.end - 1, y) && owns(a.columns, across.end - 1, x);
            FetchedAround<Form> around(s(map.x), i, channel, a.channels);
            if (changes_values(map)) finish(around, biases);
            const auto result = Form::encode(normalised(norm, around.decode()));
            staged[pixel * tiling.lanes] = result;
            if (own && given(map.y)) s(map.y).as<typename Form::Raw>()[unsigned(i) / kWide] = around.parts[1];
            if (own && given(norm.y)) s(norm.y).as<typename Form::Raw>()[unsigned(i) / kWide] = result;
        }
        team.wait();

        for (int k = level; works && k < down.size() * across.size(); k += levels) {
            const int oy = down.begin + k / across.size(), ox = across.begin + k % across.size();
            const Span ys = window_span(a.rows, oy), xs = window_span(a.columns, ox);
            Window<kMaximum> window;
            for (int y = ys.begin; y < ys.end; ++y)
                for (int x = xs.begin; x < xs.end; ++x) {
                    const auto raw = staged[((y - rows.begin) * columns.size() + x - columns.begin) * tiling.lanes];
                    window.take(a, Form::decode(raw), winner_bit(a, oy, ox, y, x));
                }
            window.write(a, s, tile.image, oy, ox, channel);
        }
    }

    GM_DEVICE void finish(FetchedAround<Form> &around, const Pack<kWide> (&biases)[3]) const {
        unrolled<3>([&](int part) {
            auto values = Form::decode(around.parts[part]);
            unrolled<kWide>([&](int k) { values[k] += biases[part][k]; });
            if (map.relu) apply_neuron(GM_NEURON_RELU, values);
            around.parts[part] = Form::encode(values);
        });
    }
};

// An average or a sum of a whole image, with a block for each strip of its channels.
template <class Form> struct GlobalPool {
    gm_pool a;
    Slice s;
    ColumnSums shape;  // of one image

    GM_DEVICE void operator()(const Team &team, int block) const {
        const int image = block / shape.strips;
        const Seat at = shape.seat(team, block % shape.strips);
        const auto fetch = [&](int row) {
            return Form::fetch(s(a.x), (image * shape.rows + row) * a.channels + at.column);
        };
        Pack<kWide> sums[1] = {};
        shape.each_row<4>(at, fetch, [&](int, const typename Form::Raw &raw) { add_to(sums[0], Form::decode(raw)); });
        shape.total(team, at, sums,
                    [&](int c, Pack<1> total) { s(a.y).set(image * a.channels + c, total[0] * pool_share(a, 0, 0)); });
    }
};

bool is_wide(const gm_pool &a) {
    return a.kind != GM_POOL_MAXABS && a.channels % kWide == 0 && (!given(a.winners) || winner_words(a) == 1);
}

// Gives make(form, whether it is a maximum, as a type).
template <class Make> MaybeKernel in_form_and_kind(int type, const gm_pool &a, Make make) {
    return in_wide_form(type, [&](auto form) {
        return a.kind == GM_POOL_MAX ? make(form, std::true_type()) : make(form, std::false_type());
    });
}

MaybeKernel make_mapped_pool(const char *name, const gm_batch_norm &map, const gm_pool &a, int cases) {
    return in_form_and_kind(wide_type(a.channels, {map.x, a.x}), a, [&](auto form, auto maximum) {
        using Body = MappedPool<decltype(form), decltype(maximum)::value>;
        const int64_t packs = values_in(a.y, cases) / kWide;
        return Kernel{name, [=](const Work &work) { launch(work.stream, packs, Body{map, a, work}); }};
    });
}

MaybeKernel make_normalised_pool(const gm_batch_norm &map, const gm_cross_norm &norm, const gm_pool &a, int cases) {
    const int type = wide_type(a.channels, {map.x, norm.x, norm.y});
    return in_form_and_kind(type, a, [&](auto form, auto maximum) {
        using Body = NormalisedPool<decltype(form), decltype(maximum)::value>;
        const Tiling tiling(a, type);
        const int blocks = cases * a.images * tiling.down * tiling.across * tiling.slabs;
        const auto launch = [=](const Work &work) {
            launch_teams(work.stream, blocks, kBlockThreads, Body{map, norm, a, tiling, work});
        };
        return Kernel{"norm + pool", launch};
    });
}

MaybeKernel make_global_pool(const gm_pool &a, int cases) {
    const int pixels = a.rows.extent * a.columns.extent;
    const bool whole = a.rows.count == 1 && a.columns.count == 1 && covers_the_image(a);
    if (!whole || picks_winners(a) || pixels <= kMostFusedTaps) return {};
    return in_wide_form(a.x.type, [&](auto form) {
        const Columns shape(int64_t(pixels) * a.channels, a.channels, kWide, Columns::kSummedWidth, 1, 1);
        const auto launch = [=](const Work &work) {
            const GlobalPool<decltype(form)> body{a, work, ColumnSums(shape, work)};
            launch_teams(work.stream, cases * a.images * shape.strips, kBlockThreads, body);
        };
        return Kernel{"column sums", launch};
    });
}

}  // namespace

Tail pooling_tail(const Join &join, int first, gm_batch_norm map) {
    const bool normalises = join.is(first, GM_OP_CROSS_NORM);
    const int last = first + normalises, taken = last + 1;
    if (!join.is(last, GM_OP_POOL)) return {};
    const gm_pool &a = join.ops[last].args.pool;
    gm_cross_norm norm = normalises ? join.ops[first].args.cross_norm : gm_cross_norm{};
    const bool chained = normalises ? is_same(norm.x, map.y) && is_same(a.x, norm.y) : is_same(a.x, map.y);
    const bool by_channel = !given(map.shift) || map.shift.size == a.channels;
    if (!chained || !by_channel || !is_wide(a) || a.rows.size * a.columns.size > kMostFusedTaps) return {};
    map.y = only_if(first > 0 && join.is_needed(first - 1, taken), map.y);
    norm.y = only_if(normalises && join.is_needed(first, taken), norm.y);
    if ((given(map.y) || given(norm.y)) && !covers_the_image(a)) return {};
    if (!normalises) return {make_mapped_pool("pool", map, a, join.cases), taken};
    if (!is_narrow(norm) || norm.channels != a.channels || given(map.mean)) return {};
    return {make_normalised_pool(map, norm, a, join.cases), taken};
}

void offer_pools(const Join &join, Candidates &candidates) {
    const gm_args &a = join.ops[0].args;
    const auto unchanged = [](const gm_tensor &x) {
        gm_batch_norm map{};
        map.x = map.y = x;
        return map;
    };
    Tail tail;
    if (join.is(0, GM_OP_CROSS_NORM)) tail = pooling_tail(join, 0, unchanged(a.cross_norm.x));
    if (join.is(0, GM_OP_BATCH_NORM) && !given(a.batch_norm.addend) && !a.batch_norm.activation)
        tail = pooling_tail(join, 1, a.batch_norm);
    offer(candidates, tail.ops, tail.kernel);
    if (!join.is(0, GM_OP_POOL) || !is_wide(a.pool)) return;
    offer(candidates, 1, make_global_pool(a.pool, join.cases));
    offer(candidates, 1, make_mapped_pool("wide", unchanged(a.pool.x), a.pool, join.cases));
}

}  // namespace gm::cuda
