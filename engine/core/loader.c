/* The loader: a thread that loads, unloads, sleeps and wakes models, one change at a time. It reads files
 * itself, and has the step thread do whatever touches a runner. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "engine/core/offloading.h"
#include "engine/core/replicas.h"
#include "engine/core/residence.h"
#include "engine/parallel/spread.h"
#include "engine/weights/stamp.h"

static const double progress_seconds = 0.05;
static const double claim_retry_seconds = 0.02;
static const double gigabyte = 1e9;

typedef bool change_function(change *self, stk_error *err);

struct change {
    change *next;
    stk_engine *engine;
    change_function *run;
    reporter report;         /* with no queue for a revival */
    served_model *served;    /* what is to be loaded, with a reference; or NULL */
    char *name;              /* what is to be unloaded, or NULL */
    served_adapter *adapter; /* what is to be loaded onto `name`, with a reference; or NULL */
    bool cancelled;          /* under the engine's lock */
    double progress_time;
};

/* ---- On the loader ---- */

static bool is_wanted(change *self, stk_error *err)
{
    pthread_mutex_lock(&self->engine->lock);
    bool wanted = !self->cancelled && !self->engine->closing;
    pthread_mutex_unlock(&self->engine->lock);
    return wanted || FAIL(err, STK_CANCELLED, "the change of models was cancelled");
}

static bool report_progress(change *self, const char *activity, const char *file, uint64_t done,
                            uint64_t total)
{
    double now = clock_seconds();
    if (self->report.queue && (now >= self->progress_time + progress_seconds || done == total)) {
        self->progress_time = now;
        size_t file_bytes = strlen(file) + 1;
        event_node *node = malloc(sizeof *node + file_bytes);
        if (node) {
            reporter_stamp(&self->report, node, STK_EVENT_PROGRESS);
            node->event.activity = activity;
            node->event.file = memcpy(node + 1, file, file_bytes);
            node->event.done_bytes = done;
            node->event.total_bytes = total;
            event_send(node);
        }
    }
    return is_wanted(self, NULL);
}

static bool on_download(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes)
{
    return report_progress(context, "downloading", file ? file : "", done_bytes, total_bytes);
}

static bool on_load(void *context, size_t done_bytes, size_t total_bytes)
{
    return report_progress(context, "loading", "", done_bytes, total_bytes);
}

static bool wait_for_room(change *self, placement *place, stk_error *err)
{
    stk_engine *engine = self->engine;
    while (is_wanted(self, err)) {
        step_loop_call(engine, residence_reserve, place);
        if (place->granted)
            return true;
        pthread_mutex_lock(&engine->lock);
        thread_wait_for(&engine->loader_work, &engine->lock, claim_retry_seconds);
        pthread_mutex_unlock(&engine->lock);
    }
    return false;
}

static model *read_model(change *self, const served_model *served, model *base, stk_error *err)
{
    model_options sizes = served->sizes;
    sizes.base = sizes.head != DRAFT_HEAD_NONE ? base : NULL;
    model *made = spread_create(&self->engine->target, served->folder.config, &sizes, err);
    if (!made || model_load(made, served->dummy ? NULL : served->location.folder, on_load, self, err))
        return made;
    model_free(made);
    return NULL;
}

static void drop_weights(placement *place)
{
    adapters_drop_weights(place->served->adapters);
    model_free(place->weights);
    model_free(place->draft_weights);
    place->weights = NULL;
    place->draft_weights = NULL;
}

static bool read_weights(change *self, placement *place, stk_error *err)
{
    const served_model *draft = place->served->draft;
    place->problem = err;
    digest stamp = folder_stamp(place->served->location.folder);
    place->weights = read_model(self, place->served, NULL, err);
    offloading_identify(self->engine, place->served, stamp);
    for (served_adapter *one = place->served->adapters; one && place->weights; one = one->next) {
        if (!adapter_read(one, place->weights, err))
            drop_weights(place);
    }
    if (!place->weights || !draft)
        return place->weights != NULL;
    place->draft_weights = read_model(self, draft, place->weights, err);
    if (place->draft_weights)
        return true;
    drop_weights(place);
    return FAIL_WITHIN(err, "the draft model");
}

static bool is_resident(stk_engine *engine, const served_model *served)
{
    pthread_mutex_lock(&engine->lock);
    bool resident = served->state == STK_MODEL_READY;
    pthread_mutex_unlock(&engine->lock);
    return resident;
}

/* Brings back a model that has been loaded before. */
static bool read_again(change *self, placement *place, stk_error *err)
{
    bool ok = read_weights(self, place, err);
    pthread_mutex_lock(&self->engine->lock);
    place->served->unreadable = !ok && err->status != STK_CANCELLED;
    pthread_mutex_unlock(&self->engine->lock);
    step_loop_call(self->engine, residence_place, place);
    return ok;
}

