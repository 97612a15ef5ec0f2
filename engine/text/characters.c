/* Character classes and the byte-level alphabet. */
#include "engine/text/characters.h"

#include <utf8proc.h>

/* Printable Latin-1 bytes stand for themselves. The others take the characters from U+0100 on, in order. */
enum {
    FIRST_STAND_IN = 0x100,
    DELETE_STAND_IN = FIRST_STAND_IN + ' ' + 1,
    SOFT_HYPHEN_STAND_IN = DELETE_STAND_IN + (0xA0 - 0x7F) + 1,
    SOFT_HYPHEN = 0xAD,
};

void character_append(buffer *out, uint32_t code_point)
{
    char bytes[UTF8_MAX_BYTES];
    buffer_append(out, bytes, utf8_encode(code_point, bytes));
}

static bool category_between(uint32_t code_point, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    return category >= first && category <= last;
}

bool character_is_whitespace(uint32_t code_point)
{
    if (code_point < 0x80)
        return code_point == ' ' || (code_point >= '\t' && code_point <= '\r');
    return code_point == 0x85 || category_between(code_point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool character_is_number(uint32_t code_point)
{
    if (code_point < 0x80)
        return code_point >= '0' && code_point <= '9';
    return category_between(code_point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

static bool is_ascii_alphanumeric(uint32_t code_point)
{
    return (code_point | 0x20) - 'a' < 26 || code_point - '0' < 10;
}

bool character_is_punctuation(uint32_t code_point)
{
    if (code_point < 0x80)
        return code_point > ' ' && code_point < 0x7F && !is_ascii_alphanumeric(code_point);
    return category_between(code_point, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool character_is_word(uint32_t code_point)
{
    if (code_point < 0x80)
        return code_point == '_' || is_ascii_alphanumeric(code_point);
    bool is_joiner = code_point == 0x200C || code_point == 0x200D;
    bool is_circled_letter = code_point >= 0x24B6 && code_point <= 0x24E9;
    return is_joiner || is_circled_letter ||
           category_between(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           category_between(code_point, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC);
}

static uint32_t character_of_byte(uint8_t byte)
{
    if (byte <= ' ')
        return FIRST_STAND_IN + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return DELETE_STAND_IN + byte - 0x7F;
    return byte == SOFT_HYPHEN ? SOFT_HYPHEN_STAND_IN : byte;
}

void byte_level_spell(const char *bytes, size_t length, buffer *out)
{
    if (out->capacity <= out->length + 2 * length && !buffer_reserve(out, 2 * length))
        return;
    char *write = out->data + out->length;
    for (size_t i = 0; i < length; i++) {
        uint32_t code_point = character_of_byte((uint8_t)bytes[i]);
        if (code_point < 0x80) {
            *write++ = (char)code_point;
        } else {
            *write++ = (char)(0xC0 | code_point >> 6);
            *write++ = (char)(0x80 | (code_point & 0x3F));
        }
    }
    *write = '\0';
    out->length = (size_t)(write - out->data);
}

bool byte_level_read(const char *spelling, size_t length, buffer *out)
{
    if (!buffer_reserve(out, length))
        return false;
    char *write = out->data + out->length;
    for (size_t at = 0; at < length;) {
        uint32_t code_point = character_next(spelling, &at);
        uint8_t byte = code_point == SOFT_HYPHEN_STAND_IN ? SOFT_HYPHEN
                       : code_point >= DELETE_STAND_IN    ? (uint8_t)(code_point - DELETE_STAND_IN + 0x7F)
                                                          : (uint8_t)code_point;
        if (character_of_byte(byte) != code_point) {
            out->data[out->length] = '\0';
            return false;
        }
        *write++ = (char)byte;
    }
    *write = '\0';
    out->length = (size_t)(write - out->data);
    return true;
}
