/* A batch: its matrices, and the many steps that one call runs on them. Part of the interface: see gpumodel.h. */

/* What lies beyond an image's edge: nothing that a crop may take, black, or its reflection about the last pixel. */
enum { GM_BORDER_NONE, GM_BORDER_ZEROS, GM_BORDER_REFLECT };

/* Either `values`, [cases][dims], or crops of 8-bit images. As a crop is loaded it is resized, mirrored, recoloured,
 * centred, tinted, scaled and given its cutout, in that order. Case n is crop n, unless there are blends.
 * A box is top, left, bottom and right in the crop; the last two lie outside it. */
typedef struct {
    const float *values;
    const uint8_t *pixels;     /* [images][height][width][channels] */
    const int32_t *placements; /* [crops]: image, top, left, mirrored */
    const int32_t *sizes;      /* optional; [crops]: the height and width that are resized to the crop's */
    const float *colours;      /* optional; [crops][channels][channels + 1]: an affine map, clamped to 0..255 */
    const float *mean;         /* [crop_height][crop_width][channels] */
    const float *tint;         /* optional; [crops][channels] */
    const float *scale;        /* [channels] */
    const int32_t *cutouts;      /* optional; [crops]: a box that is set to 0 */
    const int32_t *blends;     /* optional; [cases]: a crop, another, and the box in which the other shows */
    const float *opacities;    /* with blends; [cases]: of the other crop */
    int32_t dims, images, height, width, channels, crops, crop_height, crop_width, border;
    int64_t resident; /* not 0: names pixels that never change, so that a device may keep its copy */
} gm_feed;

/* A per-case tensor is stored at the case's place in the batch's order; any other at the start. */
typedef struct {
    float *values;
    int64_t size;
} gm_output;

typedef struct {
    float take, gain, decay, momentum;
    float stride; /* of AdamW, whose gain only averages the gradient */
    int32_t due; /* 0: no update in this step */
} gm_rate;

typedef struct {
    int32_t first, cases; /* places in the batch's order */
    int32_t rate_row;
    int64_t position; /* of its first case in the whole run; keys the random numbers */
} gm_step;

typedef struct {
    const gm_feed *feeds;
    const gm_output *outputs;
    const int32_t *order; /* [cases]: the case at each place */
    const gm_step *steps;
    const gm_rate *rates; /* [rate_rows][rate_columns] */
    int32_t feed_count, output_count, cases, step_count, rate_rows, rate_columns;
    uint64_t seed;
} gm_batch;
