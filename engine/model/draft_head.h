/* A draft head: one layer that guesses its base's next token but one, from the base's hidden rows and the
 * next token. It is a model of its own, with its own cache, and borrows what it has in common with the base.
 */
#ifndef STOKER_ENGINE_MODEL_DRAFT_HEAD_H
#define STOKER_ENGINE_MODEL_DRAFT_HEAD_H

#include "engine/model/layout.h"
#include "engine/model/state.h"

/* In place of family_describe. */
bool draft_head_describe(model *self, const json_t *config, stk_error *err);
/* All but the layer and the final norm. */
void draft_head_add_weights(layout *self, model_weights *weights);
/* Adds to its sizes what it reads of its base's weights, and the rows that are kept for it. */
void draft_head_measure(model *self);
/* While the head loads: has its base keep the rows that it reads. `stored` is NULL for random weights. */
bool draft_head_attach(model *self, checkpoint *stored, stk_error *err);

/* What so many tokens take of the model's tap_memory. */
static inline size_t tap_bytes(const model *self, const tap_spec *taps, int token_count)
{
    return sizeof(float) * taps->count * token_count * self->design.text.hidden_size;
}

#endif
