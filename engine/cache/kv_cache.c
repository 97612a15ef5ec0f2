/* A model's paged cache. */
#include "engine/cache/kv_cache.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/hash.h"

bool cache_tables_init(cache_tables *self, const cache_layout *layout, int max_tokens)
{
    size_t count = (size_t)CEIL_DIV(max_tokens, layout->block_size);
    *self = (cache_tables){.states = NO_STATES};
    self->keys = malloc(count * (sizeof(uint64_t) + (size_t)layout->group_count * sizeof(int32_t)));
    if (!self->keys)
        return false;
    for (int group = 0; group < layout->group_count; group++)
        self->blocks[group] = (int32_t *)(self->keys + count) + (size_t)group * count;
    return true;
}

void cache_tables_free(cache_tables *self)
{
    free(self->keys);
    block_names_free(&self->names);
    *self = (cache_tables){0};
}

void kv_cache_init(kv_cache *self, const cache_layout *layout, cache_grow *grow, void *context)
{
    *self = (kv_cache){.layout = *layout, .grow = grow, .context = context};
    for (int group = 0; group < layout->group_count; group++)
        block_pool_init(&self->pools[group], layout->block_size);
}

void kv_cache_free(kv_cache *self)
{
    for (int group = 0; group < self->layout.group_count; group++)
        block_pool_free(&self->pools[group]);
}

bool kv_cache_reserve(kv_cache *self, int size)
{
    for (int group = 0; group < self->layout.group_count; group++) {
        if (!block_pool_reserve(&self->pools[group], cache_layout_blocks(&self->layout, group, size)))
            return false;
    }
    return true;
}

void kv_cache_resize(kv_cache *self, int size)
{
    for (int group = 0; group < self->layout.group_count; group++)
        block_pool_resize(&self->pools[group], cache_layout_blocks(&self->layout, group, size));
    self->size = size;
}

void kv_cache_forget(kv_cache *self)
{
    for (int group = 0; group < self->layout.group_count; group++)
        block_pool_forget(&self->pools[group]);
}

static bool is_recurrent(const kv_cache *self, int group)
{
    return self->layout.groups[group].recurrent;
}

int kv_cache_recurrent_group(const kv_cache *self)
{
    int group = self->layout.group_count - 1;
    while (group >= 0 && !is_recurrent(self, group))
        group--;
    return group;
}

int kv_cache_first_visible(const kv_cache *self, int group, int position)
{
    int window = self->layout.groups[group].window;
    return window > 0 ? MAX(0, position - window + 1) / self->layout.block_size : 0;
}

uint64_t kv_cache_key(const kv_cache *self, cache_tables *tables, const int32_t *tokens, int index)
{
    int block_size = self->layout.block_size;
    for (; tables->key_count <= index; tables->key_count++) {
        uint64_t key = tables->key_count > 0 ? tables->keys[tables->key_count - 1] : tables->root_key;
        for (int i = 0; i < block_size; i++)
            key = hash_mix(key, (uint64_t)tokens[tables->key_count * block_size + i]);
        const tile_list *images = &tables->images;
        int start = tables->key_count * block_size;
        for (int i = tile_list_count_before(images, start);
             i < images->count && images->spans[i].start < start + block_size; i++)
            key = hash_mix(key ^ images->keys[i], (uint64_t)images->spans[i].start);
        tables->keys[tables->key_count] = key;
    }
    return tables->keys[index];
}

/* A sliding group needs only the blocks in the window, so a miss in it does not end the search. */
int kv_cache_find_prefix(const kv_cache *self, cache_tables *tables, const int32_t *tokens, int block_count,
                         block_probe *is_elsewhere, const void *context)
{
    int block_size = self->layout.block_size;
    int found_from[MAX_CACHE_GROUPS] = {0};
    int best = 0;
    for (int index = 0; index < block_count; index++) {
        uint64_t key = kv_cache_key(self, tables, tokens, index);
        bool usable = true;
        for (int group = 0; group < self->layout.group_count; group++) {
            int32_t block = block_pool_find(&self->pools[group], key, tokens + index * block_size);
            tables->blocks[group][index] = block;
            bool found = block != NO_BLOCK || (is_elsewhere && is_elsewhere(context, group, index));
            if (is_recurrent(self, group)) {
                usable &= found;
                continue;
            }
            if (!found && self->layout.groups[group].window == 0)
                return best;
            if (!found)
                found_from[group] = index + 1;
            usable &= found_from[group] <= kv_cache_first_visible(self, group, (index + 1) * block_size);
        }
        if (usable)
            best = index + 1;
    }
    return best;
}

int kv_cache_peek(const kv_cache *self, cache_tables *tables, const int32_t *tokens, int token_count)
{
    int block_size = self->layout.block_size;
    return tables->shares
               ? block_size * kv_cache_find_prefix(self, tables, tokens, token_count / block_size, NULL, NULL)
               : 0;
}

