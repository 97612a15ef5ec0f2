/* Which tiles' features lie where in the model's store, and which the next step must encode. It keeps
 * accounts only. The step thread's.
 *
 * A sequence holds a tile from the step that reads its first row until the plan after the one that reads its
 * last. Features that nobody holds stay findable until their rows are reused, oldest first. */
#ifndef STOKER_ENGINE_CACHE_ENCODER_CACHE_H
#define STOKER_ENGINE_CACHE_ENCODER_CACHE_H

#include "engine/cache/tile_list.h"

typedef struct {
    uint64_t key;
    int first_row;
    int row_count;
    int references;
    uint64_t released_at;
} encoded_tile;

typedef struct {
    int row_limit;
    int step_token_limit;
    int row_count;         /* that the store must have, for all that has been placed */
    encoded_tile *entries; /* in the order of their rows */
    int entry_count;
    encoder_item *queue; /* for the step being planned */
    int queue_count;
    int queue_token_count;
    uint64_t release_count;
    uint64_t encoded_count;
    uint64_t reused_count;
} encoder_cache;

/* One sequence holds its tiles from `first` to `end` - 1. */
typedef struct {
    int first;
    int end;
} tile_hold;

/* `self` is to be freed even after a failure. A model without images has limits of 0. */
bool encoder_cache_init(encoder_cache *self, int row_limit, int step_token_limit);
void encoder_cache_free(encoder_cache *self);
/* Drops the features that nobody holds. */
void encoder_cache_forget(encoder_cache *self);

void encoder_cache_start_step(encoder_cache *self);
/* Holds the tiles that the positions from `start` to `end` need, queues those not yet encoded, and sets their
 * spans' rows. Returns `end`, or the start of the first tile that the budget or the store cannot take, but
 * at least `start`. */
int encoder_cache_hold(encoder_cache *self, const tile_list *list, tile_hold *hold, int start, int end);
/* Lets go of the tiles that end at or before a position. */
void encoder_cache_release(encoder_cache *self, const tile_list *list, tile_hold *hold, int position);

#endif
