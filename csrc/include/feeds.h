/* A batch's matrices. Part of the interface: see gpumodel.h. */

/* Either `values`, [cases][dims], or 8-bit images that are cropped, mirrored and centred as they are loaded. */
typedef struct {
    const float *values;
    const uint8_t *pixels;     /* [images][height][width][channels] */
    const int32_t *placements; /* [cases]: image, top, left, mirrored */
    const float *mean;         /* [crop_height][crop_width][channels] */
    const float *tint;         /* optional; [cases][channels] */
    int32_t dims, images, height, width, channels, crop_height, crop_width;
    float scale;
    int64_t resident; /* not 0: names pixels that never change, so that a device may keep its copy */
} gm_feed;
