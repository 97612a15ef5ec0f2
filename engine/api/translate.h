/* Other routes' bodies, rewritten in a chat completion's fields. The caller owns the result, which is not to
 * be used if the call has failed. */
#ifndef STOKER_ENGINE_API_TRANSLATE_H
#define STOKER_ENGINE_API_TRANSLATE_H

#include "engine/api/fields.h"

json_t *translate_message(api_call *call);
json_t *translate_response(api_call *call);

/* For those two: the fields that every such route spells as chat does, with an empty list of messages. */
json_t *translate_common(api_call *call);
/* A content part, from a string. */
json_t *text_part(api_call *call, const json_t *block, const char *name);
json_t *function_call_object(json_t *id, json_t *name, json_t *arguments);
json_t *function_tool_object(const json_t *tool, const char *schema_key);

#endif
