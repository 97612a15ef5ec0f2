/* The ways in which a tool call's arguments are written, each turned into the pieces of a JSON object. */
#include <string.h>

#include "base/json.h"
#include "chat_templates/call_reader.h"
#include "chat_templates/literal.h"

enum {
    MAX_TAG_BYTES = 32
};

static const char *text_at(const call_reader *self, size_t at)
{
    return self->stream->text.data + at;
}

static void send(call_reader *self, const char *text, size_t length)
{
    self->call.has_arguments |= length > 0;
    stream_emit(self->stream, REPLY_TOOL_ARGUMENTS, text, length);
}

static void send_scratch(call_reader *self)
{
    send(self, buffer_text(&self->scratch), self->scratch.length);
    buffer_truncate(&self->scratch, 0);
}

static bool announce_name(call_reader *self)
{
    text_span name = self->call.name;
    return self->call.is_announced || call_announce(self, text_at(self, name.start), name.end - name.start);
}

/* Moves to the start of a value, which must begin with one of `first_bytes` unless that is NULL. */
static scan_result start_value(call_reader *self, const char *first_bytes)
{
    reply_stream *stream = self->stream;
    if (self->call.scan.has_started)
        return SCAN_MATCHED;
    size_t start = stream_skip_spaces(stream, stream->at);
    if (start == stream->text.length)
        return stream_starved(stream);
    char first = *text_at(self, start);
    if (first == '\0' || (first_bytes && !strchr(first_bytes, first)))
        return SCAN_FAILED;
    self->call.scan = (value_scan){.has_started = true, .start = start};
    stream->at = start;
    return SCAN_MATCHED;
}

/* Moves on through the value, minding only brackets and the `quotes`. */
static scan_result scan_value(call_reader *self, const char *quotes)
{
    reply_stream *stream = self->stream;
    value_scan *scan = &self->call.scan;
    while (stream->at < stream->text.length && scan->has_started) {
        char byte = *text_at(self, stream->at++);
        if (scan->quote) {
            scan->quote = byte == scan->quote && !scan->is_escaped ? '\0' : scan->quote;
            scan->is_escaped = byte == '\\' && !scan->is_escaped;
            scan->has_started = scan->quote || scan->depth > 0;
        } else if (byte != '\0' && strchr(quotes, byte)) {
            scan->quote = byte;
        } else if (byte == '{' || byte == '[' || byte == '(') {
            scan->depth++;
        } else if (byte == '}' || byte == ']' || byte == ')' || (byte == ',' && scan->depth == 0)) {
            stream->at -= scan->depth == 0; /* it ends a number or a word, and is no part of that */
            scan->depth -= scan->depth > 0;
            scan->has_started = scan->depth > 0;
        }
    }
    return scan->has_started ? stream_starved(stream) : SCAN_MATCHED;
}

static scan_result stream_value(call_reader *self)
{
    size_t from = self->stream->at;
    scan_result result = scan_value(self, "\"");
    send(self, text_at(self, from), self->stream->at - from);
    return result;
}

scan_result call_read_json_arguments(call_reader *self)
{
    scan_result result = start_value(self, "{");
    if (result != SCAN_MATCHED)
        return result;
    return announce_name(self) ? stream_value(self) : SCAN_FAILED;
}

scan_result call_read_python_arguments(call_reader *self)
{
    scan_result result = start_value(self, "(");
    if (result == SCAN_MATCHED)
        result = scan_value(self, "\"'");
    if (result != SCAN_MATCHED)
        return result;
    size_t start = self->call.scan.start;
    bool is_call =
        literal_arguments_to_json(text_at(self, start), self->stream->at - start, &self->scratch) &&
        announce_name(self);
    if (!is_call)
        buffer_truncate(&self->scratch, 0);
    send_scratch(self);
    return is_call ? SCAN_MATCHED : SCAN_FAILED;
}

static bool span_is(const call_reader *self, text_span span, const char *text)
{
    return span.end - span.start == strlen(text) &&
           memcmp(text_at(self, span.start), text, strlen(text)) == 0;
}

