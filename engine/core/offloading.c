/* The engine's side of its KV connector. */
#include "engine/core/offloading.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/log.h"
#include "engine/cache/tier/tier.h"
#include "engine/weights/stamp.h"

static const double gibibyte = 1 << 30;
static const double default_memory_size = 2;
static const double default_disk_size = 16;
static const double largest_disk_size = 1 << 20;

static void wake(void *context)
{
    stk_engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    engine->turn_wanted = true;
    pthread_cond_signal(&engine->step_work);
    pthread_mutex_unlock(&engine->lock);
}

static double size_or(double size, double usual)
{
    return size == 0 || isnan(size) ? usual : size;
}

bool offloading_open(stk_engine *engine, const stk_engine_options *options, stk_error *err)
{
    const char *path = options->kv_offloading_path;
    double memory_size = size_or(options->kv_offloading_size, path ? default_memory_size : 0);
    double disk_size = size_or(options->kv_offloading_disk_size, path ? default_disk_size : 0);
    double host_size = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / gibibyte;
    if (memory_size < 0 || memory_size >= host_size)
        return FAIL(err, STK_INVALID, "--kv-offloading-size is in GiB, and must be under this host's %.1f",
                    host_size);
    if (disk_size < 0 || disk_size > largest_disk_size)
        return FAIL(err, STK_INVALID, "--kv-offloading-disk-size is in GiB, from 0 to %.0f",
                    largest_disk_size);
    if (path ? !*path : disk_size > 0)
        return FAIL(err, STK_INVALID, "name the folder for offloaded blocks with --kv-offloading-path");
    if (memory_size == 0)
        return true;
    tier_options chosen = {.memory_bytes = (size_t)(memory_size * gibibyte),
                           .path = path,
                           .disk_bytes = (uint64_t)(disk_size * gibibyte),
                           .wake = wake,
                           .context = engine};
    engine->connector = tier_open(&engine->target, &chosen, err);
    return engine->connector != NULL;
}

void offloading_close(stk_engine *engine)
{
    if (engine->connector)
        engine->connector->close(engine->connector);
}

/* Unlike a draft model, a head cannot catch up with a prefix, so its blocks are kept too. */
static bool has_head(const served_model *served)
{
    return served->draft && speculation_has_head(&served->speculation);
}

/* A back end lays a block out as it likes, and rounds in its own way, so the root covers who computes as well
 * as what. The context counts because it chooses among RoPE's factors. */
void offloading_identify(const stk_engine *engine, served_model *served, digest stamp)
{
    if (!engine->connector)
        return;
    if (served->dummy)
        stamp = (digest){0};
    else
        folder_stamp_confirm(&stamp, served->location.folder);
    const model_info *info = &served->info;
    char *config = json_dumps(served->folder.config, JSON_SORT_KEYS);
    const char *texts[] = {STK_VERSION,
                           engine->target.ops->name,
                           engine->device.name,
                           engine->device.kernels,
                           config,
                           info->quantization,
                           served->options->kv_cache_dtype};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        digest_add_text(&stamp, texts[i]);
    int64_t numbers[] = {engine->deterministic, info->type, info->max_length, served->layout.block_size};
    digest_add(&stamp, numbers, sizeof numbers);
    for (int group = 0; group < info->group_count; group++)
        digest_add(&stamp, &info->groups[group].block_bytes, sizeof info->groups[group].block_bytes);
    if (has_head(served)) {
        digest head = served->dummy ? (digest){0} : folder_stamp(served->draft->location.folder);
        digest_add(&stamp, &head, sizeof head);
        digest_add_text(&stamp, served->options->speculative_config);
    }
    if (!config)
        digest_make_unique(&stamp);
    free(config);
    served->stamp = stamp;
}

static void *locate(void *context, int group, int32_t block)
{
    const runner *self = context;
    return group < self->served->info.group_count ? model_cache_block(self->weights, group, block)
                                                  : model_cache_block(self->draft_weights, 0, block);
}

void offloading_attach(runner *self)
{
    self->cache.offload =
        (cache_offload){.connector = self->engine->connector,
                        .locate = locate,
                        .group_count = self->served->info.group_count + has_head(self->served)};
}

static void advance(stk_engine *engine, bool waits)
{
    stk_error problem;
    if (!engine->connector || engine->connector->advance(engine->connector, waits, &problem))
        return;
    log_line(LOG_LEVEL_ERROR, "a copy of cache blocks failed: %s", problem.message);
    for (runner *one = engine->runners; one; one = one->next)
        scheduler_forget(&one->scheduler);
}

void offloading_advance(stk_engine *engine)
{
    bool idle = true;
    for (const runner *one = engine->runners; one; one = one->next)
        idle &= one->steps_in_flight == 0;
    advance(engine, idle);
}

void offloading_wait(stk_engine *engine)
{
    advance(engine, true);
}

void offloading_discard(stk_engine *engine)
{
    if (engine->connector)
        engine->connector->discard(engine->connector);
}

void offloading_forget(stk_engine *engine)
{
    if (engine->connector)
        engine->connector->forget(engine->connector);
}
