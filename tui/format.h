/* Numbers and foreign text, made fit for a person to read. */
#ifndef STOKER_TUI_FORMAT_H
#define STOKER_TUI_FORMAT_H

#include <stdint.h>

#include "base/buffer.h"

/* Returned by value, so that `format_bytes(n).text` can stand among a printf's arguments. */
typedef struct {
    char text[48];
} short_text;

short_text format_bytes(uint64_t bytes);                    /* 271 MB, 16.1 GB */
short_text format_count(int64_t count);                     /* 32,768 */
short_text format_counted(int64_t count, const char *noun); /* 1 token, 2 tokens */
short_text format_amount(double amount);                    /* 7.5, 812, 9.1k, 135M, 8.0B */
short_text format_duration(double seconds);                 /* 3.9 ms, 2.1 s, 4m 05s */
short_text format_age(int64_t time);                        /* 5 min ago, from seconds since 1970 */

/* What to show for a character: itself, or a visible stand-in if a terminal would act on it. */
uint32_t harmless_character(uint32_t code_point);
/* Appends text with stand-ins for such characters and for bad UTF-8. Newlines and tabs stay. */
void append_harmless(buffer *out, const char *text, size_t length);

#endif
