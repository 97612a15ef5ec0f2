/* From a request's messages, text or tokens to the tokens that the model reads. Any thread. */
#ifndef STOKER_ENGINE_CORE_PROMPT_H
#define STOKER_ENGINE_CORE_PROMPT_H

#include "engine/core/served.h"

/* Start from {0}, and free it even after a failure. */
typedef struct {
    buffer text; /* empty for a prompt of tokens */
    token_list tokens;
    json_t *tools; /* NULL unless the request offers some */
} prompt;

bool prompt_build(prompt *self, const served_model *served, const stk_request *params, stk_error *err);
/* Truncates it if the request says to, and refuses one that is empty or leaves no room for output. */
bool prompt_fit(prompt *self, const served_model *served, const stk_request *params, stk_error *err);
void prompt_free(prompt *self);

#endif
