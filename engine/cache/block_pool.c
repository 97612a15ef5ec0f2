/* The blocks of one cache group. */
#include "engine/cache/block_pool.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

void block_pool_init(block_pool *self, int block_size)
{
    *self = (block_pool){.block_size = block_size,
                         .first_free = NO_BLOCK,
                         .oldest_cached = NO_BLOCK,
                         .newest_cached = NO_BLOCK};
}

void block_pool_free(block_pool *self)
{
    free(self->blocks);
    free(self->tokens);
    free(self->buckets);
    block_pool_init(self, self->block_size);
}

stk_block_state block_pool_state(const block_pool *self, int32_t block)
{
    const pool_block *entry = &self->blocks[block];
    if (entry->references == 0)
        return entry->indexed ? STK_BLOCK_CACHED : STK_BLOCK_FREE;
    return entry->references == 1 ? STK_BLOCK_IN_USE : STK_BLOCK_SHARED;
}

static int32_t *bucket_of(const block_pool *self, uint64_t key)
{
    return &self->buckets[key & (self->bucket_count - 1)];
}

static int32_t *tokens_of(const block_pool *self, int32_t block)
{
    return self->tokens + (size_t)block * (size_t)self->block_size;
}

static void add_to_bucket(block_pool *self, int32_t block)
{
    int32_t *bucket = bucket_of(self, self->blocks[block].key);
    self->blocks[block].next_in_bucket = *bucket;
    *bucket = block;
}

static void remove_from_index(block_pool *self, int32_t block)
{
    int32_t *link = bucket_of(self, self->blocks[block].key);
    while (*link != block)
        link = &self->blocks[*link].next_in_bucket;
    *link = self->blocks[block].next_in_bucket;
    self->blocks[block].indexed = false;
}

static void unlink_cached(block_pool *self, int32_t block)
{
    const pool_block *entry = &self->blocks[block];
    *(entry->older == NO_BLOCK ? &self->oldest_cached : &self->blocks[entry->older].newer) = entry->newer;
    *(entry->newer == NO_BLOCK ? &self->newest_cached : &self->blocks[entry->newer].older) = entry->older;
    self->counts[STK_BLOCK_CACHED]--;
}

static void push_free(block_pool *self, int32_t block)
{
    self->blocks[block].newer = self->first_free;
    self->first_free = block;
    self->counts[STK_BLOCK_FREE]++;
}

static void push_cached(block_pool *self, int32_t block)
{
    self->blocks[block].older = self->newest_cached;
    self->blocks[block].newer = NO_BLOCK;
    *(self->newest_cached == NO_BLOCK ? &self->oldest_cached : &self->blocks[self->newest_cached].newer) =
        block;
    self->newest_cached = block;
    self->counts[STK_BLOCK_CACHED]++;
}

bool block_pool_reserve(block_pool *self, int count)
{
    if (count <= self->capacity)
        return true;
    size_t capacity = 1;
    while (capacity < (size_t)count)
        capacity *= 2;
    pool_block *blocks = realloc(self->blocks, capacity * sizeof *blocks);
    if (!blocks)
        return false;
    self->blocks = blocks;
    int32_t *tokens = realloc(self->tokens, capacity * (size_t)self->block_size * sizeof *tokens);
    if (!tokens)
        return false;
    self->tokens = tokens;
    int32_t *buckets = malloc(2 * capacity * sizeof *buckets);
    if (!buckets)
        return false;
    free(self->buckets);
    self->buckets = buckets;
    self->bucket_count = 2 * capacity;
    self->capacity = (int)capacity;
    memset(buckets, NO_BLOCK, self->bucket_count * sizeof *buckets);
    for (int32_t block = 0; block < self->count; block++) {
        if (blocks[block].indexed)
            add_to_bucket(self, block);
    }
    return true;
}

/* Low addresses are taken first, which leaves the high ones untouched and easy to give back. */
static void list_free_blocks(block_pool *self)
{
    self->first_free = NO_BLOCK;
    self->counts[STK_BLOCK_FREE] = 0;
    for (int32_t block = self->count - 1; block >= 0; block--) {
        if (block_pool_state(self, block) == STK_BLOCK_FREE)
            push_free(self, block);
    }
}

static void drop_if_cached(block_pool *self, int32_t block)
{
    if (block_pool_state(self, block) == STK_BLOCK_CACHED)
        unlink_cached(self, block);
    if (self->blocks[block].indexed)
        remove_from_index(self, block);
}

void block_pool_resize(block_pool *self, int count)
{
    assert(count <= self->capacity);
    for (int32_t block = count; block < self->count; block++) {
        assert(self->blocks[block].references == 0);
        drop_if_cached(self, block);
    }
    for (int32_t block = self->count; block < count; block++)
        self->blocks[block] = (pool_block){0};
    self->count = count;
    list_free_blocks(self);
}

void block_pool_drop(block_pool *self, int32_t block, uint64_t key)
{
    if (block >= self->count || block_pool_state(self, block) != STK_BLOCK_CACHED ||
        self->blocks[block].key != key)
        return;
    drop_if_cached(self, block);
    push_free(self, block);
}

void block_pool_forget(block_pool *self)
{
    for (int32_t block = 0; block < self->count; block++)
        drop_if_cached(self, block);
    list_free_blocks(self);
}

int32_t block_pool_take(block_pool *self)
{
    int32_t block = self->first_free;
    if (block != NO_BLOCK) {
        self->first_free = self->blocks[block].newer;
        self->counts[STK_BLOCK_FREE]--;
    } else {
        block = self->oldest_cached;
        assert(block != NO_BLOCK);
        drop_if_cached(self, block);
    }
    self->blocks[block].references = 1;
    self->blocks[block].mirrored = false;
    self->counts[STK_BLOCK_IN_USE]++;
    return block;
}

void block_pool_retain(block_pool *self, int32_t block)
{
    if (self->blocks[block].references == 0)
        unlink_cached(self, block);
    else
        self->counts[block_pool_state(self, block)]--;
    self->blocks[block].references++;
    self->counts[block_pool_state(self, block)]++;
}

void block_pool_release(block_pool *self, int32_t block)
{
    pool_block *entry = &self->blocks[block];
    assert(entry->references > 0);
    self->counts[block_pool_state(self, block)]--;
    if (--entry->references > 0)
        self->counts[block_pool_state(self, block)]++;
    else if (entry->indexed)
        push_cached(self, block);
    else
        push_free(self, block);
}

int32_t block_pool_find(const block_pool *self, uint64_t key, const int32_t *tokens)
{
    if (self->count == 0)
        return NO_BLOCK;
    size_t bytes = (size_t)self->block_size * sizeof *tokens;
    int32_t block = *bucket_of(self, key);
    while (block != NO_BLOCK &&
           (self->blocks[block].key != key || memcmp(tokens_of(self, block), tokens, bytes) != 0))
        block = self->blocks[block].next_in_bucket;
    return block;
}

void block_pool_index(block_pool *self, int32_t block, uint64_t key, const int32_t *tokens)
{
    if (self->blocks[block].indexed || block_pool_find(self, key, tokens) != NO_BLOCK)
        return;
    self->blocks[block].key = key;
    self->blocks[block].indexed = true;
    memcpy(tokens_of(self, block), tokens, (size_t)self->block_size * sizeof *tokens);
    add_to_bucket(self, block);
}
