/* The device's one budget. */
#include "engine/core/memory.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "engine/core/handover.h"
#include "engine/core/offloading.h"
#include "engine/core/replicas.h"
#include "engine/parallel/ranks.h"

/* A cache doubles, by at least the first of these and at most the second: mapping memory stalls a step. */
static const size_t least_growth_bytes = (size_t)128 << 20;
static const size_t most_growth_bytes = (size_t)8 << 30;
static const double growth_retry_seconds = 1;
static const double balance_seconds = 0.1;

typedef enum {
    TAKE_IDLE_CACHES,
    TAKE_EXCESS_CACHES,
    TAKE_IDLE_WEIGHTS,
    TAKE_LATER_CACHES,
    TAKE_LATER_WEIGHTS,
} severity;

typedef struct {
    stk_engine *engine;
    int replica;
    const runner *claimant; /* or NULL */
    size_t bytes;           /* to be free */
    stk_id ticket;
    size_t share_bytes; /* of cache, which a busy model keeps */
} claim;

static size_t cache_bytes(const runner *self, int size)
{
    return cache_layout_bytes(&self->cache.layout, size);
}

static size_t held_bytes(const runner *self)
{
    return self->weights ? served_fixed_bytes(self->served) + cache_bytes(self, self->cache.size) : 0;
}

static size_t less(size_t bytes, size_t taken)
{
    return bytes - MIN(bytes, taken);
}

static size_t free_bytes(const stk_engine *engine, int replica)
{
    size_t used = engine->reserved_bytes;
    for (const runner *other = engine->runners; other; other = other->next)
        used += other->replica == replica ? held_bytes(other) : 0;
    return less(engine->budget_bytes, used);
}

/* What the weights leave for all the caches. */
static size_t all_cache_bytes(const runner *self)
{
    const stk_engine *engine = self->engine;
    size_t used = engine->reserved_bytes;
    for (const runner *other = engine->runners; other; other = other->next)
        used += other->weights && other->replica == self->replica ? served_fixed_bytes(other->served) : 0;
    return less(engine->budget_bytes, used);
}

int memory_cache_limit(const runner *self)
{
    if (!self->weights)
        return self->cache.layout.limit;
    return MAX(self->cache.size, cache_layout_size_within(&self->cache.layout, all_cache_bytes(self)));
}

static bool resize_groups(runner *self, int size, stk_error *err)
{
    const cache_layout *layout = &self->cache.layout;
    for (int group = 0; group < self->served->info.group_count; group++) {
        if (!model_resize_cache(self->weights, group, cache_layout_blocks(layout, group, size), err))
            return false;
    }
    for (int group = 0; self->draft_weights && group < self->served->draft->info.group_count; group++) {
        if (!model_resize_cache(self->draft_weights, group, size, err))
            return false;
    }
    return true;
}

/* Tries `size`, then ever less down to `least`, since other programs may have taken the device's memory. */
static bool grow(runner *self, int least, int size, stk_error *err)
{
    for (;; size = least + (size - least) / 2) {
        if (!kv_cache_reserve(&self->cache, size))
            return FAIL_NO_MEMORY(err);
        if (resize_groups(self, size, err)) {
            kv_cache_resize(&self->cache, size);
            return true;
        }
        resize_groups(self, self->cache.size, NULL);
        self->growth_retry_time = clock_seconds() + growth_retry_seconds;
        if (size == least)
            return false;
    }
}

static int affordable_size(const runner *self)
{
    size_t bytes = cache_bytes(self, self->cache.size) + free_bytes(self->engine, self->replica);
    return cache_layout_size_within(&self->cache.layout, bytes);
}

static int doubled_size(const runner *self)
{
    size_t bytes = cache_bytes(self, self->cache.size);
    bytes += MIN(MAX(bytes, least_growth_bytes), most_growth_bytes);
    return cache_layout_size_within(&self->cache.layout, bytes);
}

void memory_grow_cache(void *context, int size)
{
    runner *self = context;
    int affordable = affordable_size(self);
    if (affordable <= self->cache.size || clock_seconds() < self->growth_retry_time)
        return;
    grow(self, MIN(size, affordable), MIN(MAX(size, doubled_size(self)), affordable), NULL);
}

static void shrink(runner *self, int size)
{
    runner_drain(self);
    scheduler_vacate(&self->scheduler, size);
    handover_vacate(self, size);
    offloading_wait(self->engine);
    kv_cache_resize(&self->cache, size);
    resize_groups(self, size, NULL);
    self->stats_stale = true;
}

void memory_evict(runner *self)
{
    if (!self->weights)
        return;
    runner *first = self->served->runner;
    model *weights = first->weights;
    for (runner *one = first; one; one = one->twin) {
        shrink(one, 0);
        scheduler_forget(&one->scheduler);
        one->feature_rows = 0;
    }
    adapters_drop_weights(self->served->adapters);
    model_free(weights);
    model_free(self->draft_weights);
    for (runner *one = first; one; one = one->twin) {
        one->weights = NULL;
        one->draft_weights = NULL;
    }
}

/* The size in which the model's next sequence can run: the first that is running, or else waiting. */
static int working_size(const runner *self)
{
    const scheduler *queue = &self->scheduler;
    if (queue->running_count + queue->waiting_count == 0)
        return 0;
    const sequence *next = queue->running_count > 0 ? queue->running[0] : queue->waiting[0];
    return cache_layout_size_for(&self->cache.layout, next->token_count);
}