static bool restore(change *self, served_model *served, stk_error *err)
{
    placement place = {.served = served, .ticket = self->report.id};
    if (is_resident(self->engine, served))
        return true;
    return wait_for_room(self, &place, err) && read_again(self, &place, err);
}

/* Tries once, so that other changes do not wait behind it. The step thread asks again. */
static bool run_revival(change *self, stk_error *err)
{
    stk_engine *engine = self->engine;
    served_model *served = self->served;
    placement place = {.served = served, .ticket = self->report.id};
    pthread_mutex_lock(&engine->lock);
    bool needed = served->load_order > 0 && served->state == STK_MODEL_EVICTED;
    pthread_mutex_unlock(&engine->lock);
    if (needed)
        step_loop_call(engine, residence_reserve, &place);
    if (place.granted && !read_again(self, &place, err))
        log_line(LOG_LEVEL_ERROR, "%s cannot come back: %s", served->options->served_name, err->message);
    pthread_mutex_lock(&engine->lock);
    served->revival_queued = false;
    pthread_mutex_unlock(&engine->lock);
    return true;
}

/* Needs the lock. Returns whether it was listed, in which case the list's reference is now the caller's. */
static bool unlist(stk_engine *engine, served_model *served)
{
    served->load_order = 0;
    for (served_model **link = &engine->models; *link; link = &(*link)->next) {
        if (*link == served) {
            *link = served->next;
            return true;
        }
    }
    return false;
}

static void retire(stk_engine *engine, served_model *served)
{
    pthread_mutex_lock(&engine->lock);
    unlist(engine, served);
    pthread_mutex_unlock(&engine->lock);
    step_loop_call(engine, residence_remove, served);
    served_release(served);
}

typedef struct {
    served_model *served;
    bool ok;
    stk_error problem;
} text_job;

static void *read_text(void *context)
{
    text_job *job = context;
    job->ok = served_read_text(job->served, &job->problem);
    return NULL;
}

static bool check_fit(const served_model *served, stk_error *err)
{
    size_t needed = served_needed_bytes(served);
    if (needed > served->budget_bytes)
        return FAIL(
            err, STK_NO_MEMORY,
            "%s needs %.2f GB and the engine may take %.2f GB of the device; choose a smaller model or "
            "raise --gpu-memory-utilization",
            served->options->served_name, (double)needed / gigabyte, (double)served->budget_bytes / gigabyte);
    int tokens = served_max_request_tokens(served);
    if (tokens < served->info.max_length && served->options->kv_cache_tokens == 0)
        log_line(LOG_LEVEL_WARNING, "memory limits requests to %s to %d of its %d tokens of context",
                 served->options->served_name, tokens, served->info.max_length);
    return true;
}

/* Their sizes are known only once they have been read. */
static bool count_adapters(change *self, placement *place, stk_error *err)
{
    served_model *served = place->served;
    if (!served->adapters)
        return true;
    for (const served_adapter *one = served->adapters; one; one = one->next)
        served->adapter_bytes += one->info.bytes;
    return check_fit(served, err) && wait_for_room(self, place, err);
}

static bool load_first_time(change *self, served_model *served, stk_error *err)
{
    stk_engine *engine = self->engine;
    hub_options hub = {.progress = on_download, .context = self};
    served->sizes.ranks = engine->ranks;
    if (!served_read_config(served, &engine->target, engine->budget_bytes, &hub, err) ||
        !check_fit(served, err))
        return false;
    /* The tokenizer takes about as long to read as the weights do, so the two go side by side. */
    text_job text = {.served = served};
    pthread_t text_thread;
    if (!thread_start(&text_thread, "stoker-text", read_text, &text, err))
        return false;
    placement place = {.served = served, .ticket = self->report.id};
    bool ok = wait_for_room(self, &place, err) && read_weights(self, &place, err);
    pthread_join(text_thread, NULL);
    if (ok && !text.ok)
        ok = FAIL(err, text.problem.status, "%s", text.problem.message);
    ok = ok && count_adapters(self, &place, err);
    place.fresh = ok ? replicas_create(engine, served, err) : NULL;
    if (!place.fresh)
        drop_weights(&place);
    step_loop_call(engine, residence_place, &place);
    return place.fresh != NULL;
}

