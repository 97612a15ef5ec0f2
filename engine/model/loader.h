/* Streams weights to the device from several threads. */
#ifndef STOKER_ENGINE_MODEL_LOADER_H
#define STOKER_ENGINE_MODEL_LOADER_H

#include "engine/model/model.h"
#include "engine/model/weights.h"

/* Fills weights that have been laid out, as model_load describes. */
bool load_weights(const model_weights *weights, const weights_plan *plan, const char *folder,
                  model_progress *progress, void *context, stk_error *err);

#endif
