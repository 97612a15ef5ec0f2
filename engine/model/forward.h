/* The forward pass that every family shares. */
#ifndef STOKER_ENGINE_MODEL_FORWARD_H
#define STOKER_ENGINE_MODEL_FORWARD_H

#include "engine/model/inputs.h"

typedef struct {
    float *residual;
    float *block_result; /* where that is normed before it is added */
    float *rope_tables[MAX_ROPES];
    activations expanded; /* queries, keys and values, or the MLP's inner rows */
    activations attended;
    float *shared_weights; /* of the shared expert, for each token */
    void *scratch;
    float *logits;
    size_t bytes;
} workspace;

/* With a NULL base it only finds the size. */
workspace workspace_lay_out(const model *self, const step_shape *shape, char *base);
/* Queues the ops from tokens to logits. It allocates nothing and reads no input, so it can be recorded. */
void forward(const model *self, const step_inputs *inputs, const workspace *space);

#endif
