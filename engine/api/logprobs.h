/* Tokens and their log-probabilities, in the three shapes that clients know. `as_ids` spells every token
 * "token_id:N". The caller owns the results. */
#ifndef STOKER_ENGINE_API_LOGPROBS_H
#define STOKER_ENGINE_API_LOGPROBS_H

#include "engine/api/call.h"

typedef struct {
    const stk_logprob *entries;
    int count;
    int top_count; /* the most alternatives to show */
    bool as_ids;
} logprob_run;

json_t *tokens_to_json(api_call *call, const int32_t *tokens, int count);

/* Chat's {content: [{token, logprob, bytes, top_logprobs}]}. */
json_t *logprobs_for_chat(api_call *call, logprob_run run);
/* vLLM's prompt_logprobs: null, then for each token {id: {logprob, rank, decoded_token}}. */
json_t *logprobs_for_prompt(api_call *call, logprob_run run);
/* Completions' {tokens, token_logprobs, top_logprobs, text_offset}: an empty one, and adding to one.
 * `offset` counts the characters so far. */
json_t *logprobs_for_completion(void);
void logprobs_extend_completion(api_call *call, json_t *lists, logprob_run run, int64_t *offset);

#endif
