/* A layer's experts, on one rank or spread over several. */
#ifndef STOKER_ENGINE_MODEL_EXPERTS_H
#define STOKER_ENGINE_MODEL_EXPERTS_H

#include "engine/model/stack.h"

/* 0 for a dense layer. */
size_t experts_scratch_bytes(const stack *self, int layer, int row_count);
/* The most that a layer needs for all replicas' rows, of which there may be none. */
size_t experts_pooled_scratch_bytes(const stack *self, int row_count);
/* Whether experts_run() does the work of the layer's MLP too. */
bool experts_include_mlp(const stack_pass *self, int layer);
/* Leaves in the residual stream this rank's term of the tensor team's sum. The first rank's term includes the
 * stream as it was. */
void experts_run(const stack_pass *self, int layer);

#endif
