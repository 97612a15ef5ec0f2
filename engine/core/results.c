/* Hands the rows of a collected step to the requests that they are for. */
#include "engine/core/results.h"

#include "engine/core/beams.h"
#include "engine/core/drafting.h"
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

static bool take_pooled(runner *self, choice *part, const step_sequence *chunk, int row, double now,
                        stk_error *err)
{
    request *item = part->owner;
    const float *rows =
        model_pooled_rows(self->weights) + (size_t)row * (size_t)self->served->info.pooling.width;
    if (!pooling_take_rows(part, chunk, rows))
        return true;
    part->finish = STK_FINISH_STOP;
    retire(self, part);
    if (item->unfinished_count > 0)
        return true;
    self->counters.finished[STK_FINISH_STOP]++;
    return end_prefill(self, item, now, err) && pooling_finish(item, err) &&
           send(self, output_values_event(item, now), err);
}

void results_take(runner *self, const step_plan *plan, const sample_result *results, double now)
{
    bool pools = self->served->info.task != MODEL_GENERATES;
    for (int i = 0, row = 0; i < plan->count; row += plan->inputs[i++].output_count) {
        const step_sequence *chunk = &plan->inputs[i];
        choice *part = choice_of(plan->entries[i].source);
        request *item = part->owner;
        if (chunk->output_count == 0 || part->finish != STK_FINISH_NONE)
            continue; /* perhaps it stopped while this step was in flight */
        stk_error problem;
        bool ok =
            pools ? take_pooled(self, part, chunk, row, now, &problem)
                  : take_samples(self, &plan->entries[i], results + row, chunk->output_count, now, &problem);
        if (!ok || item->unfinished_count == 0)
            runner_end_request(self, item, ok ? NULL : &problem);
    }
}
