/* Hands out consecutive, aligned pieces of one run of memory. With a NULL base it only counts. */
#ifndef STOKER_ENGINE_MODEL_ARENA_H
#define STOKER_ENGINE_MODEL_ARENA_H

#include <stdint.h>

#include "base/array.h"

enum {
    ARENA_ALIGNMENT = 256
};

typedef struct {
    char *base;
    size_t used_bytes;
} arena;

static inline void *arena_take(arena *self, size_t bytes)
{
    char *piece = self->base ? self->base + self->used_bytes : NULL;
    self->used_bytes += ROUND_UP(bytes, ARENA_ALIGNMENT);
    return piece;
}

static inline int32_t *arena_take_integers(arena *self, size_t count)
{
    return arena_take(self, count * sizeof(int32_t));
}

#endif
