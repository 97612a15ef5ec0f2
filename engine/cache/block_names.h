/* The names by which a connector knows one sequence's blocks. Unlike the keys of the prefix index, they are
 * the same in every process, and are trusted without a look at the tokens. */
#ifndef STOKER_ENGINE_CACHE_BLOCK_NAMES_H
#define STOKER_ENGINE_CACHE_BLOCK_NAMES_H

#include "engine/cache/tile_list.h"

/* Start from {0}, which is a sequence that no connector hears of. */
typedef struct {
    const digest *weights; /* borrowed, as is the next; both may change while the weights are away */
    const digest *adapter; /* or NULL */
    digest salt;
    digest root;   /* of those three, when the chain was begun */
    digest *chain; /* for each block, of the root and all the tokens and tiles up to its end */
    int count;
    size_t capacity;
} block_names;

/* Makes the chain reach `block_count` blocks. False if memory runs out. */
bool block_names_extend(block_names *self, const int32_t *tokens, const tile_list *images, int block_size,
                        int block_count);
digest block_names_get(const block_names *self, int group, int index);
void block_names_free(block_names *self);

#endif
