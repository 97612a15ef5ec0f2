/* The step thread: takes in what the other threads hand it, and gives each model its turn. */
#include "base/clock.h"
#include "base/thread.h"
#include "engine/core/handover.h"
#include "engine/core/memory.h"
#include "engine/core/offloading.h"
#include "engine/core/output.h"
#include "engine/core/replicas.h"
#include "engine/core/stats.h"
#include "engine/parallel/patience.h"

static const double publish_seconds = 0.05;
/* How often requests that wait for memory ask again. */
static const double retry_seconds = 0.02;

typedef struct {
    request_list requests;
    step_function *call;
    void *call_context;
    bool sweep;
    bool closing;
} delivery;

void step_loop_call(stk_engine *engine, step_function *function, void *context)
{
    pthread_mutex_lock(&engine->lock);
    while (engine->call)
        pthread_cond_wait(&engine->call_done, &engine->lock);
    engine->call = function;
    engine->call_context = context;
    pthread_cond_signal(&engine->step_work);
    while (engine->call == function && engine->call_context == context)
        pthread_cond_wait(&engine->call_done, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}

static bool has_requests(const stk_engine *engine)
{
    for (const runner *one = engine->runners; one; one = one->next) {
        if (one->oldest)
            return true;
    }
    return false;
}

/* When the ranks took up the step that they have had longest, or 0 if they have none. */
static double ranks_step_time(const stk_engine *engine)
{
    double earliest = 0;
    for (const runner *one = engine->runners; engine->ranks && one; one = one->next) {
        double start = MAX(one->steps[one->first_step].launch_time, one->collect_time);
        if (one->steps_in_flight > 0 && (earliest == 0 || start < earliest))
            earliest = start;
    }
    return earliest;
}

/* Ranks cannot wake this thread. */
static bool awaits_ranks(const stk_engine *engine)
{
    return ranks_step_time(engine) > 0;
}

static delivery receive(stk_engine *engine, bool busy, patience *waiting)
{
    if (busy)
        *waiting = (patience){0};
    double step_time = ranks_step_time(engine);
    pthread_mutex_lock(&engine->lock);
    engine->turn_time = step_time;
    if (!busy && !engine->prepared.first && !engine->call && !engine->sweep_wanted && !engine->turn_wanted &&
        !engine->steps_closing) {
        if (awaits_ranks(engine))
            thread_wait_for(&engine->step_work, &engine->lock, patience_seconds(waiting));
        else if (has_requests(engine))
            thread_wait_for(&engine->step_work, &engine->lock, retry_seconds);
        else
            pthread_cond_wait(&engine->step_work, &engine->lock);
    }
    delivery received = {.requests = engine->prepared,
                         .call = engine->call,
                         .call_context = engine->call_context,
                         .sweep = engine->sweep_wanted,
                         .closing = engine->steps_closing};
    engine->prepared = (request_list){0};
    engine->sweep_wanted = false;
    engine->turn_wanted = false;
    engine->turn_time = step_time > 0 ? step_time : clock_seconds();
    pthread_mutex_unlock(&engine->lock);
    return received;
}

static void add_request(stk_engine *engine, request *item)
{
    static const stk_error gone = {STK_UNAVAILABLE, "the model was unloaded or went to sleep"};
    runner *target = item->model->runner;
    if (target && !target->asleep) {
        target = target->only_prefills ? handover_route(target, item) : replicas_choose(target, item, false);
        runner_add(target, item);
        return;
    }
    engine_forget_request(engine, item);
    outbox_add(&engine->outbox, output_end_event(item, &gone, clock_seconds()));
    request_free(item);
}

/* Statistics go first, so that whoever has seen a model's last request end finds it idle. */
static void report(stk_engine *engine, bool at_once)
{
    double now = clock_seconds();
    for (runner *one = engine->runners; one; one = one->next) {
        bool quiet = !one->oldest || !one->weights;
        if (one->stats_stale && (at_once || quiet || now >= one->publish_time + publish_seconds))
            stats_publish(one, now);
    }
    outbox_flush(&engine->outbox);
}

static void run_call(stk_engine *engine, const delivery *received)
{
    received->call(engine, received->call_context);
    report(engine, true);
    pthread_mutex_lock(&engine->lock);
    engine->call = NULL;
    pthread_cond_broadcast(&engine->call_done);
    pthread_mutex_unlock(&engine->lock);
}

/* The ticket dates from when the model began to wait, so each swap lets all requests then present finish. */
static void ask_for_weights(runner *self)
{
    stk_engine *engine = self->engine;
    double now = clock_seconds();
    if (now < self->balance_time + retry_seconds)
        return;
    self->balance_time = now;
    pthread_mutex_lock(&engine->lock);
    if (self->revival_ticket == 0)
        self->revival_ticket = engine->last_id;
    loader_revive(engine, self->served, self->revival_ticket);
    pthread_mutex_unlock(&engine->lock);
}

/* Returns whether the model got anywhere. */
static bool take_turn(runner *self)
{
    if (!self->oldest)
        self->revival_ticket = 0;
    if (!self->oldest && self->steps_in_flight == 0)
        return false;
    if (!self->weights) {
        ask_for_weights(self);
        return false;
    }
    bool advanced = runner_advance(self);
    if (self->scheduler.short_of_blocks && memory_balance(self, !advanced && self->steps_in_flight == 0))
        return true;
    return advanced;
}

static void close_runners(stk_engine *engine)
{
    static const stk_error closing = {STK_CANCELLED, "the engine is stopping"};
    while (engine->runners)
        replicas_remove(engine->runners->served, &closing);
    outbox_flush(&engine->outbox);
}

void *step_loop_run(void *context)
{
    stk_engine *engine = context;
    unsigned abandonments = queue_abandonments();
    patience waiting = {0};
    for (bool busy = false;;) {
        delivery received = receive(engine, busy, &waiting);
        for (request *item; (item = request_list_pop(&received.requests));)
            add_request(engine, item);
        if (received.sweep || abandonments != queue_abandonments()) {
            abandonments = queue_abandonments();
            for (runner *one = engine->runners; one; one = one->next)
                runner_sweep(one);
        }
        if (received.call)
            run_call(engine, &received);
        if (received.closing)
            break;
        busy = false;
        for (runner *one = engine->runners; one; one = one->next) {
            busy |= take_turn(one);
            report(engine, false);
        }
        replicas_start_rounds(engine);
        report(engine, !busy && !awaits_ranks(engine));
        offloading_advance(engine);
    }
    close_runners(engine);
    return NULL;
}
