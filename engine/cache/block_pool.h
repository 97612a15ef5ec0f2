/* The blocks of one cache group: reference counts, the order of reuse, and the index by prefix. It keeps
 * accounts only; the contents are on the device. One thread at a time. */
#ifndef STOKER_ENGINE_CACHE_BLOCK_POOL_H
#define STOKER_ENGINE_CACHE_BLOCK_POOL_H

#include "engine/stoker.h"

enum {
    NO_BLOCK = -1
};

typedef struct {
    uint64_t key;
    int32_t references;
    int32_t older; /* this and the next link the cached blocks; `newer` also links the free ones */
    int32_t newer;
    int32_t next_in_bucket;
    bool indexed;
    bool mirrored; /* of a draft model's group: it has been filled */
} pool_block;

typedef struct {
    int block_size;
    int count;
    int capacity;
    pool_block *blocks;
    int32_t *tokens; /* block_size for each indexed block */
    int32_t *buckets;
    size_t bucket_count;
    int32_t first_free;
    int32_t oldest_cached;
    int32_t newest_cached;
    int counts[STK_BLOCK_STATES];
} block_pool;

void block_pool_init(block_pool *self, int block_size);
void block_pool_free(block_pool *self);
/* Takes the host memory that block_pool_resize needs for `count` blocks. */
bool block_pool_reserve(block_pool *self, int count);
/* No block that goes may be referenced. */
void block_pool_resize(block_pool *self, int count);

/* Gives a free block one reference, or else the one that has been cached longest. There must be one. */
int32_t block_pool_take(block_pool *self);
void block_pool_retain(block_pool *self, int32_t block);
void block_pool_release(block_pool *self, int32_t block);

/* Makes a referenced, full block findable, unless its like already is. `key` stands for its whole prefix. */
void block_pool_index(block_pool *self, int32_t block, uint64_t key, const int32_t *tokens);
/* The block with this key and these tokens, or NO_BLOCK. */
int32_t block_pool_find(const block_pool *self, uint64_t key, const int32_t *tokens);
/* Frees a block that is cached under this key, if it still is. */
void block_pool_drop(block_pool *self, int32_t block, uint64_t key);
/* Empties the index. */
void block_pool_forget(block_pool *self);

stk_block_state block_pool_state(const block_pool *self, int32_t block);

static inline int block_pool_available(const block_pool *self)
{
    return self->counts[STK_BLOCK_FREE] + self->counts[STK_BLOCK_CACHED];
}

#endif
