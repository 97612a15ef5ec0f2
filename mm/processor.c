/* Finds a model's image processor, reads the settings that all families share, and collects tiles. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "mm/family.h"

static const processor_family *find_family(const json_t *config)
{
    static const processor_family *const families[] = {
        &blip2_processor_family,   &gemma3_processor_family, &idefics3_processor_family,
        &kimi_vl_processor_family, &llava_processor_family,  &qwen2_vl_processor_family};
    const char *type = json_string_value(json_member(config, "model_type"));
    for (size_t i = 0; type && i < COUNT_OF(families); i++)
        for (size_t j = 0; j < COUNT_OF(families[i]->model_types); j++)
            if (families[i]->model_types[j] && strcmp(families[i]->model_types[j], type) == 0)
                return families[i];
    return NULL;
}

/* transformers 5 saves the image processor inside the processor's file, and prefers it there. */
static bool merge_file(json_t *merged, const char *folder, const char *name, stk_error *err)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, name, err))
        return false;
    if (!path_is_file(path))
        return true;
    json_t *file = json_read_object(path, err);
    if (!file)
        return false;
    json_t *inner = json_member(file, "image_processor");
    if (json_is_object(inner))
        json_object_clear(merged);
    bool ok = json_object_update(merged, file) == 0 &&
              (!json_is_object(inner) || json_object_update(merged, inner) == 0);
    json_decref(file);
    return ok || FAIL_NO_MEMORY(err);
}

static bool merge_settings(json_t *merged, const char *folder, const json_t *config, stk_error *err)
{
    if (folder && !(merge_file(merged, folder, "preprocessor_config.json", err) &&
                    merge_file(merged, folder, "processor_config.json", err)))
        return false;
    if (folder && json_object_size(merged) == 0)
        log_line(LOG_LEVEL_WARNING,
                 "%s has no preprocessor_config.json; images are prepared with the family's defaults",
                 folder);
    json_t *overrides = json_member(config, "mm_processor_kwargs");
    if (overrides && !json_is_object(overrides))
        return FAIL(err, STK_INVALID, "mm_processor_kwargs must be a JSON object");
    return !overrides || json_object_update(merged, overrides) == 0 || FAIL_NO_MEMORY(err);
}

static resample_filter read_filter(processor_settings *settings, resample_filter fallback)
{
    static const resample_filter pillow_filters[] = {RESAMPLE_LANCZOS, RESAMPLE_BILINEAR, RESAMPLE_BICUBIC};
    int number = settings_size(settings, settings->processor, "resample", 0, COUNT_OF(pillow_filters));
    return number ? pillow_filters[number - 1] : fallback;
}

static float read_channel(processor_settings *settings, const char *key, int channel, const double *fallbacks)
{
    const json_t *value = settings_value(settings, settings->processor, key);
    if (!value)
        return (float)fallbacks[channel];
    if (json_array_size(value) == IMAGE_CHANNELS)
        value = json_array_get(value, (size_t)channel);
    if (!json_is_number(value))
        settings_refuse(settings, "%s must be a number, or one for each of %d channels", key, IMAGE_CHANNELS);
    return (float)json_number_value(value);
}

static void read_levels(image_processor *self, processor_settings *settings)
{
    const json_t *values = settings->processor;
    bool rescales = settings_flag(settings, values, "do_rescale", true);
    bool normalizes = settings_flag(settings, values, "do_normalize", true);
    double scale = rescales ? settings_number(settings, values, "rescale_factor", 1.0 / UINT8_MAX) : 1;
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
        float mean = normalizes ? read_channel(settings, "image_mean", channel, self->family->mean) : 0;
        float deviation =
            normalizes ? read_channel(settings, "image_std", channel, self->family->deviation) : 1;
        if (deviation == 0) {
            settings_refuse(settings, "image_std must not be 0");
            return;
        }
        for (int level = 0; level <= UINT8_MAX; level++)
            self->levels.values[channel][level] = ((float)(level * scale) - mean) / deviation;
    }
}

