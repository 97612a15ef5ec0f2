/* The inside of a chat template, shared by the code that loads one and the code that renders it. */
#ifndef STOKER_CHAT_TEMPLATES_CHAT_PARTS_H
#define STOKER_CHAT_TEMPLATES_CHAT_PARTS_H

#include "chat_templates/chat.h"
#include "chat_templates/probe.h"

typedef struct {
    char *source;
    jinja_template *compiled;
    message_shape shape;
} chat_variant;

struct chat_template {
    chat_variant plain;
    chat_variant with_tools; /* zero where the plain one serves for tools too */
    json_t *special_tokens;  /* bos_token and the like, by name; or NULL */
};

#endif
