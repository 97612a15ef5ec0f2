/* From OpenAI's and vLLM's request fields to an stk_request. */
#ifndef STOKER_ENGINE_API_PARAMETERS_H
#define STOKER_ENGINE_API_PARAMETERS_H

#include "engine/api/fields.h"

/* Start from PARAMETERS_INIT. `request` points into the rest, and into the body that was read. */
typedef struct {
    stk_request request;
    char *messages;
    char *tools;
    char *template_kwargs;
    char *format_source;
    const char **stops;
    int32_t *stop_tokens;
    stk_logit_bias *biases;
} parameters;
#define PARAMETERS_INIT                                                                                      \
    {                                                                                                        \
        .request = STK_REQUEST_INIT                                                                          \
    }

/* What chat and completions have in common: sampling, stops, formats and scheduling. */
void parameters_read_generation(parameters *self, api_call *call, const json_t *body);
/* What makes the prompt of a chat: messages, tools and the template's variables. */
void parameters_read_conversation(parameters *self, api_call *call, const json_t *body);
void parameters_free(parameters *self);

/* Submits a text or a list of token ids, from the field `name`, as the call's work `index`. */
void submit_prompt(api_call *call, int index, stk_request request, const json_t *prompt, const char *name);

#endif
