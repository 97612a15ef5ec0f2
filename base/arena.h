/* Many small allocations that are freed together. Start from {0} and a limit. One thread at a time. */
#ifndef STOKER_BASE_ARENA_H
#define STOKER_BASE_ARENA_H

#include <stdbool.h>
#include <stddef.h>

typedef struct arena_chunk arena_chunk;

typedef struct {
    size_t limit_bytes;
    size_t total_bytes;
    arena_chunk *chunks;
    char *next;
    size_t room_bytes;
    bool was_starved; /* a failure was for want of memory, and not for the limit */
} arena;

/* Zeroed and aligned for any type. NULL past the limit, or when memory runs out. */
void *arena_allocate(arena *self, size_t count, size_t item_bytes);
void arena_free(arena *self);

#endif
