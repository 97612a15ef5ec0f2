/* Checks messages in OpenAI's shape, and brings them into the shape that one template expects. */
#ifndef STOKER_CHAT_TEMPLATES_MESSAGES_H
#define STOKER_CHAT_TEMPLATES_MESSAGES_H

#include "base/json.h"

typedef enum {
    ROLE_SYSTEM,
    ROLE_USER, /* and any role that is not listed */
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_COUNT,
} message_role;

typedef enum {
    CONTENT_TEXT,
    CONTENT_PARTS,
    CONTENT_EITHER,
} content_shape;

typedef struct {
    content_shape content[ROLE_COUNT];
    bool knows_developer;    /* otherwise that role becomes system */
    bool reads_thinking;     /* its name for reasoning */
    bool needs_tool_list;    /* even an empty one */
    bool needs_null_content; /* beside tool calls, where there is no text */
    bool needs_text_arguments;
    bool needs_short_ids; /* of nine letters and digits */
} message_shape;

/* A new array, which may share values with the old. */
json_t *messages_normalize(const json_t *messages, const message_shape *shape, stk_error *err);
bool message_part_is_image(const json_t *part);
bool tools_check(const json_t *tools, stk_error *err);

#endif
