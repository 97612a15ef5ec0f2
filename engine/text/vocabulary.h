/* A tokenizer's tokens, by id and by spelling. Start from {0}. Once filled, any thread may read it. */
#ifndef STOKER_ENGINE_TEXT_VOCABULARY_H
#define STOKER_ENGINE_TEXT_VOCABULARY_H

#include <string.h>

#include "base/buffer.h"
#include "engine/text/tokenizer.h"

enum {
    VOCABULARY_MAX_SIZE = 1 << 24
};

typedef struct {
    uint32_t offset; /* into `spellings` */
    uint32_t length;
    bool is_added;
    bool is_special;
} vocabulary_entry;

/* Holds the first bytes of the spelling, so that most look-ups touch nothing else. */
typedef struct {
    uint64_t head;
    uint32_t length; /* 0 in an empty slot */
    int32_t id;
} vocabulary_slot;

typedef struct {
    buffer spellings;
    vocabulary_entry *entries;
    size_t entry_capacity;
    int32_t size;
    size_t longest_length;
    vocabulary_slot *slots;
    size_t slot_mask;
} vocabulary;

/* Gives the id this spelling. It can be found by spelling only after vocabulary_index. */
bool vocabulary_set(vocabulary *self, double id, const char *spelling, size_t length, stk_error *err);
/* Makes the tokens that were set so far findable. Call it once. */
bool vocabulary_index(vocabulary *self, stk_error *err);
void vocabulary_free(vocabulary *self);

int32_t vocabulary_find(const vocabulary *self, const char *spelling, size_t length);
/* The same, but never a special token: a model must not assemble one from ordinary text. */
int32_t vocabulary_find_plain(const vocabulary *self, const char *spelling, size_t length);

static inline const char *vocabulary_spelling(const vocabulary *self, int32_t id, size_t *length)
{
    *length = self->entries[id].length;
    return self->spellings.data + self->entries[id].offset;
}

/* Up to the first eight bytes, as a number that tells apart texts of one length. */
static inline uint64_t spelling_head(const char *text, size_t length)
{
    uint64_t head = 0;
    if (length >= sizeof head) {
        memcpy(&head, text, sizeof head);
    } else if (length >= sizeof(uint32_t)) {
        uint32_t halves[2];
        memcpy(&halves[0], text, sizeof(uint32_t));
        memcpy(&halves[1], text + length - sizeof(uint32_t), sizeof(uint32_t));
        head = halves[0] | (uint64_t)halves[1] << 32;
    } else if (length > 0) {
        const uint8_t *bytes = (const uint8_t *)text;
        head = bytes[0] | (uint64_t)bytes[length / 2] << 8 | (uint64_t)bytes[length - 1] << 16;
    }
    return head;
}

static inline uint64_t spelling_hash(const char *text, size_t length)
{
    uint64_t hash = length;
    for (size_t at = 0; at < length; at += sizeof hash) {
        hash = (hash ^ spelling_head(text + at, length - at)) * 0x9E3779B97F4A7C15ULL;
        hash ^= hash >> 32;
    }
    return (hash * 0xBF58476D1CE4E5B9ULL) >> 32;
}

#endif
