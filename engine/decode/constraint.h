/* What limits the next token of one sequence: a grammar, and a budget for reasoning, past which the tokens
 * that close the reasoning are forced. Start from {0}, which limits nothing. One thread at a time. */
#ifndef STOKER_ENGINE_DECODE_CONSTRAINT_H
#define STOKER_ENGINE_DECODE_CONSTRAINT_H

#include "engine/decode/grammar/grammar.h"

enum {
    MAX_CLOSING_TOKENS = 64
};

typedef struct {
    grammar_matcher *matcher; /* owned, or NULL */
    int reasoning_left;       /* tokens; counts only if there are closing tokens */
    int32_t closing[MAX_CLOSING_TOKENS];
    int closing_count;
    int closed_count; /* how many of them have been forced */
} constraint;

void constraint_free(constraint *self);

/* Whether the next token may depend on one that has not reached the host. */
static inline bool constraint_needs_tokens(const constraint *self)
{
    return self->matcher || (self->closed_count < self->closing_count && self->reasoning_left <= 1);
}

/* `reasoning` is whether the text so far ends inside reasoning. */
bool constraint_has_mask(const constraint *self, bool reasoning);
/* How many drafted tokens can follow without running into those that are forced. */
int constraint_draft_room(const constraint *self);
/* The mask for the token after a draft, which may be empty. */
bool constraint_fill_mask(constraint *self, bool reasoning, const int32_t *draft, int draft_count,
                          uint32_t *mask, size_t word_count, stk_error *err);
/* Moves past a token, with `reasoning` as it was before it. */
bool constraint_accept(constraint *self, bool reasoning, int32_t token, stk_error *err);

#endif
