/* Walks JSON text without building a tree, for the megabytes of vocabulary in a tokenizer.json. The first
 * fault sets `failed`, after which every call does nothing, so a reader checks once, at the end. */
#ifndef STOKER_ENGINE_TEXT_JSON_CURSOR_H
#define STOKER_ENGINE_TEXT_JSON_CURSOR_H

#include "base/buffer.h"

/* The text must be followed, at `end` or later, by a NUL. */
typedef struct {
    const char *at;
    const char *end;
    bool failed;
} json_cursor;

/* The first byte of the next token, or NUL at the end. */
char json_cursor_peek(json_cursor *self);
void json_cursor_expect(json_cursor *self, char punctuation);
/* Inside an array or object: whether an item follows. Otherwise it moves past `closing`. */
bool json_cursor_next_item(json_cursor *self, char closing);
/* Appends the string, unescaped. */
void json_cursor_string(json_cursor *self, buffer *out);
double json_cursor_number(json_cursor *self);
/* Moves past a value of any kind, and returns a cursor over that value alone. */
json_cursor json_cursor_skip(json_cursor *self);

#endif