/* Some models write the object inside a string. */
static void send_whole_arguments(call_reader *self, text_span span)
{
    const char *text = text_at(self, span.start);
    json_t *quoted =
        span.end > span.start && *text == '"' ? json_parse(text, span.end - span.start, NULL) : NULL;
    if (quoted)
        send(self, json_string_value(quoted), json_string_length(quoted));
    else if (*text == '{')
        send(self, text, span.end - span.start);
    json_decref(quoted);
}

static scan_result read_member_value(call_reader *self)
{
    call_state *call = &self->call;
    scan_result result = start_value(self, NULL);
    if (result != SCAN_MATCHED)
        return result;
    bool is_arguments =
        span_is(self, call->key, "\"arguments\"") || span_is(self, call->key, "\"parameters\"");
    if (self->stream->at == call->scan.start)
        call->streams_member = is_arguments && call->is_announced && !call->has_arguments &&
                               *text_at(self, call->scan.start) == '{';
    if (call->streams_member)
        return stream_value(self);
    result = scan_value(self, "\"");
    if (result != SCAN_MATCHED)
        return result;
    text_span value = {call->scan.start, self->stream->at};
    if (is_arguments)
        call->early_arguments = value;
    if (!call->is_announced &&
        (span_is(self, call->key, "\"name\"") || span_is(self, call->key, "\"tool_name\""))) {
        json_t *name = json_parse(text_at(self, value.start), value.end - value.start, NULL);
        bool is_call =
            json_is_string(name) && call_announce(self, json_string_value(name), json_string_length(name));
        json_decref(name);
        if (!is_call)
            return SCAN_FAILED;
    }
    if (call->is_announced && !call->has_arguments)
        send_whole_arguments(self, call->early_arguments);
    return SCAN_MATCHED;
}

static scan_result take(call_reader *self, const char *literal)
{
    return stream_take_literal(self->stream, &literal);
}

scan_result call_read_json_call(call_reader *self)
{
    call_state *call = &self->call;
    for (;;) {
        scan_result result;
        switch (call->object_phase) {
        case OBJECT_START:
            result = take(self, "{");
            break;
        case OBJECT_NEXT:
            result = take(self, "}");
            if (result == SCAN_MATCHED)
                return call->is_announced ? SCAN_MATCHED : SCAN_FAILED;
            if (result == SCAN_FAILED)
                result = take(self, ",") == SCAN_WAITING ? SCAN_WAITING : SCAN_MATCHED;
            break;
        case OBJECT_KEY:
            result = start_value(self, "\"");
            if (result == SCAN_MATCHED)
                result = scan_value(self, "\"");
            call->key = (text_span){call->scan.start, self->stream->at};
            break;
        case OBJECT_COLON:
            result = take(self, ":");
            break;
        default:
            result = read_member_value(self);
        }
        if (result != SCAN_MATCHED)
            return result;
        call->object_phase = call->object_phase == OBJECT_VALUE ? OBJECT_NEXT : call->object_phase + 1;
    }
}

/* Whether the schema, or one of its alternatives, names the type. */
static bool names_type(const json_t *schema, const char *type)
{
    const json_t *own = json_is_string(schema) ? schema : json_object_get(schema, "type");
    if (json_is_string(own))
        return strcmp(json_string_value(own), type) == 0;
    const json_t *choices = own ? own : json_object_get(schema, "anyOf");
    choices = choices ? choices : json_object_get(schema, "oneOf");
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (names_type(json_array_get(choices, i), type))
            return true;
    return false;
}

static bool is_enum_member(const json_t *schema, const char *text, size_t length)
{
    const json_t *choices = json_object_get(schema, "enum");
    for (size_t i = 0; i < json_array_size(choices); i++) {
        const json_t *choice = json_array_get(choices, i);
        if (json_is_string(choice) && json_string_length(choice) == length &&
            memcmp(json_string_value(choice), text, length) == 0)
            return true;
    }
    return false;
}

