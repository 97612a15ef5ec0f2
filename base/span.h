/* A range of bytes in a text. */
#ifndef STOKER_BASE_SPAN_H
#define STOKER_BASE_SPAN_H

#include <stddef.h>

typedef struct {
    size_t start;
    size_t end; /* one past the last byte */
} text_span;

#endif
