/* Statistics: histograms, the step thread's snapshots, and callers' copies of them. */
#include "engine/core/stats.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "engine/core/memory.h"
#include "engine/core/replicas.h"
#include "engine/parallel/ranks.h"

enum {
    MAX_LISTED_REQUESTS = 2048
};

/* Renard's R10 series: even on a log scale, and round enough to read. */
static const double bounds[STK_HISTOGRAM_BUCKETS] = {
    1e-4, 1.25e-4, 1.6e-4,  2e-4, 2.5e-4, 3.15e-4, 4e-4, 5e-4, 6.3e-4, 8e-4,  1e-3, 1.25e-3, 1.6e-3,
    2e-3, 2.5e-3,  3.15e-3, 4e-3, 5e-3,   6.3e-3,  8e-3, 0.01, 0.0125, 0.016, 0.02, 0.025,   0.0315,
    0.04, 0.05,    0.063,   0.08, 0.1,    0.125,   0.16, 0.2,  0.25,   0.315, 0.4,  0.5,     0.63,
    0.8,  1,       1.25,    1.6,  2,      2.5,     3.15, 4,    5,      6.3,   8,    10,      12.5,
    16,   20,      25,      31.5, 40,     50,      63,   80,   160,    400,   1000, INFINITY};

double stk_histogram_bound(int bucket)
{
    return bounds[MAX(0, MIN(bucket, STK_HISTOGRAM_BUCKETS - 1))];
}

void histogram_add(stk_histogram *histogram, double seconds)
{
    int bucket = 0;
    for (int stride = STK_HISTOGRAM_BUCKETS / 2; stride > 0; stride /= 2)
        bucket += seconds > bounds[bucket + stride - 1] ? stride : 0;
    histogram->counts[bucket]++;
    histogram->count++;
    histogram->sum_seconds += seconds;
}

double stk_histogram_quantile(const stk_histogram *histogram, double quantile)
{
    double rank = quantile * (double)histogram->count;
    double lower = 0;
    for (int bucket = 0; bucket < STK_HISTOGRAM_BUCKETS - 1; bucket++) {
        double count = (double)histogram->counts[bucket];
        if (count > 0 && rank <= count)
            return lower + (bounds[bucket] - lower) * rank / count;
        rank -= count;
        lower = bounds[bucket];
    }
    return histogram->count > 0 ? lower : 0;
}

static stk_request_stats describe_sequence(sequence *item, double now)
{
    const choice *part = choice_of(item);
    const request *owner = part->owner;
    bool decoding = item->computed_count + 1 >= item->token_count && item->known_count > item->prompt_count;
    stk_request_stats row = {.id = owner->report.id,
                             .choice = part->index,
                             .priority = item->priority,
                             .prompt_tokens = item->prompt_count,
                             .cached_tokens = item->cached_count,
                             .computed_tokens = item->computed_count,
                             .output_tokens = item->known_count - item->prompt_count,
                             .max_tokens = owner->max_tokens,
                             .age_seconds = now - owner->submit_time};
    if (item->state == SEQUENCE_RUNNING)
        row.phase = decoding ? STK_PHASE_DECODE : STK_PHASE_PREFILL;
    else
        row.phase = item->has_run ? STK_PHASE_PREEMPTED : STK_PHASE_WAITING;
    if (owner->params->source)
        memcpy(row.source, owner->params->source, strnlen(owner->params->source, sizeof row.source - 1));
    return row;
}

/* Takes room for a model's statistics with their map and rows, and links them up. The rows are not filled. */
static stk_model_stats *pack_model(pack *room, const stk_model_stats *source, stk_request_stats **rows)
{
    stk_model_stats *copy = pack_copy(room, source, sizeof *source);
    const char *name = pack_string(room, source->name);
    const uint8_t *map = pack_copy(room, source->block_map, (size_t)source->block_map_cells);
    size_t load_count = (size_t)source->sparse_layer_count * source->expert_count;
    const uint32_t *loads = pack_copy(room, source->expert_loads, load_count * sizeof *loads);
    const stk_request_stats **pointers = pack_take(room, (size_t)source->request_count * sizeof *pointers);
    *rows = pack_take(room, (size_t)source->request_count * sizeof **rows);
    if (!copy)
        return NULL;
    copy->name = name;
    copy->block_map = map;
    copy->expert_loads = loads;
    copy->requests = pointers;
    for (int i = 0; i < source->request_count; i++)
        pointers[i] = &(*rows)[i];
    return copy;
}

