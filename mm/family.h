/* What a family's image processor gives, and what it may use. Each family is one file in families/. */
#ifndef STOKER_MM_FAMILY_H
#define STOKER_MM_FAMILY_H

#include "mm/processor.h"

enum {
    MAX_PROCESSOR_TYPES = 6
};

#define CLIP_MEAN 0.48145466, 0.4578275, 0.40821073
#define CLIP_DEVIATION 0.26862954, 0.26130258, 0.27577711

/* The first wrong value is recorded and later reads give their fallbacks, so a family reads straight through.
 */
typedef struct {
    const json_t *processor; /* the processor's files, under the user's mm_processor_kwargs */
    const json_t *model;     /* config.json */
    json_t *unread;          /* those of mm_processor_kwargs that nothing has asked for */
    bool failed;
    stk_error *err;
} processor_settings;

typedef struct {
    const char *model_types[MAX_PROCESSOR_TYPES];
    const char *placeholder;
    const char *token;
    resample_filter filter; /* this and the next two are defaults */
    double mean[IMAGE_CHANNELS];
    double deviation[IMAGE_CHANNELS];
    size_t processor_bytes; /* of a struct that starts with an image_processor */
    void (*configure)(image_processor *self, processor_settings *settings);
    /* Adds the tiles and writes the text. The caller frees `out` after a failure. */
    bool (*prepare)(const image_processor *self, const image *source, prepared_image *out, stk_error *err);
} processor_family;

struct image_processor {
    const processor_family *family;
    resample_filter filter;
    pixel_levels levels;
};

extern const processor_family blip2_processor_family;
extern const processor_family gemma3_processor_family;
extern const processor_family idefics3_processor_family;
extern const processor_family kimi_vl_processor_family;
extern const processor_family llava_processor_family;
extern const processor_family qwen2_vl_processor_family;

void settings_refuse(processor_settings *self, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* These read `object`, at a `path` that may be "key.inner". A size is from 1 to `most`. */
const json_t *settings_value(processor_settings *self, const json_t *object, const char *path);
int settings_size(processor_settings *self, const json_t *object, const char *path, int fallback, int most);
double settings_number(processor_settings *self, const json_t *object, const char *path, double fallback);
bool settings_flag(processor_settings *self, const json_t *object, const char *path, bool fallback);

typedef struct {
    int left;
    int top;
    int width;
    int height;
} image_region;

/* Adds a tile that is `region` of `source`, resized, and appends its tokens to the text. */
bool prepared_add_tile(prepared_image *self, const image_processor *processor, const image *source,
                       image_region region, image_tile shape, stk_error *err);

static inline image_region whole_of(const image *source)
{
    return (image_region){0, 0, source->width, source->height};
}

/* A tile without its pixels, for prepared_add_tile. */
static inline image_tile tile_shape(int width, int height, int token_count)
{
    return (image_tile){.picture = {.width = width, .height = height}, .token_count = token_count};
}

#endif
