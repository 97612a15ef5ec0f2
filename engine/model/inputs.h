/* A step's inputs, packed into one run of memory that reaches the device in one copy. */
#ifndef STOKER_ENGINE_MODEL_INPUTS_H
#define STOKER_ENGINE_MODEL_INPUTS_H

#include "engine/model/state.h"

/* All that the forward pass's launches depend on. The counts include padding. */
typedef struct {
    int token_count;
    int sequence_count;
    int output_count;
    bool independent; /* as in attention_batch */
} step_shape;

typedef struct {
    step_shape shape;
    int32_t *tokens;
    int32_t *positions;
    int32_t *output_rows;
    int32_t *query_starts;
    int32_t *context_lengths;
    int32_t *table_starts[MAX_CACHE_GROUPS];
    void *plans[MAX_CACHE_GROUPS];
    int32_t *blocks; /* last, so that all addresses follow from the shape */
    size_t bytes;
} step_inputs;

/* The entries of block tables that the sequences need. */
size_t inputs_count_blocks(const model *self, const step_sequence *sequences, int sequence_count);
/* With a NULL base it only finds the size. */
step_inputs inputs_lay_out(const model *self, const step_shape *shape, size_t block_count, char *base);
/* Fills inputs on the host. What the shape has beyond these sequences is padding. */
void inputs_fill(const model *self, const step_inputs *inputs, const step_sequence *sequences,
                 int sequence_count);
attention_batch inputs_attention_batch(const step_inputs *inputs, int group);

#endif
