/* From a request's messages, text or tokens to the tokens that the model reads. Any thread. */
#ifndef STOKER_ENGINE_CORE_PROMPT_H
#define STOKER_ENGINE_CORE_PROMPT_H

#include "engine/core/prompt_images.h"

/* Start from {0} or from a root key, and free it even after a failure. */
typedef struct {
    uint64_t root_key; /* of its tiles' keys */
    buffer text;       /* empty for a prompt of tokens */
    token_list tokens;
    json_t *tools; /* NULL unless the request offers some */
    prompt_images images;
    int second_segment; /* where a cross-encoder's second segment starts, or 0 */
    int second_prompt;  /* where the second text that an embedder scores starts, or 0 */
    /* For labels. Set them before a conversation is built. */
    const char *question; /* which truncation keeps, with all that follows it */
    int reserved_count;   /* tokens that will be added */
    bool truncated;
} prompt;

bool prompt_build(prompt *self, const served_model *served, const stk_request *params, stk_error *err);
/* Truncates it if the request says to, and refuses one that is empty or leaves no room for output. */
bool prompt_fit(prompt *self, const served_model *served, const stk_request *params, stk_error *err);
/* Puts a tuned prompt's tokens before a prompt that has been fitted for a reply. */
bool prompt_prepend_virtual(prompt *self, const served_model *served, int count, stk_error *err);
void prompt_free(prompt *self);

/* The rest is for those that build prompts of their own. */

/* With these messages in place of the request's. */
bool prompt_build_conversation(prompt *self, const served_model *served, const stk_request *params,
                               const json_t *messages, stk_error *err);
/* Takes a rendered template's text, and tokenizes it. */
bool prompt_take_rendered(prompt *self, const served_model *served, const stk_request *params,
                          chat_prompt *rendered, stk_error *err);
/* The most tokens that a task which does not generate keeps of an input, or 0 if it truncates none. */
size_t prompt_kept_count(const served_model *served, const stk_request *params);
bool prompt_check_ids(const token_list *tokens, const served_model *served, stk_error *err);

#endif
