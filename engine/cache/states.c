/* The part of kv_cache.h that is for a recurrent group: snapshots, and the states behind drafted tokens. */
#include <string.h>

#include "base/array.h"
#include "engine/cache/kv_cache.h"

static void release_state(block_pool *pool, int32_t *state)
{
    if (*state != NO_BLOCK)
        block_pool_release(pool, *state);
    *state = NO_BLOCK;
}

/* Once the step that read the origin and wrote the snapshot has been queued. */
static void settle_states(kv_cache *self, int group, cache_tables *tables, const int32_t *tokens)
{
    held_states *states = &tables->states;
    if (states->snapshot != NO_BLOCK)
        block_pool_index(&self->pools[group], states->snapshot,
                         kv_cache_key(self, tables, tokens, states->snapshot_index),
                         tokens + states->snapshot_index * self->layout.block_size);
    release_state(&self->pools[group], &states->origin);
    release_state(&self->pools[group], &states->snapshot);
}

/* Makes a held state findable as the one after `position` tokens of a reply. */
static void add_to_trail(kv_cache *self, cache_tables *tables, const int32_t *tokens, int32_t state,
                         int position)
{
    block_pool *pool = &self->pools[kv_cache_recurrent_group(self)];
    held_states *states = &tables->states;
    int index = position / self->layout.block_size - 1;
    uint64_t key = kv_cache_key(self, tables, tokens, index);
    block_pool_index(pool, state, key, tokens + index * self->layout.block_size);
    if (states->trail_count == TRAIL_SNAPSHOTS) {
        states->trail_count--;
        block_pool_drop(pool, states->trail[states->trail_count].state,
                        states->trail[states->trail_count].key);
    }
    memmove(states->trail + 1, states->trail, (size_t)states->trail_count++ * sizeof *states->trail);
    states->trail[0].state = state;
    states->trail[0].key = key;
}

static bool ends_block(const kv_cache *self, const cache_tables *tables, int position)
{
    return tables->shares && position > 0 && position % self->layout.block_size == 0;
}

/* Nothing is copied: a reply that has reached a block's end leaves its state there, and goes on in another.
 */
static void leave_own_state(kv_cache *self, int group, cache_tables *tables, const int32_t *tokens,
                            cache_span span)
{
    held_states *states = &tables->states;
    bool decodes = span.start == span.known_end || span.start + 1 == span.known_end;
    if (!decodes || !ends_block(self, tables, span.start) ||
        !kv_cache_make_available(self, group, 1 + span.draft_count))
        return;
    states->origin = states->own;
    states->own = block_pool_take(&self->pools[group]);
    add_to_trail(self, tables, tokens, states->origin, span.start);
}

int kv_cache_draft_room(kv_cache *self, int draft_count)
{
    int group = kv_cache_recurrent_group(self);
    if (group == NO_INDEX || draft_count == 0 || kv_cache_make_available(self, group, draft_count))
        return draft_count;
    return block_pool_available(&self->pools[group]);
}

static void release_draft_states(block_pool *pool, held_states *states)
{
    while (states->draft_count > 0)
        block_pool_release(pool, states->saves[--states->draft_count].state);
}

void kv_cache_accept_draft(kv_cache *self, cache_tables *tables, const int32_t *tokens, int accepted_count)
{
    held_states *states = &tables->states;
    if (states->draft_count == 0)
        return;
    int start = states->own_position - states->draft_count - 1;
    for (int i = 0; i < accepted_count; i++) {
        if (ends_block(self, tables, start + 1 + i))
            add_to_trail(self, tables, tokens, states->saves[i].state, start + 1 + i);
    }
    int32_t kept = states->saves[accepted_count].state;
    states->saves[accepted_count].state = states->own;
    states->own = kept;
    states->own_position = start + 1 + accepted_count;
    release_draft_states(&self->pools[kv_cache_recurrent_group(self)], states);
}

/* A snapshot goes at the span's last block end short of the last known token, which a repeat of the prompt
 * must compute. */
void kv_cache_plan_states(kv_cache *self, cache_tables *tables, const int32_t *tokens, cache_span span,
                          step_sequence *input)
{
    int group = kv_cache_recurrent_group(self);
    if (group == NO_INDEX)
        return;
    held_states *states = &tables->states;
    if (states->own_position > 0) {
        settle_states(self, group, tables, tokens);
        leave_own_state(self, group, tables, tokens, span);
    }
    states->own_position = span.end;
    input->initial_state = states->origin != NO_BLOCK ? states->origin : states->own;
    input->saves = states->saves;
    input->save_count = 0;
    int block_count = MIN(span.end, span.known_end - 1) / self->layout.block_size;
    int position = block_count * self->layout.block_size;
    /* A token saves to one state, and the last one's is the sequence's own. */
    if (position == span.end) {
        block_count--;
        position -= self->layout.block_size;
    }
    if (tables->shares && position > span.start && kv_cache_make_available(self, group, 1)) {
        states->snapshot = block_pool_take(&self->pools[group]);
        states->snapshot_index = block_count - 1;
        states->saves[input->save_count++] = (state_save){position - span.start, states->snapshot};
    }
    for (; states->draft_count < span.draft_count; states->draft_count++)
        states->saves[input->save_count++] =
            (state_save){states->draft_count + 1, block_pool_take(&self->pools[group])};
    states->saves[input->save_count++] = (state_save){span.end - span.start, states->own};
}

void kv_cache_release_states(kv_cache *self, cache_tables *tables, const int32_t *tokens)
{
    int recurrent = kv_cache_recurrent_group(self);
    if (recurrent == NO_INDEX)
        return;
    settle_states(self, recurrent, tables, tokens);
    held_states *states = &tables->states;
    int position = states->own_position;
    if (states->draft_count == 0 && ends_block(self, tables, position) &&
        position <= tables->indexed_count * self->layout.block_size)
        add_to_trail(self, tables, tokens, states->own, position);
    release_draft_states(&self->pools[recurrent], states);
    release_state(&self->pools[recurrent], &states->own);
    *states = NO_STATES;
}
