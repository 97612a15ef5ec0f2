/* Shortening a rendered conversation for a task that does not generate. Any thread. */
#ifndef STOKER_ENGINE_CORE_TRUNCATION_H
#define STOKER_ENGINE_CORE_TRUNCATION_H

#include "chat_templates/chat.h"
#include "engine/text/tokenizer.h"

typedef struct {
    const tokenizer *tokenizer;
    const chat_prompt *rendered;
    bool guards;           /* no special token matches in the messages' text */
    const char *kept_part; /* or NULL. All from its last place stays, with the blank line before it */
    size_t limit;
} truncation;

/* Cuts `tokens`, which are those of the whole, to the limit. The messages' text loses its end, and all that
 * the template wrote stays, images included. If that leaves room for no text, they stay whole and
 * `*frame_count` is the count of what cannot go. */
bool truncation_cut(const truncation *self, token_list *tokens, size_t *frame_count, stk_error *err);

#endif