static void map_blocks(const runner *self, uint8_t *map, int cell_count, int64_t block_count)
{
    for (int cell = 0; cell < cell_count; cell++) {
        int64_t block = cell * block_count / cell_count;
        const block_pool *pool = self->cache.pools;
        for (; block >= pool->count; pool++)
            block -= pool->count;
        map[cell] = (uint8_t)block_pool_state(pool, (int32_t)block);
    }
}

/* Each replica has an equal part of the map. Bytes are those of the replica that has most. */
static void add_cache(const runner *self, stk_model_stats *stats, uint8_t *map)
{
    const kv_cache *cache = &self->cache;
    int replica_count = ranks_count_along(self->engine->ranks, AXIS_REPLICA);
    int64_t total = 0;
    double held_bytes = 0;
    for (int group = 0; group < cache->layout.group_count; group++) {
        const block_pool *pool = &cache->pools[group];
        for (int state = 0; state < STK_BLOCK_STATES; state++)
            stats->blocks[state] += pool->counts[state];
        held_bytes += (double)(pool->count - block_pool_available(pool)) *
                      (double)cache->layout.groups[group].block_bytes;
        total += pool->count;
    }
    size_t bytes = cache_layout_bytes(&cache->layout, cache->size);
    size_t limit_bytes = cache_layout_bytes(&cache->layout, memory_cache_limit(self));
    stats->block_size = cache->layout.block_size;
    stats->cache_bytes = MAX(stats->cache_bytes, bytes);
    stats->cache_limit_bytes = MAX(stats->cache_limit_bytes, limit_bytes);
    stats->cache_usage += held_bytes > 0 ? held_bytes / (double)limit_bytes / replica_count : 0;
    int cell_count = (int)MIN(total, STK_BLOCK_MAP_CELLS / replica_count);
    map_blocks(self, map + stats->block_map_cells, cell_count, total);
    stats->block_map = map;
    stats->block_map_cells += cell_count;
}

static void add_queue(const runner *self, stk_model_stats *stats)
{
    const scheduler *queue = &self->scheduler;
    stats->running += queue->running_count;
    stats->waiting += queue->waiting_count;
    stats->preempted += queue->preempted_count;
    stats->preemptions += queue->preemptions;
    stats->prefix_queried_tokens += queue->queried_tokens;
    stats->prefix_hit_tokens += queue->hit_tokens;
    stats->encoded_tiles += queue->features.encoded_count;
    stats->reused_tiles += queue->features.reused_count;
    stats->steps_in_flight += self->steps_in_flight;
}

static void list_sequences(const runner *first, stk_request_stats *rows, int count, double now)
{
    const stk_request_stats *end = rows + count;
    for (const runner *one = first; one; one = one->twin)
        for (int i = 0; i < one->scheduler.running_count && rows < end; i++)
            *rows++ = describe_sequence(one->scheduler.running[i], now);
    for (const runner *one = first; one; one = one->twin)
        for (int i = 0; i < one->scheduler.waiting_count && rows < end; i++)
            *rows++ = describe_sequence(one->scheduler.waiting[i], now);
}

/* `self` is the model's first runner. */
static stk_model_stats *take_snapshot(const runner *self, double now)
{
    uint8_t map[STK_BLOCK_MAP_CELLS];
    stk_model_stats stats = replicas_counters(self);
    stats.name = self->served->options->served_name;
    stats.max_model_len = self->served->info.max_length;
    stats.created_time = self->served->created_time;
    stats.offloaded_blocks = self->cache.offload.saved_count;
    stats.restored_blocks = self->cache.offload.restored_count;
    stats.feature_bytes = (size_t)self->feature_rows * self->served->info.vision.feature_row_bytes;
    stats.weight_bytes = self->weights ? self->served->info.weight_bytes + self->served->adapter_bytes : 0;
    stats.workspace_bytes = self->weights ? model_workspace_bytes(self->weights) : 0;
    if (self->draft_weights) {
        stats.weight_bytes += self->served->draft->info.weight_bytes;
        stats.workspace_bytes += model_workspace_bytes(self->draft_weights);
    }
    stats.expert_loads = self->weights ? model_expert_loads(self->weights) : NULL;
    stats.sparse_layer_count = stats.expert_loads ? self->served->info.sparse_layer_count : 0;
    stats.expert_count = self->served->info.expert_count;
    for (const runner *one = self; one; one = one->twin) {
        add_queue(one, &stats);
        add_cache(one, &stats, map);
    }
    stats.request_count = MIN(stats.running + stats.waiting, MAX_LISTED_REQUESTS);

    pack room = {0};
    stk_request_stats *rows;
    pack_model(&room, &stats, &rows);
    if (!pack_allocate(&room))
        return NULL;
    stk_model_stats *snapshot = pack_model(&room, &stats, &rows);
    list_sequences(self, rows, stats.request_count, now);
    return snapshot;
}

