/* Decides what each step computes. */
#include "engine/core/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

bool sequence_init(sequence *self, const cache_layout *layout, const int32_t *prompt, int prompt_count,
                   int max_count, bool score_prompt)
{
    *self = (sequence){.tokens = malloc((size_t)max_count * sizeof *prompt),
                       .prompt_count = prompt_count,
                       .known_count = prompt_count,
                       .token_count = prompt_count,
                       .max_count = max_count,
                       .next_output = score_prompt ? 0 : prompt_count - 1};
    if (!self->tokens)
        return false;
    memcpy(self->tokens, prompt, (size_t)prompt_count * sizeof *prompt);
    return cache_tables_init(&self->tables, layout, max_count);
}

void sequence_free(sequence *self)
{
    free(self->tokens);
    cache_tables_free(&self->tables);
}

bool step_plan_init(step_plan *self, int max_sequences)
{
    *self = (step_plan){.entries = calloc((size_t)max_sequences, sizeof *self->entries),
                        .inputs = calloc((size_t)max_sequences, sizeof *self->inputs)};
    return self->entries && self->inputs;
}

void step_plan_free(step_plan *self)
{
    free(self->entries);
    free(self->inputs);
}

bool scheduler_init(scheduler *self, kv_cache *cache, scheduler_limits limits)
{
    *self = (scheduler){.limits = limits,
                        .cache = cache,
                        .running = calloc((size_t)limits.max_sequences, sizeof *self->running),
                        .free_slots = calloc((size_t)limits.max_sequences, sizeof *self->free_slots)};
    if (!self->running || !self->free_slots)
        return false;
    for (int slot = 0; slot < limits.max_sequences; slot++)
        self->free_slots[slot] = slot;
    return true;
}

void scheduler_free(scheduler *self)
{
    free(self->running);
    free(self->waiting);
    free(self->free_slots);
}

/* ---- The waiting sequences ---- */

static bool more_urgent(const sequence *one, const sequence *other)
{
    return one->priority != other->priority ? one->priority < other->priority : one->arrival < other->arrival;
}

static void heap_put(scheduler *self, int index, sequence *item)
{
    self->waiting[index] = item;
    item->heap_index = index;
}

/* Puts `item` in the hole at `index`, or wherever above or below it the order calls for. */
static void heap_settle(scheduler *self, int index, sequence *item)
{
    for (; index > 0 && more_urgent(item, self->waiting[(index - 1) / 2]); index = (index - 1) / 2)
        heap_put(self, index, self->waiting[(index - 1) / 2]);
    for (int child = 2 * index + 1; child < self->waiting_count; child = 2 * index + 1) {
        if (child + 1 < self->waiting_count && more_urgent(self->waiting[child + 1], self->waiting[child]))
            child++;
        if (!more_urgent(self->waiting[child], item))
            break;
        heap_put(self, index, self->waiting[child]);
        index = child;
    }
    heap_put(self, index, item);
}

static void start_waiting(scheduler *self, sequence *item)
{
    item->state = SEQUENCE_WAITING;
    self->preempted_count += item->has_run;
    heap_settle(self, self->waiting_count++, item);
}

static void stop_waiting(scheduler *self, sequence *item)
{
    sequence *last = self->waiting[--self->waiting_count];
    if (last != item)
        heap_settle(self, item->heap_index, last);
    self->preempted_count -= item->has_run;
    item->state = SEQUENCE_OUTSIDE;
}

bool scheduler_add(scheduler *self, sequence *added)
{
    /* With room for the running too, so that preempting cannot fail. */
    size_t needed = (size_t)self->waiting_count + (size_t)self->running_count + 1;
    if (!ARRAY_RESERVE(self->waiting, self->waiting_capacity, needed))
        return false;
    start_waiting(self, added);
    return true;
}

/* ---- The running sequences. The free slots are free_slots[running_count] and those after it. ---- */

static void start_running(scheduler *self, sequence *item, int index)
{
    memmove(&self->running[index + 1], &self->running[index],
            (size_t)(self->running_count - index) * sizeof *self->running);
    self->running[index] = item;
    item->slot = self->free_slots[self->running_count++];
    item->state = SEQUENCE_RUNNING;
    item->has_run = true;
}

static void publish(scheduler *self, sequence *item)
{
    kv_cache_publish(self->cache, &item->tables, item->tokens, MIN(item->computed_count, item->known_count));
}

static void stop_running(scheduler *self, int index)
{
    sequence *item = self->running[index];
    publish(self, item);
    kv_cache_release(self->cache, &item->tables);
    self->free_slots[--self->running_count] = item->slot;
    memmove(&self->running[index], &self->running[index + 1],
            (size_t)(self->running_count - index) * sizeof *self->running);
    item->state = SEQUENCE_OUTSIDE;
}

