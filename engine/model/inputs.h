/* A step's inputs, packed into one run of memory that reaches the device in one copy. */
#ifndef STOKER_ENGINE_MODEL_INPUTS_H
#define STOKER_ENGINE_MODEL_INPUTS_H

#include "engine/model/adapter.h"
#include "engine/model/draft_pass.h"

typedef struct {
    step_shape shape;
    int32_t *tokens;
    int32_t *positions; /* all of the first axis, then of the next */
    int32_t *segments;  /* this and the next five are NULL where the step has no use for them */
    int32_t *last_visible;
    float *temperatures;
    int32_t *initial_states;
    int32_t *saved_states;
    int32_t *averaged_counts; /* of rows, from each of output_rows on */
    int32_t *output_rows;
    adapter_inputs adapters;
    draft_inputs draft;
    whole_batch whole; /* an encoder's */
    int32_t *query_starts;
    int32_t *context_lengths;
    int32_t *table_starts[MAX_CACHE_GROUPS];
    void *plans[MAX_CACHE_GROUPS];
    int32_t *blocks; /* last, so that all addresses follow from the shape */
    size_t bytes;
} step_inputs;

/* Whether some of these tokens belong to a tile whose tokens see each other. */
bool inputs_look_ahead(const model *self, const step_sequence *sequence);
/* The entries of block tables that the sequences need. */
size_t inputs_count_blocks(const model *self, const step_sequence *sequences, int sequence_count);
/* With a NULL base it only finds the size. */
step_inputs inputs_lay_out(const model *self, const step_shape *shape, size_t block_count, char *base);
/* Fills inputs on the host. What the shape has beyond these sequences is padding. */
void inputs_fill(const model *self, const step_inputs *inputs, const step_sequence *sequences,
                 int sequence_count);
attention_batch inputs_attention_batch(const step_inputs *inputs, int group);

#endif
