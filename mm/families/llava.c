/* LLaVA: the image is resized by its shorter side and the middle square is kept, or it is squeezed into one.
 */
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "mm/family.h"

enum {
    MAX_SIDE = 4096
};

typedef struct {
    image_processor base;
    int side;
    int shorter_side; /* before the crop; 0 if the image is squeezed */
    int tile_tokens;
    bool pads; /* to a square, first of all */
    uint8_t background[IMAGE_CHANNELS];
} llava_processor;

static bool has_text(const json_t *object, const char *key, const char *text)
{
    const char *value = json_string_value(json_member(object, key));
    return value && strcmp(value, text) == 0;
}

/* Early configs give a size as one number. */
static int read_side(processor_settings *settings, const char *key, const char *inner_path, int fallback)
{
    const char *path = json_is_number(json_member(settings->processor, key)) ? key : inner_path;
    return settings_size(settings, settings->processor, path, fallback, MAX_SIDE);
}

static void configure_padding(llava_processor *self, processor_settings *settings)
{
    self->pads = settings_flag(settings, settings->processor, "do_pad", false);
    const json_t *means = json_member(settings->processor, "image_mean");
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
        const json_t *given = json_is_array(means) ? json_array_get(means, (size_t)channel) : means;
        double mean = given ? json_number_value(given) : self->base.family->mean[channel];
        self->background[channel] = (uint8_t)(MIN(MAX(mean, 0), 1) * UINT8_MAX);
    }
}

static void configure(image_processor *base, processor_settings *settings)
{
    llava_processor *self = (llava_processor *)base;
    bool has_class_token =
        !has_text(json_member(settings->model, "vision_config"), "model_type", "siglip_vision_model");
    self->side = settings_size(settings, settings->model, "vision_config.image_size", 224, MAX_SIDE);
    int grid_side = self->side / settings_size(settings, settings->model, "vision_config.patch_size",
                                               has_class_token ? 32 : 16, MAX_SIDE);
    self->tile_tokens =
        grid_side * grid_side +
        (has_class_token && has_text(settings->model, "vision_feature_select_strategy", "full"));

    bool squeezes = json_member(json_member(settings->processor, "size"), "height") != NULL;
    int width = read_side(settings, squeezes ? "size" : "crop_size",
                          squeezes ? "size.width" : "crop_size.width", self->side);
    int height = read_side(settings, squeezes ? "size" : "crop_size",
                           squeezes ? "size.height" : "crop_size.height", self->side);
    if (!squeezes)
        self->shorter_side = read_side(settings, "size", "size.shortest_edge", self->side);
    bool crops = settings_flag(settings, settings->processor, "do_center_crop", true);
    if (width != self->side || height != self->side ||
        (!squeezes && (!crops || self->shorter_side < self->side)))
        settings_refuse(settings,
                        "size and crop_size must give the %d pixels square that the vision tower takes",
                        self->side);
    configure_padding(self, settings);
}

static bool pad_to_square(const llava_processor *self, const image *source, image *out, stk_error *err)
{
    size_t side = MAX(source->width, source->height);
    if (!image_allocate(out, (int64_t)side, (int64_t)side, err))
        return FAIL_WITHIN(err, "padded to a square");
    for (size_t i = 0; i < side * side; i++)
        memcpy(out->pixels + i * IMAGE_CHANNELS, self->background, IMAGE_CHANNELS);
    size_t row_bytes = (size_t)source->width * IMAGE_CHANNELS;
    size_t corner = (side - source->height) / 2 * side + (side - source->width) / 2;
    for (size_t y = 0; y < (size_t)source->height; y++)
        memcpy(out->pixels + (corner + y * side) * IMAGE_CHANNELS, source->pixels + y * row_bytes, row_bytes);
    return true;
}

static bool add_square(const llava_processor *self, const image *source, prepared_image *out, stk_error *err)
{
    image_tile shape = tile_shape(self->side, self->side, self->tile_tokens);
    if (self->shorter_side == 0)
        return prepared_add_tile(out, &self->base, source, whole_of(source), shape, err);
    int shorter = MIN(source->width, source->height);
    int width = self->shorter_side * source->width / shorter;
    int height = self->shorter_side * source->height / shorter;
    if (MAX(width, height) > IMAGE_MAX_SIDE)
        return FAIL(err, STK_INVALID, "an image of %dx%d is too narrow for this model; crop it",
                    source->width, source->height);
    image resized;
    image_region middle = {(width - self->side) / 2, (height - self->side) / 2, self->side, self->side};
    bool ok = image_resize(source, width, height, self->base.filter, &resized, err) &&
              prepared_add_tile(out, &self->base, &resized, middle, shape, err);
    image_free(&resized);
    return ok;
}

static bool prepare(const image_processor *base, const image *source, prepared_image *out, stk_error *err)
{
    const llava_processor *self = (const llava_processor *)base;
    if (!self->pads)
        return add_square(self, source, out, err);
    image padded = {0};
    bool ok = pad_to_square(self, source, &padded, err) && add_square(self, &padded, out, err);
    image_free(&padded);
    return ok;
}

const processor_family llava_processor_family = {
    .model_types = {"llava"},
    .placeholder = "<image>",
    .token = "<image>",
    .filter = RESAMPLE_BICUBIC,
    .mean = {CLIP_MEAN},
    .deviation = {CLIP_DEVIATION},
    .processor_bytes = sizeof(llava_processor),
    .configure = configure,
    .prepare = prepare,
};
