/* A model that is spread over ranks, behind the calls of engine/model/model.h. Its delegate turns
 * them into orders. Its sizes are those of the rank that needs most. */
#ifndef STOKER_ENGINE_PARALLEL_SPREAD_H
#define STOKER_ENGINE_PARALLEL_SPREAD_H

#include "engine/model/model.h"

/* What it gives takes no memory of the device. Without `options->ranks`, this is model_create. */
model *spread_create(const backend *target, const json_t *config, const model_options *options,
                     stk_error *err);
/* What spread_create gives stands for the first replica. The others last as long. With 0, it takes any model.
 */
model *spread_replica(model *first, int index);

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
