/* Gathers what model_sample needs for one step. */
#include "engine/core/step_rows.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    MASK_WORD_BITS = 32,
    MASKS_PER_THREAD = 8 /* fewer take less time than waking a thread does */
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
    free(self->jobs);
}

void step_rows_clear(step_rows *self)
{
    self->sampling.row_count = 0;
    self->sampling.edit_count = 0;
    self->sampling.mask_count = 0;
}

static size_t mask_words(const step_rows *self)
{
    return CEIL_DIV((size_t)self->sampling.vocabulary_size, MASK_WORD_BITS);
}

static bool add_mask(step_rows *self, choice *part, sample_row *row, stk_error *err)
{
    step_sampling *sampling = &self->sampling;
    if (!constraint_needs_tokens(&part->constraint) ||
        !constraint_has_mask(&part->constraint, reply_is_reasoning(&part->reply)))
        return true;
    size_t count = (size_t)sampling->mask_count + 1;
    if (!ARRAY_RESERVE(self->jobs, self->job_capacity, count) ||
        !ARRAY_RESERVE(self->masks, self->mask_word_capacity, count * mask_words(self)))
        return FAIL_NO_MEMORY(err);
    sampling->masks = self->masks;
    row->mask_index = sampling->mask_count++;
    self->jobs[row->mask_index].source = part;
    return true;
}

static void fill_mask(void *context, int index)
{
    step_rows *self = context;
    mask_job *job = &self->jobs[index];
    size_t words = mask_words(self);
    uint32_t *mask = self->masks + (size_t)index * words;
    job->failed = !constraint_fill_mask(&job->source->constraint, reply_is_reasoning(&job->source->reply),
                                        mask, words, &job->problem);
    if (job->failed)
        memset(mask, UINT8_MAX, words * sizeof *mask);
}

void step_rows_fill_masks(step_rows *self, crew *helpers)
{
    crew_run(helpers, self->sampling.mask_count, MASKS_PER_THREAD, fill_mask, self);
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
