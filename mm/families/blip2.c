/* BLIP-2: the image is squeezed into a square, and has a token for each of the Q-Former's queries. */
#include "base/json.h"
#include "mm/family.h"

enum {
    MAX_SIDE = 4096,
    MAX_QUERIES = 1 << 16
};

typedef struct {
    image_processor base;
    int side;
    int query_count;
} blip2_processor;

static void configure(image_processor *base, processor_settings *settings)
{
    blip2_processor *self = (blip2_processor *)base;
    self->side = settings_size(settings, settings->model, "vision_config.image_size", 224, MAX_SIDE);
    self->query_count = settings_size(settings, settings->model, "num_query_tokens", 32, MAX_QUERIES);
    bool is_number = json_is_number(json_member(settings->processor, "size"));
    int width =
        settings_size(settings, settings->processor, is_number ? "size" : "size.width", self->side, MAX_SIDE);
    int height = settings_size(settings, settings->processor, is_number ? "size" : "size.height", self->side,
                               MAX_SIDE);
    if (width != self->side || height != self->side)
        settings_refuse(settings, "size must be the %d pixels square that the vision tower takes",
                        self->side);
}

static bool prepare(const image_processor *base, const image *source, prepared_image *out, stk_error *err)
{
    const blip2_processor *self = (const blip2_processor *)base;
    return prepared_add_tile(out, base, source, whole_of(source),
                             tile_shape(self->side, self->side, self->query_count), err);
}

const processor_family blip2_processor_family = {
    .model_types = {"blip-2"},
    .placeholder = "<image>",
    .token = "<image>",
    .filter = RESAMPLE_BICUBIC,
    .mean = {CLIP_MEAN},
    .deviation = {CLIP_DEVIATION},
    .processor_bytes = sizeof(blip2_processor),
    .configure = configure,
    .prepare = prepare,
};
