/* Opening and closing the engine, and the calls that callers' own threads complete. */
#include "engine/core/engine.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/log.h"
#include "base/sized.h"
#include "base/thread.h"
#include "engine/core/offloading.h"
#include "engine/parallel/ranks.h"

enum {
    DEFAULT_QUEUED_REQUESTS = 16384,
    MAX_MASK_HELPERS = 8,
    CARD_STEP_TIMEOUT_S = 60,
    CPU_STEP_TIMEOUT_S = 600,
    LEAST_INTAKE_WORKERS = 2 /* so that one huge prompt holds nobody up */
};

static const double default_utilization = 0.92;
/* Left free on a card for graphs and libraries, which allocate beside the engine. */
static const size_t card_margin_bytes = (size_t)512 << 20;

void stk_free(void *result)
{
    free(result);
}

typedef struct {
    stk_log_sink *sink;
    void *context;
} log_target;

static void forward_log_line(void *context, log_level level, const char *line)
{
    const log_target *target = context;
    stk_log_level public_level = level == LOG_LEVEL_INFO      ? STK_LOG_INFO
                                 : level == LOG_LEVEL_WARNING ? STK_LOG_WARNING
                                                              : STK_LOG_ERROR;
    target->sink(target->context, public_level, line);
}

void stk_log_set_sink(stk_log_sink *sink, void *context)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static log_target target;
    pthread_mutex_lock(&lock);
    log_set_sink(NULL, NULL);
    target = (log_target){.sink = sink, .context = context};
    if (sink)
        log_set_sink(forward_log_line, &target);
    pthread_mutex_unlock(&lock);
}

static bool start_threads(stk_engine *engine, stk_error *err)
{
    int half_the_cores = (int)sysconf(_SC_NPROCESSORS_ONLN) / 2;
    engine->mask_crew = crew_create(MIN(half_the_cores, MAX_MASK_HELPERS), "stoker-mask", err);
    if (!engine->mask_crew)
        return false;
    engine->step_thread_started =
        thread_start(&engine->step_thread, "stoker-step", step_loop_run, engine, err);
    engine->loader_started =
        engine->step_thread_started && thread_start(&engine->loader, "stoker-load", loader_run, engine, err);
    if (!engine->loader_started)
        return false;
    int wanted = MIN(MAX(half_the_cores, LEAST_INTAKE_WORKERS), MAX_INTAKE_WORKERS);
    for (; engine->worker_count < wanted; engine->worker_count++) {
        if (!thread_start(&engine->workers[engine->worker_count], "stoker-intake", intake_run, engine, err))
            return false;
    }
    return true;
}

static bool open_device(stk_engine *engine, const stk_engine_options *options, stk_error *err)
{
    double utilization = options->gpu_memory_utilization;
    if (utilization == 0 || isnan(utilization))
        utilization = default_utilization;
    if (utilization < 0 || utilization > 1)
        return FAIL(err, STK_INVALID, "--gpu-memory-utilization must be over 0 and at most 1");
    if (options->threads < 0 || options->max_queued_requests < 0)
        return FAIL(err, STK_INVALID, "the numbers of threads and of queued requests must be positive");
    if (!ranks_check_options(options, err))
        return false;
    device_options wanted = {.thread_count = options->threads,
                             .kernels = options->kernels,
                             .deterministic = options->deterministic};
    engine->deterministic = options->deterministic;
    device_info *info = &engine->device;
    if (ranks_are_wanted(options))
        engine->ranks = ranks_open(options, &engine->target, info, err);
    else if (backend_open(&engine->target, options->device ? options->device : "auto", &wanted, err))
        engine->target.ops->describe(engine->target.dev, info);
    if (!engine->target.dev)
        return false;
    engine->budget_bytes = (size_t)(utilization * (double)info->total_bytes);
    bool on_card = strcmp(engine->target.ops->name, "cpu") != 0;
    engine->step_timeout_seconds = options->step_timeout_seconds > 0 ? options->step_timeout_seconds
                                   : on_card                         ? CARD_STEP_TIMEOUT_S
                                                                     : CPU_STEP_TIMEOUT_S;
    if (on_card)
        engine->budget_bytes =
            MIN(engine->budget_bytes, info->free_bytes - MIN(info->free_bytes, card_margin_bytes));
    return true;
}

