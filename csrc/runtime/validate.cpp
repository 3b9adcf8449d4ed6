#include "runtime/validate.h"

#include "ops/all.h"

namespace gm {
namespace {

constexpr int kMaxCases = 1 << 24, kMaxTeams = 1 << 13;
constexpr int kMaxCropSide = 1 << 30;  // so that a place in it, as a float, converts to an int
constexpr int64_t kMaxBytes = int64_t(1) << 44;

// Whether `size` pixels from `first` on need at most one reflection, and their places fit an int.
bool is_reachable(int64_t first, int64_t size, int64_t side, int border) {
    const int64_t reach = border == GM_BORDER_NONE ? 0 : side - 1;
    return size >= 1 && first >= -reach && first + size <= lesser<int64_t>(side + reach, INT32_MAX) &&
           size <= kMaxCropSide;
}

void validate_box(const gm_feed &feed, const int32_t *box) {
    require(0 <= box[0] && box[0] <= box[2] && box[2] <= feed.crop_height && 0 <= box[1] && box[1] <= box[3] &&
                box[3] <= feed.crop_width,
            "a box lies outside its crop");
}

void validate_crop(const gm_feed &feed, int64_t crop) {
    const int32_t whole[] = {feed.crop_height, feed.crop_width};
    const int32_t *p = feed.placements + kPlacementInts * crop;
    const int32_t *size = feed.sizes ? feed.sizes + kSizeInts * crop : whole;
    require(p[0] >= 0 && p[0] < feed.images && is_reachable(p[1], size[0], feed.height, feed.border) &&
                is_reachable(p[2], size[1], feed.width, feed.border),
            "a crop lies outside its image");
    if (feed.cutouts) validate_box(feed, feed.cutouts + kBoxInts * crop);
}

void validate_feed(const gm_feed &feed, int cases, int64_t dims) {
    require(feed.dims >= dims, "a matrix has fewer rows than the net reads");
    if (feed.values) return;
    require(feed.pixels && feed.placements && feed.mean && feed.scale && (feed.opacities || !feed.blends),
            "a matrix is missing");
    require(Checker::product({feed.crop_height, feed.crop_width, feed.channels}) == feed.dims,
            "the crop's size is not the matrix's");
    Checker::product({feed.height, feed.width, feed.channels});
    require(feed.border >= GM_BORDER_NONE && feed.border <= GM_BORDER_REFLECT, "no such border");
    require(feed.blends || feed.crops >= cases, "a case has no crop");
    for (int crop = 0; crop < feed.crops; ++crop) validate_crop(feed, crop);
    for (int64_t n = 0; feed.blends && n < cases; ++n) {
        const int32_t *blend = feed.blends + kBlendInts * n;
        require(lesser(blend[0], blend[1]) >= 0 && greater(blend[0], blend[1]) < feed.crops, "a case has no crop");
        validate_box(feed, blend + 2);
    }
}

}  // namespace

Demands validate_program(const gm_program &program, int64_t state_bytes, const Ranks *ranks) {
    require(program.max_cases >= 1 && program.max_cases <= kMaxCases, "the minibatch size is out of range");
    for (int64_t bytes : {program.constant_bytes, program.work_bytes, program.tile_bytes})
        require(bytes >= 0 && bytes <= kMaxBytes, "a space's size is out of range");
    Demands demands;
    int next = 0;
    for (int i = 0; i < program.stage_count; ++i) {
        const gm_stage &stage = program.stages[i];
        require(stage.ops >= 1 && stage.ops <= program.op_count - next, "the stages hold more ops than there are");
        require(stage.tile >= 0 && stage.tile <= program.max_cases, "a tile's size is out of range");
        require(stage.teams >= 1 && stage.teams <= kMaxTeams, "the count of teams is out of range");
        require(stage.share >= 0 && stage.share < stage.shares, "a share is out of range");
        Checker checker(room_of(program, stage, state_bytes), demands);
        for (const int end = next + stage.ops; next < end; ++next) {
            const gm_op &op = program.ops[next];
            try {
                visit_op(op.kind, [&](auto kind) { kind.check(op.args.*kind.args, checker); });
                if (!is_exchange(op.kind)) continue;
                require(ranks && stage.shares == 1, "there are no ranks to exchange with");
                ranks->check(op, program.max_cases);
            } catch (const std::invalid_argument &error) {
                throw std::invalid_argument("op " + std::to_string(next) + ": " + error.what());
            }
        }
    }
    require(next == program.op_count, "the stages hold fewer ops than there are");
    return demands;
}

void validate_batch(const gm_batch &batch, const Demands &demands, int max_cases) {
    require(batch.cases >= 1 && batch.step_count >= 0, "the batch is empty");
    for (int i = 0; i < batch.cases; ++i)
        require(batch.order[i] >= 0 && batch.order[i] < batch.cases, "the order names a case that is not there");
    for (const auto &[port, dims] : demands.feed_dims) {
        require(port < batch.feed_count, "a matrix is missing");
        validate_feed(batch.feeds[port], batch.cases, dims);
    }
    for (const auto &[port, tensor] : demands.outputs)
        require(port < batch.output_count &&
                    batch.outputs[port].size == (tensor.per_case ? batch.cases : 1) * tensor.size,
                "an output has the wrong size");
    require(batch.rate_columns >= demands.rate_columns, "a rate is missing");
    for (int i = 0; i < batch.step_count; ++i) {
        const gm_step &step = batch.steps[i];
        require(step.cases >= 1 && step.cases <= max_cases && step.first >= 0 &&
                    step.first <= batch.cases - step.cases,
                "a step lies outside the batch");
        require(step.position >= 0 && step.position <= INT64_MAX / 2, "a step's position is out of range");
        require(!demands.rate_columns || (step.rate_row >= 0 && step.rate_row < batch.rate_rows), "no such rates");
    }
}

}  // namespace gm
