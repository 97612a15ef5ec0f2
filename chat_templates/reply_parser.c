/* Splitting a reply into reasoning, content and runs of tool calls. White space at the edges of reasoning and
 * of calls belongs to them, and is dropped. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "chat_templates/call_reader.h"

enum {
    MAX_HEADER_BYTES = 512
};

typedef enum {
    PHASE_START, /* reasoning may open */
    PHASE_REASONING,
    PHASE_ANSWER_START, /* a call may come without its marker */
    PHASE_CONTENT,
    PHASE_CALLS,
    PHASE_HEADER, /* of a message on a channel */
    PHASE_BODY,
} reply_phase;

struct reply_parser {
    reply_stream stream;
    const reasoning_format *reasoning;
    call_reader calls; /* its format is NULL if nothing is to be taken for a call */
    reply_phase phase;
    bool drops_spaces;  /* those that come next */
    size_t held_spaces; /* they end at the stream's place, and are sent only if text follows */
    size_t run_start;   /* of the calls being read */
    reply_delta_kind body_kind;
    bool body_is_empty;
};

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* Sends the text up to `end`. With `holds_spaces`, those at its end wait for what follows. */
static void pass_text(reply_parser *self, reply_delta_kind kind, size_t end, bool holds_spaces)
{
    reply_stream *stream = &self->stream;
    if (self->drops_spaces)
        stream->at = MIN(stream_skip_spaces(stream, stream->at), end);
    size_t last = end;
    while (holds_spaces && last > stream->at && is_space(stream->text.data[last - 1]))
        last--;
    if (last > stream->at || !holds_spaces) {
        self->drops_spaces &= last == stream->at;
        stream->at -= self->held_spaces;
        self->held_spaces = 0;
        stream_pass(stream, kind, last);
    }
    self->held_spaces += end - last;
    stream->at = end;
}

static void cross_marker(reply_parser *self, size_t end, reply_phase next)
{
    self->stream.at = end;
    self->held_spaces = 0;
    self->drops_spaces = true;
    self->phase = next;
}

/* Each step returns false when it can do no more with the text that it has. */
static bool open_if_next(reply_parser *self, const char *marker, reply_phase opened, reply_phase otherwise)
{
    size_t at = stream_skip_spaces(&self->stream, self->stream.at);
    scan_result result = marker ? stream_has(&self->stream, at, marker, strlen(marker)) : SCAN_FAILED;
    if (result == SCAN_MATCHED)
        cross_marker(self, at + strlen(marker), opened);
    else if (result == SCAN_FAILED)
        self->phase = otherwise;
    return result != SCAN_WAITING;
}

static bool read_reasoning(reply_parser *self)
{
    int found;
    size_t end = stream_find(&self->stream, &self->reasoning->closing, 1, &found);
    pass_text(self, REPLY_REASONING, end, true);
    if (found >= 0)
        cross_marker(self, end + strlen(self->reasoning->closing), PHASE_ANSWER_START);
    return found >= 0;
}

static void start_calls(reply_parser *self, const char *marker)
{
    self->run_start = self->stream.at;
    self->phase = PHASE_CALLS;
    call_reader_start(&self->calls, marker);
}

static bool start_answer(reply_parser *self)
{
    if (!open_if_next(self, self->reasoning ? self->reasoning->answer_opening : NULL, PHASE_CONTENT,
                      PHASE_CONTENT))
        return false;
    if (self->calls.format && self->calls.format->marker_use != MARKER_REQUIRED)
        start_calls(self, NULL);
    return true;
}

static bool read_content(reply_parser *self)
{
    const char *markers[] = {self->calls.format ? self->calls.format->marker : NULL,
                             self->calls.format ? self->calls.format->other_marker : NULL,
                             self->reasoning ? self->reasoning->answer_closing : NULL};
    int found;
    size_t end = stream_find(&self->stream, markers, COUNT_OF(markers), &found);
    pass_text(self, REPLY_CONTENT, end, markers[0] && (found >= 0 || !self->stream.has_ended));
    if (found == COUNT_OF(markers) - 1)
        cross_marker(self, end + strlen(markers[found]), PHASE_CONTENT);
    else if (found >= 0)
        start_calls(self, markers[found]);
    return found >= 0;
}

static bool read_calls(reply_parser *self)
{
    if (call_reader_run(&self->calls) == SCAN_WAITING)
        return false;
    self->phase = PHASE_CONTENT;
    if (self->stream.at > self->run_start)
        cross_marker(self, self->stream.at, PHASE_CONTENT);
    else if (self->calls.marker)
        pass_text(self, REPLY_CONTENT, self->run_start + strlen(self->calls.marker), false);
    return true;
}

static const char *find_in(const char *text, size_t length, const char *part)
{
    return memmem(text, length, part, strlen(part));
}

/* A header reads, in either order, "<|channel|>commentary" and " to=functions.NAME". */
static void start_body(reply_parser *self, const char *header, size_t length)
{
    static const char recipient_mark[] = "to=functions.";
    const char *recipient = self->calls.tools ? find_in(header, length, recipient_mark) : NULL;
    size_t name_length = 0;
    if (recipient) {
        recipient += strlen(recipient_mark);
        while (recipient + name_length < header + length && recipient[name_length] != '<' &&
               !is_space(recipient[name_length]))
            name_length++;
        stream_emit(&self->stream, REPLY_TOOL_NAME, recipient, name_length);
    }
    bool is_analysis = self->reasoning && find_in(header, length, "<|channel|>analysis");
    self->body_kind = name_length > 0 ? REPLY_TOOL_ARGUMENTS : is_analysis ? REPLY_REASONING : REPLY_CONTENT;
    self->body_is_empty = true;
    self->phase = PHASE_BODY;
}