stk_engine *stk_engine_open(const stk_engine_options *options, stk_error *err)
{
    stk_engine_options chosen = STK_ENGINE_OPTIONS_INIT;
    if (options && !sized_copy(&chosen, options, "STK_ENGINE_OPTIONS_INIT", err))
        return NULL;
    stk_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    if (!open_device(engine, &chosen, err)) {
        free(engine);
        return NULL;
    }
    engine->max_queued_requests =
        chosen.max_queued_requests ? chosen.max_queued_requests : DEFAULT_QUEUED_REQUESTS;
    pthread_mutex_init(&engine->lock, NULL);
    thread_condition_init(&engine->intake_work);
    thread_condition_init(&engine->step_work);
    thread_condition_init(&engine->call_done);
    thread_condition_init(&engine->loader_work);
    if (offloading_open(engine, &chosen, err) && start_threads(engine, err))
        return engine;
    stk_engine_close(engine);
    return NULL;
}

void stk_engine_close(stk_engine *engine)
{
    if (!engine)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    for (size_t bucket = 0; bucket < ID_BUCKETS; bucket++) {
        for (request *item = engine->by_id[bucket]; item; item = item->next_by_id)
            item->cancelled = true;
    }
    engine->sweep_wanted = true;
    pthread_cond_broadcast(&engine->intake_work);
    pthread_cond_broadcast(&engine->loader_work);
    pthread_mutex_unlock(&engine->lock);
    for (int i = 0; i < engine->worker_count; i++)
        pthread_join(engine->workers[i], NULL);
    if (engine->loader_started)
        pthread_join(engine->loader, NULL);

    pthread_mutex_lock(&engine->lock);
    engine->steps_closing = true;
    pthread_cond_signal(&engine->step_work);
    pthread_mutex_unlock(&engine->lock);
    if (engine->step_thread_started)
        pthread_join(engine->step_thread, NULL);
    offloading_close(engine);
    crew_free(engine->mask_crew);
    while (engine->models) {
        served_model *served = engine->models;
        engine->models = served->next;
        served_release(served);
    }
    pthread_cond_destroy(&engine->intake_work);
    pthread_cond_destroy(&engine->step_work);
    pthread_cond_destroy(&engine->call_done);
    pthread_cond_destroy(&engine->loader_work);
    pthread_mutex_destroy(&engine->lock);
    if (engine->ranks)
        ranks_close(engine->ranks);
    else
        backend_close(&engine->target);
    free(engine);
}

bool stk_engine_check(stk_engine *engine, stk_error *err)
{
    return ranks_check(engine->ranks, err);
}

void request_list_push(request_list *list, request *item)
{
    item->next = NULL;
    *(list->first ? &list->last->next : &list->first) = item;
    list->last = item;
}

request *request_list_pop(request_list *list)
{
    request *item = list->first;
    if (item)
        list->first = item->next;
    return item;
}

static bool is_named(const served_model *served, const char *name)
{
    return !name || strcmp(served->options->served_name, name) == 0;
}

served_model *engine_find_loaded(stk_engine *engine, const char *name)
{
    bool has_primary = false;
    for (const served_model *served = engine->models; !name && served; served = served->next)
        has_primary |= !served->options->secondary;
    served_model *found = NULL;
    for (served_model *served = engine->models; served; served = served->next) {
        if (has_primary && served->options->secondary)
            continue;
        if (is_named(served, name) && served->load_order > (found ? found->load_order : 0))
            found = served;
    }
    return found;
}

served_model *engine_find_adapted(stk_engine *engine, const char *name)
{
    served_model *served = engine->models;
    while (served && !(served->load_order > 0 && adapters_find(served->adapters, name)))
        served = served->next;
    return served;
}

