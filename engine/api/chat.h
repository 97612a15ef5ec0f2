/* Starting a chat, for the routes that translate their bodies into a chat completion's. */
#ifndef STOKER_ENGINE_API_CHAT_H
#define STOKER_ENGINE_API_CHAT_H

#include "engine/api/parameters.h"

/* Reads every field of a chat completion's body that the engine needs. */
void chat_read(parameters *params, api_call *call, const json_t *body);

#endif