/* What a model keeps if the claim goes as far as `level`. */
static size_t kept_bytes(const claim *need, const runner *other, severity level)
{
    if (other == need->claimant || !other->weights || other->served->runner->pinned)
        return held_bytes(other);
    const request *oldest = replicas_oldest(other->served);
    bool idle = !oldest;
    bool later = !idle && oldest->report.id > need->ticket;
    if ((idle && level >= TAKE_IDLE_WEIGHTS) || (later && level >= TAKE_LATER_WEIGHTS))
        return 0;
    size_t fixed = served_fixed_bytes(other->served);
    if (idle || (later && level >= TAKE_LATER_CACHES))
        return fixed;
    if (level < TAKE_EXCESS_CACHES)
        return held_bytes(other);
    return MIN(held_bytes(other), fixed + MAX(need->share_bytes, cache_bytes(other, working_size(other))));
}

static bool is_possible(const claim *need, severity level)
{
    size_t used = need->engine->reserved_bytes;
    for (const runner *other = need->engine->runners; other; other = other->next)
        used += other->replica == need->replica ? kept_bytes(need, other, level) : 0;
    return need->bytes <= less(need->engine->budget_bytes, used);
}

static runner *least_recent_victim(const claim *need, severity level)
{
    runner *victim = NULL;
    for (runner *other = need->engine->runners; other; other = other->next) {
        if (other->replica == need->replica && kept_bytes(need, other, level) < held_bytes(other) &&
            (!victim || other->used_time < victim->used_time))
            victim = other;
    }
    return victim;
}

static void take_from(const claim *need, runner *victim, severity level)
{
    size_t kept = kept_bytes(need, victim, level);
    if (kept == 0) {
        log_line(LOG_LEVEL_INFO, "%s leaves the device to make room", victim->served->options->served_name);
        memory_evict(victim);
        return;
    }
    size_t lacking = need->bytes - free_bytes(need->engine, need->replica);
    size_t bytes = MAX(kept, less(held_bytes(victim), lacking)) - served_fixed_bytes(victim->served);
    shrink(victim, MIN(cache_layout_size_within(&victim->cache.layout, bytes), victim->cache.size - 1));
}

static void take(const claim *need, severity most)
{
    for (severity level = TAKE_IDLE_CACHES; level <= most; level++) {
        runner *victim;
        while (free_bytes(need->engine, need->replica) < need->bytes &&
               (victim = least_recent_victim(need, level)))
            take_from(need, victim, level);
    }
}

/* Takes all that is needed or nothing. A busy model then keeps only what its next sequence needs. */
static bool take_all(const claim *need)
{
    if (is_possible(need, TAKE_LATER_WEIGHTS))
        take(need, TAKE_LATER_WEIGHTS);
    return free_bytes(need->engine, need->replica) >= need->bytes;
}

bool memory_claim(stk_engine *engine, size_t bytes, stk_id ticket)
{
    claim need = {.engine = engine, .bytes = bytes, .ticket = ticket};
    int replica_count = ranks_count_along(engine->ranks, AXIS_REPLICA);
    bool granted = true;
    for (need.replica = 0; need.replica < replica_count; need.replica++)
        granted = granted && is_possible(&need, TAKE_LATER_WEIGHTS);
    for (need.replica = 0; need.replica < replica_count; need.replica++)
        granted = granted && take_all(&need);
    return granted;
}

bool memory_claim_beside(runner *self, size_t bytes, stk_id ticket)
{
    for (; self; self = self->twin) {
        size_t lacking = less(bytes, free_bytes(self->engine, self->replica));
        int size =
            cache_layout_size_within(&self->cache.layout, less(cache_bytes(self, self->cache.size), lacking));
        if (size < self->cache.size)
            shrink(self, size);
        if (!take_all(&(claim){.engine = self->engine,
                               .replica = self->replica,
                               .claimant = self,
                               .bytes = bytes,
                               .ticket = ticket}))
            return false;
    }
    return true;
}

static void take_share(runner *self)
{
    size_t busy_count = 1;
    for (const runner *other = self->engine->runners; other; other = other->next)
        busy_count += other != self && other->replica == self->replica && other->weights && other->oldest;
    size_t share = all_cache_bytes(self) / busy_count;
    size_t wanted = MIN(share, cache_bytes(self, doubled_size(self)));
    take(&(claim){.engine = self->engine,
                  .replica = self->replica,
                  .claimant = self,
                  .bytes = less(wanted, cache_bytes(self, self->cache.size)),
                  .share_bytes = share},
         TAKE_EXCESS_CACHES);
    memory_grow_cache(self, self->cache.size + 1);
}

bool memory_balance(runner *self, bool stalled)
{
    double now = clock_seconds();
    int size = self->cache.size;
    if (size == self->cache.layout.limit || (!stalled && now < self->balance_time + balance_seconds))
        return false;
    self->balance_time = now;
    take_share(self);
    int needed = working_size(self);
    if (!stalled || needed <= self->cache.size)
        return self->cache.size > size;
    claim need = {.engine = self->engine,
                  .replica = self->replica,
                  .claimant = self,
                  .bytes = cache_bytes(self, needed) - cache_bytes(self, self->cache.size),
                  .ticket = replicas_oldest(self->served)->report.id};
    bool fits = served_fixed_bytes(self->served) + cache_bytes(self, needed) <= self->engine->budget_bytes;
    if (fits && !take_all(&need))
        return false;
    stk_error problem = {STK_NO_MEMORY, "the model's adapters have taken its room; unload one"};
    if (!fits || !grow(self, needed, needed, &problem)) {
        error_prefix(&problem, "the KV cache cannot grow to hold this request");
        runner_end_request(self, choice_of(self->scheduler.waiting[0])->owner, &problem);
    }
    return true;
}
