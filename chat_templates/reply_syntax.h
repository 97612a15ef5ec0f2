/* What the formats of reply_format.h look like. The reply parser reads these patterns, and the grammar of
 * forced calls writes them. White space in a pattern is what a model usually writes; any is accepted. */
#ifndef STOKER_CHAT_TEMPLATES_REPLY_SYNTAX_H
#define STOKER_CHAT_TEMPLATES_REPLY_SYNTAX_H

#include <stddef.h>

#include "chat_templates/reply_format.h"

/* A pattern is literal text with these slots in it. */
typedef enum {
    SLOT_NAME = 1,         /* of the tool, or of a parameter */
    SLOT_ID,               /* the model's own id for the call, which is dropped */
    SLOT_JSON_ARGUMENTS,   /* an object */
    SLOT_JSON_CALL,        /* an object that holds the name and the arguments */
    SLOT_PYTHON_ARGUMENTS, /* (key=value, ...) */
    SLOT_PARAMETERS,       /* any number of the format's `parameter` */
    SLOT_VALUE,            /* a parameter's: bare if it is a string, otherwise JSON */
} pattern_slot;

#define SLOT_BYTES "\1\2\3\4\5\6\7"

typedef enum {
    MARKER_REQUIRED,
    MARKER_USUAL, /* a reply may also begin with a call that lacks it */
    MARKER_RARE,
} marker_use;

/* Calls are written as: opening, call, separator, call, ..., closing. */
struct tool_format {
    const char *name;
    const char *signs[2];     /* a template that contains these uses the format */
    const char *marker;       /* what the opening, or else a call, begins with */
    const char *other_marker; /* read as the marker of the opening, or NULL */
    marker_use marker_use;
    bool uses_channels;
    const char *opening;
    const char *call;
    const char *separator; /* NULL if there can be only one call */
    const char *closing;
    const char *parameter;
    const char *name_key; /* in a SLOT_JSON_CALL */
    const char *arguments_key;
    const char *id_regex;
    const char *tokens[8]; /* the parts that may be special tokens; ended by NULL */
};

struct reasoning_format {
    const char *name;
    const char *signs[2]; /* a template that contains either uses the format */
    const char *opening;
    const char *closing;
    const char *after_closing;  /* what must follow before anything else can, or NULL */
    const char *answer_opening; /* around the answer, or NULL */
    const char *answer_closing;
    bool uses_channels;
    const char *tokens[3];
};

typedef enum {
    REASONING_AHEAD, /* the reply may open it */
    REASONING_OPEN,
    REASONING_CLOSED,
} reasoning_state;

/* Where the end of a rendered prompt leaves the reasoning. `format` may be NULL. */
reasoning_state reasoning_state_after(const reasoning_format *format, const char *prompt, size_t length);

#endif
