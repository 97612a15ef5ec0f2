/* Reads one run of tool calls from a reply, by the patterns of its format. */
#ifndef STOKER_CHAT_TEMPLATES_CALL_READER_H
#define STOKER_CHAT_TEMPLATES_CALL_READER_H

#include "base/span.h"
#include "chat_templates/reply_stream.h"
#include "chat_templates/reply_syntax.h"

typedef enum {
    CALLS_OPENING,
    CALLS_IN_CALL,
    CALLS_BETWEEN,
} call_phase;

typedef enum {
    OBJECT_START,
    OBJECT_NEXT,
    OBJECT_KEY,
    OBJECT_COLON,
    OBJECT_VALUE,
} object_phase;

/* How far the end of a bracketed or quoted value has been sought. */
typedef struct {
    bool has_started;
    size_t start;
    size_t depth;
    char quote;
    bool is_escaped;
} value_scan;

/* The state of one call. */
typedef struct {
    const char *pattern; /* what is left of it */
    bool is_announced;   /* its name has been sent, so it can no longer turn out to be text */
    bool has_arguments;
    text_span name;
    const json_t *properties; /* the schemas of the tool's parameters */
    value_scan scan;
    object_phase object_phase;
    text_span key;
    bool streams_member;
    text_span early_arguments; /* those that came before the name */
    const char *parameter;     /* what is left of that pattern, or NULL between parameters */
    bool has_open_object;

} call_state;

/* Set the first three, and the rest to zero. The owner frees `scratch` and checks it for failure. */
typedef struct {
    reply_stream *stream;
    const tool_format *format;
    json_t *tools; /* the properties of each tool's parameters, by its name */
    buffer scratch;
    call_phase phase;
    const char *marker; /* that began the run; with none, only a declared tool's name makes a call */
    size_t fallback;    /* where text resumes if this call is none */
    call_state call;
} call_reader;

/* Starts at the stream's place, where one of the format's markers stands unless `marker` is NULL. */
void call_reader_start(call_reader *self, const char *marker);
/* Goes on until it needs more text or the run is over. Then the stream stands after the last thing that
 * belonged to a call, which is where it started if there was none. */
scan_result call_reader_run(call_reader *self);

/* Between the files of the reader: the slots that hold arguments. */
scan_result call_read_name(call_reader *self, text_span *name);
bool call_announce(call_reader *self, const char *name, size_t length);
scan_result call_read_json_arguments(call_reader *self);
scan_result call_read_json_call(call_reader *self);
scan_result call_read_python_arguments(call_reader *self);
scan_result call_read_parameters(call_reader *self);

#endif
