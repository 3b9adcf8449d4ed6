// For ops that see a tensor as a tall matrix with a column for each channel.
//
// A block takes a strip of columns, and every so many rows of it. A thread keeps to one pack of columns. The blocks'
// sums are added as a tree, each node by whichever block reaches it last, but in an order that never varies.
#pragma once

#include "cuda/kernels/forms.h"

namespace gm::cuda {

// A value for each column of each thread's pack. All kernels have the same, since they never use it at once.
GM_DEVICE float *staged_packs() {
    __shared__ FourFloats values[kBlockThreads * kWide / 4];
    return values[0].values;
}

// Where a thread works. One that is left over has no rows.
struct Seat {
    int strip, part, lane, column, first_row;
    bool taken;
};

struct Columns {
    // A strip's rows are whole lines of the cache. Wider ones would leave more partial sums.
    static constexpr int kSummedWidth = 64, kWidest = kBlockThreads;
    // Enough to fill a large GPU twice. Being the same on all, it gives the same sums on all.
    static constexpr int kSummingBlocks = 512, kMappingBlocks = 2048;
    static constexpr int kFanIn = 32;

    int rows, columns, pack, strips, lanes, levels, parts;

    // Each thread gets at least `least_rows`, if there are so many.
    Columns(int64_t values, int64_t columns, int pack, int width, int blocks, int least_rows)
        : rows(int(values / columns)),
          columns(int(columns)),
          pack(pack),
          strips(int(divide_up(columns, width))),
          lanes(int(divide_up(columns / pack, strips))),
          levels(kBlockThreads / lanes),
          parts(int(lesser<int64_t>(divide_up(rows, levels * least_rows), greater(blocks / strips, 1)))) {}

    static Columns summed(int64_t values, int64_t columns, int pack, int least_rows, int width = kSummedWidth) {
        return {values, columns, pack, width, kSummingBlocks, least_rows};
    }
    static Columns mapped(int64_t values, int64_t columns, int pack, int least_rows) {
        return {values, columns, pack, kWidest, kMappingBlocks, least_rows};
    }

    GM_HD int blocks() const { return strips * parts; }
    GM_HD int groups() const { return (parts + kFanIn - 1) / kFanIn; }
    // The nodes of the tree that leave their sums for another.
    GM_HD int nodes() const { return (parts > 1 ? parts : 0) + (groups() > 1 ? groups() : 0); }
    int64_t scratch_bytes(int sums) const { return int64_t(sizeof(float)) * sums * nodes() * columns; }

    GM_DEVICE Seat seat(const Team &team, int block) const {
        const int strip = block % strips, part = block / strips;
        const int lane = team.place() % lanes, level = team.place() / lanes, column = (strip * lanes + lane) * pack;
        const bool taken = level < levels && column < columns;
        return {strip, part, lane, taken ? column : 0, taken ? part * levels + level : rows, taken};
    }

    // Calls use(row, fetch(row)) for the thread's rows, and fetches kAtOnce of them before it uses any.
    template <int kAtOnce, class Fetch, class Use> GM_DEVICE void each_row(const Seat &at, Fetch fetch, Use use) const {
        const unsigned stride = parts * levels;
        for (unsigned first = at.first_row; first < unsigned(rows); first += kAtOnce * stride) {
            decltype(fetch(0)) fetched[kAtOnce] = {};
            unrolled<kAtOnce>([&](int k) {
                if (first + k * stride < unsigned(rows)) fetched[k] = fetch(int(first + k * stride));
            });
            unrolled<kAtOnce>([&](int k) {
                if (first + k * stride < unsigned(rows)) use(int(first + k * stride), fetched[k]);
            });
        }
    }
};

// Adds up what all threads have summed.
struct ColumnSums : Columns {
    float *scratch;
    unsigned *tickets;

    ColumnSums(const Columns &shape, const Work &work)
        : Columns(shape), scratch(reinterpret_cast<float *>(work.scratch)), tickets(work.tickets) {}

    // All threads of a block call this. For each column, one thread of the launch then calls done(column, sums).
    template <int N, int kSums, class Done>
    GM_DEVICE void total(const Team &team, const Seat &at, const Pack<N> (&own)[kSums], Done done) const {
        const int width = lanes * N, column = at.strip * width + team.place();
        const bool adds = team.place() < width && column < columns;
        Pack<kSums> sums{};
        unrolled<kSums>([&](int sum) {
            team.wait();
            store(View{staged_packs(), GM_F32}, team.place() * N, own[sum]);
            team.wait();
            for (int level = 0; adds && level < levels; ++level)
                sums[sum] += staged_packs()[level * width + team.place()];
        });

        // Of one row of the tree.
        float *posted = scratch + column;
        unsigned *ticket = tickets + at.strip * (groups() + (groups() > 1));
        for (int count = parts, node = at.part; count > 1; node /= kFanIn) {
            if (adds) unrolled<kSums>([&](int sum) { posted[(node * kSums + sum) * columns] = sums[sum]; });
            const int first = node - node % kFanIn, end = lesser(first + kFanIn, count);
            if (!team.is_last(ticket + node / kFanIn, end - first)) return;
            sums = {};
            GM_UNROLL_8
            for (int other = adds ? first : end; other < end; ++other)
                unrolled<kSums>([&](int sum) { sums[sum] += fresh(posted + (other * kSums + sum) * columns); });
            posted += count * kSums * columns;
            count = (count + kFanIn - 1) / kFanIn;
            ticket += count;
        }
        if (adds) done(column, sums);
    }
};

static_assert(Columns::kSummingBlocks <= kTickets && Columns::kSummingBlocks <= Columns::kFanIn * Columns::kFanIn);

// Body has the members that are given, then the slice and the columns.
template <class Body, class... Members>
Kernel over_columns(const std::string &name, const Columns &shape, int sums, const Members &...members) {
    const auto launch = [=](const Work &work) {
        launch_teams(work.stream, shape.blocks(), kBlockThreads, Body{members..., work, ColumnSums(shape, work)});
    };
    return {name, launch, shape.scratch_bytes(sums)};
}

}  // namespace gm::cuda