static void preempt(scheduler *self, int index)
{
    sequence *item = self->running[index];
    stop_running(self, index);
    item->computed_count = 0;
    if (item->token_count < item->max_count) {
        start_waiting(self, item);
        self->preemptions++;
    }
}

void scheduler_remove(scheduler *self, sequence *removed)
{
    if (removed->state == SEQUENCE_WAITING)
        stop_waiting(self, removed);
    if (removed->state != SEQUENCE_RUNNING)
        return;
    int index = 0;
    while (self->running[index] != removed)
        index++;
    stop_running(self, index);
}

void scheduler_vacate(scheduler *self, int size)
{
    for (int index = self->running_count - 1; index >= 0; index--) {
        if (kv_cache_reaches_past(self->cache, &self->running[index]->tables, size))
            preempt(self, index);
    }
}

/* ---- Planning ---- */

/* Takes blocks for as much of the sequence as the budgets allow. Returns where that ends, or 0. */
static int reserve_chunk(scheduler *self, const step_plan *plan, sequence *item)
{
    int end = MIN(item->token_count, item->computed_count + self->limits.max_tokens - plan->token_count);
    end = MIN(end, item->next_output + self->limits.max_rows - plan->row_count);
    cache_span span = {.start = item->computed_count, .end = end, .known_end = item->token_count};
    if (kv_cache_extend(self->cache, &item->tables, span))
        return end;
    self->short_of_blocks = true;
    return 0;
}

static void plan_chunk(scheduler *self, step_plan *plan, sequence *item, int end)
{
    step_sequence *input = &plan->inputs[plan->count];
    input->tokens = item->tokens + item->computed_count;
    input->token_count = end - item->computed_count;
    input->computed_count = item->computed_count;
    input->output_count = MAX(0, end - item->next_output);
    memcpy(input->blocks, item->tables.blocks, sizeof input->blocks);
    plan->entries[plan->count++] = (plan_entry){.source = item, .first_output = item->next_output};
    plan->token_count += input->token_count;
    plan->row_count += input->output_count;

    item->computed_count = end;
    item->next_output += input->output_count;
    if (end == item->token_count)
        item->tokens[item->token_count++] = PENDING_TOKEN(item->slot);
    /* A step writes all its keys before it reads any, so sequences later in this plan can share these. */
    publish(self, item);
}

static bool try_admit(scheduler *self, step_plan *plan, sequence *item)
{
    if (self->running_count == self->limits.max_sequences)
        return false;
    int hit = kv_cache_match(self->cache, &item->tables, item->tokens, item->next_output);
    item->computed_count = hit;
    int end = reserve_chunk(self, plan, item);
    if (end == 0) {
        kv_cache_release(self->cache, &item->tables);
        item->computed_count = 0;
        return false;
    }
    if (!item->has_run) {
        item->cached_count = hit;
        self->queried_tokens += item->tables.shares ? (uint64_t)item->prompt_count : 0;
        self->hit_tokens += (uint64_t)hit;
    }
    stop_waiting(self, item);
    start_running(self, item, plan->count);
    plan_chunk(self, plan, item, end);
    return true;
}

/* Only sequences of a lower priority make way for a waiting one. */
static bool admit(scheduler *self, step_plan *plan, sequence *item)
{
    if (item->known_count < item->token_count)
        return false; /* preempted with a sample in flight, which its next slot would not hold */
    while (!try_admit(self, plan, item)) {
        if (self->running_count == plan->count)
            return false;
        preempt(self, self->running_count - 1);
    }
    return true;
}

/* Continues the next running sequence. Returns false if that took a preemption, perhaps its own. */
static bool advance(scheduler *self, step_plan *plan)
{
    sequence *item = self->running[plan->count];
    int end = reserve_chunk(self, plan, item);
    if (end == 0) {
        preempt(self, self->running_count - 1);
        return false;
    }
    plan_chunk(self, plan, item, end);
    return true;
}

/* The planned sequences are always the first plan->count of the running, and victims come from the rest. */
void scheduler_plan(scheduler *self, step_plan *plan)
{
    plan->count = 0;
    plan->token_count = 0;
    plan->row_count = 0;
    self->short_of_blocks = false;
    for (int index = self->running_count - 1; index >= 0; index--) {
        if (self->running[index]->token_count == self->running[index]->max_count)
            stop_running(self, index);
    }
    bool admitting = true;
    while (plan->token_count < self->limits.max_tokens && plan->row_count < self->limits.max_rows) {
        bool more_running = plan->count < self->running_count;
        sequence *first = admitting && self->waiting_count > 0 ? self->waiting[0] : NULL;
        if (first && (!more_running || first->priority < self->running[plan->count]->priority))
            admitting = admit(self, plan, first);
        else if (more_running)
            admitting &= advance(self, plan);
        else
            break;
    }
}
