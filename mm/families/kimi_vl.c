/* Kimi-VL: the image keeps its size, unless it has too many patches, and is padded with black to whole
 * tokens. */
#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "mm/family.h"

enum {
    MAX_FACTOR = 256,
    MAX_SIDE_PATCHES = 511,
};

typedef struct {
    image_processor base;
    int patch_side;
    int token_side;
    int max_patches;
} kimi_vl_processor;

static void configure(image_processor *base, processor_settings *settings)
{
    kimi_vl_processor *self = (kimi_vl_processor *)base;
    self->patch_side = settings_size(settings, settings->model, "vision_config.patch_size", 14, MAX_FACTOR);
    if (settings_size(settings, settings->processor, "patch_size", self->patch_side, MAX_FACTOR) !=
        self->patch_side)
        settings_refuse(settings, "patch_size must be %d, as the model's is", self->patch_side);
    const json_t *sides = settings_value(settings, settings->model, "vision_config.merge_kernel_size");
    json_int_t merge_side = sides ? json_integer_value(json_array_get(sides, 0)) : 2;
    if (merge_side >= 1 && merge_side <= MAX_FACTOR)
        self->token_side = self->patch_side * (int)merge_side;
    else
        settings_refuse(settings, "merge_kernel_size must hold numbers from 1 to %d", MAX_FACTOR);
    self->max_patches =
        settings_size(settings, settings->processor, "in_token_limit", 4096, IMAGE_MAX_PIXELS);
    if (!settings_flag(settings, settings->processor, "pad_input", true))
        settings_refuse(settings, "pad_input cannot be turned off");
}

static bool add_padded(const kimi_vl_processor *self, const image *source, prepared_image *out,
                       stk_error *err)
{
    int columns = CEIL_DIV(source->width, self->token_side);
    int rows = CEIL_DIV(source->height, self->token_side);
    image_tile shape = tile_shape(columns * self->token_side, rows * self->token_side, columns * rows);
    if (MAX(shape.picture.width, shape.picture.height) / self->patch_side > MAX_SIDE_PATCHES)
        return FAIL(err, STK_INVALID, "at %dx%d, the image is over %d patches long; crop it", source->width,
                    source->height, MAX_SIDE_PATCHES);
    image padded;
    if (!image_allocate(&padded, shape.picture.width, shape.picture.height, err))
        return false;
    size_t row_bytes = (size_t)source->width * IMAGE_CHANNELS;
    size_t padded_bytes = (size_t)padded.width * IMAGE_CHANNELS;
    memset(padded.pixels, 0, padded_bytes * (size_t)padded.height);
    for (size_t y = 0; y < (size_t)source->height; y++)
        memcpy(padded.pixels + y * padded_bytes, source->pixels + y * row_bytes, row_bytes);
    bool ok = prepared_add_tile(out, &self->base, &padded, whole_of(&padded), shape, err);
    image_free(&padded);
    return ok;
}

static bool prepare(const image_processor *base, const image *source, prepared_image *out, stk_error *err)
{
    const kimi_vl_processor *self = (const kimi_vl_processor *)base;
    int patch_count = (source->width / self->patch_side) * (source->height / self->patch_side);
    if (patch_count <= self->max_patches)
        return add_padded(self, source, out, err);
    double scale = sqrt((double)self->max_patches / patch_count);
    image resized;
    bool ok = image_resize(source, MAX((int)(source->width * scale), 1),
                           MAX((int)(source->height * scale), 1), base->filter, &resized, err) &&
              add_padded(self, &resized, out, err);
    image_free(&resized);
    return ok;
}

const processor_family kimi_vl_processor_family = {
    .model_types = {"kimi_vl"},
    .placeholder = "<|media_pad|>",
    .token = "<|media_pad|>",
    .filter = RESAMPLE_BICUBIC,
    .mean = {CLIP_MEAN},
    .deviation = {CLIP_DEVIATION},
    .processor_bytes = sizeof(kimi_vl_processor),
    .configure = configure,
    .prepare = prepare,
};
