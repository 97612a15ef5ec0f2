/* Decides what each step computes. */
#include "engine/core/scheduler.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "engine/cache/offload.h"

bool sequence_init(sequence *self, const cache_layout *layout, const int32_t *prompt, int prompt_count,
                   int max_count)
{
    *self = (sequence){.tokens = malloc((size_t)max_count * sizeof *prompt),
                       .prompt_count = prompt_count,
                       .known_count = prompt_count,
                       .token_count = prompt_count,
                       .max_count = max_count,
                       .next_output = prompt_count - 1};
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

int sequence_verify(sequence *self, int draft_count, const sample_result *results)
{
    const int32_t *draft = self->tokens + self->known_count;
    int accepted_count = 0;
    while (accepted_count < draft_count && results[accepted_count].token == draft[accepted_count])
        accepted_count++;
    self->computed_count -= draft_count - accepted_count;
    self->next_output -= draft_count - accepted_count;
    self->token_count -= draft_count - accepted_count;
    return accepted_count;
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
    if (!self->running || !self->free_slots ||
        !encoder_cache_init(&self->features, limits.feature_rows, limits.max_encoded_tokens))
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
    encoder_cache_free(&self->features);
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
    offload_save(self->cache, &item->tables, item->tokens, item->prompt_count);
    kv_cache_release(self->cache, &item->tables, item->tokens);
    encoder_cache_release(&self->features, &item->tables.images, &item->held_tiles, item->max_count);
    self->free_slots[--self->running_count] = item->slot;
    memmove(&self->running[index], &self->running[index + 1],
            (size_t)(self->running_count - index) * sizeof *self->running);
    item->state = SEQUENCE_OUTSIDE;
}

static bool is_idle(const sequence *item)
{
    return item->host_chooses && item->known_count < item->token_count;
}

static void preempt(scheduler *self, int index)
{
    sequence *item = self->running[index];
    stop_running(self, index);
    item->computed_count = 0;
    item->draft_count = 0;
    if (item->token_count < item->max_count && !is_idle(item)) {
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

void scheduler_fork(scheduler *self, sequence *fork, const sequence *origin)
{
    scheduler_remove(self, fork);
    int start = origin->prompt_count;
    memcpy(fork->tokens + start, origin->tokens + start,
           (size_t)(origin->known_count - start) * sizeof *fork->tokens);
    fork->known_count = origin->known_count;
    fork->token_count = origin->known_count + 1;
    fork->next_output = origin->known_count;
    fork->computed_count = 0;
    fork->tables.key_count = MIN(fork->tables.key_count, start / self->cache->layout.block_size);
    fork->tables.names.count = MIN(fork->tables.names.count, fork->tables.key_count);
}

bool scheduler_release_idlers(scheduler *self)
{
    int count_before = self->running_count;
    for (int index = self->running_count - 1; index >= 0; index--) {
        if (is_idle(self->running[index]))
            preempt(self, index);
    }
    return self->running_count < count_before;
}

void scheduler_forget(scheduler *self)
{
    kv_cache_forget(self->cache);
    encoder_cache_forget(&self->features);
}

void scheduler_vacate(scheduler *self, int size)
{
    for (int index = self->running_count - 1; index >= 0; index--) {
        if (size == 0 || kv_cache_reaches_past(self->cache, &self->running[index]->tables, size))
            preempt(self, index);
    }
}

/* ---- Planning ---- */

typedef enum {
    CHUNK_REACHES_END,
    CHUNK_FALLS_SHORT,
    CHUNK_DEFERRED,   /* what is left of this step cannot hold it, or its prefix is on its way */
    CHUNK_LACKS_ROOM, /* a slot or blocks, which another sequence could give up */
} chunk_outcome;

/* Where its work ends for now, drafts aside. */
static int goal_of(const sequence *item)
{
    return item->pause_count > 0 ? item->pause_count : item->token_count;
}

/* How far the step's budgets let the sequence go. */
static int affordable_end(const scheduler *self, const step_plan *plan, const sequence *item)
{
    int end = MIN(goal_of(item) + item->draft_count,
                  item->computed_count + self->limits.max_tokens - plan->token_count);
    if (item->rows == ROW_PER_TOKEN)
        end = MIN(end, item->next_output + self->limits.max_rows - plan->row_count);
    else if (item->computed_count < item->next_output)
        end = MIN(end, item->next_output);
    const tile_list *images = &item->tables.images;
    int cut_tile = images->indivisible ? tile_list_count_before(images, end) : images->count;
    if (cut_tile < images->count)
        end = MAX(item->computed_count, MIN(end, images->spans[cut_tile].start));
    return item->indivisible && end < item->token_count ? item->computed_count : end;
}

/* Takes what the sequence's next chunk needs, and sets where that ends. */
static chunk_outcome reserve_chunk(scheduler *self, const step_plan *plan, sequence *item, int *end)
{
    item->draft_count = kv_cache_draft_room(self->cache, item->draft_count);
    *end = affordable_end(self, plan, item);
    if (*end == item->computed_count)
        return CHUNK_DEFERRED;
    cache_span span = {.start = item->computed_count, .end = *end, .known_end = MAX(*end, item->token_count)};
    if (!kv_cache_extend(self->cache, &item->tables, span)) {
        self->short_of_blocks = true;
        return CHUNK_LACKS_ROOM;
    }
    if (item->tables.images.count > 0)
        *end = encoder_cache_hold(&self->features, &item->tables.images, &item->held_tiles, span.start,
                                  span.end);
    if (*end == item->computed_count)
        return CHUNK_DEFERRED;
    return *end < goal_of(item) ? CHUNK_FALLS_SHORT : CHUNK_REACHES_END;
}

static bool is_reserved(chunk_outcome outcome)
{
    return outcome == CHUNK_REACHES_END || outcome == CHUNK_FALLS_SHORT;
}

static void plan_chunk(scheduler *self, step_plan *plan, sequence *item, int end)
{
    int unasked_count = MAX(0, end - item->next_output);
    step_sequence *input = &plan->inputs[plan->count];
    input->tokens = item->tokens + item->computed_count;
    input->token_count = end - item->computed_count;
    input->computed_count = item->computed_count;
    input->output_count = item->rows == ROW_PER_TOKEN ? unasked_count : MIN(unasked_count, 1);
    input->images = item->tables.images.spans;
    input->image_count = item->tables.images.count;
    input->second_segment = item->second_segment;
    input->adapter = item->adapter ? *item->adapter : NULL;
    int draft_count = MAX(0, end - item->token_count);
    kv_cache_plan_states(self->cache, &item->tables, item->tokens,
                         (cache_span){item->computed_count, end, item->known_count, draft_count}, input);
    memcpy(input->blocks, item->tables.blocks, sizeof input->blocks);
    plan->entries[plan->count++] =
        (plan_entry){.source = item, .first_output = item->next_output, .draft_count = draft_count};
    plan->draft_count += draft_count;
    plan->token_count += input->token_count;
    plan->row_count += input->output_count;

    item->computed_count = end;
    item->next_output += unasked_count;
    item->token_count += draft_count;
    if (end == item->token_count)
        item->tokens[item->token_count++] = PENDING_TOKEN(item->slot);
    /* A step writes all its keys before it reads any, so sequences later in this plan can share these. */
    publish(self, item);
}

static chunk_outcome try_admit(scheduler *self, step_plan *plan, sequence *item)
{
    if (self->running_count == self->limits.max_sequences)
        return CHUNK_LACKS_ROOM;
    int usable_count = MIN(item->next_output, goal_of(item) - 1);
    restore_outcome restored =
        offload_restore(self->cache, &item->tables, item->tokens, usable_count, item->token_count);
    if (restored == RESTORE_FETCHING)
        return CHUNK_DEFERRED;
    /* A first chunk may fit where a whole window does not, but the running will make room for that. */
    if (restored == RESTORE_LACKS_ROOM && self->running_count > 0) {
        self->short_of_blocks = true;
        return CHUNK_LACKS_ROOM;
    }
    int hit = kv_cache_match(self->cache, &item->tables, item->tokens, usable_count);
    item->computed_count = hit;
    int end;
    chunk_outcome outcome = reserve_chunk(self, plan, item, &end);
    if (!is_reserved(outcome)) {
        kv_cache_release(self->cache, &item->tables, item->tokens);
        item->computed_count = 0;
        return outcome;
    }
    if (!item->is_counted) {
        item->is_counted = true;
        item->cached_count = hit;
        self->queried_tokens += item->tables.shares ? (uint64_t)item->prompt_count : 0;
        self->hit_tokens += (uint64_t)hit;
        self->features.reused_count += (uint64_t)tile_list_count_before(&item->tables.images, hit);
    }
    stop_waiting(self, item);
    start_running(self, item, self->visited_count++);
    plan_chunk(self, plan, item, end);
    return outcome;
}

/* Only sequences of a lower priority make way for a waiting one. */
static chunk_outcome admit(scheduler *self, step_plan *plan, sequence *item)
{
    if (item->known_count < item->token_count)
        return CHUNK_DEFERRED; /* preempted with a sample in flight, which its next slot would not hold */
    chunk_outcome outcome;
    while ((outcome = try_admit(self, plan, item)) == CHUNK_LACKS_ROOM &&
           self->visited_count < self->running_count)
        preempt(self, self->running_count - 1);
    return outcome;
}

/* Continues the next running sequence, or else drops its draft, or else preempts the last, which may be the
 * same. */
static chunk_outcome advance(scheduler *self, step_plan *plan)
{
    sequence *item = self->running[self->visited_count];
    if (is_idle(item) || sequence_is_paused(item) ||
        (self->limits.stage_count > 1 && item->known_count < item->token_count)) {
        self->visited_count++;
        return CHUNK_REACHES_END;
    }
    int end;
    chunk_outcome outcome = reserve_chunk(self, plan, item, &end);
    if (outcome != CHUNK_LACKS_ROOM)
        self->visited_count++;
    else if (item->draft_count == 0)
        preempt(self, self->running_count - 1);
    item->draft_count = 0;
    if (is_reserved(outcome))
        plan_chunk(self, plan, item, end);
    return outcome;
}

static void release_finished_work(scheduler *self)
{
    for (int index = self->running_count - 1; index >= 0; index--) {
        sequence *item = self->running[index];
        if (item->token_count == item->max_count)
            stop_running(self, index);
        else if (item->held_tiles.first < item->held_tiles.end)
            encoder_cache_release(&self->features, &item->tables.images, &item->held_tiles,
                                  item->computed_count);
    }
}

static int most_planned(const scheduler *self)
{
    if (self->limits.stage_count <= 1)
        return INT_MAX;
    return CEIL_DIV(MIN(self->running_count + self->waiting_count, self->limits.max_sequences),
                    self->limits.stage_count);
}

/* Nobody is admitted behind a sequence that is left with work to do, whose blocks they may want to share. */
void scheduler_plan(scheduler *self, step_plan *plan)
{
    plan->count = 0;
    plan->token_count = 0;
    plan->row_count = 0;
    plan->draft_count = 0;
    self->visited_count = 0;
    self->short_of_blocks = false;
    encoder_cache_start_step(&self->features);
    release_finished_work(self);
    bool admitting = true;
    int most_count = most_planned(self);
    while (plan->count < most_count && plan->token_count < self->limits.max_tokens &&
           plan->row_count < self->limits.max_rows) {
        bool more_running = self->visited_count < self->running_count;
        sequence *first = admitting && self->waiting_count > 0 ? self->waiting[0] : NULL;
        if (first && (!more_running || first->priority < self->running[self->visited_count]->priority))
            admitting = admit(self, plan, first) == CHUNK_REACHES_END;
        else if (more_running)
            admitting &= advance(self, plan) == CHUNK_REACHES_END;
        else
            break;
    }
    for (int index = self->visited_count; index < self->running_count; index++)
        self->running[index]->draft_count = 0;
}
