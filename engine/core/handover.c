/* A request's way from a replica that only prefills to one that decodes. */
#include "engine/core/handover.h"

#include "engine/core/replica_connector.h"
#include "engine/core/replicas.h"

enum {
    /* Fewer ride along with a step of decoding, which costs less than two queues and a copy. */
    LEAST_HANDED_TOKENS = 64
};

/* Those of the prompt's whole blocks, short of the last token, whose logits the decode replica needs. */
static int travelling_count(const request *item)
{
    int block_size = item->model->layout.block_size;
    return (item->prompt_count - 1) / block_size * block_size;
}

/* No chunk may end within a tile that attends both ways. */
static int pause_for(const request *item)
{
    int count = travelling_count(item);
    const tile_list *tiles = &item->tiles;
    int cut_tile = tiles->indivisible ? tile_list_count_before(tiles, count) : tiles->count;
    bool cuts = cut_tile < tiles->count && tiles->spans[cut_tile].start < count;
    return cuts ? image_span_end(&tiles->spans[cut_tile]) : count;
}

runner *handover_route(runner *first, request *item)
{
    /* Only a sequence that has been handed over looks into other replicas' caches. */
    for (int i = 0; i < item->choice_count; i++)
        item->choices[i].sequence.tables.names.weights = NULL;
    if (item->params->task != STK_TASK_GENERATE || item->max_tokens <= 1)
        return replicas_choose(first, item, true);
    sequence *lead = &item->choices[0].sequence;
    runner *decoder = replicas_choose(first, item, false);
    int cached_count = kv_cache_peek(&decoder->cache, &lead->tables, lead->tokens, lead->next_output);
    if (travelling_count(item) - cached_count < LEAST_HANDED_TOKENS || pause_for(item) >= item->prompt_count)
        return decoder;
    lead->pause_count = pause_for(item);
    lead->tables.shares = true; /* without prefix caching, under a root key that is its own */
    return replicas_choose(first, item, true);
}

static void pass_on(runner *self, request *item)
{
    sequence *lead = &item->choices[0].sequence;
    cache_tables *pinned = &item->pin.tables;
    if (!cache_tables_init(pinned, &self->cache.layout, item->prompt_count)) {
        runner_end_request(self, item, &(stk_error){STK_NO_MEMORY, "out of host memory"});
        return;
    }
    pinned->shares = true;
    pinned->root_key = lead->tables.root_key;
    pinned->images = lead->tables.images;
    kv_cache_republish(&self->cache, &lead->tables, lead->tokens);
    scheduler_remove(&self->scheduler, lead);
    kv_cache_match(&self->cache, pinned, lead->tokens, travelling_count(item));
    item->pin.holder = self;
    LIST_INSERT_HEAD(&self->pinning, item, pin.link);
    self->counters.handed_prompts++;
    runner_remove(self, item);

    lead->pause_count = 0;
    lead->computed_count = 0;
    lead->has_run = false;
    lead->tables.names.weights = &self->served->stamp;
    runner *decoder = replicas_choose(self->served->runner, item, false);
    replica_connector_await(decoder->connector, self->replica);
    runner_add(decoder, item);
}

/* As running sequences make way for a waiting one of a higher priority, so do pins. */
static void make_way(runner *self)
{
    const scheduler *queue = &self->scheduler;
    if (!queue->short_of_blocks || queue->waiting_count == 0)
        return;
    for (request *item = LIST_FIRST(&self->pinning), *next; item; item = next) {
        next = LIST_NEXT(item, pin.link);
        if (item->params->priority > queue->waiting[0]->priority)
            handover_unpin(item);
    }
}

bool handover_pass_on(runner *self)
{
    make_way(self);
    const scheduler *queue = &self->scheduler;
    int count_before = queue->running_count;
    for (int index = 0; index < queue->running_count;) {
        request *item = choice_of(queue->running[index])->owner;
        if (sequence_is_paused(queue->running[index]) && item->planned_count == 0)
            pass_on(self, item);
        else
            index++;
    }
    return queue->running_count < count_before;
}

/* The copies are ordered before anything that could reuse their sources. */
void handover_follow_plan(runner *self, const step_plan *plan)
{
    replica_connector_flush(self->connector);
    for (int i = 0; i < plan->count; i++)
        handover_unpin(choice_of(plan->entries[i].source)->owner);
}

void handover_unpin(request *item)
{
    runner *holder = item->pin.holder;
    if (!holder)
        return;
    kv_cache_release(&holder->cache, &item->pin.tables, item->choices[0].sequence.tokens);
    holder->stats_stale = true;
    LIST_REMOVE(item, pin.link);
    item->pin.holder = NULL;
}

void handover_vacate(runner *self, int size)
{
    for (request *item = LIST_FIRST(&self->pinning), *next; item; item = next) {
        next = LIST_NEXT(item, pin.link);
        if (kv_cache_reaches_past(&self->cache, &item->pin.tables, size))
            handover_unpin(item);
    }
}