int kv_cache_match(kv_cache *self, cache_tables *tables, const int32_t *tokens, int token_count)
{
    int block_size = self->layout.block_size;
    int count = kv_cache_peek(self, tables, tokens, token_count) / block_size;
    for (int group = 0; group < self->layout.group_count; group++) {
        if (is_recurrent(self, group)) {
            tables->states.origin = count > 0 ? tables->blocks[group][count - 1] : NO_BLOCK;
            if (count > 0)
                block_pool_retain(&self->pools[group], tables->states.origin);
            continue;
        }
        tables->first[group] = kv_cache_first_visible(self, group, count * block_size);
        tables->end[group] = count;
        for (int index = tables->first[group]; index < count; index++)
            block_pool_retain(&self->pools[group], tables->blocks[group][index]);
    }
    tables->indexed_count = count;
    return count * block_size;
}

/* The cache grows before it reuses a block that a later prompt might have found. */
bool kv_cache_make_available(kv_cache *self, int group, int count)
{
    const block_pool *pool = &self->pools[group];
    int lacking = count - pool->counts[STK_BLOCK_FREE];
    if (lacking > 0 && pool->count < cache_layout_blocks(&self->layout, group, self->layout.limit))
        self->grow(self->context,
                   MIN(self->size + lacking * (is_recurrent(self, group) ? self->layout.size_per_state : 1),
                       self->layout.limit));
    return count <= block_pool_available(pool);
}

bool kv_cache_extend(kv_cache *self, cache_tables *tables, cache_span span)
{
    int block_size = self->layout.block_size;
    int ends[MAX_CACHE_GROUPS] = {0};
    for (int group = 0; group < self->layout.group_count; group++) {
        if (is_recurrent(self, group)) {
            if (tables->states.own == NO_BLOCK && !kv_cache_make_available(self, group, 1))
                return false;
            continue;
        }
        int first = kv_cache_first_visible(self, group, span.start);
        while (tables->first[group] < first)
            block_pool_release(&self->pools[group], tables->blocks[group][tables->first[group]++]);
        /* Taking room for the whole prompt keeps a prefill from starting where it cannot finish. */
        int end = self->layout.groups[group].window > 0 ? span.end : span.known_end;
        if (end <= tables->end[group] * block_size)
            continue;
        ends[group] = CEIL_DIV(end, block_size);
        if (!kv_cache_make_available(self, group, ends[group] - tables->end[group]))
            return false;
    }
    for (int group = 0; group < self->layout.group_count; group++) {
        while (tables->end[group] < ends[group])
            tables->blocks[group][tables->end[group]++] = block_pool_take(&self->pools[group]);
        if (is_recurrent(self, group) && tables->states.own == NO_BLOCK)
            tables->states.own = block_pool_take(&self->pools[group]);
    }
    return true;
}

void kv_cache_publish(kv_cache *self, cache_tables *tables, const int32_t *tokens, int token_count)
{
    int block_size = self->layout.block_size;
    while (tables->shares && (tables->indexed_count + 1) * block_size <= token_count) {
        int index = tables->indexed_count++;
        uint64_t key = kv_cache_key(self, tables, tokens, index);
        for (int group = 0; group < self->layout.group_count; group++) {
            if (index >= tables->first[group] && !is_recurrent(self, group))
                block_pool_index(&self->pools[group], tables->blocks[group][index], key,
                                 tokens + index * block_size);
        }
    }
}

void kv_cache_republish(kv_cache *self, cache_tables *tables, const int32_t *tokens)
{
    int token_count = tables->indexed_count * self->layout.block_size;
    tables->indexed_count = 0;
    kv_cache_publish(self, tables, tokens, token_count);
}

void kv_cache_mirror(kv_cache *self, cache_tables *tables, int count)
{
    int block_size = self->layout.block_size;
    int group = self->layout.group_count - 1;
    pool_block *blocks = self->pools[group].blocks;
    const int32_t *table = tables->blocks[group];
    int index = tables->mirrored_count / block_size;
    for (; index < count / block_size; index++)
        blocks[table[index]].mirrored = true;
    while (index < tables->end[group] && blocks[table[index]].mirrored)
        index++;
    tables->mirrored_count = MAX(count, index * block_size);
}

void kv_cache_release(kv_cache *self, cache_tables *tables, const int32_t *tokens)
{
    kv_cache_release_states(self, tables, tokens);
    /* Last first, so that the start of a prefix, without which the rest is no use, is reused last. */
    for (int group = 0; group < self->layout.group_count; group++) {
        for (int index = tables->end[group] - 1; index >= tables->first[group]; index--)
            block_pool_release(&self->pools[group], tables->blocks[group][index]);
        tables->first[group] = 0;
        tables->end[group] = 0;
    }
    tables->indexed_count = 0;
    tables->mirrored_count = 0;
}

bool kv_cache_reaches_past(const kv_cache *self, const cache_tables *tables, int size)
{
    const held_states *states = &tables->states;
    int32_t last_state = MAX(states->own, MAX(states->origin, states->snapshot));
    if (last_state != NO_BLOCK &&
        last_state >= cache_layout_blocks(&self->layout, kv_cache_recurrent_group(self), size))
        return true;
    for (int group = 0; group < self->layout.group_count; group++) {
        for (int index = tables->first[group]; index < tables->end[group]; index++) {
            if (tables->blocks[group][index] >= size)
                return true;
        }
    }
    return false;
}
