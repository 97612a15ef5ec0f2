/* The tiles of a prompt's images. */
#include "engine/cache/tile_list.h"

#include <stdlib.h>
#include <string.h>

bool tile_list_add(tile_list *self, const image_tile *tile, uint64_t key, const digest *content)
{
    size_t count = (size_t)self->count + 1;
    image_tile *tiles = realloc(self->tiles, count * sizeof *tiles);
    self->tiles = tiles ? tiles : self->tiles;
    image_span *spans = realloc(self->spans, count * sizeof *spans);
    self->spans = spans ? spans : self->spans;
    uint64_t *keys = realloc(self->keys, count * sizeof *keys);
    self->keys = keys ? keys : self->keys;
    digest *contents = realloc(self->contents, count * sizeof *contents);
    self->contents = contents ? contents : self->contents;
    if (!tiles || !spans || !keys || !contents)
        return false;
    contents[self->count] = *content;
    tiles[self->count] = *tile;
    spans[self->count] = (image_span){
        .token_count = tile->token_count, .width = tile->picture.width, .height = tile->picture.height};
    keys[self->count++] = key;
    return true;
}

void tile_list_remove(tile_list *self, int first, int end)
{
    if (first == end)
        return;
    for (int i = first; i < end; i++)
        image_free(&self->tiles[i].picture);
    size_t later_count = (size_t)(self->count - end);
    memmove(self->tiles + first, self->tiles + end, later_count * sizeof *self->tiles);
    memmove(self->spans + first, self->spans + end, later_count * sizeof *self->spans);
    memmove(self->keys + first, self->keys + end, later_count * sizeof *self->keys);
    memmove(self->contents + first, self->contents + end, later_count * sizeof *self->contents);
    self->count -= end - first;
}

void tile_list_free(tile_list *self)
{
    tile_list_remove(self, 0, self->count);
    free(self->tiles);
    free(self->spans);
    free(self->keys);
    free(self->contents);
    *self = (tile_list){0};
}

int tile_list_count_before(const tile_list *self, int position)
{
    int low = 0;
    int high = self->count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (image_span_end(&self->spans[middle]) <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t tile_list_pixel_bytes(const tile_list *self)
{
    size_t bytes = 0;
    for (int i = 0; i < self->count; i++)
        bytes += (size_t)self->spans[i].width * (size_t)self->spans[i].height * IMAGE_CHANNELS;
    return bytes;
}
