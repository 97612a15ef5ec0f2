/* The decoder of each image format, and what they share. */
#ifndef STOKER_MM_CODECS_H
#define STOKER_MM_CODECS_H

#include "mm/image.h"

/* Fills `out` as the file stores it, and sets `orientation` if the file has EXIF data. The caller frees `out`
 * even after a failure. */
typedef bool image_codec(const uint8_t *bytes, size_t length, image *out, int *orientation, stk_error *err);

image_codec decode_png;
image_codec decode_jpeg;
image_codec decode_webp;

bool image_check_size(int64_t width, int64_t height, stk_error *err);
/* From four channels to three. The two may be the same memory. */
void pixels_lay_on_white(const uint8_t *rgba, size_t count, uint8_t *rgb);
/* From 1 to 8; 1, which is upright, if the data gives none or is damaged. */
int exif_orientation(const uint8_t *bytes, size_t length);

#endif
