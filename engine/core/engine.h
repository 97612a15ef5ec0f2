/* What the engine's threads share. Callers submit; intake workers prepare requests; the step thread runs them
 * and owns the device; the loader makes changes to the set of models, one at a time. */
#ifndef STOKER_ENGINE_CORE_ENGINE_H
#define STOKER_ENGINE_CORE_ENGINE_H

#include "base/crew.h"
#include "engine/core/request.h"

enum {
    MAX_INTAKE_WORKERS = 8,
    ID_BUCKETS = 4096
};

typedef struct runner runner;
typedef struct change change;

/* First in, first out, through `next`. Start from {0}. */
typedef struct {
    request *first;
    request *last;
} request_list;

typedef void step_function(stk_engine *engine, void *context);

struct stk_engine {
    backend target;
    struct ranks *ranks; /* or NULL; the device is then theirs */
    device_info device;
    bool deterministic;
    size_t budget_bytes;
    int max_queued_requests;
    double step_timeout_seconds;
    int worker_count;
    pthread_t workers[MAX_INTAKE_WORKERS];
    pthread_t step_thread;
    pthread_t loader;
    bool step_thread_started;
    bool loader_started;

    /* Held only briefly, and never during a step. */
    pthread_mutex_t lock;
    pthread_cond_t intake_work;
    pthread_cond_t step_work;
    pthread_cond_t call_done;
    pthread_cond_t loader_work;
    stk_id last_id;
    request *by_id[ID_BUCKETS];
    int unfinished_requests;
    request_list submitted;
    request_list pictured; /* submitted, and likely to have images */
    int picturing_count;   /* workers that have one of those */
    size_t pixel_bytes;    /* of prepared requests that have not ended */
    request_list prepared;
    bool sweep_wanted;   /* a request was cancelled */
    bool turn_wanted;    /* by the connector */
    step_function *call; /* for the step thread to run, or NULL */
    void *call_context;
    change *changes; /* the first is under way */
    served_model *models;
    uint64_t load_count;
    bool asleep;
    bool device_failed;
    double turn_time;   /* when the step thread, or the ranks, took up the work under way; or 0 */
    bool closing;       /* the workers and the loader are to stop */
    bool steps_closing; /* they have, and the step thread is to */

    /* The step thread's. */
    runner *runners;
    kv_connector *connector; /* or NULL */
    crew *mask_crew;
    size_t reserved_bytes; /* for the model being loaded */
    outbox outbox;
};

void request_list_push(request_list *list, request *item);
request *request_list_pop(request_list *list);

/* These two need the lock. NULL names the default model; the error tells an unknown from a loading one. */
served_model *engine_find_model(stk_engine *engine, const char *name, stk_error *err);
served_model *engine_find_loaded(stk_engine *engine, const char *name);
/* Needs the lock. The loaded model that has an adapter of this name, or NULL. */
served_model *engine_find_adapted(stk_engine *engine, const char *name);
/* Takes a request that is ending out of the engine's count, and out of stk_cancel's reach. */
void engine_forget_request(stk_engine *engine, request *item);

/* The threads. Each takes the engine. */
void *intake_run(void *context);
void *step_loop_run(void *context);
void *loader_run(void *context);

/* Runs a function on the step thread between steps, and waits for it. Not from that thread. */
void step_loop_call(stk_engine *engine, step_function *function, void *context);
/* These two need the lock. */
void loader_cancel(stk_engine *engine, stk_id id);
/* Has an evicted model's weights read again, if there is room by then. `ticket` is as in memory_claim. */
void loader_revive(stk_engine *engine, served_model *served, stk_id ticket);

#endif
