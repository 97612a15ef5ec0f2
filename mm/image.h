/* Images as a model sees them: upright, opaque, eight bits of red, green and blue. Any thread. */
#ifndef STOKER_MM_IMAGE_H
#define STOKER_MM_IMAGE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    IMAGE_CHANNELS = 3,
    IMAGE_SIGNATURE_BYTES = 12,
    IMAGE_MAX_SIDE = 65535,
    IMAGE_MAX_PIXELS = 120 * 1000 * 1000,
};

/* Rows from the top, with no padding. The owner calls image_free. */
typedef struct {
    int width;
    int height;
    uint8_t *pixels;
} image;

typedef enum {
    RESAMPLE_BILINEAR,
    RESAMPLE_BICUBIC,
    RESAMPLE_LANCZOS,
} resample_filter;

/* Such as "image/png", by the first IMAGE_SIGNATURE_BYTES. NULL if image_decode has no such format. */
const char *image_media_type(const void *bytes, size_t length, stk_error *err);
/* Decodes PNG, JPEG or WebP, whichever the bytes hold; of an animation, the first frame. It follows the EXIF
 * orientation and lays transparency on white. The limits are checked against the header, before any pixel is
 * allocated. A failure leaves `out` empty. */
bool image_decode(const void *bytes, size_t length, image *out, stk_error *err);
/* Gives the same bytes as Image.resize in Pillow 13. A failure leaves `out` empty. */
bool image_resize(const image *source, int width, int height, resample_filter filter, image *out,
                  stk_error *err);
/* The pixels start out undefined. */
bool image_allocate(image *self, int64_t width, int64_t height, stk_error *err);
void image_free(image *self);

#endif
