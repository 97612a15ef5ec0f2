/* A growing run of bytes. Start from {0}. Running out of memory sets `failed` and makes later appends do
 * nothing, so a writer checks once, at the end. */
#ifndef STOKER_BASE_BUFFER_H
#define STOKER_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *data; /* NULL until something is reserved, then always followed by a NUL */
    size_t length;
    size_t capacity;
    bool failed;
} buffer;

/* Makes room for `extra` more bytes and the NUL. */
bool buffer_reserve(buffer *self, size_t extra);
void buffer_append(buffer *self, const void *bytes, size_t length);
void buffer_append_text(buffer *self, const char *text);
void buffer_append_byte(buffer *self, char byte);
void buffer_printf(buffer *self, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Keeps the first `length` bytes. */
void buffer_truncate(buffer *self, size_t length);
/* The contents as a string, never NULL. */
const char *buffer_text(const buffer *self);
/* Hands the string to the caller to free, and empties the buffer. NULL if an append failed. */
char *buffer_release(buffer *self);
void buffer_free(buffer *self);

#endif
