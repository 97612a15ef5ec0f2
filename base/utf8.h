/* Reading and writing UTF-8. */
#ifndef STOKER_BASE_UTF8_H
#define STOKER_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    UTF8_MAX_BYTES = 4,
    UTF8_REPLACEMENT = 0xFFFD
};

/* Reads one character from `length` > 0 bytes. Returns its size, or 0 if the bytes are not valid. */
size_t utf8_decode(const char *text, size_t length, uint32_t *code_point);
/* Returns the bytes written. */
size_t utf8_encode(uint32_t code_point, char out[UTF8_MAX_BYTES]);
/* The length of the longest prefix that is whole, valid characters. */
size_t utf8_valid_prefix(const char *text, size_t length);
/* NULL is valid. */
bool utf8_is_valid(const char *text);

#endif
