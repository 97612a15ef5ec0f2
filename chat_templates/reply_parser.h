/* Splits a reply, as it streams, into content, reasoning and tool calls. Joined up, the deltas do not depend
 * on how the text was cut, so a whole reply is one push and a finish. A parser belongs to one thread at a
 * time. */
#ifndef STOKER_CHAT_TEMPLATES_REPLY_PARSER_H
#define STOKER_CHAT_TEMPLATES_REPLY_PARSER_H

#include <jansson.h>

#include "chat_templates/reply_format.h"

typedef struct reply_parser reply_parser;

typedef enum {
    REPLY_CONTENT,
    REPLY_REASONING,
    REPLY_TOOL_NAME,      /* a call begins; the text is its whole name. The caller gives it an id. */
    REPLY_TOOL_ARGUMENTS, /* the next piece of the call's arguments, which join into a JSON object */
} reply_delta_kind;

typedef struct {
    reply_delta_kind kind;
    int call_index;   /* from 0, for the two kinds that belong to a call */
    const char *text; /* never empty, not NUL-terminated, and valid only during the call to the sink */
    size_t length;    /* whole characters, if whole characters were pushed */
} reply_delta;

typedef void reply_sink(void *context, const reply_delta *delta);

typedef struct {
    reply_format format;
    const char *prompt; /* the rendered prompt, whose end says whether reasoning has begun; read at once */
    size_t prompt_length;
    /* The request's tools, or NULL if there are none or tool_choice is "none": then nothing is taken for a
     * call. What is needed of them is copied. */
    const json_t *tools;
    reply_sink *sink;
    void *context;
} reply_parser_options;

reply_parser *reply_parser_create(const reply_parser_options *options, stk_error *err);
void reply_parser_free(reply_parser *self);

/* These fail only when memory runs out. Text that looks like the start of a call and is none stays content.
 */
bool reply_parser_push(reply_parser *self, const char *text, size_t length, stk_error *err);
bool reply_parser_finish(reply_parser *self, stk_error *err);

int reply_parser_call_count(const reply_parser *self);
/* Whether the text so far ends inside reasoning. */
bool reply_parser_is_reasoning(const reply_parser *self);

#endif