static bool run_load(change *self, stk_error *err)
{
    stk_engine *engine = self->engine;
    served_model *served = self->served;
    double start = clock_seconds();
    pthread_mutex_lock(&engine->lock);
    served_model *present = engine_find_loaded(engine, served->options->served_name);
    bool asleep = engine->asleep;
    pthread_mutex_unlock(&engine->lock);
    if (asleep)
        return FAIL(err, STK_UNAVAILABLE, "the engine is asleep; wake it before loading a model");
    bool same = present && served_same_options(present, served);
    if (!(same ? restore(self, present, err) : load_first_time(self, served, err)))
        return false;
    pthread_mutex_lock(&engine->lock);
    (same ? present : served)->load_order = ++engine->load_count;
    pthread_mutex_unlock(&engine->lock);
    if (present && !same)
        retire(engine, present);
    log_line(LOG_LEVEL_INFO, "%s is ready on %s after %.2f s", served->options->served_name,
             engine->device.name, clock_seconds() - start);
    return true;
}

static bool run_unload(change *self, stk_error *err)
{
    pthread_mutex_lock(&self->engine->lock);
    served_model *served = engine_find_model(self->engine, self->name, err);
    pthread_mutex_unlock(&self->engine->lock);
    if (served)
        retire(self->engine, served);
    return served != NULL;
}

static bool run_adapter_load(change *self, stk_error *err)
{
    stk_engine *engine = self->engine;
    const char *name = self->adapter->name;
    pthread_mutex_lock(&engine->lock);
    attachment job = {.served = engine_find_model(engine, self->name, err),
                      .adapter = self->adapter,
                      .ticket = self->report.id};
    bool taken = engine_find_loaded(engine, name) || engine_find_adapted(engine, name);
    bool asleep = engine->asleep;
    pthread_mutex_unlock(&engine->lock);
    if (!job.served)
        return false;
    if (taken)
        return FAIL(err, STK_INVALID, "the name %.200s is in use; unload what has it first", name);
    if (asleep)
        return FAIL(err, STK_UNAVAILABLE, "the engine is asleep; wake it before loading an adapter");
    while (!job.weights) {
        if (!is_wanted(self, err) || !restore(self, job.served, err))
            return false;
        step_loop_call(engine, residence_pin, &job);
    }
    bool ok = adapter_read(job.adapter, job.weights, err);
    step_loop_call(engine, residence_attach, &job);
    if (ok && !job.attached)
        return FAIL(err, STK_NO_MEMORY,
                    "there is no room for the %.2f GB of the adapter %.200s; unload another, or raise "
                    "--gpu-memory-utilization",
                    (double)job.adapter->info.bytes / gigabyte, name);
    return ok;
}

static bool run_adapter_unload(change *self, stk_error *err)
{
    pthread_mutex_lock(&self->engine->lock);
    served_model *served = engine_find_adapted(self->engine, self->name);
    pthread_mutex_unlock(&self->engine->lock);
    if (!served)
        return FAIL(err, STK_NOT_FOUND, "there is no adapter named %.200s", self->name);
    step_loop_call(self->engine, residence_detach,
                   &(attachment){.served = served, .adapter = adapters_find(served->adapters, self->name)});
    return true;
}

static void change_sleep(stk_engine *engine, bool asleep)
{
    step_loop_call(engine, residence_set_asleep, &asleep);
    pthread_mutex_lock(&engine->lock);
    engine->asleep = asleep;
    pthread_mutex_unlock(&engine->lock);
}

static bool run_sleep(change *self, stk_error *err)
{
    (void)err;
    change_sleep(self->engine, true);
    return true;
}

static bool run_wake(change *self, stk_error *err)
{
    stk_engine *engine = self->engine;
    bool ok = true;
    /* Only this thread's calls add or remove runners, or set `wakes`. */
    for (runner *one = engine->runners; one; one = one->next) {
        one->wakes = one->wakes && !restore(self, one->served, err); /* the next wake tries again */
        ok &= !one->wakes;
    }
    change_sleep(engine, false);
    return ok;
}

static bool run_reset(change *self, stk_error *err)
{
    (void)err;
    step_loop_call(self->engine, residence_forget_prefixes, NULL);
    return true;
}

static void free_change(change *self)
{
    reporter_discard(&self->report);
    served_release(self->served);
    adapter_release(self->adapter);
    free(self->name);
    free(self);
}

