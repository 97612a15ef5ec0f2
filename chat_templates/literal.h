/* Turns values as models write them in tool calls, in JSON or in Python's notation, into JSON. */
#ifndef STOKER_CHAT_TEMPLATES_LITERAL_H
#define STOKER_CHAT_TEMPLATES_LITERAL_H

#include "base/buffer.h"

/* Both append nothing and return false unless the whole text is well formed. */
bool literal_to_json(const char *text, size_t length, buffer *out);
/* From "(key=value, ...)" to an object. */
bool literal_arguments_to_json(const char *text, size_t length, buffer *out);
/* Appends the text as it stands between the quotes of a JSON string. */
void json_append_escaped(buffer *out, const char *text, size_t length);

#endif
