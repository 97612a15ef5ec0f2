/* How a model marks reasoning and tool calls in its replies. Any thread. */
#ifndef STOKER_CHAT_TEMPLATES_REPLY_FORMAT_H
#define STOKER_CHAT_TEMPLATES_REPLY_FORMAT_H

#include "base/error.h"

typedef struct tool_format tool_format;
typedef struct reasoning_format reasoning_format;

/* Both point into static tables. NULL means that the model has no such format. */
typedef struct {
    const tool_format *tools;
    const reasoning_format *reasoning;
} reply_format;

enum {
    REPLY_MAX_MARKERS = 16
};

/* Reads the formats off a chat template's text. */
reply_format reply_format_infer(const char *template_source);
/* Replaces each format whose name is given: NULL and "auto" leave it, and "none" turns it off. The error for
 * an unknown name lists the known ones. */
bool reply_format_override(reply_format *self, const char *tools_name, const char *reasoning_name,
                           stk_error *err);
const char *reply_format_tools_name(reply_format format);
const char *reply_format_reasoning_name(reply_format format);
/* The text that ends the reasoning and leads to the answer, for enforcing a budget; or NULL. A grammar leads
 * there by itself. */
const char *reply_format_reasoning_end(reply_format format, bool has_grammar);

/* Lists, ended by NULL, the static texts that the parser must see even where they are special tokens: the
 * detokenizer's kept_tokens. */
void reply_format_markers(reply_format format, const char *markers[REPLY_MAX_MARKERS]);

#endif
