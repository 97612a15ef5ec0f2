/* Moves a sequence's blocks between the paged cache and its connector. */
#include "engine/cache/offload.h"

#include "base/array.h"

enum {
    /* A chat's next prompt may part from this one so long before its end, where the template began a reply.
     */
    REPLY_OPENING_TOKENS = 32
};

/* One sequence's first blocks. */
typedef struct {
    kv_cache *cache;
    cache_tables *tables;
    const int32_t *tokens;
    int block_count;
} prefix;

static bool name_blocks(const prefix *self)
{
    cache_tables *tables = self->tables;
    return self->cache->offload.connector && tables->names.weights && tables->shares &&
           self->block_count > 0 &&
           block_names_extend(&tables->names, self->tokens, &tables->images, self->cache->layout.block_size,
                              self->block_count);
}

/* The keys reach as far as the sequence has been looked up or published. */
static named_block name_of(const prefix *self, int group, int index)
{
    const cache_layout *layout = &self->cache->layout;
    return (named_block){.name = block_names_get(&self->tables->names, group, index),
                         .bytes = layout->groups[group].block_bytes,
                         .group = group,
                         .key = self->tables->keys[index],
                         .tokens = self->tokens + index * layout->block_size};
}

/* A draft model's blocks are restored blank, and it then catches up as with any that it has not filled. */
static block_presence presence_of(const prefix *self, int group, int index)
{
    const cache_offload *offload = &self->cache->offload;
    if (group >= offload->group_count)
        return BLOCK_READY;
    named_block block = name_of(self, group, index);
    return offload->connector->find(offload->connector, &block);
}

static bool is_elsewhere(const void *context, int group, int index)
{
    return presence_of(context, group, index) != BLOCK_ABSENT;
}

/* The first block that a sequence needs in order to go on after `block_count`. */
static int first_needed(const kv_cache *cache, int group, int block_count)
{
    if (cache->layout.groups[group].recurrent)
        return MAX(block_count - 1, 0);
    return kv_cache_first_visible(cache, group, block_count * cache->layout.block_size);
}

/* Holds what the device has of the prefix, and returns whether the rest of the sequence fits. */
static bool hold_found(const prefix *self, int token_count)
{
    kv_cache *cache = self->cache;
    bool fits = true;
    for (int group = 0; group < cache->layout.group_count; group++) {
        const cache_group_info *info = &cache->layout.groups[group];
        bool keeps_all = info->window == 0 && !info->recurrent;
        int lacking = keeps_all ? CEIL_DIV(token_count, cache->layout.block_size) - self->block_count : 1;
        for (int index = first_needed(cache, group, self->block_count); index < self->block_count; index++) {
            int32_t block = self->tables->blocks[group][index];
            if (block == NO_BLOCK)
                lacking++;
            else
                block_pool_retain(&cache->pools[group], block);
        }
        fits = fits && kv_cache_make_available(cache, group, lacking);
    }
    return fits;
}

static void load_ready(const prefix *self, int group)
{
    kv_cache *cache = self->cache;
    cache_offload *offload = &cache->offload;
    for (int index = first_needed(cache, group, self->block_count); index < self->block_count; index++) {
        int32_t *block = &self->tables->blocks[group][index];
        if (*block != NO_BLOCK || presence_of(self, group, index) != BLOCK_READY)
            continue;
        *block = block_pool_take(&cache->pools[group]);
        block_pool_index(&cache->pools[group], *block, self->tables->keys[index],
                         self->tokens + index * cache->layout.block_size);
        if (group >= offload->group_count)
            continue;
        named_block named = name_of(self, group, index);
        void *address = offload->locate ? offload->locate(cache->context, group, *block) : NULL;
        offload->connector->load(offload->connector, &named, (block_place){*block, address});
        offload->restored_count++;
    }
}

/* Returns whether there was nothing to fetch. */
static bool fetch_distant(const prefix *self, int group)
{
    kv_connector *connector = self->cache->offload.connector;
    bool complete = true;
    for (int index = first_needed(self->cache, group, self->block_count); index < self->block_count;
         index++) {
        if (self->tables->blocks[group][index] != NO_BLOCK)
            continue;
        complete = false;
        named_block named = name_of(self, group, index);
        if (connector->find(connector, &named) == BLOCK_DISTANT && !connector->fetch(connector, &named))
            break;
    }
    return complete;
}

static void release_held(const prefix *self, int group)
{
    int first = first_needed(self->cache, group, self->block_count);
    for (int index = self->block_count - 1; index >= first; index--) {
        if (self->tables->blocks[group][index] != NO_BLOCK)
            block_pool_release(&self->cache->pools[group], self->tables->blocks[group][index]);
    }
}

restore_outcome offload_restore(kv_cache *cache, cache_tables *tables, const int32_t *tokens,
                                int usable_count, int token_count)
{
    prefix self = {cache, tables, tokens, usable_count / cache->layout.block_size};
    if (!name_blocks(&self))
        return RESTORE_DONE;
    self.block_count = kv_cache_find_prefix(cache, tables, tokens, self.block_count, is_elsewhere, &self);
    if (self.block_count == 0)
        return RESTORE_DONE;
    bool fits = hold_found(&self, token_count);
    bool complete = true;
    /* All that is ready goes first, since a fetch may take its room. */
    for (int group = 0; fits && group < cache->layout.group_count; group++)
        load_ready(&self, group);
    for (int group = 0; fits && group < cache->layout.group_count; group++)
        complete &= fetch_distant(&self, group);
    for (int group = 0; group < cache->layout.group_count; group++)
        release_held(&self, group);
    return !fits ? RESTORE_LACKS_ROOM : complete ? RESTORE_DONE : RESTORE_FETCHING;
}

/* The sequence's own block, or one that it has let go of. Of those, a block that another sequence holds may
 * belong to the step that is being planned, whereas a snapshot is indexed only after its step. */
static int32_t written_block(const prefix *self, int group, int index)
{
    bool recurrent = self->cache->layout.groups[group].recurrent;
    if (!recurrent && index >= self->tables->first[group])
        return self->tables->blocks[group][index];
    const block_pool *pool = &self->cache->pools[group];
    int32_t block = block_pool_find(pool, self->tables->keys[index], self->tokens + index * pool->block_size);
    return block == NO_BLOCK || recurrent || pool->blocks[block].references == 0 ? block : NO_BLOCK;
}

void offload_save(kv_cache *cache, cache_tables *tables, const int32_t *tokens, int prompt_count)
{
    prefix self = {cache, tables, tokens, tables->indexed_count};
    if (!cache->offload.connector || !cache->offload.connector->save || !name_blocks(&self))
        return;
    kv_cache_release_states(cache, tables, tokens);
    cache_offload *offload = &cache->offload;
    int block_size = cache->layout.block_size;
    int known_count = MIN(prompt_count, self.block_count * block_size);
    int earliest_resumption = MAX(0, (known_count - REPLY_OPENING_TOKENS) / block_size - 1);
    for (int index = 0; index < self.block_count; index++) {
        for (int group = 0; group < offload->group_count; group++) {
            bool needed = index >= first_needed(cache, group, earliest_resumption);
            int32_t block = needed ? written_block(&self, group, index) : NO_BLOCK;
            if (block == NO_BLOCK)
                continue;
            named_block named = name_of(&self, group, index);
            save_outcome outcome = offload->connector->save(offload->connector, &named,
                                                            offload->locate(cache->context, group, block));
            if (outcome == SAVE_REFUSED)
                return;
            offload->saved_count += outcome == SAVE_QUEUED;
        }
    }
}
