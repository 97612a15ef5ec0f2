/* Bump allocation from a list of chunks. */
#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

#include "base/array.h"

enum {
    CHUNK_BYTES = 32 << 10,
#ifdef __SANITIZE_ADDRESS__
    MAX_SHARED_BYTES = 0, /* a chunk for each allocation lets the sanitizer see its edges */
#else
    MAX_SHARED_BYTES = CHUNK_BYTES / 4,
#endif
};

struct arena_chunk {
    arena_chunk *next;
    max_align_t bytes[];
};

void *arena_allocate(arena *self, size_t count, size_t item_bytes)
{
    if (item_bytes > 0 && count > self->limit_bytes / item_bytes)
        return NULL;
    size_t bytes = MAX(count * item_bytes, 1);
    size_t padded = ROUND_UP(bytes, alignof(max_align_t));
    if (self->total_bytes + padded > self->limit_bytes)
        return NULL;
    self->total_bytes += padded;
    if (padded > self->room_bytes) {
        bool is_shared = bytes <= MAX_SHARED_BYTES;
        arena_chunk *chunk = calloc(1, sizeof *chunk + (is_shared ? CHUNK_BYTES : bytes));
        self->was_starved = !chunk;
        if (!chunk)
            return NULL;
        chunk->next = self->chunks;
        self->chunks = chunk;
        if (!is_shared)
            return chunk->bytes;
        self->next = (char *)chunk->bytes;
        self->room_bytes = CHUNK_BYTES;
    }
    self->next += padded;
    self->room_bytes -= padded;
    return self->next - padded;
}

void arena_free(arena *self)
{
    while (self->chunks) {
        arena_chunk *chunk = self->chunks;
        self->chunks = chunk->next;
        free(chunk);
    }
    *self = (arena){.limit_bytes = self->limit_bytes};
}
