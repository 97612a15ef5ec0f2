/* The tiles of a prompt's images, in the prompt's order. */
#ifndef STOKER_ENGINE_CACHE_TILE_LIST_H
#define STOKER_ENGINE_CACHE_TILE_LIST_H

#include "base/digest.h"
#include "engine/model/model.h"

/* Start from {0}. It owns the arrays and the pixels. */
typedef struct {
    image_tile *tiles;
    image_span *spans;
    uint64_t *keys;   /* equal for equal content, among requests that may share */
    digest *contents; /* the same in any request and any process */
    int count;
    bool indivisible; /* no chunk may end inside a tile */
} tile_list;

/* Takes over the tile's pixels, unless memory runs out. The caller then sets the span's start. */
bool tile_list_add(tile_list *self, const image_tile *tile, uint64_t key, const digest *content);
void tile_list_remove(tile_list *self, int first, int end);
void tile_list_free(tile_list *self);

/* How many tiles end at or before a position, which is also the index of the first that does not. */
int tile_list_count_before(const tile_list *self, int position);
size_t tile_list_pixel_bytes(const tile_list *self);

static inline int image_span_end(const image_span *span)
{
    return span->start + span->token_count;
}

#endif
