/* A model that is spread over ranks, behind the calls of engine/model/model.h. Those hand over to these,
 * which turn them into orders. Its sizes are those of the rank that needs most. */
#ifndef STOKER_ENGINE_PARALLEL_SPREAD_H
#define STOKER_ENGINE_PARALLEL_SPREAD_H

#include "engine/model/model.h"

/* One replica of it. A `model` that has one only stands for it, and takes no memory of the device. */
typedef struct replica replica;

model *spread_create(const backend *target, const json_t *config, const model_options *options,
                     stk_error *err);
/* What spread_create gives stands for the first replica. The others last as long. With 0, it takes any model.
 */
model *spread_replica(model *first, int index);

/* These take the first replica, and hold for all. */
void spread_survey(replica *self, const char *folder);
void spread_free(replica *self);
bool spread_load(replica *self, const char *folder, model_progress *progress, void *context, stk_error *err);
model_adapter *spread_adapter_load(replica *self, const char *folder, stk_error *err);
void spread_adapter_free(replica *self, model_adapter *adapter);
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

typedef struct {
    int group;
    int32_t source;
    int32_t target;
} block_move;

/* Copies blocks to a later replica, each rank's share to its match there. On both, that follows the steps
 * launched before and precedes those launched after. Not for replicas that step together. */
void spread_hand_over(model *source, model *target, const block_move *moves, int count);

/* Replicas that pool their experts step together, in rounds. Their steps are held back until the round is
 * started: by this call, or by a call that needs one of them to have run. It takes the model of any replica.
 */
void spread_start_round(model *any);
bool spread_steps_together(const model *any);

#endif
