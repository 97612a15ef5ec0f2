/* Finds stop strings in a stream of text, holding back whatever may yet turn out to begin one. The result
 * does not depend on how the text is cut up. A matcher belongs to one thread at a time. */
#ifndef STOKER_ENGINE_TEXT_STOP_H
#define STOKER_ENGINE_TEXT_STOP_H

#include "base/buffer.h"
#include "base/error.h"

enum {
    STOP_NONE = -1
};

typedef struct stop_matcher stop_matcher;

/* Copies the strings, of which there may be none. An empty one is refused. With `include_stop`, the string
 * that matches is part of the output. */
stop_matcher *stop_matcher_create(const char *const *strings, size_t count, bool include_stop,
                                  stk_error *err);
void stop_matcher_free(stop_matcher *self);

/* Appends to `out` the text that is now safe to show; whole characters in give whole characters out. Returns
 * the index of the string that ends first (the longest, if several end together), or STOP_NONE. After a match
 * the rest of the text is dropped, and nothing more may be pushed. */
int stop_matcher_push(stop_matcher *self, const char *text, size_t length, buffer *out);
/* Appends the text that is held back, and starts afresh. */
void stop_matcher_flush(stop_matcher *self, buffer *out);

#endif
