/* Gemma 3: the image is squeezed into one square. With pan and scan, crops of a long image follow it. */
#include "base/array.h"
#include "mm/family.h"

enum {
    MAX_SIDE = 4096,
    MAX_CROPS = 64,
    MAX_TILE_TOKENS = 1 << 16,
};

typedef struct {
    image_processor base;
    int side;
    int tile_tokens;
    bool scans;
    int min_crop_side;
    int max_crops;
    double min_ratio;
} gemma3_processor;

static void configure(image_processor *base, processor_settings *settings)
{
    gemma3_processor *self = (gemma3_processor *)base;
    const json_t *values = settings->processor;
    self->side = settings_size(settings, settings->model, "vision_config.image_size", 224, MAX_SIDE);
    self->tile_tokens = settings_size(settings, settings->model, "mm_tokens_per_image", 256, MAX_TILE_TOKENS);
    if (settings_size(settings, values, "size.width", self->side, MAX_SIDE) != self->side ||
        settings_size(settings, values, "size.height", self->side, MAX_SIDE) != self->side)
        settings_refuse(settings, "size must be the %d pixels square that the vision tower takes",
                        self->side);
    self->scans = settings_flag(settings, values, "do_pan_and_scan", false);
    self->min_crop_side = settings_size(settings, values, "pan_and_scan_min_crop_size", 256, IMAGE_MAX_SIDE);
    self->max_crops = settings_size(settings, values, "pan_and_scan_max_num_crops", 4, MAX_CROPS);
    self->min_ratio = settings_number(settings, values, "pan_and_scan_min_ratio_to_activate", 1.2);
}

static int count_crops(const gemma3_processor *self, int longer, int shorter)
{
    double ratio = (double)longer / shorter;
    if (!self->scans || ratio < self->min_ratio)
        return 0;
    int count = MIN(longer / self->min_crop_side, (int)(ratio + 0.5));
    count = MIN(MAX(count, 2), self->max_crops);
    return MIN(CEIL_DIV(longer, count), shorter) < self->min_crop_side ? 0 : count;
}

static bool add_view(const gemma3_processor *self, const image *source, image_region region,
                     prepared_image *out, stk_error *err)
{
    buffer_append_text(&out->text, "\n\n<start_of_image>");
    bool ok = prepared_add_tile(out, &self->base, source, region,
                                tile_shape(self->side, self->side, self->tile_tokens), err);
    buffer_append_text(&out->text, "<end_of_image>\n\n");
    return ok;
}

/* The words around the crops are those that the model was trained on. */
static bool prepare(const image_processor *base, const image *source, prepared_image *out, stk_error *err)
{
    const gemma3_processor *self = (const gemma3_processor *)base;
    bool is_wide = source->width >= source->height;
    int longer = MAX(source->width, source->height);
    int crop_count = count_crops(self, longer, MIN(source->width, source->height));
    if (crop_count > 0)
        buffer_append_text(&out->text, "Here is the original image ");
    bool ok = add_view(self, source, whole_of(source), out, err);
    for (int i = 0; ok && i < crop_count; i++) {
        int start = i * CEIL_DIV(longer, crop_count);
        int extent = MIN(CEIL_DIV(longer, crop_count), longer - start);
        image_region region = is_wide ? (image_region){start, 0, extent, source->height}
                                      : (image_region){0, start, source->width, extent};
        buffer_append_text(&out->text, i == 0 ? " and here are some crops to help you see better " : " ");
        ok = add_view(self, source, region, out, err);
    }
    return ok;
}

const processor_family gemma3_processor_family = {
    .model_types = {"gemma3"},
    .placeholder = "<start_of_image>",
    .token = "<image_soft_token>",
    .filter = RESAMPLE_BILINEAR,
    .mean = {0.5, 0.5, 0.5},
    .deviation = {0.5, 0.5, 0.5},
    .processor_bytes = sizeof(gemma3_processor),
    .configure = configure,
    .prepare = prepare,
};
