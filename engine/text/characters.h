/* Characters as tokenizers see them: their classes, and the alphabet in which byte-level vocabularies spell
 * bytes. The texts here are known to be valid UTF-8. */
#ifndef STOKER_ENGINE_TEXT_CHARACTERS_H
#define STOKER_ENGINE_TEXT_CHARACTERS_H

#include "base/buffer.h"
#include "base/utf8.h"

/* U+2581, SentencePiece's visible space. */
#define SPACE_MARK "\xE2\x96\x81"

static inline size_t character_size(char first_byte)
{
    uint8_t byte = (uint8_t)first_byte;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/* Reads the character at `*at` and moves past it. */
static inline uint32_t character_next(const char *text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text + *at;
    size_t size = character_size(text[*at]);
    *at += size;
    if (size == 1)
        return bytes[0];
    uint32_t code_point = bytes[0] & (0x7FU >> size);
    for (size_t i = 1; i < size; i++)
        code_point = code_point << 6 | (bytes[i] & 0x3FU);
    return code_point;
}

/* Moves back to the character that ends at `*at`, and reads it. */
static inline uint32_t character_previous(const char *text, size_t *at)
{
    do
        --*at;
    while (((uint8_t)text[*at] & 0xC0) == 0x80);
    size_t start = *at;
    return character_next(text, &start);
}

void character_append(buffer *out, uint32_t code_point);

bool character_is_whitespace(uint32_t code_point);
bool character_is_number(uint32_t code_point);
/* Unicode's punctuation and ASCII's, which includes its symbols. */
bool character_is_punctuation(uint32_t code_point);
bool character_is_word(uint32_t code_point);

/* Appends any bytes, each as its character of the byte-level alphabet. */
void byte_level_spell(const char *bytes, size_t length, buffer *out);
/* The reverse. Appends nothing and returns false if a character is not of that alphabet. */
bool byte_level_read(const char *spelling, size_t length, buffer *out);

#endif