void *loader_run(void *context)
{
    stk_engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    while (engine->changes || !engine->closing) {
        change *current = engine->changes;
        if (!current) {
            pthread_cond_wait(&engine->loader_work, &engine->lock);
            continue;
        }
        pthread_mutex_unlock(&engine->lock);
        stk_error problem;
        bool ok = is_wanted(current, &problem) && current->run(current, &problem);
        pthread_mutex_lock(&engine->lock);
        engine->changes = current->next;
        bool unused = current->run == run_load && current->served->load_order == 0;
        if (unused && unlist(engine, current->served))
            current->served->references--; /* the change still has one */
        pthread_mutex_unlock(&engine->lock);
        if (current->report.queue)
            event_send(reporter_end(&current->report, ok ? NULL : &problem));
        free_change(current);
        pthread_mutex_lock(&engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

/* ---- On any thread ---- */

/* Needs the lock. */
static void append_change(stk_engine *engine, change *added)
{
    change **link = &engine->changes;
    while (*link)
        link = &(*link)->next;
    *link = added;
    pthread_cond_signal(&engine->loader_work);
}

void loader_cancel(stk_engine *engine, stk_id id)
{
    for (change *one = engine->changes; one; one = one->next) {
        if (one->report.queue && one->report.id == id && one->run == run_load)
            one->cancelled = true;
    }
}

void loader_revive(stk_engine *engine, served_model *served, stk_id ticket)
{
    change *added = served->revival_queued || engine->closing ? NULL : malloc(sizeof *added);
    if (!added)
        return;
    *added =
        (change){.engine = engine, .run = run_revival, .report.id = ticket, .served = served_retain(served)};
    served->revival_queued = true;
    append_change(engine, added);
}

static stk_id wait_for_end(stk_queue *queue, stk_error *err)
{
    const stk_event *event = stk_queue_next(queue, -1);
    while (event->kind != STK_EVENT_END)
        event = stk_queue_next(queue, -1);
    if (event->status == STK_OK)
        return event->id;
    error_set(err, event->status, "%s", event->message);
    return 0;
}

/* Takes over what `wanted` owns. */
static stk_id start_change(change wanted, stk_queue *queue, void *tag, stk_error *err)
{
    stk_engine *engine = wanted.engine;
    stk_queue *own_queue = queue ? NULL : stk_queue_open(err);
    change *added = malloc(sizeof *added);
    stk_id id = 0;
    if (!added)
        (void)FAIL_NO_MEMORY(err);
    if (added && (queue || own_queue) && reporter_open(&wanted.report, queue ? queue : own_queue, tag, err)) {
        *added = wanted;
        pthread_mutex_lock(&engine->lock);
        id = added->report.id = ++engine->last_id;
        served_model **link = &engine->models;
        while (*link)
            link = &(*link)->next;
        *link = wanted.served ? served_retain(wanted.served) : NULL;
        append_change(engine, added);
        pthread_mutex_unlock(&engine->lock);
        id = own_queue ? wait_for_end(own_queue, err) : id;
    } else {
        served_release(wanted.served);
        adapter_release(wanted.adapter);
        free(wanted.name);
        free(added);
    }
    stk_queue_close(own_queue);
    return id;
}

stk_id stk_model_load(stk_engine *engine, const stk_model_options *options, stk_queue *queue, void *tag,
                      stk_error *err)
{
    served_model *served = served_create(options, err);
    return served
               ? start_change((change){.engine = engine, .run = run_load, .served = served}, queue, tag, err)
               : 0;
}

stk_id stk_model_unload(stk_engine *engine, const char *name, stk_queue *queue, void *tag, stk_error *err)
{
    char *copy = name ? strdup(name) : NULL;
    if (name && !copy)
        return FAIL_NO_MEMORY(err);
    return start_change((change){.engine = engine, .run = run_unload, .name = copy}, queue, tag, err);
}

stk_id stk_adapter_load(stk_engine *engine, const char *model_name, const char *name, const char *folder,
                        stk_queue *queue, void *tag, stk_error *err)
{
    change wanted = {.engine = engine, .run = run_adapter_load, .adapter = adapter_create(name, folder, err)};
    if (!wanted.adapter)
        return 0;
    wanted.name = model_name ? strdup(model_name) : NULL;
    if (!model_name || wanted.name)
        return start_change(wanted, queue, tag, err);
    adapter_release(wanted.adapter);
    return FAIL_NO_MEMORY(err);
}

stk_id stk_adapter_unload(stk_engine *engine, const char *name, stk_queue *queue, void *tag, stk_error *err)
{
    char *copy = strdup(name ? name : "");
    if (!copy)
        return FAIL_NO_MEMORY(err);
    return start_change((change){.engine = engine, .run = run_adapter_unload, .name = copy}, queue, tag, err);
}

stk_id stk_sleep(stk_engine *engine, stk_queue *queue, void *tag, stk_error *err)
{
    return start_change((change){.engine = engine, .run = run_sleep}, queue, tag, err);
}

stk_id stk_wake(stk_engine *engine, stk_queue *queue, void *tag, stk_error *err)
{
    return start_change((change){.engine = engine, .run = run_wake}, queue, tag, err);
}

stk_id stk_reset_prefix_cache(stk_engine *engine, stk_queue *queue, void *tag, stk_error *err)
{
    return start_change((change){.engine = engine, .run = run_reset}, queue, tag, err);
}
