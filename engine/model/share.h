/* One rank's share of a model, and its way to the ranks that have the rest. */
#ifndef STOKER_ENGINE_MODEL_SHARE_H
#define STOKER_ENGINE_MODEL_SHARE_H

#include "base/error.h"
#include "engine/model/spec.h"

enum {
    MAX_RANKS = 256
};

/* The ways in which ranks differ. Those that differ in only one of them form a team. */
typedef enum {
    AXIS_TENSOR,
    AXIS_STAGE,
    AXIS_REPLICA,
    AXIS_COUNT
} rank_axis;

typedef struct {
    int first;
    int count;
} index_range;

typedef struct model_share {
    int indices[AXIS_COUNT];
    int counts[AXIS_COUNT];
    bool splits_experts; /* each rank has some of them whole, in place of a slice of each */
    /* Queues an exchange within a team. A failure ends all the ranks' work, so the pass need not know. */
    void (*exchange)(void *context, rank_axis axis, const exchange_args *args);
    void *context;
    bool waits_in_exchanges; /* so that a pass cannot be recorded */
    /* Where replicas pool their experts: how many tokens each brings to the step that is being launched. */
    int round_token_counts[MAX_RANKS];
} model_share;

/* That of a rank which is alone. */
extern const model_share whole_share;

static inline bool share_is_first(const model_share *self, rank_axis axis)
{
    return self->indices[axis] == 0;
}

static inline bool share_is_last(const model_share *self, rank_axis axis)
{
    return self->indices[axis] == self->counts[axis] - 1;
}

/* Whether the replicas' experts are one set, which all their tokens visit. */
static inline bool share_pools_experts(const model_share *self)
{
    return self->splits_experts && self->counts[AXIS_REPLICA] > 1;
}

/* Its part of `count` things that come in `unit_count` equal units, of which 0 means that each rank has all.
 * Where there are fewer units than ranks, neighbours have the same one. */
index_range share_of_units(const model_share *self, int count, int unit_count);
index_range share_of_layers(const model_share *self, int layer_count);
index_range share_of_experts(const model_share *self, int expert_count);
/* That of the tensor team's member `index`. The last one's may be short. */
index_range share_of_vocabulary(const model_share *self, int index, int vocabulary_size);
/* Gives the layers this rank's numbers of heads, or says what does not divide. */
bool share_narrow_spec(const model_share *self, model_spec *spec, stk_error *err);

/* Makes the values the sum of the tensor team's. */
void share_sum(const model_share *self, float *values, size_t count);

#endif
