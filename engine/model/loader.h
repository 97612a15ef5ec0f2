/* Streams weights to the device from several threads. */
#ifndef STOKER_ENGINE_MODEL_LOADER_H
#define STOKER_ENGINE_MODEL_LOADER_H

#include "engine/model/binding.h"
#include "engine/model/model.h"

/* Fills weights that have been laid out, as model_load describes: from one source for each part, or at random
 * if `sources` is NULL. */
bool load_weights(const model_weights *weights, const weights_plan *plan, const part_source *sources,
                  model_progress *progress, void *context, stk_error *err);

#endif
