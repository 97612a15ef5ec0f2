/* The step thread's side of changes to the set of models. */
#include "engine/core/residence.h"

#include "base/clock.h"
#include "engine/core/memory.h"
#include "engine/core/offloading.h"
#include "engine/core/replicas.h"
#include "engine/parallel/spread.h"

/* Each model's cache limit depends on which others are resident. */
static void outdate_stats(stk_engine *engine)
{
    for (runner *one = engine->runners; one; one = one->next)
        one->stats_stale = true;
}

void residence_reserve(stk_engine *engine, void *context)
{
    placement *place = context;
    size_t bytes = served_needed_bytes(place->served);
    engine->reserved_bytes = 0;
    place->granted = memory_claim(engine, bytes, place->ticket);
    engine->reserved_bytes = place->granted ? bytes : 0;
}

void residence_place(stk_engine *engine, void *context)
{
    placement *place = context;
    engine->reserved_bytes = 0;
    if (place->fresh)
        place->served->runner = place->fresh;
    for (runner *one = place->fresh; one; one = one->twin) {
        one->next = engine->runners;
        engine->runners = one;
    }
    for (runner *target = place->served->runner; target; target = target->twin) {
        target->weights = spread_replica(place->weights, target->replica);
        target->draft_weights = place->draft_weights;
        target->used_time = clock_seconds();
        target->revival_ticket = 0;
        if (!place->weights)
            runner_end_all(target, place->problem);
    }
    outdate_stats(engine);
}

void residence_remove(stk_engine *engine, void *context)
{
    static const stk_error unloaded = {STK_CANCELLED, "the model was unloaded"};
    replicas_remove(context, &unloaded);
    outdate_stats(engine);
}

void residence_pin(stk_engine *engine, void *context)
{
    (void)engine;
    attachment *job = context;
    job->weights = job->served->runner->weights;
    job->served->runner->pinned = job->weights != NULL;
}

/* The link that points to `adapter`, or for NULL, the list's end. */
static served_adapter **link_to(served_model *served, const served_adapter *adapter)
{
    served_adapter **link = &served->adapters;
    while (*link != adapter)
        link = &(*link)->next;
    return link;
}

void residence_attach(stk_engine *engine, void *context)
{
    attachment *job = context;
    runner *target = job->served->runner;
    size_t bytes = job->adapter->info.bytes;
    target->pinned = false;
    job->attached = job->adapter->weights &&
                    served_needed_bytes(job->served) + bytes <= engine->budget_bytes &&
                    memory_claim_beside(target, bytes, job->ticket);
    if (!job->attached) {
        adapters_drop_weights(job->adapter);
        return;
    }
    job->served->adapter_bytes += bytes;
    outdate_stats(engine);
    pthread_mutex_lock(&engine->lock);
    *link_to(job->served, NULL) = adapter_retain(job->adapter);
    pthread_mutex_unlock(&engine->lock);
}

void residence_detach(stk_engine *engine, void *context)
{
    attachment *job = context;
    served_adapter *adapter = job->adapter;
    pthread_mutex_lock(&engine->lock);
    *link_to(job->served, adapter) = adapter->next;
    adapter->next = NULL;
    pthread_mutex_unlock(&engine->lock);
    adapter->unloaded = true;
    for (runner *target = job->served->runner; target; target = target->twin) {
        runner_drain(target);
        for (request *item = target->oldest, *next; item; item = next) {
            next = item->next;
            if (item->adapter == adapter)
                runner_end_request(target, item, &adapter_unloaded);
        }
    }
    job->served->adapter_bytes -= adapter->info.bytes;
    outdate_stats(engine);
    adapters_drop_weights(adapter);
    adapter_release(adapter);
}

void residence_set_asleep(stk_engine *engine, void *context)
{
    static const stk_error sleeping = {STK_CANCELLED, "the engine went to sleep"};
    bool asleep = *(const bool *)context;
    for (runner *one = engine->runners; one; one = one->next) {
        if (asleep && !one->asleep) {
            one->wakes = one->weights != NULL;
            replicas_end_all(one->served, &sleeping);
            memory_evict(one);
        }
        one->asleep = asleep;
        one->stats_stale = true;
    }
}

void residence_forget_prefixes(stk_engine *engine, void *context)
{
    (void)context;
    offloading_forget(engine);
    for (runner *one = engine->runners; one; one = one->next) {
        scheduler_forget(&one->scheduler);
        one->stats_stale = true;
    }
}
