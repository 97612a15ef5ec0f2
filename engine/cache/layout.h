/* How a model's cache is divided among its groups. The groups grow together, so one number, the size, stands
 * for them all: the blocks of a group that keeps every position. */
#ifndef STOKER_ENGINE_CACHE_LAYOUT_H
#define STOKER_ENGINE_CACHE_LAYOUT_H

#include "engine/model/model.h"

typedef struct {
    int block_size;
    int group_count;
    cache_group_info groups[MAX_CACHE_GROUPS];
    int most_blocks[MAX_CACHE_GROUPS]; /* a sliding group stops growing here */
    int size_per_state; /* a recurrent group gains a state with so much, and so takes about half of the memory
                         */
    int limit;          /* the largest size */
} cache_layout;

/* The layout for `bytes` of memory at most, and for `token_cap` tokens at most unless that is 0. */
cache_layout cache_layout_choose(const model_info *info, const model_options *options, size_t bytes,
                                 int64_t token_cap);
int cache_layout_blocks(const cache_layout *self, int group, int size);
size_t cache_layout_bytes(const cache_layout *self, int size);
/* What one more position takes of all the groups that keep positions. */
size_t cache_layout_token_bytes(const cache_layout *self);
/* The largest size, up to the limit, that takes no more than `bytes`. */
int cache_layout_size_within(const cache_layout *self, size_t bytes);
/* The size in which a sequence of so many tokens can run alone. */
int cache_layout_size_for(const cache_layout *self, int token_count);

#endif