/* Text that starts like no header is a body: the model has left its format. */
static bool read_header(reply_parser *self)
{
    static const char message_mark[] = "<|message|>";
    reply_stream *stream = &self->stream;
    size_t start = stream_skip_spaces(stream, stream->at);
    scan_result as_token = stream_has(stream, start, "<|", strlen("<|"));
    scan_result as_recipient = stream_has(stream, start, "to=", strlen("to="));
    bool may_be_header = as_token != SCAN_FAILED || as_recipient != SCAN_FAILED;
    const char *header = buffer_text(&stream->text) + start;
    size_t length = MIN(stream->text.length - start, MAX_HEADER_BYTES);
    const char *mark = may_be_header ? find_in(header, length, message_mark) : NULL;
    if (!mark && may_be_header && length < MAX_HEADER_BYTES &&
        (!stream->has_ended || as_token == SCAN_MATCHED))
        return false;
    start_body(self, header, mark ? (size_t)(mark - header) : 0);
    if (mark)
        stream->at = start + (size_t)(mark - header) + strlen(message_mark);
    return true;
}

static bool read_body(reply_parser *self)
{
    static const char *const ends[] = {"<|end|>", "<|call|>", "<|return|>"};
    reply_stream *stream = &self->stream;
    int found;
    size_t end = stream_find(stream, ends, COUNT_OF(ends), &found);
    self->body_is_empty &= end == stream->at;
    stream_pass(stream, self->body_kind, end);
    if (self->body_kind == REPLY_TOOL_ARGUMENTS && self->body_is_empty && (found >= 0 || stream->has_ended)) {
        stream_emit(stream, REPLY_TOOL_ARGUMENTS, "{}", strlen("{}"));
        self->body_is_empty = false;
    }
    if (found >= 0) {
        stream->at += strlen(ends[found]);
        self->phase = PHASE_HEADER;
    }
    return found >= 0;
}

static bool step(reply_parser *self)
{
    switch (self->phase) {
    case PHASE_START:
        return open_if_next(self, self->reasoning ? self->reasoning->opening : NULL, PHASE_REASONING,
                            PHASE_ANSWER_START);
    case PHASE_REASONING:
        return read_reasoning(self);
    case PHASE_ANSWER_START:
        return start_answer(self);
    case PHASE_CONTENT:
        return read_content(self);
    case PHASE_CALLS:
        return read_calls(self);
    case PHASE_HEADER:
        return read_header(self);
    default:
        return read_body(self);
    }
}

static bool advance(reply_parser *self, stk_error *err)
{
    json_was_starved();
    while (!self->stream.text.failed && step(self))
        continue;
    return !(json_was_starved() || self->stream.text.failed || self->calls.scratch.failed) ||
           FAIL_NO_MEMORY(err);
}

static json_t *index_tools(const json_t *tools)
{
    json_t *index = json_object();
    for (size_t i = 0; index && i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        const char *name = json_string_value(json_object_get(function, "name"));
        const json_t *properties = json_member(json_object_get(function, "parameters"), "properties");
        if (name &&
            json_object_set_new(index, name, properties ? json_deep_copy(properties) : json_null()) != 0) {
            json_decref(index);
            index = NULL;
        }
    }
    return index;
}

reply_parser *reply_parser_create(const reply_parser_options *options, stk_error *err)
{
    reply_format format = options->format;
    bool takes_calls = format.tools && json_array_size(options->tools) > 0;
    json_t *tools = takes_calls ? index_tools(options->tools) : NULL;
    reply_parser *self = calloc(1, sizeof *self);
    if (!self || (takes_calls && !tools) || !buffer_reserve(&self->stream.text, 0)) {
        free(self);
        json_decref(tools);
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->stream.sink = options->sink;
    self->stream.context = options->context;
    self->reasoning = format.reasoning;
    self->calls =
        (call_reader){.stream = &self->stream, .format = takes_calls ? format.tools : NULL, .tools = tools};
    bool is_open =
        reasoning_state_after(format.reasoning, options->prompt, options->prompt_length) == REASONING_OPEN;
    if ((format.tools && format.tools->uses_channels) ||
        (format.reasoning && format.reasoning->uses_channels)) {
        self->phase = is_open ? PHASE_BODY : PHASE_HEADER;
        self->body_kind = REPLY_REASONING;
    } else if (is_open) {
        cross_marker(self, 0, PHASE_REASONING);
    }
    return self;
}

void reply_parser_free(reply_parser *self)
{
    if (!self)
        return;
    buffer_free(&self->stream.text);
    buffer_free(&self->calls.scratch);
    json_decref(self->calls.tools);
    free(self);
}

bool reply_parser_push(reply_parser *self, const char *text, size_t length, stk_error *err)
{
    buffer_append(&self->stream.text, text, length);
    return advance(self, err);
}

bool reply_parser_finish(reply_parser *self, stk_error *err)
{
    self->stream.has_ended = true;
    return advance(self, err);
}

int reply_parser_call_count(const reply_parser *self)
{
    return self->stream.call_count;
}

bool reply_parser_is_reasoning(const reply_parser *self)
{
    return self->phase == PHASE_REASONING ||
           (self->phase == PHASE_BODY && self->body_kind == REPLY_REASONING);
}
