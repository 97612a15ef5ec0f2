/* The processes that share an engine's models, as the first of them sees them. It alone has the engine: it
 * plans every step, and the others only compute. */
#ifndef STOKER_ENGINE_PARALLEL_RANKS_H
#define STOKER_ENGINE_PARALLEL_RANKS_H

#include "base/pack.h"
#include "engine/parallel/meeting.h"
#include "engine/parallel/watch.h"
#include "engine/stoker.h"

typedef struct ranks {
    meeting met;
    worker own;
    watch guard;
    pthread_t worker_thread;
    pthread_t watch_thread;
    bool by_nccl;
    device_info devices[MAX_RANKS];
    atomic_bool model_numbers[MAX_SPREAD_MODELS]; /* those taken */
} ranks;

/* Whether the options ask for more than one. */
bool ranks_are_wanted(const stk_engine_options *options);
/* Refuses the options that do not go together, with ranks or without. */
bool ranks_check_options(const stk_engine_options *options, stk_error *err);
/* Starts them, or joins those that a launcher started; once in a process's life. `target` becomes the first
 * rank's device, which stays theirs, and `least` what each rank can count on of its own. */
ranks *ranks_open(const stk_engine_options *options, backend *target, device_info *least, stk_error *err);
/* Once their models are freed. */
void ranks_close(ranks *self);

/* These take NULL for an engine that has none. Any thread. */
int ranks_count_along(const ranks *self, rank_axis axis);
/* The first so many replicas only prefill. */
int ranks_prefill_count(const ranks *self);
/* False once they have failed, which is for good. */
bool ranks_check(ranks *self, stk_error *err);
/* Fills the statistics' fields for them, on the terms of base/pack.h. */
void ranks_pack_stats(ranks *self, pack *room, stk_stats *stats);

/* Gets each answer of `peers` as it comes, or NULL while it waits. Returning false cancels a load. */
typedef bool answer_reader(void *context, int rank, const order_answer *answer);
/* Waits for all the answers, and fails with the first problem among them. `read` may be NULL. */
bool ranks_await(ranks *self, index_range peers, int tag, answer_reader *read, void *context, stk_error *err);
/* Sends an order that has nothing after its start. */
void ranks_order(ranks *self, index_range peers, order given);

static inline index_range ranks_all(const ranks *self)
{
    return (index_range){0, self->met.link.rank_count};
}

#endif
