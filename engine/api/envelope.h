/* What OpenAI's chat completions and text completions have in common around their choices, whole or streamed.
 */
#ifndef STOKER_ENGINE_API_ENVELOPE_H
#define STOKER_ENGINE_API_ENVELOPE_H

#include "engine/api/call.h"

enum {
    REPLY_ID_BYTES = 48
};

typedef struct {
    json_t *head;    /* id, object, created, model */
    json_t *choices; /* of a whole reply */
    bool stream;
    bool include_usage;
    bool continuous_usage;
    bool return_token_ids;
    bool tokens_as_ids;
    bool has_beams;
    int accepted_count;
} envelope;

/* `prefix`, then random letters. */
void make_reply_id(char id[REPLY_ID_BYTES], const char *prefix);
/* Whether the call is to stream; fails it if it may not. */
bool wants_stream(api_call *call);

void envelope_open(envelope *self, api_call *call, const char *id_prefix, const char *object,
                   int choice_count);
void envelope_free(envelope *self);
/* A stream begins once every prompt has been accepted, so that a refusal can still be a status. */
void envelope_accept(envelope *self, api_call *call, const stk_event *event);
/* Completes `choice` from the event, and sends it as a chunk or keeps it for the whole. Takes it over. */
void envelope_add(envelope *self, api_call *call, int index, json_t *choice, const stk_event *event);
/* A field of the whole reply, or of the next chunk alone. Takes the value over. */
void envelope_put(envelope *self, api_call *call, const char *key, json_t *value);
/* Completes the call if this was the END of its last prompt. */
void envelope_end(envelope *self, api_call *call);

#endif
