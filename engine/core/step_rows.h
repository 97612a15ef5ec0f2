/* Gathers what model_sample needs for one step. The step thread's. */
#ifndef STOKER_ENGINE_CORE_STEP_ROWS_H
#define STOKER_ENGINE_CORE_STEP_ROWS_H

#include "base/crew.h"
#include "engine/core/request.h"

/* One choice's masks, each for one more drafted token than the one before. */
typedef struct {
    choice *source;
    int first_mask;
    int mask_count;
    int first_depth; /* how many drafted tokens come before the first */
    bool failed;
    stk_error problem;
} mask_job;

typedef struct {
    step_sampling sampling; /* points into the rest */
    sample_row *rows;
    logit_edit *edits;
    size_t edit_capacity;
    uint32_t *masks;
    size_t mask_word_capacity;
    mask_job *jobs;
    int job_count;
    size_t job_capacity;
} step_rows;

bool step_rows_init(step_rows *self, int max_rows, int vocabulary_size);
void step_rows_free(step_rows *self);
void step_rows_clear(step_rows *self);
/* Adds the entry's `count` rows, even if it fails. */
bool step_rows_add(step_rows *self, const plan_entry *entry, int count, stk_error *err);
/* Adds the row with which a draft model guesses the token after `depth` drafted ones, even if it fails. */
bool step_rows_add_guess(step_rows *self, choice *part, int depth, bool scores, stk_error *err);
/* Computes the masks that the rows refer to. One whose job fails allows every token. */
void step_rows_fill_masks(step_rows *self, crew *helpers);

#endif
