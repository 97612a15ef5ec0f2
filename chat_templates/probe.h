/* Learns what shape of messages a template expects, by rendering sample conversations. */
#ifndef STOKER_CHAT_TEMPLATES_PROBE_H
#define STOKER_CHAT_TEMPLATES_PROBE_H

#include "chat_templates/jinja/jinja.h"
#include "chat_templates/messages.h"

message_shape probe_message_shape(const jinja_template *template, const char *source);

#endif
