/* Cuts tiles into the rows that a vision tower takes. The patches of a token are consecutive rows, and so are
 * the tokens of a window. */
#ifndef STOKER_ENGINE_MODEL_PATCHES_H
#define STOKER_ENGINE_MODEL_PATCHES_H

#include "engine/model/resampler.h"

typedef struct {
    int tile_count;
    int window_count; /* 0 unless the tower has local layers */
    int patch_count;  /* the tower's rows */
    int merged_count; /* the connector's */
    int token_count;  /* those of them that are kept */
} patch_counts;

typedef struct {
    patch_counts counts;
    activations pixels;
    int32_t *positions;    /* with RoPE: all the patches' rows, then their columns */
    int term_count;        /* of the learned table's rows that a patch takes */
    int32_t *term_rows;    /* every patch's first, then the second */
    float *term_weights;   /* the same, where there are several */
    int32_t *sources;      /* with a class token: what embed takes for each row */
    int32_t *merge_starts; /* this and the next, where patches are averaged */
    int32_t *merge_counts;
    int32_t *token_rows; /* each token's place among the merged rows, and then among each tap's */
    whole_batch tiles;
    whole_batch windows;
    resampler_inputs resampler;
} patch_inputs;

/* Adds a tile of so many pixels. */
void patches_count(const vision_spec *vision, int width, int height, patch_counts *counts);
patch_inputs patches_lay_out(const model *self, const patch_counts *counts, arena *memory);
/* On the host. */
void patches_fill(const model *self, const patch_inputs *inputs, const encoder_item *items);

#endif
