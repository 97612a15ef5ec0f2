/* Runs a chain of projections: a pooler's head, or the connector of a vision tower. */
#ifndef STOKER_ENGINE_MODEL_DENSE_H
#define STOKER_ENGINE_MODEL_DENSE_H

#include "engine/model/stack.h"

typedef struct {
    const dense_chain *chain;
    const projection *weights;
    int row_count;
    float *outputs[MAX_DENSE_LAYERS];
    void *scratch;
} dense_pass;

dense_pass dense_lay_out(const stack *owner, const dense_chain *chain, const projection *weights,
                         int row_count, arena *memory);
/* `norm` comes before the first projection. Gives the last one's rows, or `input` if the chain is empty. */
float *dense_run(const backend *target, const dense_pass *self, norm_weights norm, float *input);

#endif
