/* A tokenizer's tokens, in an array by id and an open-addressed table by spelling. */
#include "engine/text/vocabulary.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/utf8.h"

enum {
    PREFETCH_DISTANCE = 8
};

bool vocabulary_set(vocabulary *self, double id, const char *spelling, size_t length, stk_error *err)
{
    if (!(id >= 0 && id < VOCABULARY_MAX_SIZE) || id != (int32_t)id)
        return FAIL(err, STK_INVALID, "the token id %g is not a whole number below %d", id,
                    VOCABULARY_MAX_SIZE);
    int32_t index = (int32_t)id;
    if (utf8_valid_prefix(spelling, length) != length)
        return FAIL(err, STK_INVALID, "token %d is not valid UTF-8", index);
    if (!ARRAY_RESERVE(self->entries, self->entry_capacity, (size_t)index + 1) ||
        !buffer_reserve(&self->spellings, length))
        return FAIL_NO_MEMORY(err);
    while (self->size <= index)
        self->entries[self->size++] = (vocabulary_entry){0};
    self->entries[index] =
        (vocabulary_entry){.offset = (uint32_t)self->spellings.length, .length = (uint32_t)length};
    buffer_append(&self->spellings, spelling, length);
    self->longest_length = MAX(self->longest_length, length);
    return true;
}

/* The slot that holds the spelling, or the empty one where it belongs. */
static vocabulary_slot *find_slot(const vocabulary *self, const char *spelling, size_t length)
{
    uint64_t head = spelling_head(spelling, length);
    for (size_t index = spelling_hash(spelling, length);; index++) {
        vocabulary_slot *slot = &self->slots[index & self->slot_mask];
        if (slot->length == 0)
            return slot;
        if (slot->head != head || slot->length != length)
            continue;
        if (length <= sizeof head)
            return slot;
        const vocabulary_entry *entry = &self->entries[slot->id];
        if (entry->length == length && memcmp(self->spellings.data + entry->offset, spelling, length) == 0)
            return slot;
    }
}

bool vocabulary_index(vocabulary *self, stk_error *err)
{
    if (self->size == 0)
        return FAIL(err, STK_INVALID, "the vocabulary is empty");
    size_t slot_count = 2;
    while (slot_count < (size_t)self->size * 3 / 2 + 1)
        slot_count *= 2;
    self->slots = calloc(slot_count, sizeof *self->slots);
    if (!self->slots)
        return FAIL_NO_MEMORY(err);
    self->slot_mask = slot_count - 1;
    for (int32_t id = 0; id < self->size; id++) {
        size_t length;
        const char *spelling =
            vocabulary_spelling(self, MIN(id + PREFETCH_DISTANCE, self->size - 1), &length);
        __builtin_prefetch(&self->slots[spelling_hash(spelling, length) & self->slot_mask]);
        spelling = vocabulary_spelling(self, id, &length);
        if (length > 0)
            *find_slot(self, spelling, length) =
                (vocabulary_slot){spelling_head(spelling, length), (uint32_t)length, id};
    }
    return true;
}

void vocabulary_free(vocabulary *self)
{
    buffer_free(&self->spellings);
    free(self->entries);
    free(self->slots);
}

int32_t vocabulary_find(const vocabulary *self, const char *spelling, size_t length)
{
    if (length > self->longest_length)
        return NO_TOKEN;
    const vocabulary_slot *slot = find_slot(self, spelling, length);
    return slot->length > 0 ? slot->id : NO_TOKEN;
}

int32_t vocabulary_find_plain(const vocabulary *self, const char *spelling, size_t length)
{
    int32_t id = vocabulary_find(self, spelling, length);
    return id != NO_TOKEN && self->entries[id].is_special ? NO_TOKEN : id;
}