served_model *engine_find_model(stk_engine *engine, const char *name, stk_error *err)
{
    served_model *found = engine_find_loaded(engine, name);
    if (found)
        return found;
    buffer names = {0};
    for (const served_model *served = engine->models; served; served = served->next) {
        if (is_named(served, name) && served->load_order == 0) {
            error_set(err, STK_UNAVAILABLE, "%s is still loading; try again shortly",
                      served->options->served_name);
            buffer_free(&names);
            return NULL;
        }
        buffer_printf(&names, "%s%s", names.length > 0 ? ", " : "", served->options->served_name);
    }
    if (name)
        error_set(err, STK_NOT_FOUND, "model `%.200s` does not exist here; the models are: %s", name,
                  engine->models ? buffer_text(&names) : "none");
    else
        error_set(err, STK_UNAVAILABLE, "no model is loaded");
    buffer_free(&names);
    return NULL;
}

/* With a reference. The name may be an adapter's, which `adapter` gets with a reference unless that is NULL.
 */
static served_model *take_model(stk_engine *engine, const char *name, stk_model_state *state,
                                served_adapter **adapter, stk_error *err)
{
    pthread_mutex_lock(&engine->lock);
    served_model *served =
        name && !engine_find_loaded(engine, name) ? engine_find_adapted(engine, name) : NULL;
    if (served && adapter)
        *adapter = adapter_retain(adapters_find(served->adapters, name));
    if (!served)
        served = engine_find_model(engine, name, err);
    if (served)
        *state = served_retain(served)->state;
    pthread_mutex_unlock(&engine->lock);
    return served;
}

static bool enqueue(stk_engine *engine, request *item, request_list *line, stk_error *err)
{
    if (!ranks_check(engine->ranks, err))
        return false;
    if (engine->asleep && item->params->task != STK_TASK_TOKENIZE)
        return FAIL(err, STK_UNAVAILABLE, "the engine is asleep; wake it first");
    if (engine->unfinished_requests >= engine->max_queued_requests)
        return FAIL(err, STK_BUSY, "%d requests are unfinished, which is the limit; try again shortly",
                    engine->unfinished_requests);
    item->report.id = ++engine->last_id;
    request **bucket = &engine->by_id[item->report.id % ID_BUCKETS];
    item->next_by_id = *bucket;
    *bucket = item;
    engine->unfinished_requests++;
    if (!line->first) /* otherwise the worker that takes the one before wakes another */
        pthread_cond_signal(&engine->intake_work);
    request_list_push(line, item);
    return true;
}

stk_id stk_submit(stk_engine *engine, const stk_request *params, stk_queue *queue, void *tag, stk_error *err)
{
    if (!queue) {
        error_set(err, STK_INVALID, "a request needs a queue for its events");
        return 0;
    }
    stk_request wide;
    if (!request_widen(&wide, params, err))
        return 0;
    stk_model_state state;
    served_adapter *adapter = NULL;
    served_model *served = take_model(engine, wide.model, &state, &adapter, err);
    request *item = NULL;
    if (served && request_check(&wide, served, err))
        item = request_create(&wide, served, queue, tag, err);
    if (item)
        item->adapter = adapter_retain(adapter);
    adapter_release(adapter);
    served_release(served);
    if (!item)
        return 0;
    request_list *line =
        prompt_images_are_likely(item->model, &wide) ? &engine->pictured : &engine->submitted;
    pthread_mutex_lock(&engine->lock);
    stk_id id = enqueue(engine, item, line, err) ? engine->last_id : 0;
    pthread_mutex_unlock(&engine->lock);
    if (id == 0)
        request_free(item);
    return id;
}

void engine_forget_request(stk_engine *engine, request *item)
{
    pthread_mutex_lock(&engine->lock);
    request **link = &engine->by_id[item->report.id % ID_BUCKETS];
    while (*link != item)
        link = &(*link)->next_by_id;
    *link = item->next_by_id;
    engine->unfinished_requests--;
    engine->pixel_bytes -= item->pixel_bytes;
    if (item->pixel_bytes > 0 && engine->pictured.first)
        pthread_cond_signal(&engine->intake_work);
    pthread_mutex_unlock(&engine->lock);
}

/* A cancelled request needs no room for pixels, so it need not wait for any. */
static void stop_waiting_for_pixels(stk_engine *engine, request *item)
{
    request *before = NULL;
    request **link = &engine->pictured.first;
    for (; *link && *link != item; link = &before->next)
        before = *link;
    if (!*link)
        return;
    *link = item->next;
    if (!item->next)
        engine->pictured.last = before;
    request_list_push(&engine->submitted, item);
    pthread_cond_signal(&engine->intake_work);
}

