/* Finding each of a model's weights in a checkpoint. */
#ifndef STOKER_ENGINE_MODEL_BINDING_H
#define STOKER_ENGINE_MODEL_BINDING_H

#include "engine/model/weights.h"
#include "engine/weights/checkpoint.h"

typedef struct {
    const stored_tensor *tensor;
    dtype type;
    bool transposed;
} part_source;

/* Fills one source for each part. A weight that is missing or misshapen is an error, and so is a tensor that
 * nothing uses. */
bool bind_weights(const model_weights *weights, const weights_plan *plan, checkpoint *stored,
                  part_source *sources, stk_error *err);

#endif
