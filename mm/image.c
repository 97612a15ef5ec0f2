/* Telling image formats apart, and making a decoded image upright and opaque. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "mm/codecs.h"

bool image_check_size(int64_t width, int64_t height, stk_error *err)
{
    if (width <= 0 || height <= 0)
        return FAIL(err, STK_INVALID, "an image of %" PRId64 "x%" PRId64 " has no pixels", width, height);
    if (width > IMAGE_MAX_SIDE || height > IMAGE_MAX_SIDE || width * height > IMAGE_MAX_PIXELS)
        return FAIL(err, STK_INVALID,
                    "an image of %" PRId64 "x%" PRId64
                    " is over the limit of %d pixels, or %d on a side; scale it down",
                    width, height, IMAGE_MAX_PIXELS, IMAGE_MAX_SIDE);
    return true;
}

bool image_allocate(image *self, int64_t width, int64_t height, stk_error *err)
{
    *self = (image){0};
    if (!image_check_size(width, height, err))
        return false;
    uint8_t *pixels = malloc((size_t)(width * height) * IMAGE_CHANNELS);
    if (!pixels)
        return FAIL_NO_MEMORY(err);
    *self = (image){(int)width, (int)height, pixels};
    return true;
}

void image_free(image *self)
{
    free(self->pixels);
    *self = (image){0};
}

void pixels_lay_on_white(const uint8_t *rgba, size_t count, uint8_t *rgb)
{
    for (size_t i = 0; i < count; i++, rgba += IMAGE_CHANNELS + 1) {
        unsigned alpha = rgba[IMAGE_CHANNELS];
        for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
            *rgb++ = (uint8_t)((rgba[channel] * alpha + UINT8_MAX * (UINT8_MAX - alpha) + UINT8_MAX / 2) /
                               UINT8_MAX);
    }
}

static bool make_upright(image *self, int orientation, stk_error *err)
{
    enum {
        STRIP = 64 /* a turn reads down columns, so it goes by strips that stay in the cache */
    };
    /* How the stored image is read for each orientation. */
    static const struct {
        bool swaps_axes;
        bool from_right;
        bool from_bottom;
    } readings[] = {[2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
                    [5] = {true, false, false}, [6] = {true, false, true}, [7] = {true, true, true},
                    [8] = {true, true, false}};
    if (orientation == 1)
        return true;
    bool swaps = readings[orientation].swaps_axes;
    image turned;
    if (!image_allocate(&turned, swaps ? self->height : self->width, swaps ? self->width : self->height, err))
        return false;
    ptrdiff_t across = readings[orientation].from_right ? -1 : 1;
    ptrdiff_t down = readings[orientation].from_bottom ? -self->width : self->width;
    ptrdiff_t first = (across < 0 ? self->width - 1 : 0) + (down < 0 ? -down * (self->height - 1) : 0);
    for (int left = 0; left < turned.width; left += STRIP) {
        for (ptrdiff_t y = 0; y < turned.height; y++) {
            for (ptrdiff_t x = left; x < MIN(left + STRIP, turned.width); x++) {
                ptrdiff_t source = first + (swaps ? y * across + x * down : x * across + y * down);
                memcpy(turned.pixels + (y * turned.width + x) * IMAGE_CHANNELS,
                       self->pixels + source * IMAGE_CHANNELS, IMAGE_CHANNELS);
            }
        }
    }
    image_free(self);
    *self = turned;
    return true;
}

typedef struct {
    size_t offset;
    const char *signature;
    image_codec *decode;
    const char *name; /* the media type, if there is a decoder */
} image_format;

static const image_format *find_format(const void *bytes, size_t length, stk_error *err)
{
    static const image_format formats[] = {{0, "\x89PNG\r\n\x1a\n", decode_png, "image/png"},
                                           {0, "\xFF\xD8\xFF", decode_jpeg, "image/jpeg"},
                                           {8, "WEBP", decode_webp, "image/webp"},
                                           {0, "GIF8", NULL, "GIF"},
                                           {4, "ftyp", NULL, "HEIC, AVIF or video"},
                                           {0, "II*", NULL, "TIFF"},
                                           {0, "%PDF", NULL, "PDF"},
                                           {0, "BM", NULL, "BMP"}};
    for (const image_format *format = formats; format < formats + COUNT_OF(formats); format++) {
        size_t size = strlen(format->signature);
        if (length < format->offset + size ||
            memcmp((const char *)bytes + format->offset, format->signature, size) != 0)
            continue;
        if (format->decode)
            return format;
        error_set(err, STK_UNSUPPORTED, "the image is %s; convert it to PNG, JPEG or WebP", format->name);
        return NULL;
    }
    error_set(err, STK_INVALID, "the data is not a PNG, JPEG or WebP image");
    return NULL;
}

const char *image_media_type(const void *bytes, size_t length, stk_error *err)
{
    const image_format *format = find_format(bytes, length, err);
    return format ? format->name : NULL;
}

bool image_decode(const void *bytes, size_t length, image *out, stk_error *err)
{
    *out = (image){0};
    const image_format *format = find_format(bytes, length, err);
    int orientation = 1;
    bool ok = format && format->decode(bytes, length, out, &orientation, err) &&
              make_upright(out, orientation, err);
    if (!ok)
        image_free(out);
    return ok;
}
