/* Blocks in host memory. */
#include "engine/cache/tier/host_store.h"

#include <search.h>
#include <stdlib.h>

#include "base/array.h"

enum {
    ALIGNMENT = 256,
    MOST_LAPS = 3 /* the rest of this one, one to clear the marks of use, and one to replace */
};

void host_store_init(host_store *self, char *memory, size_t bytes)
{
    *self = (host_store){.end = memory + bytes / ALIGNMENT * ALIGNMENT, .start.data = memory};
    self->hand = &self->start;
}

static void remove_after(host_store *self, host_block *lower)
{
    host_block *block = lower->higher;
    host_store_drop(self, block);
    lower->higher = block->higher;
    free(block);
}

void host_store_free(host_store *self)
{
    while (self->start.higher)
        remove_after(self, &self->start);
}

bool host_store_could_hold(const host_store *self, size_t bytes)
{
    return bytes <= (size_t)(self->end - self->start.data);
}

host_block *host_store_find(const host_store *self, const digest *name)
{
    host_block **found = tfind(name, &self->index, digest_compare);
    return found ? *found : NULL;
}

static char *end_of(const host_block *block)
{
    return block->data + ROUND_UP(block->named.bytes, ALIGNMENT);
}

/* Moves the hand until there is room after it. */
static bool make_room(host_store *self, size_t bytes)
{
    for (int laps = 0; laps < MOST_LAPS;) {
        host_block *next = self->hand->higher;
        if (bytes <= (size_t)((next ? next->data : self->end) - end_of(self->hand)))
            return true;
        if (!next) {
            self->hand = &self->start;
            laps++;
        } else if (next->used || next->state != HOST_BLOCK_AT_REST || next->batch > self->settled_batch) {
            next->used = false;
            self->hand = next;
        } else {
            remove_after(self, self->hand);
        }
    }
    return false;
}

host_block *host_store_add(host_store *self, const named_block *named)
{
    bool has_room = host_store_could_hold(self, named->bytes) && make_room(self, named->bytes);
    host_block *block = has_room ? malloc(sizeof *block) : NULL;
    if (!block)
        return NULL;
    *block = (host_block){
        .named = *named, .data = end_of(self->hand), .higher = self->hand->higher, .listed = true};
    if (!tsearch(block, &self->index, digest_compare)) {
        free(block);
        return NULL;
    }
    self->hand->higher = block;
    self->hand = block;
    return block;
}

void host_store_drop(host_store *self, host_block *block)
{
    if (block->listed)
        tdelete(block, &self->index, digest_compare);
    block->listed = false;
    block->used = false;
}

void host_store_drop_all(host_store *self)
{
    for (host_block *block = self->start.higher; block; block = block->higher)
        host_store_drop(self, block);
}
