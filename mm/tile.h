/* What a vision tower takes in one run: a whole resized image, or one crop of it. */
#ifndef STOKER_MM_TILE_H
#define STOKER_MM_TILE_H

#include "mm/image.h"

/* The rescaled and normalised value of each byte in each channel. */
typedef struct {
    float values[IMAGE_CHANNELS][256];
} pixel_levels;

typedef struct {
    image picture;
    const pixel_levels *levels; /* the processor's */
    int token_count;            /* that stand for it in the prompt, in one run */
} image_tile;

#endif
