/* The text of a reply so far, a place in it, and the deltas that come of it: what the parts of the reply
 * parser share. Each part decides only on text that has arrived, or waits, so no cut can change the result.
 */
#ifndef STOKER_CHAT_TEMPLATES_REPLY_STREAM_H
#define STOKER_CHAT_TEMPLATES_REPLY_STREAM_H

#include "base/buffer.h"
#include "chat_templates/reply_parser.h"

typedef enum {
    SCAN_MATCHED,
    SCAN_WAITING, /* only more text can tell */
    SCAN_FAILED,
} scan_result;

typedef struct {
    buffer text;
    size_t at;
    bool has_ended;
    int call_count;
    reply_sink *sink;
    void *context;
} reply_stream;

/* Sends a delta, unless it is empty. A name begins a new call. */
void stream_emit(reply_stream *self, reply_delta_kind kind, const char *text, size_t length);
/* Sends the text from the current place to `end`, and moves there. */
void stream_pass(reply_stream *self, reply_delta_kind kind, size_t end);
/* The result for a reader that has run out of text. */
scan_result stream_starved(const reply_stream *self);
/* The first place from `at` on that holds no white space. */
size_t stream_skip_spaces(const reply_stream *self, size_t at);
/* Whether the marker stands at `at`, exactly. */
scan_result stream_has(const reply_stream *self, size_t at, const char *marker, size_t length);
/* Matches a pattern up to its next slot, with any white space, and if it does moves both past that. */
scan_result stream_take_literal(reply_stream *self, const char **pattern);
/* The first place from the current one where one of the markers stands or may yet stand, or the end. `found`
 * gets the index of one that does stand there, or -1. NULL markers are skipped. */
size_t stream_find(const reply_stream *self, const char *const *markers, size_t count, int *found);

#endif
