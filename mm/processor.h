/* Turns an image into a family's tiles and prompt text, as its processor in transformers does. Any thread. */
#ifndef STOKER_MM_PROCESSOR_H
#define STOKER_MM_PROCESSOR_H

#include <jansson.h>

#include "base/buffer.h"
#include "mm/tile.h"

typedef struct image_processor image_processor;

/* Start from {0}. */
typedef struct {
    image_tile *tiles;
    int tile_count;
    buffer text; /* replaces the placeholder; its image tokens are those of the tiles, in order */
} prepared_image;

/* `config` is config.json, where an object `mm_processor_kwargs` overrides the processor's files. A NULL
 * folder gives the family's defaults. A family without images is STK_NOT_FOUND. */
image_processor *image_processor_load(const char *folder, const json_t *config, stk_error *err);
void image_processor_free(image_processor *self);
/* What the chat template writes for an image. */
const char *image_processor_placeholder(const image_processor *self);
/* The text of the token that stands for one row of a tile's features. */
const char *image_processor_token(const image_processor *self);

/* A failure leaves `out` empty. */
bool image_prepare(const image_processor *self, const image *source, prepared_image *out, stk_error *err);
void prepared_image_free(prepared_image *self);

#endif