static bool configure(image_processor *self, const json_t *values, const json_t *config, stk_error *err)
{
    processor_settings settings = {.processor = values,
                                   .model = config,
                                   .unread = json_copy(json_member(config, "mm_processor_kwargs")),
                                   .err = err};
    if (!settings_flag(&settings, values, "do_resize", true))
        settings_refuse(&settings, "do_resize cannot be turned off");
    self->filter = read_filter(&settings, self->family->filter);
    read_levels(self, &settings);
    self->family->configure(self, &settings);
    if (json_object_size(settings.unread) > 0)
        settings_refuse(&settings, "mm_processor_kwargs has %.100s, which has no effect on this model",
                        json_object_iter_key(json_object_iter(settings.unread)));
    json_decref(settings.unread);
    return !settings.failed;
}

image_processor *image_processor_load(const char *folder, const json_t *config, stk_error *err)
{
    const processor_family *family = find_family(config);
    if (!family) {
        error_set(err, STK_NOT_FOUND, "this model takes no images");
        return NULL;
    }
    image_processor *self = calloc(1, family->processor_bytes);
    json_t *values = json_object();
    bool ok = (self && values) || FAIL_NO_MEMORY(err);
    if (ok) {
        self->family = family;
        ok = merge_settings(values, folder, config, err) && configure(self, values, config, err);
    }
    json_decref(values);
    if (!ok)
        free(self);
    return ok ? self : NULL;
}

void image_processor_free(image_processor *self)
{
    free(self);
}

const char *image_processor_placeholder(const image_processor *self)
{
    return self->family->placeholder;
}

const char *image_processor_token(const image_processor *self)
{
    return self->family->token;
}

static bool crop(const image *source, image_region region, image *out, stk_error *err)
{
    if (!image_allocate(out, region.width, region.height, err))
        return false;
    size_t row_bytes = (size_t)region.width * IMAGE_CHANNELS;
    for (size_t y = 0; y < (size_t)region.height; y++) {
        size_t first = (y + (size_t)region.top) * (size_t)source->width + (size_t)region.left;
        memcpy(out->pixels + y * row_bytes, source->pixels + first * IMAGE_CHANNELS, row_bytes);
    }
    return true;
}

static bool cut_tile(const image *source, image_region region, resample_filter filter, image *tile,
                     stk_error *err)
{
    if (region.width == tile->width && region.height == tile->height)
        return crop(source, region, tile, err);
    if (region.width == source->width && region.height == source->height)
        return image_resize(source, tile->width, tile->height, filter, tile, err);
    image part;
    bool ok =
        crop(source, region, &part, err) && image_resize(&part, tile->width, tile->height, filter, tile, err);
    image_free(&part);
    return ok;
}

bool prepared_add_tile(prepared_image *self, const image_processor *processor, const image *source,
                       image_region region, image_tile shape, stk_error *err)
{
    image_tile *tiles = realloc(self->tiles, (size_t)(self->tile_count + 1) * sizeof *tiles);
    if (!tiles)
        return FAIL_NO_MEMORY(err);
    self->tiles = tiles;
    if (!cut_tile(source, region, processor->filter, &shape.picture, err))
        return false;
    shape.levels = &processor->levels;
    tiles[self->tile_count++] = shape;
    for (int i = 0; i < shape.token_count; i++)
        buffer_append_text(&self->text, processor->family->token);
    return true;
}

bool image_prepare(const image_processor *self, const image *source, prepared_image *out, stk_error *err)
{
    bool ok = self->family->prepare(self, source, out, err) && (!out->text.failed || FAIL_NO_MEMORY(err));
    if (!ok)
        prepared_image_free(out);
    return ok;
}

void prepared_image_free(prepared_image *self)
{
    for (int i = 0; i < self->tile_count; i++)
        image_free(&self->tiles[i].picture);
    free(self->tiles);
    buffer_free(&self->text);
    *self = (prepared_image){0};
}
