/* Which tiles' features lie where in the model's store. It has a few hundred, so plain searches do. */
#include "engine/cache/encoder_cache.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

bool encoder_cache_init(encoder_cache *self, int row_limit, int step_token_limit)
{
    *self = (encoder_cache){.row_limit = row_limit,
                            .step_token_limit = step_token_limit,
                            .entries = calloc((size_t)row_limit + 1, sizeof *self->entries),
                            .queue = calloc((size_t)row_limit + 1, sizeof *self->queue)};
    return self->entries && self->queue;
}

void encoder_cache_free(encoder_cache *self)
{
    free(self->entries);
    free(self->queue);
}

static int rows_end(const encoded_tile *entry)
{
    return entry->first_row + entry->row_count;
}

void encoder_cache_forget(encoder_cache *self)
{
    int kept_count = 0;
    for (int i = 0; i < self->entry_count; i++) {
        if (self->entries[i].references > 0)
            self->entries[kept_count++] = self->entries[i];
    }
    self->entry_count = kept_count;
    self->row_count = kept_count > 0 ? rows_end(&self->entries[kept_count - 1]) : 0;
}

void encoder_cache_start_step(encoder_cache *self)
{
    self->queue_count = 0;
    self->queue_token_count = 0;
}

static encoded_tile *find(const encoder_cache *self, uint64_t key, int row_count)
{
    for (encoded_tile *entry = self->entries; entry < self->entries + self->entry_count; entry++) {
        if (entry->key == key && entry->row_count == row_count)
            return entry;
    }
    return NULL;
}

/* Rows that a tile could take, from the end of entry `first` - 1 on, by replacing the entries up to `end`. */
typedef struct {
    int first;
    int end;
    int first_row;
    uint64_t newest_release; /* of those entries: 0 if there are none, and UINT64_MAX if it cannot be had */
} place;

static place place_at(const encoder_cache *self, int index, int row_count)
{
    place found = {
        .first = index, .end = index, .first_row = index > 0 ? rows_end(&self->entries[index - 1]) : 0};
    int end_row = found.first_row + row_count;
    if (end_row > self->row_limit)
        found.newest_release = UINT64_MAX;
    for (; found.end < self->entry_count && self->entries[found.end].first_row < end_row; found.end++) {
        const encoded_tile *entry = &self->entries[found.end];
        found.newest_release =
            MAX(found.newest_release, entry->references > 0 ? UINT64_MAX : entry->released_at);
    }
    return found;
}

/* NULL if held tiles leave no room. */
static encoded_tile *insert(encoder_cache *self, uint64_t key, int row_count)
{
    place best = place_at(self, 0, row_count);
    for (int index = 1; best.newest_release > 0 && index <= self->entry_count; index++) {
        place other = place_at(self, index, row_count);
        if (other.newest_release < best.newest_release)
            best = other;
    }
    if (best.newest_release == UINT64_MAX)
        return NULL;
    encoded_tile *entry = &self->entries[best.first];
    memmove(entry + 1, &self->entries[best.end], (size_t)(self->entry_count - best.end) * sizeof *entry);
    self->entry_count += 1 - (best.end - best.first);
    *entry = (encoded_tile){.key = key, .first_row = best.first_row, .row_count = row_count};
    self->row_count = MAX(self->row_count, rows_end(entry));
    return entry;
}

static encoded_tile *find_or_queue(encoder_cache *self, const image_tile *tile, uint64_t key)
{
    encoded_tile *entry = find(self, key, tile->token_count);
    if (entry) {
        self->reused_count++;
        return entry;
    }
    if (self->queue_count > 0 && self->queue_token_count + tile->token_count > self->step_token_limit)
        return NULL;
    entry = insert(self, key, tile->token_count);
    if (!entry)
        return NULL;
    self->queue[self->queue_count++] = (encoder_item){.tile = tile, .first_row = entry->first_row};
    self->queue_token_count += tile->token_count;
    self->encoded_count++;
    return entry;
}

int encoder_cache_hold(encoder_cache *self, const tile_list *list, tile_hold *hold, int start, int end)
{
    if (hold->first == hold->end) {
        hold->first = tile_list_count_before(list, start);
        hold->end = hold->first;
    }
    for (; hold->end < list->count && list->spans[hold->end].start < end; hold->end++) {
        image_span *span = &list->spans[hold->end];
        encoded_tile *entry = find_or_queue(self, &list->tiles[hold->end], list->keys[hold->end]);
        if (!entry)
            return MAX(start, span->start);
        entry->references++;
        span->first_row = entry->first_row;
    }
    return end;
}

void encoder_cache_release(encoder_cache *self, const tile_list *list, tile_hold *hold, int position)
{
    for (; hold->first < hold->end && image_span_end(&list->spans[hold->first]) <= position; hold->first++) {
        encoded_tile *entry = find(self, list->keys[hold->first], list->spans[hold->first].token_count);
        assert(entry && entry->references > 0);
        entry->references--;
        entry->released_at = ++self->release_count;
    }
}
