/* The forward pass that every family shares. */
#ifndef STOKER_ENGINE_MODEL_FORWARD_H
#define STOKER_ENGINE_MODEL_FORWARD_H

#include "engine/model/dense.h"
#include "engine/model/inputs.h"

typedef struct {
    stack_space layers;
    void *adapter_scratch;
    char *passing_cache; /* an encoder's */
    float *outputs;      /* logits, or pooled rows on their way to the head */
    float *logit_shares; /* each rank's, one after another; NULL for one rank */
    draft_space draft;
    dense_pass head; /* a pooler's */
    size_t bytes;
} workspace;

/* With a NULL base it only finds the size. */
workspace workspace_lay_out(const model *self, const step_shape *shape, char *base);
/* Queues the ops from tokens to logits, or to the rows of a pooler's head, and gives where those will be. It
 * allocates nothing and reads no input, so it can be recorded. */
float *forward(const model *self, const step_inputs *inputs, const workspace *space);

/* A replica's part in a step to which it brings no tokens: its experts serve the others'. */
void forward_for_others(const model *self, const workspace *space);

#endif