void stk_cancel(stk_engine *engine, stk_id id)
{
    pthread_mutex_lock(&engine->lock);
    request *item = engine->by_id[id % ID_BUCKETS];
    while (item && item->report.id != id)
        item = item->next_by_id;
    if (item) {
        item->cancelled = true;
        stop_waiting_for_pixels(engine, item);
        engine->sweep_wanted = true;
        pthread_cond_signal(&engine->step_work);
    } else {
        loader_cancel(engine, id);
    }
    pthread_mutex_unlock(&engine->lock);
}

stk_model_info *stk_model_describe(stk_engine *engine, const char *name, stk_error *err)
{
    stk_model_state state = STK_MODEL_ABSENT;
    served_model *served = take_model(engine, name, &state, NULL, err);
    stk_model_info *info = served ? served_describe(served, state, err) : NULL;
    served_release(served);
    return info;
}

stk_model_info *stk_model_inspect(stk_engine *engine, const stk_model_options *options, stk_error *err)
{
    served_model *served = served_create(options, err);
    hub_options hub = {.without_weights = true, .local_only = true};
    stk_model_info *info = NULL;
    if (served)
        served->sizes.ranks = engine->ranks;
    if (served && served_read_config(served, &engine->target, engine->budget_bytes, &hub, err) &&
        served_read_text(served, err))
        info = served_describe(served, STK_MODEL_ABSENT, err);
    served_release(served);
    return info;
}

static stk_prompt *pack_prompt(pack *room, const buffer *text, const int32_t *tokens, size_t count)
{
    stk_prompt *copy = pack_take(room, sizeof *copy);
    stk_prompt packed = {.text_length = text->length, .token_count = (int)count};
    packed.text = pack_text(room, text->data, text->length);
    packed.tokens = pack_copy(room, tokens, count * sizeof *tokens);
    if (copy)
        *copy = packed;
    return copy;
}

static stk_prompt *copy_prompt(const buffer *text, const int32_t *tokens, size_t count, stk_error *err)
{
    pack room = {0};
    pack_prompt(&room, text, tokens, count);
    if (!text->failed && pack_allocate(&room))
        return pack_prompt(&room, text, tokens, count);
    (void)FAIL_NO_MEMORY(err);
    return NULL;
}

stk_prompt *stk_tokenize(stk_engine *engine, const stk_request *params, stk_error *err)
{
    stk_request wide;
    if (!request_widen(&wide, params, err))
        return NULL;
    if (wide.task == STK_TASK_GENERATE)
        wide.task = STK_TASK_TOKENIZE; /* which any model can do */
    stk_model_state state;
    served_model *served = take_model(engine, wide.model, &state, NULL, err);
    prompt built = {0};
    stk_prompt *result = NULL;
    if (served && request_check(&wide, served, err) && prompt_build(&built, served, &wide, err))
        result = copy_prompt(&built.text, built.tokens.ids, built.tokens.count, err);
    prompt_free(&built);
    served_release(served);
    return result;
}

static bool check_tokens(const served_model *served, const int32_t *tokens, int count, stk_error *err)
{
    if (!served->tokenizer)
        return FAIL(err, STK_UNSUPPORTED, "%s has no tokenizer", served->options->served_name);
    int limit = MAX(served->info.vocabulary_size, tokenizer_vocabulary_size(served->tokenizer));
    for (int i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= limit)
            return FAIL(err, STK_INVALID, "tokens has the id %d, and the model's ids run from 0 to %d",
                        tokens[i], limit - 1);
    }
    return count >= 0 || FAIL(err, STK_INVALID, "the number of tokens is negative");
}

stk_prompt *stk_detokenize(stk_engine *engine, const char *name, const int32_t *tokens, int token_count,
                           stk_error *err)
{
    stk_model_state state;
    served_model *served = take_model(engine, name, &state, NULL, err);
    stk_prompt *result = NULL;
    if (served && check_tokens(served, tokens, token_count, err)) {
        buffer text = {0};
        detokenize(served->tokenizer, tokens, (size_t)token_count, false, &text);
        result = copy_prompt(&text, tokens, (size_t)token_count, err);
        buffer_free(&text);
    }
    served_release(served);
    return result;
}
