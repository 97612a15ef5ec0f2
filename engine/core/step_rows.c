/* Gathers what model_sample needs for one step. */
#include "engine/core/step_rows.h"

#include <stdlib.h>

#include "base/array.h"

enum {
    MASK_WORD_BITS = 32
};

bool step_rows_init(step_rows *self, int max_rows, int vocabulary_size)
{
    *self = (step_rows){.rows = calloc((size_t)max_rows, sizeof *self->rows)};
    self->sampling = (step_sampling){.rows = self->rows, .vocabulary_size = vocabulary_size};
    return self->rows != NULL;
}

void step_rows_free(step_rows *self)
{
    free(self->rows);
    free(self->edits);
    free(self->masks);
}

void step_rows_clear(step_rows *self)
{
    self->sampling.row_count = 0;
    self->sampling.edit_count = 0;
    self->sampling.mask_count = 0;
}

static bool add_mask(step_rows *self, choice *part, sample_row *row, stk_error *err)
{
    step_sampling *sampling = &self->sampling;
    if (!constraint_needs_tokens(&part->constraint))
        return true;
    bool reasoning = reply_is_reasoning(&part->reply);
    if (!constraint_has_mask(&part->constraint, reasoning))
        return true;
    size_t words = CEIL_DIV((size_t)sampling->vocabulary_size, MASK_WORD_BITS);
    size_t start = (size_t)sampling->mask_count * words;
    if (!ARRAY_RESERVE(self->masks, self->mask_word_capacity, start + words))
        return FAIL_NO_MEMORY(err);
    sampling->masks = self->masks;
    if (!constraint_fill_mask(&part->constraint, reasoning, self->masks + start, words, err))
        return false;
    row->mask_index = sampling->mask_count++;
    return true;
}

/* The row that chooses the token after `position`. */
static bool fill_choosing_row(step_rows *self, choice *part, int position, sample_row *row, stk_error *err)
{
    step_sampling *sampling = &self->sampling;
    const sequence *source = &part->sequence;
    if (!ARRAY_RESERVE(self->edits, self->edit_capacity, sampling->edit_count + part->sampler.edit_count + 1))
        return FAIL_NO_MEMORY(err);
    sampling->edits = self->edits;
    sampler_fill(&part->sampler, position + 1 - source->prompt_count, row,
                 self->edits + sampling->edit_count);
    row->slot = source->slot;
    row->has_pending = part->sampler.counts_tokens && position >= source->known_count;
    row->edit_start = (int32_t)sampling->edit_count;
    sampling->edit_count += (size_t)row->edit_count;
    return add_mask(self, part, row, err);
}

bool step_rows_add(step_rows *self, const plan_entry *entry, int count, stk_error *err)
{
    choice *part = choice_of(entry->source);
    const request *item = part->owner;
    bool ok = true;
    for (int position = entry->first_output; position < entry->first_output + count; position++) {
        sample_row *row = &self->rows[self->sampling.row_count++];
        if (position + 1 < item->prompt_count) {
            *row = sampler_scoring_row(part->sequence.tokens[position + 1], item->params->prompt_logprobs);
            continue;
        }
        *row = sampler_scoring_row(NO_INDEX, NO_INDEX);
        if (part->finish == STK_FINISH_NONE)
            ok = fill_choosing_row(self, part, position, row, err);
    }
    return ok;
}
