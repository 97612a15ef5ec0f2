/* Decides what each step computes. A sequence has tokens known and tokens computed, and a step spends one
 * budget on closing those gaps. The step thread's. */
#ifndef STOKER_ENGINE_CORE_SCHEDULER_H
#define STOKER_ENGINE_CORE_SCHEDULER_H

#include "engine/cache/encoder_cache.h"
#include "engine/cache/kv_cache.h"

typedef enum {
    SEQUENCE_OUTSIDE, /* not yet added, removed, or with its last step planned */
    SEQUENCE_WAITING,
    SEQUENCE_RUNNING,
} sequence_state;

typedef enum {
    ROW_PER_TOKEN,
    ROW_PER_CHUNK, /* one row stands for all of a step's tokens, so no chunk straddles next_output */
} row_rule;

typedef struct {
    int32_t *tokens; /* room for max_count; those from known_count on are PENDING_TOKEN(slot) */
    int prompt_count;
    int known_count; /* the prompt, and the samples that have reached the host */
    int token_count; /* those, and the drafts and samples of steps in flight */
    int draft_count; /* guesses behind those, for the next plan to verify as far as it has room */
    int max_count;
    int computed_count; /* positions in the cache once the steps in flight have run */
    int next_output;    /* the first position whose logits no step has been asked for */
    int cached_count;   /* the prefix hit at its first admission */
    int pause_count;    /* unless 0, it idles once so many are computed, which is short of its last token */
    int second_segment; /* as in step_sequence */
    model_adapter *const *adapter; /* where its adapter is while the weights are present; or NULL */
    row_rule rows;
    bool indivisible; /* it runs in one chunk */
    /* It idles until sequence_resolve gives it its token. If it is preempted meanwhile, it is left outside.
     */
    bool host_chooses;
    int slot;
    int priority;
    uint64_t arrival;
    sequence_state state;
    int heap_index;
    bool has_run;    /* under the scheduler that has it now */
    bool is_counted; /* its prefix hit has been, by any scheduler */
    cache_tables tables;
    tile_hold held_tiles;
} sequence;

typedef struct {
    sequence *source;
    int first_output; /* the position of its first row of logits */
    int draft_count;  /* of its last tokens */
} plan_entry;

/* One step. Both arrays hold max_sequences. `inputs` point into the sequences, until these next change. */
typedef struct {
    plan_entry *entries;
    step_sequence *inputs;
    int count;
    int token_count;
    int row_count;
    int draft_count; /* unless 0, the step must be collected before the next is planned */
} step_plan;

typedef struct {
    int max_sequences;
    int max_tokens;
    int max_rows;
    int max_encoded_tokens;
    int feature_rows;
    /* Of a pipeline, if it is over 1. The sequences are then divided among so many steps, and none goes on
     * before its token has reached the host. */
    int stage_count;
} scheduler_limits;

typedef struct {
    scheduler_limits limits;
    kv_cache *cache;
    encoder_cache features; /* its queue goes with the latest plan */
    sequence **running;     /* the most urgent first */
    int running_count;
    int visited_count;  /* of those, by the plan being made; victims come from the rest */
    sequence **waiting; /* a heap, the most urgent on top */
    int waiting_count;
    size_t waiting_capacity;
    int *free_slots;
    int preempted_count;  /* of the waiting */
    bool short_of_blocks; /* the last plan left work undone for want of them */
    uint64_t preemptions;
    uint64_t queried_tokens;
    uint64_t hit_tokens;
} scheduler;

/* Any thread. Logits are asked for from the prompt's last position on, unless next_output is then lowered. */
bool sequence_init(sequence *self, const cache_layout *layout, const int32_t *prompt, int prompt_count,
                   int max_count);
void sequence_free(sequence *self);
/* The oldest pending sample has arrived. */
static inline void sequence_resolve(sequence *self, int32_t token)
{
    self->tokens[self->known_count++] = token;
}

static inline bool sequence_is_paused(const sequence *self)
{
    return self->pause_count > 0 && self->computed_count == self->pause_count;
}

/* Counts the drafted tokens that equal what the step drew in their place, and takes back the rest. The
 * sequence is then as if each of those had had a step of its own, and one more sample than that is pending.
 */
int sequence_verify(sequence *self, int draft_count, const sample_result *results);

bool step_plan_init(step_plan *self, int max_sequences);
void step_plan_free(step_plan *self);

bool scheduler_init(scheduler *self, kv_cache *cache, scheduler_limits limits);
void scheduler_free(scheduler *self);
/* False if host memory runs out. */
bool scheduler_add(scheduler *self, sequence *added);
/* Gives back what the sequence holds, whatever its state. */
void scheduler_remove(scheduler *self, sequence *removed);
/* Plans a step, which may be empty, and advances the sequences as if it had run. Except in a pipeline, at
 * most one earlier step may be in flight. */
void scheduler_plan(scheduler *self, step_plan *plan);
/* Removes a sequence, and gives it the known tokens of another with the same prompt, and a pending one. */
void scheduler_fork(scheduler *self, sequence *fork, const sequence *origin);
/* For when nothing is in flight and nothing can be planned: the idle may be waiting for sequences that lack
 * what they hold. Returns whether it preempted any. */
bool scheduler_release_idlers(scheduler *self);
/* Makes the cached prefixes and images unfindable. */
void scheduler_forget(scheduler *self);
/* Preempts every sequence that holds a block which a cache of this size lacks; for 0, all. */
void scheduler_vacate(scheduler *self, int size);

#endif
