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

static inline wire *wire_of(const replica *self)
{
    return &self->whole->group->met.link;
}

static inline size_t expert_load_count(const model_info *info)
{
    return (size_t)info->sparse_layer_count * info->expert_count;
}

#endif
