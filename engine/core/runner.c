/* One model on the step thread. Step N+1 is planned and launched before the tokens of step N reach the host,
 * so the device has work while the host turns those tokens into text. */
#include "engine/core/runner.h"

#include <sched.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "engine/core/draft_head.h"
#include "engine/core/draft_model.h"
#include "engine/core/drafting.h"
#include "engine/core/handover.h"
#include "engine/core/memory.h"
#include "engine/core/offloading.h"
#include "engine/core/output.h"
#include "engine/core/replica_connector.h"
#include "engine/core/results.h"
#include "engine/core/stats.h"
#include "engine/parallel/ranks.h"
#include "engine/parallel/spread.h"

/* How much of the means of recent steps one step makes up. */
static const double step_weight = 0.125;

runner *runner_create(stk_engine *engine, served_model *served, int index, stk_error *err)
{
    runner *self = calloc(1, sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->engine = engine;
    self->replica = index;
    self->only_prefills = index < ranks_prefill_count(engine->ranks);
    self->draft_odds = 1;
    self->served = served_retain(served);
    scheduler_limits limits = {.max_sequences = served->sizes.max_sequences,
                               .max_tokens = served->sizes.max_batch_tokens,
                               .max_rows = served->info.max_output_rows,
                               .max_encoded_tokens = served->info.vision.max_encoded_tokens,
                               .feature_rows = served_feature_rows(served),
                               .stage_count = ranks_count_along(engine->ranks, AXIS_STAGE)};
    /* Blocks leave a prefill replica between its steps, so it queues none ahead. */
    self->step_capacity = MAX(self->only_prefills ? 1 : MAX_STEPS_IN_FLIGHT, limits.stage_count);
    self->steps = calloc((size_t)self->step_capacity, sizeof *self->steps);
    kv_cache_init(&self->cache, &served->layout, memory_grow_cache, self);
    offloading_attach(self);
    bool ok = scheduler_init(&self->scheduler, &self->cache, limits) &&
              step_rows_init(&self->rows, limits.max_rows, served->sampled_vocabulary_size);
    if (ranks_prefill_count(engine->ranks) > 0 && !self->only_prefills)
        ok = ok && replica_connector_attach(self);
    ok = ok && self->steps && step_plan_init(&self->draft_step, limits.max_sequences);
    for (int i = 0; ok && i < self->step_capacity; i++)
        ok = step_plan_init(&self->steps[i].plan, limits.max_sequences);
    if (ok)
        return self;
    runner_free(self);
    (void)FAIL_NO_MEMORY(err);
    return NULL;
}

void runner_free(runner *self)
{
    if (!self)
        return;
    for (int i = 0; self->steps && i < self->step_capacity; i++)
        step_plan_free(&self->steps[i].plan);
    free(self->steps);
    step_plan_free(&self->draft_step);
    step_rows_free(&self->rows);
    scheduler_free(&self->scheduler);
    kv_cache_free(&self->cache);
    replica_connector_free(self->connector);
    served_release(self->served);
    free(self);
}

/* ---- Requests ---- */

void runner_remove(runner *self, request *item)
{
    *(item->previous ? &item->previous->next : &self->oldest) = item->next;
    *(item->next ? &item->next->previous : &self->newest) = item->previous;
    self->stats_stale = true;
}

void runner_end_request(runner *self, request *item, const stk_error *outcome)
{
    double now = clock_seconds();
    handover_unpin(item);
    for (int i = 0; i < item->choice_count; i++) {
        choice *part = &item->choices[i];
        scheduler_remove(&self->scheduler, &part->sequence);
        if (part->finish != STK_FINISH_NONE)
            continue;
        output_abort(part);
        self->counters.finished[STK_FINISH_ABORT] += item->params->task == STK_TASK_GENERATE;
        bool has_output = outcome && outcome->status == STK_CANCELLED &&
                          item->params->task == STK_TASK_GENERATE && !item->beams;
        event_node *node = has_output ? output_event(part, now) : NULL;
        if (node)
            outbox_add(&self->engine->outbox, node);
    }
    self->counters.finished[STK_FINISH_ABORT] += outcome && item->params->task != STK_TASK_GENERATE;
    if (!outcome)
        histogram_add(&self->counters.request_latency, now - item->submit_time);
    runner_remove(self, item);
    engine_forget_request(self->engine, item);
    outbox_add(&self->engine->outbox, output_end_event(item, outcome, now));
    if (item->planned_count == 0)
        request_free(item);
}

void runner_end_all(runner *self, const stk_error *outcome)
{
    for (request *item = self->oldest, *next; item; item = next) {
        next = item->next;
        runner_end_request(self, item, outcome);
    }
}

static void end_cancelled(runner *self, request *item)
{
    static const stk_error cancelled = {STK_CANCELLED, "the request was cancelled"};
    runner_end_request(self, item, &cancelled);
}

void runner_sweep(runner *self)
{
    for (request *item = self->oldest, *next; item; item = next) {
        next = item->next;
        if (request_is_unwanted(item))
            end_cancelled(self, item);
    }
}

bool runner_schedule(runner *self, request *item, int first, int end, stk_error *err)
{
    for (int i = first; i < end; i++) {
        if (!scheduler_add(&self->scheduler, &item->choices[i].sequence))
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

void runner_add(runner *self, request *item)
{
    request *before = self->newest;
    while (before && before->report.id > item->report.id)
        before = before->previous;
    item->previous = before;
    item->next = before ? before->next : self->oldest;
    *(item->previous ? &item->previous->next : &self->oldest) = item;
    *(item->next ? &item->next->previous : &self->newest) = item;
    self->routed_id = item->report.id;
    self->stats_stale = true;
    stk_error problem;
    if (request_is_unwanted(item))
        end_cancelled(self, item);
    else if (item->adapter && item->adapter->unloaded)
        runner_end_request(self, item, &adapter_unloaded);
    else if (!runner_schedule(self, item, 0, request_first_choices(item), &problem))
        runner_end_request(self, item, &problem);
}

/* ---- Collecting a step ---- */

static void let_go(request *item)
{
    if (--item->planned_count == 0 && request_has_ended(item))
        request_free(item);
}

static void note_device(runner *self, bool failed)
{
    stk_engine *engine = self->engine;
    if (engine->device_failed == failed)
        return; /* no other thread writes it */
    pthread_mutex_lock(&engine->lock);
    engine->device_failed = failed;
    pthread_mutex_unlock(&engine->lock);
}

/* Whatever ran since the failed step began may have read blocks that it never wrote. */
static void fail_running(runner *self, const step_plan *plan, const stk_error *problem)
{
    log_line(LOG_LEVEL_ERROR, "a step of %s failed: %s", self->served->options->served_name,
             problem->message);
    note_device(self, problem->status == STK_DEVICE);
    for (int i = 0; i < plan->count; i++) {
        request *item = choice_of(plan->entries[i].source)->owner;
        if (!request_has_ended(item))
            runner_end_request(self, item, problem);
    }
    while (self->scheduler.running_count > 0)
        runner_end_request(self, choice_of(self->scheduler.running[0])->owner, problem);
    scheduler_forget(&self->scheduler);
    offloading_discard(self->engine);
    for (int i = 0; i < plan->count; i++)
        let_go(choice_of(plan->entries[i].source)->owner);
}

static void time_step(runner *self, const launched_step *step, double now)
{
    stk_model_stats *counters = &self->counters;
    double seconds = now - MAX(step->launch_time, self->collect_time);
    double weight = counters->steps++ == 0 ? 1 : step_weight;
    double read_bytes = counters->read_bytes_per_second * counters->step_seconds;
    counters->step_seconds += weight * (seconds - counters->step_seconds);
    read_bytes += weight * (step->read_bytes - read_bytes);
    counters->read_bytes_per_second = counters->step_seconds > 0 ? read_bytes / counters->step_seconds : 0;
    self->collect_time = now;
    self->used_time = now;
    self->stats_stale = true;
}

static void collect(runner *self)
{
    const launched_step *step = &self->steps[self->first_step];
    const step_plan *plan = &step->plan;
    self->first_step = (self->first_step + 1) % self->step_capacity;
    self->steps_in_flight--;
    const sample_result *results;
    stk_error problem;
    if (!model_collect(self->weights, &results, &problem)) {
        fail_running(self, plan, &problem);
        return;
    }
    double now = clock_seconds();
    note_device(self, false);
    time_step(self, step, now);
    results_take(self, plan, results, now);
    if (plan->draft_count > 0 && !draft_head_follow(self, plan, &problem)) {
        fail_running(self, plan, &problem);
        return;
    }
    for (int i = 0; i < plan->count; i++)
        let_go(choice_of(plan->entries[i].source)->owner);
}

void runner_drain(runner *self)
{
    while (self->steps_in_flight > 0)
        collect(self);
    stk_error problem;
    if (!draft_head_wait(self, 0, &problem))
        fail_running(self, &(step_plan){0}, &problem);
}

/* ---- Launching a step ---- */

/* Counts the step, and returns whether a mask in it depends on a token that is still in flight. */
static bool account(runner *self, launched_step *step)
{
    const cache_layout *layout = &self->cache.layout;
    const step_plan *plan = &step->plan;
    int64_t positions[MAX_CACHE_GROUPS] = {0};
    bool needs_tokens = false;
    for (int i = 0; i < plan->count; i++) {
        const step_sequence *input = &plan->inputs[i];
        choice *part = choice_of(plan->entries[i].source);
        request *item = part->owner;
        item->planned_count++;
        if (item->start_time == 0) {
            item->start_time = step->launch_time;
            histogram_add(&self->counters.queue_latency, item->start_time - item->submit_time);
        }
        if (input->token_count > 1 + plan->entries[i].draft_count ||
            input->computed_count < item->prompt_count)
            self->counters.prefill_tokens += (uint64_t)input->token_count;
        int context = input->computed_count + input->token_count;
        needs_tokens |= context > part->sequence.known_count && constraint_needs_tokens(&part->constraint);
        for (int group = 0; group < self->served->info.group_count; group++) {
            int window = layout->groups[group].window;
            positions[group] += layout->groups[group].recurrent ? layout->block_size
                                : window > 0                    ? MIN(context, window)
                                                                : context;
        }
    }
    step->read_bytes = (double)self->served->info.step_read_bytes;
    for (int group = 0; group < layout->group_count; group++)
        step->read_bytes +=
            (double)positions[group] * (double)layout->groups[group].block_bytes / layout->block_size;
    return needs_tokens;
}

/* A row that cannot be made ends its request alone, and is sampled without its limits, for nobody. */
static void write_rows(runner *self, const step_plan *plan)
{
    step_rows_clear(&self->rows);
    if (self->served->info.task != MODEL_GENERATES)
        return;
    for (int i = 0; i < plan->count; i++) {
        stk_error problem;
        request *item = choice_of(plan->entries[i].source)->owner;
        if (!step_rows_add(&self->rows, &plan->entries[i], plan->inputs[i].output_count, &problem))
            runner_end_request(self, item, &problem);
    }
    step_rows_fill_masks(&self->rows, self->engine->mask_crew);
    for (int i = 0; i < self->rows.job_count; i++) {
        const mask_job *job = &self->rows.jobs[i];
        if (job->failed && !request_has_ended(job->source->owner))
            runner_end_request(self, job->source->owner, &job->problem);
    }
}

/* The store is counted in the budget whole, and like the workspace is mapped only as steps need it. */
static bool encode_tiles(runner *self, stk_error *err)
{
    const encoder_cache *features = &self->scheduler.features;
    if (features->queue_count == 0)
        return true;
    if (features->row_count > self->feature_rows) {
        int row_count = MIN(2 * features->row_count, features->row_limit);
        if (!model_resize_features(self->weights, row_count, err))
            return false;
        self->feature_rows = row_count;
    }
    return model_encode(self->weights, features->queue, features->queue_count, err);
}

static bool launch(runner *self)
{
    drafting_propose(self);
    launched_step *step = &self->steps[(self->first_step + self->steps_in_flight) % self->step_capacity];
    step_plan *plan = &step->plan;
    scheduler_plan(&self->scheduler, plan);
    if (self->connector)
        handover_follow_plan(self, plan);
    if (plan->count == 0)
        return false;
    step->launch_time = clock_seconds();
    bool needs_tokens = account(self, step);
    stk_error problem;
    bool ok = draft_model_run(self, plan, &problem) && encode_tiles(self, &problem) &&
              model_forward(self->weights, plan->inputs, plan->count, &problem);
    if (ok) {
        /* The masks are computed while the forward pass runs: only sampling waits for them. */
        if (needs_tokens)
            runner_drain(self);
        write_rows(self, plan);
        ok = model_sample(self->weights, &self->rows.sampling, &problem);
    }
    if (!ok) {
        runner_drain(self);
        fail_running(self, plan, &problem);
        return true;
    }
    self->steps_in_flight++;
    self->stats_stale = true;
    if (plan->draft_count > 0) {
        /* The card is idle until the next step, so the time that waking takes would be lost. */
        while (!self->engine->ranks && !model_step_finished(self->weights))
            sched_yield();
        runner_drain(self);
    } else if (!draft_head_follow(self, plan, &problem)) {
        runner_drain(self);
        fail_running(self, &(step_plan){0}, &problem);
    }
    return true;
}

/* Waiting for one step would keep other replicas and earlier stages idle. But replicas that step together do
 * wait, so that each has its next step ready for the same round. */
static bool advance_on_ranks(runner *self)
{
    stk_error problem;
    if (!ranks_check(self->engine->ranks, &problem)) {
        runner_drain(self);
        runner_end_all(self, &problem);
        return true;
    }
    bool collected = false;
    while (self->steps_in_flight > 0 &&
           (model_step_finished(self->weights) ||
            (self->steps_in_flight == self->step_capacity && spread_steps_together(self->weights)))) {
        collect(self);
        collected = true;
    }
    if (self->only_prefills) {
        collected |= handover_pass_on(self);
        if (replica_connector_awaits(self->engine, self->replica)) {
            self->scheduler.short_of_blocks = false;
            return collected;
        }
    }
    if (self->steps_in_flight < self->step_capacity && launch(self))
        return true;
    if (collected || self->steps_in_flight > 0)
        return collected;
    runner_drain(self); /* a draft head's steps */
    return scheduler_release_idlers(&self->scheduler);
}

bool runner_advance(runner *self)
{
    if (!self->weights)
        return false;
    if (self->engine->ranks)
        return advance_on_ranks(self);
    if (!launch(self)) {
        bool had_steps = self->steps_in_flight > 0;
        runner_drain(self);
        return had_steps || scheduler_release_idlers(&self->scheduler);
    }
    if (self->steps_in_flight == MAX_STEPS_IN_FLIGHT)
        collect(self);
    if (self->steps_in_flight > 0 && model_step_finished(self->weights))
        collect(self);
    return true;
}
