/* A batch's matrices. Part of the interface: see gpumodel.h. */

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
