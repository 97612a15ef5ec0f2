/* Idefics3 and SmolVLM: the image is stretched to a grid of square tiles, which a view of the whole follows.
 */
#include "base/array.h"
#include "mm/family.h"

#define FENCE "<fake_token_around_image>"

enum {
    MAX_SIDE = 4096,
    DEFAULT_TILES_ACROSS = 4,
};

typedef struct {
    image_processor base;
    int longest_side;
    int tile_side;
    int tile_tokens;
    bool splits;
} idefics3_processor;

static void configure(image_processor *base, processor_settings *settings)
{
    idefics3_processor *self = (idefics3_processor *)base;
    const json_t *values = settings->processor;
    int tower_side = settings_size(settings, settings->model, "vision_config.image_size", 224, MAX_SIDE);
    int patch_side = settings_size(settings, settings->model, "vision_config.patch_size", 32, MAX_SIDE);
    int token_side = patch_side * settings_size(settings, settings->model, "scale_factor", 2, MAX_SIDE);
    self->tile_side = settings_size(settings, values, "max_image_size.longest_edge", tower_side, MAX_SIDE);
    self->longest_side = settings_size(settings, values, "size.longest_edge",
                                       MIN(DEFAULT_TILES_ACROSS * self->tile_side, MAX_SIDE), MAX_SIDE);
    self->splits = settings_flag(settings, values, "do_image_splitting", true);
    self->tile_tokens = (self->tile_side / token_side) * (self->tile_side / token_side);
    if (self->tile_tokens == 0 || self->tile_side / patch_side % (token_side / patch_side) != 0)
        settings_refuse(settings, "a tile of %d pixels is not a whole number of tokens of %d",
                        self->tile_side, token_side);
}

/* The other side, when the longer one becomes `side`. */
static int shorter_side(const image *source, int side)
{
    double ratio = (double)source->width / source->height;
    return (int)(source->width >= source->height ? side / ratio : side * ratio);
}

static bool resize_sides(const idefics3_processor *self, const image *source, int longer, int shorter,
                         image *out, stk_error *err)
{
    bool is_wide = source->width >= source->height;
    return image_resize(source, is_wide ? longer : shorter, is_wide ? shorter : longer, self->base.filter,
                        out, err);
}

static bool add_tile(const idefics3_processor *self, const image *source, image_region region,
                     prepared_image *out, stk_error *err)
{
    return prepared_add_tile(out, &self->base, source, region,
                             tile_shape(self->tile_side, self->tile_side, self->tile_tokens), err);
}

static bool add_whole(const idefics3_processor *self, const image *source, prepared_image *out,
                      stk_error *err)
{
    buffer_append_text(&out->text, FENCE "<global-img>");
    bool ok = add_tile(self, source, whole_of(source), out, err);
    buffer_append_text(&out->text, FENCE);
    return ok;
}

static bool add_grid(const idefics3_processor *self, const image *grid, prepared_image *out, stk_error *err)
{
    int side = self->tile_side;
    if (grid->width == side && grid->height == side)
        return true;
    for (int row = 0; row < grid->height / side; row++) {
        for (int column = 0; column < grid->width / side; column++) {
            buffer_printf(&out->text, FENCE "<row_%d_col_%d>", row + 1, column + 1);
            if (!add_tile(self, grid, (image_region){column * side, row * side, side, side}, out, err))
                return false;
        }
        buffer_append_byte(&out->text, '\n');
    }
    buffer_append_byte(&out->text, '\n');
    return true;
}

static bool split(const idefics3_processor *self, const image *scaled, prepared_image *out, stk_error *err)
{
    int longer = ROUND_UP(MAX(scaled->width, scaled->height), self->tile_side);
    int shorter = ROUND_UP(MAX(shorter_side(scaled, longer), 1), self->tile_side);
    image grid;
    bool ok = resize_sides(self, scaled, longer, shorter, &grid, err) && add_grid(self, &grid, out, err) &&
              add_whole(self, &grid, out, err);
    image_free(&grid);
    return ok;
}

static bool prepare(const image_processor *base, const image *source, prepared_image *out, stk_error *err)
{
    const idefics3_processor *self = (const idefics3_processor *)base;
    int shorter = MAX(ROUND_UP(shorter_side(source, self->longest_side), 2), 1);
    image scaled;
    bool ok = resize_sides(self, source, self->longest_side, shorter, &scaled, err) &&
              (self->splits ? split : add_whole)(self, &scaled, out, err);
    image_free(&scaled);
    return ok;
}

const processor_family idefics3_processor_family = {
    .model_types = {"idefics3", "smolvlm"},
    .placeholder = "<image>",
    .token = "<image>",
    .filter = RESAMPLE_LANCZOS,
    .mean = {0.5, 0.5, 0.5},
    .deviation = {0.5, 0.5, 0.5},
    .processor_bytes = sizeof(idefics3_processor),
    .configure = configure,
    .prepare = prepare,
};
