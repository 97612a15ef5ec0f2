/* Looking ahead in a reply that may not have arrived in full. */
#include "chat_templates/reply_stream.h"

#include <string.h>

#include "base/array.h"
#include "chat_templates/reply_syntax.h"

void stream_emit(reply_stream *self, reply_delta_kind kind, const char *text, size_t length)
{
    if (length == 0)
        return;
    self->call_count += kind == REPLY_TOOL_NAME;
    self->sink(self->context, &(reply_delta){kind, MAX(self->call_count - 1, 0), text, length});
}

void stream_pass(reply_stream *self, reply_delta_kind kind, size_t end)
{
    stream_emit(self, kind, buffer_text(&self->text) + self->at, end - self->at);
    self->at = end;
}

scan_result stream_starved(const reply_stream *self)
{
    return self->has_ended ? SCAN_FAILED : SCAN_WAITING;
}

size_t stream_skip_spaces(const reply_stream *self, size_t at)
{
    return at + strspn(buffer_text(&self->text) + at, " \t\r\n");
}

scan_result stream_has(const reply_stream *self, size_t at, const char *marker, size_t length)
{
    size_t available = MIN(length, self->text.length - at);
    if (memcmp(buffer_text(&self->text) + at, marker, available) != 0)
        return SCAN_FAILED;
    return available == length ? SCAN_MATCHED : stream_starved(self);
}

scan_result stream_take_literal(reply_stream *self, const char **pattern)
{
    const char *rest = *pattern;
    size_t at = self->at;
    for (;;) {
        rest += strspn(rest, " \n");
        /* White space may also come before a bracket, as in `<|tool_call|> [`. */
        size_t length = *rest == '[' || *rest == '<' ? 1 : 0;
        length += strcspn(rest + length, " \n[<" SLOT_BYTES);
        if (length == 0)
            break;
        at = stream_skip_spaces(self, at);
        scan_result result = stream_has(self, at, rest, length);
        if (result != SCAN_MATCHED)
            return result;
        at += length;
        rest += length;
    }
    self->at = at;
    *pattern = rest;
    return SCAN_MATCHED;
}

size_t stream_find(const reply_stream *self, const char *const *markers, size_t count, int *found)
{
    *found = -1;
    for (size_t at = self->at; at < self->text.length; at++) {
        bool may_stand = false;
        for (size_t i = 0; i < count; i++) {
            if (!markers[i] || markers[i][0] != self->text.data[at])
                continue;
            scan_result result = stream_has(self, at, markers[i], strlen(markers[i]));
            *found = result == SCAN_MATCHED ? (int)i : *found;
            may_stand |= result != SCAN_FAILED;
        }
        if (may_stand)
            return at;
    }
    return self->text.length;
}
