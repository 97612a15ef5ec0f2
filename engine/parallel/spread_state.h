/* The inside of a spread model. */
#ifndef STOKER_ENGINE_PARALLEL_SPREAD_STATE_H
#define STOKER_ENGINE_PARALLEL_SPREAD_STATE_H

#include "engine/model/adapter.h"
#include "engine/parallel/ranks.h"
#include "engine/parallel/spread.h"

typedef struct spread spread;

struct replica {
    spread *whole;
    model *face;
    index_range members;
    int steps_in_flight;
    int held_token_count; /* of a step that waits for its round, or 0 */
    buffer held_forward;
    buffer held_sample;
    int answered_stages; /* of the oldest step */
    buffer incoming;
    buffer collected; /* the last stage's answer */
    const float *pooled_rows;
    size_t workspace_bytes;
    uint32_t *expert_loads;
};

/* A model that is only sized, for one rank's share. */
typedef struct {
    model_share share;
    model *sized;
} sample_rank;

struct spread {
    ranks *group;
    int number;      /* by which orders name it, or NO_INDEX until it loads */
    int base_number; /* a draft head's base's, or NO_INDEX */
    int block_size;
    bool steps_together;
    buffer recipe;
    sample_rank *samples; /* the first and the last rank of each stage, between which the sizes lie */
    int sample_count;
    int adapter_count; /* ever loaded */
    uint32_t *expert_loads;
    int replica_count;
    replica replicas[];
};

/* The part of the delegate that is in spread_steps.c. The expert loads are those of all replicas. */
const uint32_t *spread_expert_loads(replica *self);
bool spread_resize_cache(replica *self, int group, int block_count, stk_error *err);
bool spread_resize_features(replica *self, int row_count, stk_error *err);
size_t spread_workspace_bytes(const replica *self);
bool spread_encode(replica *self, const encoder_item *items, int item_count, stk_error *err);
/* Any number of steps may be in flight. */
bool spread_forward(replica *self, const step_sequence *sequences, int sequence_count, stk_error *err);
bool spread_sample(replica *self, const step_sampling *sampling, stk_error *err);
bool spread_step_finished(replica *self);
bool spread_collect(replica *self, const sample_result **results, stk_error *err);
const float *spread_pooled_rows(const replica *self);

static inline wire *wire_of(const replica *self)
{
    return &self->whole->group->met.link;
}

static inline size_t expert_load_count(const model_info *info)
{
    return (size_t)info->sparse_layer_count * info->expert_count;
}

#endif
