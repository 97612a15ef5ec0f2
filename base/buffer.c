/* A growing run of bytes. */
#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

bool buffer_reserve(buffer *self, size_t extra)
{
    if (self->failed || extra >= SIZE_MAX - self->length ||
        !ARRAY_RESERVE(self->data, self->capacity, self->length + extra + 1)) {
        self->failed = true;
        return false;
    }
    self->data[self->length] = '\0';
    return true;
}

void buffer_append(buffer *self, const void *bytes, size_t length)
{
    if (length == 0 || !buffer_reserve(self, length))
        return;
    memcpy(self->data + self->length, bytes, length);
    self->length += length;
    self->data[self->length] = '\0';
}

void buffer_append_text(buffer *self, const char *text)
{
    buffer_append(self, text, strlen(text));
}

void buffer_append_byte(buffer *self, char byte)
{
    buffer_append(self, &byte, 1);
}

void buffer_printf(buffer *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        self->failed = true;
    if (length <= 0 || !buffer_reserve(self, (size_t)length))
        return;
    va_start(arguments, format);
    vsnprintf(self->data + self->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    self->length += (size_t)length;
}

void buffer_truncate(buffer *self, size_t length)
{
    if (length >= self->length)
        return;
    self->length = length;
    self->data[length] = '\0';
}

const char *buffer_text(const buffer *self)
{
    return self->data ? self->data : "";
}

char *buffer_release(buffer *self)
{
    char *text = NULL;
    if (buffer_reserve(self, 0)) {
        text = self->data;
        self->data = NULL;
    }
    buffer_free(self);
    return text;
}

void buffer_free(buffer *self)
{
    free(self->data);
    *self = (buffer){0};
}