void stats_publish(runner *self, double now)
{
    served_model *served = self->served;
    stk_model_stats *snapshot = take_snapshot(served->runner, now);
    stk_model_stats *outdated = NULL;
    pthread_mutex_lock(&self->engine->lock);
    served->state = self->weights ? STK_MODEL_READY : self->asleep ? STK_MODEL_ASLEEP : STK_MODEL_EVICTED;
    if (snapshot) {
        outdated = served->published;
        served->published = snapshot;
    }
    pthread_mutex_unlock(&self->engine->lock);
    free(outdated);
    for (runner *one = served->runner; one; one = one->twin) {
        one->stats_stale = false;
        one->publish_time = now;
    }
}

static int by_urgency(const void *left, const void *right)
{
    const stk_request_stats *one = left;
    const stk_request_stats *other = right;
    if (one->priority != other->priority)
        return one->priority < other->priority ? -1 : 1;
    return one->id != other->id ? (one->id < other->id ? -1 : 1) : one->choice - other->choice;
}

static const stk_model_stats *copy_model(pack *room, const served_model *served)
{
    stk_model_stats loading = {.name = served->options->served_name, .created_time = served->created_time};
    const stk_model_stats *source = served->published ? served->published : &loading;
    const char *names[MAX_ADAPTERS];
    int adapter_count = 0;
    for (const served_adapter *one = served->adapters; one && adapter_count < MAX_ADAPTERS; one = one->next)
        names[adapter_count++] = one->name;
    const char *const *adapters = pack_strings(room, names, adapter_count);
    stk_request_stats *rows;
    stk_model_stats *copy = pack_model(room, source, &rows);
    if (!copy)
        return NULL;
    copy->adapters = adapters;
    copy->unreadable = served->unreadable;
    copy->adapter_count = adapter_count;
    copy->state = served->load_order > 0 ? served->state : STK_MODEL_LOADING;
    if (served->published && source->request_count > 0)
        memcpy(rows, source->requests[0], (size_t)source->request_count * sizeof *rows);
    return copy;
}

/* A model that is being loaded again under a name that is being served is not listed twice. */
static bool is_listed(stk_engine *engine, const served_model *served)
{
    const served_model *loaded = engine_find_loaded(engine, served->options->served_name);
    return !loaded || loaded == served;
}

static stk_stats *pack_stats(pack *room, stk_engine *engine)
{
    stk_stats *copy = pack_take(room, sizeof *copy);
    stk_stats stats = {.time_seconds = clock_seconds(),
                       .threads = engine->device.thread_count,
                       .device_bytes = engine->device.total_bytes,
                       .budget_bytes = engine->budget_bytes,
                       .asleep = engine->asleep,
                       .unfinished_requests = engine->unfinished_requests,
                       .device_failed = engine->device_failed};
    if (engine->turn_time > 0 && stats.time_seconds - engine->turn_time > engine->step_timeout_seconds)
        stats.stuck_seconds = stats.time_seconds - engine->turn_time;
    stats.backend = pack_string(room, engine->target.ops->name);
    stats.device_name = pack_string(room, engine->device.name);
    stats.kernels = pack_string(room, engine->device.kernels);
    size_t count = 0;
    for (const served_model *served = engine->models; served; served = served->next)
        count++;
    const stk_model_stats **models = pack_take(room, count * sizeof *models);
    for (const served_model *served = engine->models; served; served = served->next) {
        const stk_model_stats *one = is_listed(engine, served) ? copy_model(room, served) : NULL;
        if (one)
            models[stats.model_count++] = one;
    }
    stats.models = models;
    ranks_pack_stats(engine->ranks, room, &stats);
    if (copy)
        *copy = stats;
    return copy;
}

stk_stats *stk_stats_take(stk_engine *engine, stk_error *err)
{
    pack room = {0};
    pthread_mutex_lock(&engine->lock);
    pack_stats(&room, engine);
    stk_stats *stats = pack_allocate(&room) ? pack_stats(&room, engine) : NULL;
    pthread_mutex_unlock(&engine->lock);
    if (!stats) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    /* The waiting come in the order of a heap. Sorting them here costs the step thread nothing. */
    for (int i = 0; i < stats->model_count; i++) {
        const stk_model_stats *one = stats->models[i];
        if (one->request_count > one->running)
            qsort((void *)one->requests[one->running], (size_t)(one->request_count - one->running),
                  sizeof(stk_request_stats), by_urgency);
    }
    return stats;
}
