/* A hash table from pairs of numbers to numbers, which can be emptied at no cost. Start from {0}. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_PAIR_TABLE_H
#define STOKER_ENGINE_DECODE_GRAMMAR_PAIR_TABLE_H

#include <stddef.h>
#include <stdint.h>

enum {
    PAIR_ABSENT = -1
};

typedef struct pair_slot pair_slot;

typedef struct {
    pair_slot *slots;
    size_t capacity;
    size_t count;
    uint64_t generation;
} pair_table;

/* The pair's number, which is PAIR_ABSENT if the pair is new. Valid until the next call. NULL without memory.
 */
int32_t *pair_table_entry(pair_table *self, int32_t first, int32_t second);
void pair_table_clear(pair_table *self);
void pair_table_free(pair_table *self);

#endif
