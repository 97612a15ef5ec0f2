/* Decoding JPEG with libjpeg-turbo. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h> /* after jpeglib.h, whose settings number its codes */

#include "mm/codecs.h"

enum {
    MAX_SCANS = 200, /* each costs a pass over the whole image, and may take only a few bytes */
    MAX_MARKER_BYTES = 0xFFFF,
    CMYK_CHANNELS = 4,
};

typedef struct {
    struct jpeg_decompress_struct decoder; /* first, so that libjpeg's pointer is one to the whole */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf exit;
    stk_error *err;
} jpeg_job;

static void on_error(j_common_ptr common)
{
    jpeg_job *job = (jpeg_job *)common;
    char message[JMSG_LENGTH_MAX];
    common->err->format_message(common, message);
    error_set(job->err, common->err->msg_code == JERR_OUT_OF_MEMORY ? STK_NO_MEMORY : STK_INVALID,
              "a JPEG that cannot be read: %s", message);
    longjmp(job->exit, 1);
}

/* Where data is missing, libjpeg only warns, and fills in grey. */
static void on_message(j_common_ptr common, int level)
{
    if (level < 0 && (common->err->msg_code == JWRN_JPEG_EOF || common->err->msg_code == JWRN_HIT_MARKER))
        on_error(common);
}

static void on_progress(j_common_ptr common)
{
    jpeg_job *job = (jpeg_job *)common;
    if (job->decoder.input_scan_number <= MAX_SCANS)
        return;
    error_set(job->err, STK_INVALID, "a progressive JPEG may have at most %d scans", MAX_SCANS);
    longjmp(job->exit, 1);
}

/* The inks are stored inverted, as Adobe does it. */
static void convert_inks(const uint8_t *inks, size_t count, uint8_t *rgb)
{
    for (size_t i = 0; i < count; i++, inks += CMYK_CHANNELS)
        for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
            *rgb++ = (uint8_t)((inks[channel] * inks[CMYK_CHANNELS - 1] + UINT8_MAX / 2) / UINT8_MAX);
}

static bool read_pixels(struct jpeg_decompress_struct *decoder, image *out, int *orientation, stk_error *err)
{
    jpeg_save_markers(decoder, JPEG_APP0 + 1, MAX_MARKER_BYTES);
    jpeg_read_header(decoder, TRUE);
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker && *orientation == 1;
         marker = marker->next)
        *orientation = exif_orientation(marker->data, marker->data_length);
    if (!image_allocate(out, decoder->image_width, decoder->image_height, err))
        return false;
    bool has_inks = decoder->num_components == CMYK_CHANNELS;
    decoder->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(decoder);
    JSAMPARRAY inks = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE,
                                                 decoder->image_width * CMYK_CHANNELS, 1);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = out->pixels + (size_t)decoder->output_scanline * decoder->image_width * IMAGE_CHANNELS;
        jpeg_read_scanlines(decoder, has_inks ? inks : &row, 1);
        if (has_inks)
            convert_inks(inks[0], decoder->image_width, row);
    }
    return true;
}

static bool attempt(jpeg_job *job, const uint8_t *bytes, size_t length, image *out, int *orientation)
{
    if (setjmp(job->exit) != 0)
        return false;
    jpeg_create_decompress(&job->decoder);
    job->decoder.progress = &job->progress;
    jpeg_mem_src(&job->decoder, bytes, length);
    return read_pixels(&job->decoder, out, orientation, job->err);
}

bool decode_jpeg(const uint8_t *bytes, size_t length, image *out, int *orientation, stk_error *err)
{
    jpeg_job job = {.progress.progress_monitor = on_progress, .err = err};
    job.decoder.err = jpeg_std_error(&job.errors);
    job.errors.error_exit = on_error;
    job.errors.emit_message = on_message;
    bool ok = attempt(&job, bytes, length, out, orientation);
    jpeg_destroy_decompress(&job.decoder);
    return ok;
}
