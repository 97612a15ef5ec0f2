/* Gathers what model_sample needs for one step. The step thread's. */
#ifndef STOKER_ENGINE_CORE_STEP_ROWS_H
#define STOKER_ENGINE_CORE_STEP_ROWS_H

#include "engine/core/request.h"

typedef struct {
    step_sampling sampling; /* points into the rest */
    sample_row *rows;
    logit_edit *edits;
    size_t edit_capacity;
    uint32_t *masks;
    size_t mask_word_capacity;
} step_rows;

bool step_rows_init(step_rows *self, int max_rows, int vocabulary_size);
void step_rows_free(step_rows *self);
void step_rows_clear(step_rows *self);
/* Adds the entry's `count` rows, even if it fails. */
bool step_rows_add(step_rows *self, const plan_entry *entry, int count, stk_error *err);

#endif
