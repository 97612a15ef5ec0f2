/* One model on the step thread: its requests, its scheduler, its cache and its steps in flight. Requests stay
 * with it while the weights are away. */
#ifndef STOKER_ENGINE_CORE_RUNNER_H
#define STOKER_ENGINE_CORE_RUNNER_H

#include "engine/core/engine.h"
#include "engine/core/step_rows.h"

typedef struct {
    step_plan plan;
    double launch_time;
    double read_bytes;
} launched_step;

struct runner {
    runner *next;
    stk_engine *engine;
    served_model *served;
    int replica;
    runner *twin;                        /* the next replica's, or NULL: see replicas.h */
    stk_id routed_id;                    /* the latest request that was sent here */
    bool only_prefills;                  /* this and the next two: see handover.h */
    LIST_HEAD(, request) pinning;        /* the requests whose prompts its cache holds for a decode replica */
    struct replica_connector *connector; /* a decode replica's, or NULL */
    model *weights;                      /* NULL while evicted or asleep */
    model *draft_weights;                /* or NULL */
    int feature_rows;                    /* that its store of encoded images has */
    kv_cache cache;
    scheduler scheduler;
    request *oldest;
    request *newest;

    launched_step *steps; /* a ring */
    int step_capacity;
    int first_step;
    int steps_in_flight;
    step_rows rows;
    step_plan draft_step;
    float draft_odds;        /* that a draft model's next token is accepted */
    uint64_t followed_count; /* of the steps that a draft head has followed */
    int head_steps_in_flight;

    double used_time;         /* for choosing whom to evict */
    double collect_time;      /* of the last step */
    double growth_retry_time; /* the device refused memory, and is not asked again before this */
    double balance_time;      /* when it last asked other models for memory */
    stk_id revival_ticket;    /* 0 unless requests wait for its weights */
    bool pinned;              /* the loader reads an adapter onto its weights, which must stay */
    bool asleep;
    bool wakes; /* it had its weights when it went to sleep */

    stk_model_stats counters;
    bool stats_stale;
    double publish_time;
};

/* Any thread. For the replica of this index. Takes a reference to the model. */
runner *runner_create(stk_engine *engine, served_model *served, int index, stk_error *err);
/* It has no requests and no weights. Accepts NULL. */
void runner_free(runner *self);

/* The request may end at once. */
void runner_add(runner *self, request *item);
/* Of a request that has no sequence in the scheduler. */
void runner_remove(runner *self, request *item);
/* Gives the scheduler some of the request's choices. */
bool runner_schedule(runner *self, request *item, int first, int end, stk_error *err);
/* Launches a step if there is one to launch, and collects those that are due. False if it did neither, which
 * with ranks may be for steps that are still in flight. */
bool runner_advance(runner *self);
/* Collects the steps in flight. */
void runner_drain(runner *self);
void runner_end_request(runner *self, request *item, const stk_error *outcome);
void runner_end_all(runner *self, const stk_error *outcome);
/* Ends the requests that nobody wants any more. */
void runner_sweep(runner *self);

#endif
