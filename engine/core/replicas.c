/* What concerns all of a model's runners: their life, the routing of requests, and their sums. */
#include "engine/core/replicas.h"

#include "engine/core/memory.h"
#include "engine/parallel/ranks.h"
#include "engine/parallel/spread.h"

enum {
    /* What one more sequence on a replica weighs, in tokens of prefill. A shared prefix thus draws requests
     * to its replica only until that is so much busier that computing it elsewhere is the lesser cost. */
    SEQUENCE_WEIGHT_TOKENS = 64
};

static void free_runners(runner *first)
{
    for (runner *next; first; first = next) {
        next = first->twin;
        runner_free(first);
    }
}

runner *replicas_create(stk_engine *engine, served_model *served, stk_error *err)
{
    runner *first = NULL;
    for (int index = ranks_count_along(engine->ranks, AXIS_REPLICA) - 1; index >= 0; index--) {
        runner *added = runner_create(engine, served, index, err);
        if (!added) {
            free_runners(first);
            return NULL;
        }
        added->twin = first;
        first = added;
    }
    return first;
}

void replicas_end_all(served_model *served, const stk_error *outcome)
{
    for (runner *one = served->runner; one; one = one->twin)
        runner_end_all(one, outcome);
}

void replicas_remove(served_model *served, const stk_error *outcome)
{
    runner *first = served->runner;
    replicas_end_all(served, outcome);
    memory_evict(first);
    for (runner **link = &first->engine->runners; *link;) {
        if ((*link)->served == served)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
    served->runner = NULL;
    free_runners(first);
}

/* On a replica that only prefills, a sequence weighs what is left of its prompt. */
static int64_t load_of(const runner *self)
{
    const scheduler *queue = &self->scheduler;
    if (!self->only_prefills)
        return (int64_t)SEQUENCE_WEIGHT_TOKENS * (queue->running_count + queue->waiting_count);
    int64_t token_count = 0;
    for (int i = 0; i < queue->running_count; i++)
        token_count += queue->running[i]->prompt_count - queue->running[i]->computed_count;
    for (int i = 0; i < queue->waiting_count; i++)
        token_count += queue->waiting[i]->prompt_count;
    return token_count;
}

static int64_t cost_on(const runner *self, sequence *item)
{
    int cached_count = kv_cache_peek(&self->cache, &item->tables, item->tokens, item->next_output);
    return item->prompt_count - cached_count + load_of(self);
}

/* Equals take turns, so that new conversations spread over all the caches. */
runner *replicas_choose(runner *first, request *item, bool only_prefills)
{
    if (!first->twin)
        return first;
    runner *best = first;
    int64_t least = INT64_MAX;
    for (runner *one = first; one; one = one->twin) {
        if (one->only_prefills != only_prefills)
            continue;
        int64_t cost = cost_on(one, &item->choices[0].sequence);
        if (cost < least || (cost == least && one->routed_id < best->routed_id)) {
            best = one;
            least = cost;
        }
    }
    return best;
}

void replicas_start_rounds(stk_engine *engine)
{
    for (runner *one = engine->runners; one; one = one->next)
        if (one->replica == 1 && one->weights)
            spread_start_round(one->weights);
}

const request *replicas_oldest(const served_model *served)
{
    const request *oldest = NULL;
    for (const runner *one = served->runner; one; one = one->twin)
        if (one->oldest && (!oldest || one->oldest->report.id < oldest->report.id))
            oldest = one->oldest;
    return oldest;
}

static void add_histogram(stk_histogram *sum, const stk_histogram *term)
{
    for (int bucket = 0; bucket < STK_HISTOGRAM_BUCKETS; bucket++)
        sum->counts[bucket] += term->counts[bucket];
    sum->count += term->count;
    sum->sum_seconds += term->sum_seconds;
}

/* The means over the latest steps are those of the replica that stepped last. */
stk_model_stats replicas_counters(const runner *first)
{
    stk_model_stats sum = first->counters;
    const runner *latest = first;
    for (const runner *one = first->twin; one; one = one->twin) {
        const stk_model_stats *term = &one->counters;
        sum.steps += term->steps;
        sum.prompt_tokens += term->prompt_tokens;
        sum.prefill_tokens += term->prefill_tokens;
        sum.handed_prompts += term->handed_prompts;
        sum.handed_blocks += term->handed_blocks;
        sum.generated_tokens += term->generated_tokens;
        for (size_t reason = 0; reason < COUNT_OF(sum.finished); reason++)
            sum.finished[reason] += term->finished[reason];
        add_histogram(&sum.first_token_latency, &term->first_token_latency);
        add_histogram(&sum.inter_token_latency, &term->inter_token_latency);
        add_histogram(&sum.request_latency, &term->request_latency);
        add_histogram(&sum.queue_latency, &term->queue_latency);
        latest = one->collect_time > latest->collect_time ? one : latest;
    }
    sum.step_seconds = latest->counters.step_seconds;
    sum.read_bytes_per_second = latest->counters.read_bytes_per_second;
    return sum;
}
