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
    self->job_count = 0;
}

static size_t mask_words(const step_rows *self)
{
    return CEIL_DIV((size_t)self->sampling.vocabulary_size, MASK_WORD_BITS);
}

static bool add_mask(step_rows *self, choice *part, int depth, sample_row *row, stk_error *err)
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
    if (self->job_count == 0 || self->jobs[self->job_count - 1].source != part) {
        mask_job *job = &self->jobs[self->job_count++];
        job->source = part;
        job->first_mask = row->mask_index;
        job->mask_count = 0;
        job->first_depth = depth;
    }
    self->jobs[self->job_count - 1].mask_count++;
    return true;
}

static void fill_job(void *context, int index)
{
    step_rows *self = context;
    mask_job *job = &self->jobs[index];
    choice *part = job->source;
    size_t words = mask_words(self);
    uint32_t *masks = self->masks + (size_t)job->first_mask * words;
    job->failed = false;
    for (int i = 0; !job->failed && i < job->mask_count; i++)
        job->failed =
            !constraint_fill_mask(&part->constraint, reply_is_reasoning(&part->reply),
                                  part->sequence.tokens + part->sequence.known_count, job->first_depth + i,
                                  masks + (size_t)i * words, words, &job->problem);
    if (job->failed)
        memset(masks, UINT8_MAX, (size_t)job->mask_count * words * sizeof *masks);
}

void step_rows_fill_masks(step_rows *self, crew *helpers)
{
    crew_run(helpers, self->job_count, MASKS_PER_THREAD, fill_job, self);
}

/* The row that chooses the token after `position`, by what the sampler has observed. */
static bool fill_choosing_row(step_rows *self, choice *part, int position, sample_row *row, stk_error *err)
{
    step_sampling *sampling = &self->sampling;
    if (!ARRAY_RESERVE(self->edits, self->edit_capacity, sampling->edit_count + part->sampler.edit_count + 1))
        return FAIL_NO_MEMORY(err);
    sampling->edits = self->edits;
    sampler_fill(&part->sampler, position + 1 - part->sequence.prompt_count, row,
                 self->edits + sampling->edit_count);
    row->edit_start = (int32_t)sampling->edit_count;
    sampling->edit_count += (size_t)row->edit_count;
    return true;
}

static bool fill_next_row(step_rows *self, choice *part, int position, sample_row *row, stk_error *err)
{
    if (!fill_choosing_row(self, part, position, row, err))
        return false;
    row->slot = part->sequence.slot;
    row->has_pending = part->sampler.counts_tokens && position >= part->sequence.known_count;
    return add_mask(self, part, 0, row, err);
}

/* Exactly the row that a later step would have, were the `depth` drafted tokens to be drawn. */
static bool fill_drafted_row(step_rows *self, choice *part, int depth, sample_row *row, stk_error *err)
{
    const int32_t *draft = part->sequence.tokens + part->sequence.known_count;
    int observed_count = 0;
    while (observed_count < depth && sampler_observe(&part->sampler, draft[observed_count]))
        observed_count++;
    bool ok = (observed_count == depth || FAIL_NO_MEMORY(err)) &&
              fill_choosing_row(self, part, part->sequence.known_count - 1 + depth, row, err) &&
              add_mask(self, part, depth, row, err);
    while (observed_count > 0)
        sampler_forget(&part->sampler, draft[--observed_count]);
    return ok;
}

static sample_row *add_row(step_rows *self, int32_t given_token, int logprob_count)
{
    sample_row *row = &self->rows[self->sampling.row_count++];
    *row = sampler_scoring_row(given_token, logprob_count);
    return row;
}

bool step_rows_add(step_rows *self, const plan_entry *entry, int count, stk_error *err)
{
    choice *part = choice_of(entry->source);
    bool ok = true;
    for (int i = 0; i < count; i++) {
        int position = entry->first_output + i;
        int32_t given = position + 1 < part->sequence.prompt_count ? part->sequence.tokens[position + 1]
                                                                   : part->given_token;
        if (given != NO_INDEX) {
            add_row(self, given, MAX(part->owner->params->prompt_logprobs, 0));
            continue;
        }
        sample_row *row = add_row(self, NO_INDEX, NO_INDEX);
        if (ok && part->finish == STK_FINISH_NONE)
            ok = entry->draft_count > 0 ? fill_drafted_row(self, part, i, row, err)
                                        : fill_next_row(self, part, position, row, err);
    }
    return ok;
}

bool step_rows_add_guess(step_rows *self, choice *part, int depth, bool scores, stk_error *err)
{
    sample_row *row = add_row(self, NO_INDEX, NO_INDEX);
    bool ok = fill_drafted_row(self, part, depth, row, err);
    row->logprob_count = scores ? 0 : NO_INDEX;
    return ok;
}
