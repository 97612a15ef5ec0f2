/* What a draft head's step has in place of the embedding. */
#ifndef STOKER_ENGINE_MODEL_DRAFT_PASS_H
#define STOKER_ENGINE_MODEL_DRAFT_PASS_H

#include "engine/model/state.h"

/* Rows are joined end to end by gathering them one after another. Zeros in other models. */
typedef struct {
    int32_t *tapped_rows; /* for each token, one from each tap */
    int32_t *paired_rows; /* for each token, its two of `halves` */
} draft_inputs;

typedef struct {
    float *tapped; /* where they go through the connector alone */
    float *halves; /* all of the tokens' rows, then all of the hidden ones */
    float *joined;
} draft_space;

draft_inputs draft_inputs_lay_out(const step_shape *shape, arena *memory);
/* On the host, once `tokens` are filled. What the shape has beyond these sequences is padding. */
void draft_inputs_fill(const model *self, const step_shape *shape, const draft_inputs *inputs,
                       const step_sequence *sequences, int sequence_count, int32_t *tokens);
draft_space draft_space_lay_out(const model *self, int token_count, arena *memory);
/* Takes the tokens and the hidden rows to the residual stream, and to the layer's input if that differs. */
void draft_pass_begin(const model *self, stack_pass *pass, const step_shape *shape, const int32_t *tokens,
                      const draft_inputs *inputs, const draft_space *space);

#endif
