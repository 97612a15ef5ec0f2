/* What limits the next token of one sequence. */
#include "engine/decode/constraint.h"

#include <limits.h>
#include <string.h>

enum {
    WORD_BITS = 32
};

void constraint_free(constraint *self)
{
    grammar_matcher_free(self->matcher);
    self->matcher = NULL;
}

static bool is_closing(const constraint *self, bool reasoning)
{
    if (self->closed_count == self->closing_count)
        return false;
    return self->closed_count > 0 || (reasoning && self->reasoning_left <= 0);
}

bool constraint_has_mask(const constraint *self, bool reasoning)
{
    return self->matcher || is_closing(self, reasoning);
}

int constraint_draft_room(const constraint *self)
{
    if (self->closed_count == self->closing_count)
        return INT_MAX;
    return self->reasoning_left > 0 ? self->reasoning_left - 1 : 0;
}

bool constraint_fill_mask(constraint *self, bool reasoning, const int32_t *draft, int draft_count,
                          uint32_t *mask, size_t word_count, stk_error *err)
{
    if (!is_closing(self, reasoning))
        return grammar_matcher_fill_mask_after(self->matcher, draft, draft_count, mask, err);
    int32_t token = self->closing[self->closed_count];
    memset(mask, 0, word_count * sizeof *mask);
    mask[token / WORD_BITS] = 1U << (token % WORD_BITS);
    return true;
}

bool constraint_accept(constraint *self, bool reasoning, int32_t token, stk_error *err)
{
    if (is_closing(self, reasoning))
        self->closed_count++;
    else
        self->reasoning_left -= reasoning;
    return !self->matcher || grammar_matcher_accept(self->matcher, token, err);
}