/* A bare value is what it reads as, unless the schema allows a string and not that. */
static void send_bare_value(call_reader *self, const json_t *schema, const char *text, size_t length)
{
    if (!is_enum_member(schema, text, length) && literal_to_json(text, length, &self->scratch)) {
        char first = *buffer_text(&self->scratch);
        const char *type = first == '{'                   ? "object"
                           : first == '['                 ? "array"
                           : first == 'n'                 ? "null"
                           : first == 't' || first == 'f' ? "boolean"
                                                          : "number";
        bool is_named = first != '"' && (names_type(schema, type) ||
                                         (strcmp(type, "number") == 0 && names_type(schema, "integer")));
        if (is_named || !names_type(schema, "string")) {
            send_scratch(self);
            return;
        }
        buffer_truncate(&self->scratch, 0);
    }
    buffer_append_byte(&self->scratch, '"');
    json_append_escaped(&self->scratch, text, length);
    buffer_append_byte(&self->scratch, '"');
    send_scratch(self);
}

static scan_result start_bare_value(call_reader *self, bool is_string)
{
    reply_stream *stream = self->stream;
    call_state *call = &self->call;
    if (call->scan.has_started)
        return SCAN_MATCHED;
    if (stream->at == stream->text.length)
        return stream_starved(stream);
    stream->at += call->parameter[-1] == '\n' && *text_at(self, stream->at) == '\n';
    call->scan = (value_scan){.has_started = true, .start = stream->at};
    buffer_append_text(&self->scratch, call->has_open_object ? ", \"" : "{\"");
    json_append_escaped(&self->scratch, text_at(self, call->key.start), call->key.end - call->key.start);
    buffer_append_text(&self->scratch, is_string ? "\": \"" : "\": ");
    call->has_open_object = true;
    send_scratch(self);
    return SCAN_MATCHED;
}

/* It runs up to the closing tag. One line end on each side belongs to the tags, if the pattern has them. */
static scan_result read_bare_value(call_reader *self)
{
    reply_stream *stream = self->stream;
    call_state *call = &self->call;
    const json_t *schema =
        json_object_getn(call->properties, text_at(self, call->key.start), call->key.end - call->key.start);
    bool is_string = json_is_string(json_object_get(schema, "type")) && names_type(schema, "string");
    scan_result result = start_bare_value(self, is_string);
    if (result != SCAN_MATCHED)
        return result;
    char tag[MAX_TAG_BYTES] = {0};
    memcpy(tag, call->parameter + 1, strcspn(call->parameter + 1, ">") + 1);
    int found;
    size_t end = stream_find(stream, (const char *[]){tag, tag + (tag[0] == '\n')}, 2, &found);
    if (is_string) {
        json_append_escaped(&self->scratch, text_at(self, stream->at), end - stream->at);
        buffer_append_text(&self->scratch, found >= 0 ? "\"" : "");
        send_scratch(self);
    } else if (found >= 0) {
        send_bare_value(self, schema, text_at(self, call->scan.start), end - call->scan.start);
    }
    stream->at = end;
    call->scan.has_started = found < 0;
    return found >= 0 ? SCAN_MATCHED : stream_starved(stream);
}

scan_result call_read_parameters(call_reader *self)
{
    call_state *call = &self->call;
    if (!announce_name(self))
        return SCAN_FAILED;
    for (;;) {
        const char *rest = call->parameter ? call->parameter : self->format->parameter;
        scan_result result = stream_take_literal(self->stream, &rest);
        if (result != SCAN_MATCHED)
            return result == SCAN_FAILED && !call->parameter ? SCAN_MATCHED : result;
        call->parameter = *rest ? rest : NULL;
        if (!call->parameter)
            continue;
        result = *rest == SLOT_NAME ? call_read_name(self, &call->key) : read_bare_value(self);
        if (result != SCAN_MATCHED)
            return result;
        call->parameter++;
    }
}
