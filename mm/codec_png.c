/* Decoding PNG with libpng. Gamma and colour profiles are ignored, as they were when models were trained. */
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "mm/codecs.h"

typedef struct {
    const uint8_t *bytes;
    size_t length;
} png_source;

static void read_bytes(png_structp decoder, png_bytep out, size_t count)
{
    png_source *source = png_get_io_ptr(decoder);
    if (count > source->length)
        png_error(decoder, "the file is cut short");
    memcpy(out, source->bytes, count);
    source->bytes += count;
    source->length -= count;
}

static void on_error(png_structp decoder, png_const_charp message)
{
    error_set(png_get_error_ptr(decoder), STK_INVALID, "a damaged PNG: %s", message);
    png_longjmp(decoder, 1);
}

static void on_warning(png_structp decoder, png_const_charp message)
{
    (void)decoder;
    (void)message;
}

static bool read_pixels(png_structp decoder, png_infop info, image *out, stk_error *err)
{
    if (setjmp(png_jmpbuf(decoder)) != 0)
        return false;
    /* Text and profiles may be compressed, and large once they are not. */
    png_set_keep_unknown_chunks(decoder, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "iCCP\0iTXt\0tEXt\0zTXt",
                                4);
    png_set_user_limits(decoder, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(decoder, info);
    size_t width = png_get_image_width(decoder, info);
    size_t height = png_get_image_height(decoder, info);
    if (!image_check_size((int64_t)width, (int64_t)height, err))
        return false;
    png_set_expand(decoder);
    png_set_strip_16(decoder);
    png_set_gray_to_rgb(decoder);
    int pass_count = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    size_t row_bytes = png_get_rowbytes(decoder, info);
    *out = (image){(int)width, (int)height, calloc(height, row_bytes)};
    if (!out->pixels)
        return FAIL_NO_MEMORY(err);
    for (int pass = 0; pass < pass_count; pass++)
        for (size_t y = 0; y < height; y++)
            png_read_row(decoder, out->pixels + y * row_bytes, NULL);
    if (png_get_channels(decoder, info) > IMAGE_CHANNELS)
        pixels_lay_on_white(out->pixels, width * height, out->pixels);
    png_read_end(decoder, info);
    return true;
}

bool decode_png(const uint8_t *bytes, size_t length, image *out, int *orientation, stk_error *err)
{
    png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(decoder);
    png_source source = {bytes, length};
    png_set_read_fn(decoder, &source, read_bytes);
    bool ok = info ? read_pixels(decoder, info, out, err) : FAIL_NO_MEMORY(err);
    png_uint_32 exif_length;
    png_bytep exif;
    if (ok && png_get_eXIf_1(decoder, info, &exif_length, &exif))
        *orientation = exif_orientation(exif, exif_length);
    png_destroy_read_struct(&decoder, &info, NULL);
    return ok;
}
