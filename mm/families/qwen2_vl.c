/* Qwen's models from Qwen2-VL on: the image keeps about its own size, in whole tokens and within a range of
 * areas.
 */
#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "mm/family.h"

enum {
    MAX_RATIO = 200,
    MAX_FACTOR = 256,
};

typedef struct {
    image_processor base;
    int token_side;
    int min_pixels;
    int max_pixels;
} qwen2_vl_processor;

static int read_area(processor_settings *settings, const char *key, const char *newer_path, int fallback)
{
    int newer = settings_size(settings, settings->processor, newer_path, fallback, IMAGE_MAX_PIXELS);
    return settings_size(settings, settings->processor, key, newer, IMAGE_MAX_PIXELS);
}

static int read_factor(processor_settings *settings, const char *key, const char *tower_path, int fallback)
{
    int factor = settings_size(settings, settings->model, tower_path, fallback, MAX_FACTOR);
    if (settings_size(settings, settings->processor, key, factor, MAX_FACTOR) != factor)
        settings_refuse(settings, "%s must be %d, as the model's %s is", key, factor, tower_path);
    return factor;
}

static void configure(image_processor *base, processor_settings *settings)
{
    qwen2_vl_processor *self = (qwen2_vl_processor *)base;
    const char *type = json_string_value(json_member(settings->model, "model_type"));
    int usual_patch_size = strncmp(type, "qwen2", strlen("qwen2")) == 0 ? 14 : 16;
    self->token_side = read_factor(settings, "patch_size", "vision_config.patch_size", usual_patch_size) *
                       read_factor(settings, "merge_size", "vision_config.spatial_merge_size", 2);
    self->min_pixels = read_area(settings, "min_pixels", "size.shortest_edge", 56 * 56);
    self->max_pixels = read_area(settings, "max_pixels", "size.longest_edge", 28 * 28 * 1280);
}

static bool prepare(const image_processor *base, const image *source, prepared_image *out, stk_error *err)
{
    const qwen2_vl_processor *self = (const qwen2_vl_processor *)base;
    double width = source->width;
    double height = source->height;
    if (MAX(width, height) / MIN(width, height) > MAX_RATIO)
        return FAIL(err, STK_INVALID, "an image of %dx%d is over %d times as long as it is broad; crop it",
                    source->width, source->height, MAX_RATIO);
    int side = self->token_side;
    double columns = rint(width / side);
    double rows = rint(height / side);
    if (columns * rows * side * side > self->max_pixels) {
        double shrinking = sqrt(height * width / self->max_pixels);
        columns = MAX(floor(width / shrinking / side), 1);
        rows = MAX(floor(height / shrinking / side), 1);
    } else if (columns * rows * side * side < self->min_pixels) {
        double growth = sqrt(self->min_pixels / (height * width));
        columns = ceil(width * growth / side);
        rows = ceil(height * growth / side);
    }
    return prepared_add_tile(out, base, source, whole_of(source),
                             tile_shape((int)columns * side, (int)rows * side, (int)(columns * rows)), err);
}

const processor_family qwen2_vl_processor_family = {
    .model_types = {"qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"},
    .placeholder = "<|image_pad|>",
    .token = "<|image_pad|>",
    .filter = RESAMPLE_BICUBIC,
    .mean = {CLIP_MEAN},
    .deviation = {CLIP_DEVIATION},
    .processor_bytes = sizeof(qwen2_vl_processor),
    .configure = configure,
    .prepare = prepare,
};
