/* Hands the rows of a collected step to the requests that they are for. */
#include "engine/core/results.h"

#include "engine/core/beams.h"
#include "engine/core/drafting.h"
#include "engine/core/labels.h"
#include "engine/core/output.h"
#include "engine/core/pooling.h"
#include "engine/core/stats.h"

static bool send(runner *self, event_node *node, stk_error *err)
{
    if (!node)
        return FAIL_NO_MEMORY(err);
    outbox_add(&self->engine->outbox, node);
    return true;
}

/* Does nothing after the first time. */
static bool end_prefill(runner *self, request *item, double now, stk_error *err)
{
    if (item->first_token_time > 0)
        return true;
    item->first_token_time = now;
    self->counters.prompt_tokens += (uint64_t)item->prompt_count;
    histogram_add(&self->counters.first_token_latency, now - item->submit_time);
    return item->beams || runner_schedule(self, item, request_first_choices(item), item->choice_count, err);
}

static void retire(runner *self, choice *part)
{
    scheduler_remove(&self->scheduler, &part->sequence);
    part->owner->unfinished_count--;
}

static bool take_token(runner *self, choice *part, const sample_result *result, double now, stk_error *err)
{
    request *item = part->owner;
    stk_model_stats *counters = &self->counters;
    if (part->last_token_time > 0)
        histogram_add(&counters->inter_token_latency, now - part->last_token_time);
    part->last_token_time = now;
    if (!end_prefill(self, item, now, err) || !output_take_token(part, result, err))
        return false;
    counters->generated_tokens += item->max_tokens > 0;
    if (part->finish != STK_FINISH_NONE) {
        retire(self, part);
        counters->finished[part->finish]++;
    } else if (!item->params->stream) {
        return true;
    }
    return send(self, output_event(part, now), err);
}

static bool take_beam(runner *self, choice *part, const sample_result *result, double now, stk_error *err)
{
    request *item = part->owner;
    self->counters.generated_tokens++;
    if (!end_prefill(self, item, now, err) || !beams_take(part, result, &self->scheduler, err))
        return false;
    for (int i = 0; beams_have_ended(item) && i < item->choice_count; i++) {
        choice *ranked = &item->choices[i];
        retire(self, ranked);
        if (!beams_write(ranked, err) || !send(self, output_event(ranked, now), err))
            return false;
        self->counters.finished[ranked->finish]++;
    }
    return true;
}

static bool take_samples(runner *self, const plan_entry *entry, const sample_result *results, int count,
                         double now, stk_error *err)
{
    choice *part = choice_of(entry->source);
    if (entry->draft_count > 0)
        count = drafting_verify(self, entry, results) + 1;
    bool ok = true;
    for (int i = 0; ok && i < count && part->finish == STK_FINISH_NONE; i++) {
        if (entry->first_output + i + 1 < part->owner->prompt_count)
            ok = output_take_score(part->owner, &results[i], err);
        else
            ok = (part->owner->beams ? take_beam : take_token)(self, part, &results[i], now, err);
    }
    return ok;
}

/* Sends the request's values, if this was its last choice. */
static bool end_valued_choice(runner *self, choice *part, double now, stk_error *err)
{
    request *item = part->owner;
    part->finish = STK_FINISH_STOP;
    retire(self, part);
    if (item->unfinished_count > 0)
        return true;
    self->counters.finished[STK_FINISH_STOP]++;
    if (item->params->label_count > 0)
        labels_finish(item);
    else if (!pooling_finish(item, err))
        return false;
    return end_prefill(self, item, now, err) && send(self, output_values_event(item, now), err);
}

/* For the plan's entry of this index, whose outputs start at `row`. */
static bool take_rows(runner *self, const step_plan *plan, int index, const sample_result *results, int row,
                      double now, stk_error *err)
{
    const step_sequence *chunk = &plan->inputs[index];
    choice *part = choice_of(plan->entries[index].source);
    const model_info *info = &self->served->info;
    if (part->owner->params->task == STK_TASK_GENERATE)
        return take_samples(self, &plan->entries[index], results + row, chunk->output_count, now, err);
    if (info->task != MODEL_GENERATES)
        pooling_take_rows(part, chunk,
                          model_pooled_rows(self->weights) + (size_t)row * (size_t)info->pooling.width);
    else if (!labels_take_scores(part, results + row, chunk->output_count, err))
        return false;
    return chunk->computed_count + chunk->token_count < part->sequence.prompt_count ||
           end_valued_choice(self, part, now, err);
}

void results_take(runner *self, const step_plan *plan, const sample_result *results, double now)
{
    for (int i = 0, row = 0; i < plan->count; row += plan->inputs[i++].output_count) {
        choice *part = choice_of(plan->entries[i].source);
        request *item = part->owner;
        if (plan->inputs[i].output_count == 0 || part->finish != STK_FINISH_NONE)
            continue; /* perhaps it stopped while this step was in flight */
        stk_error problem;
        bool ok = take_rows(self, plan, i, results, row, now, &problem);
        if (!ok || item->unfinished_count == 0)
            runner_end_request(self, item, ok ? NULL : &problem);
    }
}
