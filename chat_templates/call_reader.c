/* Following a format's patterns through a run of tool calls. */
#include "chat_templates/call_reader.h"

#include <ctype.h>
#include <string.h>

enum {
    MAX_NAME_BYTES = 256
};

static bool is_name_byte(char byte, bool is_key)
{
    if (is_key)
        return byte != '\0' && !strchr("<>\n", byte);
    return isalnum((unsigned char)byte) || (unsigned char)byte >= 0x80 || byte == '_' || byte == '-' ||
           byte == '.' || byte == '/';
}

scan_result call_read_name(call_reader *self, text_span *name)
{
    reply_stream *stream = self->stream;
    size_t start = stream_skip_spaces(stream, stream->at);
    size_t end = start;
    while (end - start <= MAX_NAME_BYTES &&
           is_name_byte(stream->text.data[end], self->call.parameter != NULL))
        end++;
    if (end - start > MAX_NAME_BYTES)
        return SCAN_FAILED;
    if (end == stream->text.length)
        return stream_starved(stream);
    *name = (text_span){start, end};
    stream->at = end;
    return end > start ? SCAN_MATCHED : SCAN_FAILED;
}

bool call_announce(call_reader *self, const char *name, size_t length)
{
    self->call.properties = json_object_getn(self->tools, name, length);
    if (length == 0 || (!self->marker && !self->call.properties))
        return false;
    stream_emit(self->stream, REPLY_TOOL_NAME, name, length);
    self->call.is_announced = true;
    return true;
}

static scan_result read_slot(call_reader *self, pattern_slot slot)
{
    text_span id;
    switch (slot) {
    case SLOT_NAME:
        return call_read_name(self, &self->call.name);
    case SLOT_ID:
        return call_read_name(self, &id);
    case SLOT_JSON_ARGUMENTS:
        return call_read_json_arguments(self);
    case SLOT_JSON_CALL:
        return call_read_json_call(self);
    case SLOT_PYTHON_ARGUMENTS:
        return call_read_python_arguments(self);
    default:
        return call_read_parameters(self);
    }
}

static scan_result follow_pattern(call_reader *self)
{
    for (call_state *call = &self->call;; call->pattern++) {
        scan_result result = stream_take_literal(self->stream, &call->pattern);
        if (result != SCAN_MATCHED || *call->pattern == '\0')
            return result;
        result = read_slot(self, (pattern_slot)*call->pattern);
        if (result != SCAN_MATCHED)
            return result;
    }
}

/* Completes the arguments, as far as we were the ones who opened them. A call that was cut off in the middle
 * of a value is left unfinished, so that nobody takes it for whole. */
static void end_call(call_reader *self)
{
    const call_state *call = &self->call;
    const char *ending = !call->has_arguments ? "{}" : call->has_open_object && !call->parameter ? "}" : "";
    if (call->is_announced)
        stream_emit(self->stream, REPLY_TOOL_ARGUMENTS, ending, strlen(ending));
}

static void begin_call(call_reader *self)
{
    self->phase = CALLS_IN_CALL;
    self->call = (call_state){.pattern = self->format->call};
}

void call_reader_start(call_reader *self, const char *marker)
{
    self->phase = CALLS_OPENING;
    self->marker = marker;
    self->fallback = self->stream->at;
    if (marker && marker != self->format->marker)
        self->stream->at += strlen(marker);
}

/* Leaves the phase at CALLS_BETWEEN if the closing matched. */
static scan_result read_between(call_reader *self)
{
    const char *closing = self->format->closing;
    scan_result result = *closing ? stream_take_literal(self->stream, &closing) : SCAN_FAILED;
    if (result != SCAN_FAILED)
        return result;
    const char *separator = self->format->separator;
    if (stream_take_literal(self->stream, &separator) == SCAN_WAITING)
        return SCAN_WAITING;
    begin_call(self);
    return SCAN_MATCHED;
}

scan_result call_reader_run(call_reader *self)
{
    reply_stream *stream = self->stream;
    scan_result result = SCAN_MATCHED;
    if (self->phase == CALLS_OPENING) {
        const char *opening =
            self->format->opening + (self->marker != self->format->marker ? strlen(self->format->marker) : 0);
        result = stream_take_literal(stream, &opening);
        if (result == SCAN_MATCHED)
            begin_call(self);
    }
    while (result == SCAN_MATCHED) {
        if (self->phase == CALLS_BETWEEN) {
            result = read_between(self);
            if (self->phase == CALLS_BETWEEN)
                return result;
        }
        result = follow_pattern(self);
        if (result == SCAN_WAITING)
            return result;
        end_call(self);
        if (self->call.is_announced)
            self->fallback = stream->at;
        self->phase = CALLS_BETWEEN;
    }
    if (result == SCAN_FAILED)
        stream->at = self->fallback;
    return result;
}
