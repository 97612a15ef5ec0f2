/* An open-addressed table whose slots count as empty unless they carry its present generation. */
#include "engine/decode/grammar/pair_table.h"

#include <stdbool.h>
#include <stdlib.h>

enum {
    FIRST_CAPACITY = 256
};

struct pair_slot {
    uint64_t key;
    uint64_t stamp; /* the generation, plus one */
    int32_t number;
};

static pair_slot *find_slot(const pair_table *self, uint64_t key)
{
    for (size_t index = (size_t)((key * 0x9E3779B97F4A7C15ULL) >> 40);; index++) {
        pair_slot *slot = &self->slots[index & (self->capacity - 1)];
        if (slot->stamp != self->generation + 1 || slot->key == key)
            return slot;
    }
}

static bool grow(pair_table *self)
{
    pair_table grown = *self;
    grown.capacity = self->capacity > 0 ? 2 * self->capacity : FIRST_CAPACITY;
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < self->capacity; i++)
        if (self->slots[i].stamp == self->generation + 1)
            *find_slot(&grown, self->slots[i].key) = self->slots[i];
    free(self->slots);
    *self = grown;
    return true;
}

int32_t *pair_table_entry(pair_table *self, int32_t first, int32_t second)
{
    if (2 * self->count >= self->capacity && !grow(self))
        return NULL;
    uint64_t key = (uint64_t)(uint32_t)first << 32 | (uint32_t)second;
    pair_slot *slot = find_slot(self, key);
    if (slot->stamp != self->generation + 1) {
        *slot = (pair_slot){key, self->generation + 1, PAIR_ABSENT};
        self->count++;
    }
    return &slot->number;
}

void pair_table_clear(pair_table *self)
{
    self->generation++;
    self->count = 0;
}

void pair_table_free(pair_table *self)
{
    free(self->slots);
}
