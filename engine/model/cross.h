/* Attention from a stack's rows to those of another. A sequence may have no more queries than keys. */
#ifndef STOKER_ENGINE_MODEL_CROSS_H
#define STOKER_ENGINE_MODEL_CROSS_H

#include "engine/model/layout.h"
#include "engine/model/stack.h"

void cross_add_weights(layout *self, const layer_spec *spec, cross_weights *weights);
/* This and the next are for so many rows of the source. */
size_t cross_work_bytes(const stack *self, int row_count);
size_t cross_scratch_bytes(const stack *self, int row_count);
/* Takes the residual stream to the pass's `attended` rows. */
void cross_run(const stack_pass *self, int index);

#endif
