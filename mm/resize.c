/* Resizing by convolution, one side at a time. A filter is stretched when it shrinks an image, so that it
 * averages. The weights have 22 fractional bits and each pass rounds to bytes, because Pillow's do, and
 * models were trained on its pixels. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "mm/image.h"

enum {
    WEIGHT_BITS = 22,
    HALF = 1 << (WEIGHT_BITS - 1),
    BLOCK_BYTES = 32, /* a fixed count, so that the compiler uses vectors */
    STRIP_ROWS = BLOCK_BYTES,
};

/* For each output position: the run of inputs that it reads, and their weights. */
typedef struct {
    int *firsts;
    int *counts;
    int32_t *weights;
    size_t stride;
} taps;

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double filter_at(resample_filter filter, double x)
{
    const double slope = -0.5; /* of the cubic at 1 */
    if (filter == RESAMPLE_LANCZOS)
        return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
    x = fabs(x);
    if (filter == RESAMPLE_BILINEAR)
        return x < 1 ? 1 - x : 0;
    return x < 1   ? ((slope + 2) * x - (slope + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * slope
                   : 0;
}

static bool plan_taps(taps *self, int from, int to, resample_filter filter)
{
    static const double radii[] = {[RESAMPLE_BILINEAR] = 1, [RESAMPLE_BICUBIC] = 2, [RESAMPLE_LANCZOS] = 3};
    double scale = (double)from / to;
    double stretch = MAX(scale, 1);
    double radius = radii[filter] * stretch;
    self->stride = (size_t)ceil(radius) * 2 + 1;
    self->firsts = calloc((size_t)to, sizeof *self->firsts);
    self->counts = calloc((size_t)to, sizeof *self->counts);
    self->weights = calloc((size_t)to * self->stride, sizeof *self->weights);
    double *exact = calloc(self->stride, sizeof *exact);
    bool ok = self->firsts && self->counts && self->weights && exact;
    for (int i = 0; ok && i < to; i++) {
        double centre = (i + 0.5) * scale;
        int first = self->firsts[i] = MAX((int)floor(centre - radius + 0.5), 0);
        int count = self->counts[i] = MIN((int)floor(centre + radius + 0.5), from) - first;
        double sum = 0;
        for (int j = 0; j < count; j++)
            sum += exact[j] = filter_at(filter, (first + j - centre + 0.5) * (1 / stretch));
        for (int j = 0; j < count; j++)
            self->weights[(size_t)i * self->stride + (size_t)j] =
                (int32_t)lround(exact[j] / sum * (1 << WEIGHT_BITS));
    }
    free(exact);
    return ok;
}

static uint8_t to_byte(int32_t sum)
{
    return (uint8_t)MIN(MAX(sum, 0) >> WEIGHT_BITS, UINT8_MAX);
}

#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE void convolve_columns(const uint8_t *read, size_t row_bytes, const int32_t *weights, int count,
                                    size_t width, uint8_t *restrict write)
{
    int32_t sums[BLOCK_BYTES];
    for (size_t x = 0; x < width; x++)
        sums[x] = HALF;
    for (int i = 0; i < count; i++, read += row_bytes)
        for (size_t x = 0; x < width; x++)
            sums[x] += read[x] * weights[i];
    for (size_t x = 0; x < width; x++)
        write[x] = to_byte(sums[x]);
}

ALWAYS_INLINE void convolve_rows(const image *source, const taps *plan, image *out)
{
    size_t row_bytes = (size_t)out->width * IMAGE_CHANNELS;
    for (size_t y = 0; y < (size_t)out->height; y++) {
        const uint8_t *read = source->pixels + (size_t)plan->firsts[y] * row_bytes;
        const int32_t *weights = plan->weights + y * plan->stride;
        uint8_t *write = out->pixels + y * row_bytes;
        size_t x = 0;
        for (; x + BLOCK_BYTES <= row_bytes; x += BLOCK_BYTES)
            convolve_columns(read + x, row_bytes, weights, plan->counts[y], BLOCK_BYTES, write + x);
        if (x < row_bytes)
            convolve_columns(read + x, row_bytes, weights, plan->counts[y], row_bytes - x, write + x);
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void convolve_rows_avx2(const image *source, const taps *plan,
                                                               image *out)
{
    convolve_rows(source, plan, out);
}
#endif

static void convolve_down(const image *source, const taps *plan, image *out)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        convolve_rows_avx2(source, plan, out);
        return;
    }
#endif
    convolve_rows(source, plan, out);
}

/* `read` is `height` rows of `width` pixels, whose columns become the rows of `write`. */
static void transpose(const uint8_t *read, size_t width, size_t height, uint8_t *restrict write)
{
    for (size_t x = 0; x < width; x++)
        for (size_t y = 0; y < height; y++, write += IMAGE_CHANNELS)
            memcpy(write, read + (y * width + x) * IMAGE_CHANNELS, IMAGE_CHANNELS);
}

/* A strip of rows at a time is turned on its side, where its pixels can fill vectors. */
static bool convolve_across(const image *source, const taps *plan, image *out)
{
    size_t from = (size_t)source->width;
    size_t to = (size_t)out->width;
    uint8_t *room = malloc((from + to) * STRIP_ROWS * IMAGE_CHANNELS);
    if (!room)
        return false;
    for (int top = 0; top < out->height; top += STRIP_ROWS) {
        int count = MIN(STRIP_ROWS, out->height - top);
        image turned = {count, source->width, room};
        image resized = {count, out->width, room + from * STRIP_ROWS * IMAGE_CHANNELS};
        transpose(source->pixels + (size_t)top * from * IMAGE_CHANNELS, from, (size_t)count, turned.pixels);
        convolve_down(&turned, plan, &resized);
        transpose(resized.pixels, (size_t)count, to, out->pixels + (size_t)top * to * IMAGE_CHANNELS);
    }
    free(room);
    return true;
}

/* Changes one side, or neither. */
static bool resize_once(const image *source, int width, int height, resample_filter filter, image *out,
                        stk_error *err)
{
    if (!image_allocate(out, width, height, err))
        return false;
    if (width == source->width && height == source->height) {
        memcpy(out->pixels, source->pixels, (size_t)width * (size_t)height * IMAGE_CHANNELS);
        return true;
    }
    bool is_across = width != source->width;
    taps plan;
    bool ok =
        plan_taps(&plan, is_across ? source->width : source->height, is_across ? width : height, filter);
    if (ok && is_across)
        ok = convolve_across(source, &plan, out);
    else if (ok)
        convolve_down(source, &plan, out);
    if (!ok)
        image_free(out);
    free(plan.firsts);
    free(plan.counts);
    free(plan.weights);
    return ok || FAIL_NO_MEMORY(err);
}

bool image_resize(const image *source, int width, int height, resample_filter filter, image *out,
                  stk_error *err)
{
    if (width == source->width || height == source->height)
        return resize_once(source, width, height, filter, out, err);
    /* An image that loses more than twice as many rows as columns is shortened first. */
    bool down_first = source->height - height > 2 * MAX(source->width - width, 0);
    image half_done;
    *out = (image){0};
    bool ok = resize_once(source, down_first ? source->width : width, down_first ? height : source->height,
                          filter, &half_done, err) &&
              resize_once(&half_done, width, height, filter, out, err);
    image_free(&half_done);
    return ok;
}
