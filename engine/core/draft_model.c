/* Runs a draft model or a draft head. It samples with the rows that the model will, seeds included, so a
 * draft that equals the model is always accepted. */
#include "engine/core/draft_model.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/log.h"
#include "engine/core/draft_head.h"

enum {
    /* The last of a wholly accepted draft, and the token drawn after it. */
    MOST_UNREAD_TOKENS = 2
};

bool draft_model_can_read(const request *item)
{
    const int32_t *tokens = item->choices[0].sequence.tokens;
    for (int i = 0; i < item->prompt_count; i++) {
        if (tokens[i] >= item->model->draft->info.vocabulary_size)
            return false;
    }
    return item->tiles.count == 0;
}

void draft_model_admit(runner *self, choice *part)
{
    sequence *item = &part->sequence;
    kv_cache_mirror(&self->cache, &item->tables, item->tables.mirrored_count);
    part->wants_mirroring = item->known_count - item->tables.mirrored_count > MOST_UNREAD_TOKENS;
    if (part->wants_mirroring)
        item->draft_count = 0;
}

static void add_chunk(runner *self, sequence *item, int start, int end, int output_count)
{
    step_plan *step = &self->draft_step;
    step_sequence *input = &step->inputs[step->count];
    *input = (step_sequence){.tokens = item->tokens + start,
                             .token_count = end - start,
                             .computed_count = start,
                             .output_count = output_count};
    for (int group = 0; group < self->served->draft->info.group_count; group++)
        input->blocks[group] = item->tables.blocks[self->served->info.group_count];
    step->entries[step->count++].source = item;
    step->token_count += input->token_count;
}

static bool add_guesses(runner *self, const step_plan *plan, int depth, stk_error *err)
{
    const speculation *settings = &self->served->speculation;
    bool is_head = speculation_has_head(settings);
    step_plan *step = &self->draft_step;
    for (const plan_entry *entry = plan->entries; entry < plan->entries + plan->count; entry++) {
        if (entry->draft_count <= depth)
            continue;
        sequence *item = entry->source;
        int end = item->known_count + depth;
        bool lags = depth == 0 && !is_head;
        add_chunk(self, item, lags ? MIN(item->tables.mirrored_count, end - 1) : end - 1, end, 1);
        if (is_head)
            draft_head_adapt(choice_of(item), depth, step->count - 1, &step->inputs[step->count - 1]);
        if (!step_rows_add_guess(&self->rows, choice_of(item), depth, settings->logs_guesses, err))
            return false;
    }
    return true;
}

/* The laggards share what the guesses leave of one step's budget. */
static void add_laggards(runner *self, const step_plan *plan)
{
    for (int i = 0; i < plan->count; i++) {
        sequence *item = plan->entries[i].source;
        choice *part = choice_of(item);
        int start = item->tables.mirrored_count;
        int end = MIN(MIN(item->known_count, item->computed_count),
                      start + self->scheduler.limits.max_tokens - self->draft_step.token_count);
        if (part->wants_mirroring && end > start) {
            add_chunk(self, item, start, end, 0);
            kv_cache_mirror(&self->cache, &item->tables, end);
        }
        part->wants_mirroring = false;
    }
}

/* A mask that cannot be made, or a row without a token, only spoils a guess. */
static bool run_step(runner *self, int depth, stk_error *err)
{
    const step_plan *step = &self->draft_step;
    const sample_result *results;
    if (!draft_head_wait(self, 0, err) || !model_forward(self->draft_weights, step->inputs, step->count, err))
        return false;
    step_rows_fill_masks(&self->rows, self->engine->mask_crew);
    if (!model_sample(self->draft_weights, &self->rows.sampling, err) ||
        !model_collect(self->draft_weights, &results, err))
        return false;
    for (int i = 0; i < self->rows.sampling.row_count; i++) {
        sequence *item = step->entries[i].source;
        item->tokens[item->known_count + depth] = MAX(results[i].token, 0);
        if (self->served->speculation.logs_guesses)
            log_line(LOG_LEVEL_INFO, "request %" PRIu64 ".%d guesses %d at %d+%d, logprob %.6f",
                     choice_of(item)->owner->report.id, choice_of(item)->index, results[i].token,
                     item->known_count, depth, results[i].logprob);
    }
    return true;
}

bool draft_model_run(runner *self, const step_plan *plan, stk_error *err)
{
    for (int depth = 0; self->draft_weights; depth++) {
        self->draft_step.count = 0;
        self->draft_step.token_count = 0;
        step_rows_clear(&self->rows);
        if (!add_guesses(self, plan, depth, err))
            return false;
        if (depth == 0)
            add_laggards(self, plan);
        if (self->draft_step.count == 0)
            break;
        if (!run_step(self, depth, err))
            return FAIL_WITHIN(err, "the draft model");
    }
    return true;
}
