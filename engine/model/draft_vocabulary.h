/* An EAGLE-3 head scores only some of its base's tokens, under ids of its own. This puts a step's sampling
 * into those ids and its results back, so that the engine knows only the base's. */
#ifndef STOKER_ENGINE_MODEL_DRAFT_VOCABULARY_H
#define STOKER_ENGINE_MODEL_DRAFT_VOCABULARY_H

#include "engine/model/model.h"
#include "engine/weights/checkpoint.h"

/* Zeros where the ids are the base's. */
typedef struct {
    int count;
    int32_t *base_ids; /* rising */
    int32_t *own_ids;  /* for each of the base's; or NO_INDEX */
} draft_vocabulary;

/* Reads the tensor d2t. Without a checkpoint, the tokens are the base's first. `self` is to be freed even
 * after a failure. */
bool draft_vocabulary_open(draft_vocabulary *self, checkpoint *stored, int count, int base_count,
                           stk_error *err);
void draft_vocabulary_free(draft_vocabulary *self);
/* Rewrites the copy of `sampling` that `staged` has. */
void draft_vocabulary_enter(const draft_vocabulary *self, const step_sampling *sampling, sample_args *staged);
/* Only the chosen tokens. */
void draft_vocabulary_leave(const draft_vocabulary *self, sample_result *results, int row_count);

#endif
