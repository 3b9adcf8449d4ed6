#include "cuda/batch.h"

#include <algorithm>

#include "cuda/kernel.h"
#include "ops/crops.h"

namespace gm::cuda {
namespace {

int64_t pixel_bytes(const gm_feed &feed) { return int64_t(feed.images) * feed.height * feed.width * feed.channels; }

}  // namespace

Ports::Ports(const std::vector<gm_op> &ops) {
    for (const gm_op &op : ops) {
        const gm_transfer &a = op.args.transfer;
        if (op.kind == GM_OP_STORE) outputs[a.port] = a.x;
        if (op.kind == GM_OP_LOAD && !std::count(feeds.begin(), feeds.end(), a.port)) feeds.push_back(a.port);
    }
}

DeviceBatch::DeviceBatch(const gm_batch &batch, const Ports &ports, Machine &machine)
    : host_(batch), ports_(ports), machine_(machine) {
    for (int port : ports.feeds) {
        const gm_feed &feed = batch.feeds[port];
        if (!feed.values && feed.resident)
            kept_pixels_[port] = machine.heap.resident(feed.resident, feed.pixels, pixel_bytes(feed), machine.main());
    }
    lay_out(nullptr);
    machine.batch.reserve(machine.heap, bytes_);
    const Cursor cursor{{lay_out(machine.batch.data()), {}}, 0};
    upload(machine.cursor.data(), &cursor, sizeof cursor, machine.main());
}

// Takes room for `count` items, and fills it if there is a source.
template <class T> T *DeviceBatch::place(const T *source, int64_t count) {
    char *target = base_ ? base_ + bytes_ : nullptr;
    if (target && source) upload(target, source, count * sizeof(T), machine_.main());
    bytes_ += round_up(count * sizeof(T), 256);
    return reinterpret_cast<T *>(target);
}

// The batch with the GPU's pointers. Without a base this only measures it.
gm_batch DeviceBatch::lay_out(char *base) {
    base_ = base;
    bytes_ = 0;
    std::vector<gm_feed> feeds(greater(host_.feed_count, 0));
    for (int port : ports_.feeds) feeds[port] = lay_out(host_.feeds[port], kept_pixels_[port]);
    outputs_.assign(greater(host_.output_count, 0), {});
    for (const auto &[port, tensor] : ports_.outputs)
        outputs_[port] = {place<float>(nullptr, host_.outputs[port].size), host_.outputs[port].size};

    gm_batch batch = host_;
    batch.feeds = place(feeds.data(), feeds.size());
    batch.outputs = place(outputs_.data(), outputs_.size());
    batch.order = place(host_.order, host_.cases);
    batch.steps = place(host_.steps, host_.step_count);
    batch.rates = place(host_.rates, int64_t(greater(host_.rate_rows, 0)) * host_.rate_columns);
    return batch;
}

gm_feed DeviceBatch::lay_out(gm_feed feed, const Block &kept_pixels) {
    const int64_t cases = host_.cases;
    if (feed.values) {
        feed.values = place(feed.values, cases * feed.dims);
        return feed;
    }
    feed.pixels = kept_pixels ? reinterpret_cast<uint8_t *>(kept_pixels.get()) : place(feed.pixels, pixel_bytes(feed));
    const int64_t crops = feed.crops, channels = feed.channels;
    feed.placements = place(feed.placements, crops * kPlacementInts);
    feed.mean = place(feed.mean, feed.dims);
    feed.scale = place(feed.scale, channels);
    if (feed.sizes) feed.sizes = place(feed.sizes, crops * kSizeInts);
    if (feed.colours) feed.colours = place(feed.colours, crops * channels * (channels + 1));
    if (feed.tint) feed.tint = place(feed.tint, crops * channels);
    if (feed.cutouts) feed.cutouts = place(feed.cutouts, crops * kBoxInts);
    if (feed.blends) {
        feed.blends = place(feed.blends, cases * kBlendInts);
        feed.opacities = place(feed.opacities, cases);
    }
    return feed;
}

void DeviceBatch::fetch_outputs(int steps) const {
    const auto fetch = [this](int port, int64_t first, int64_t count) {
        download(host_.outputs[port].values + first, outputs_[port].values + first, count * sizeof(float),
                 machine_.main());
    };
    // One copy for each run of steps that follow one another in the batch: as a rule, one in all.
    for (int i = 0; i < steps;) {
        const int first = host_.steps[i].first;
        int end = first;
        while (i < steps && host_.steps[i].first == end) end += host_.steps[i++].cases;
        for (const auto &[port, tensor] : ports_.outputs)
            fetch(port, tensor.per_case ? first * tensor.size : 0, values_in(tensor, end - first));
    }
    synchronize(machine_.main());
}

}  // namespace gm::cuda
