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

// After a failure, queued steps may still be using the blocks.
DeviceBatch::~DeviceBatch() {
    if (has_turn_) cudaStreamSynchronize(machine_.main());
}

bool DeviceBatch::begin() {
    const bool is_ahead = flight_.has_leader();
    if (is_ahead) check(cudaSetDevice(machine_.card), "opening the GPU on another thread");
    flight_.await_leader(Flight::kUploaded);  // which so has the first claim on memory
    if (!upload(!is_ahead) && !(flight_.is_wanted() && upload(true))) return false;
    flight_.reach(Flight::kUploaded);

    flight_.await_leader(Flight::kQueued);
    has_turn_ = true;
    if (!flight_.may_change_state([this] { return copy_state(); })) return false;
    copy(machine_.cursor.data(), cursor_, sizeof(Cursor), machine_.main());
    return true;
}

// Unless the batch is `needed` now, this fails where there is no room to spare.
bool DeviceBatch::upload(bool needed) {
    Link &link = machine_.uploads;
    link.finish();  // a batch that failed may have left copies on their way
    for (int port : ports_.feeds) {
        const gm_feed &feed = host_.feeds[port];
        const auto fill = [&](char *target) { link.upload(target, feed.pixels, pixel_bytes(feed)), link.finish(); };
        if (!feed.values && feed.resident)
            kept_pixels_[port] = machine_.heap.resident(feed.resident, pixel_bytes(feed), fill);
    }
    lay_out(nullptr);
    block_ = machine_.heap.for_batch(bytes_, needed);
    if (!block_) return false;
    lay_out(block_.get());
    link.finish();
    return true;
}

Block DeviceBatch::copy_state() {
    state_copy_ = machine_.heap.for_state_copy(machine_.state_bytes);
    if (!state_copy_) return nullptr;
    copy(state_copy_.get(), machine_.state.data(), machine_.state_bytes, machine_.main());
    record(machine_.state_copied, machine_.main());
    return state_copy_;
}

// Takes room for `count` items, and fills it if there is a source.
template <class T> T *DeviceBatch::place(const T *source, int64_t count) {
    char *target = base_ ? base_ + bytes_ : nullptr;
    if (target && source) machine_.uploads.upload(target, source, count * sizeof(T));
    bytes_ += round_up(count * sizeof(T), 256);
    return reinterpret_cast<T *>(target);
}

// Uploads the batch, with the GPU's pointers in it. Without a base this only measures it.
void DeviceBatch::lay_out(char *base) {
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
    const Cursor cursor{{batch, {}}, 0};
    cursor_ = place(&cursor, 1);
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

void DeviceBatch::finish(int steps) {
    const Event done = make_sleepy_event();
    record(done, machine_.main());
    has_turn_ = false;
    flight_.reach(Flight::kQueued);
    synchronize(done);

    const auto fetch = [this](int port, int64_t first, int64_t count) {
        const auto *source = reinterpret_cast<const char *>(outputs_[port].values + first);
        machine_.downloads.download(host_.outputs[port].values + first, source, count * sizeof(float));
    };
    // One copy for each run of steps that follow one another in the batch: as a rule, one in all.
    for (int i = 0; i < steps;) {
        const int first = host_.steps[i].first;
        int end = first;
        while (i < steps && host_.steps[i].first == end) end += host_.steps[i++].cases;
        for (const auto &[port, tensor] : ports_.outputs)
            fetch(port, tensor.per_case ? first * tensor.size : 0, values_in(tensor, end - first));
    }
}

}  // namespace gm::cuda
