/* Runs a draft head: EAGLE, EAGLE-3 or a multi-token-prediction layer. Its cache is a group of the model's,
 * as a draft model's is. It reads hidden rows that last for one step, so it follows every step, with drafts
 * or without. Its row for a position goes with the token after that position. */
#ifndef STOKER_ENGINE_CORE_DRAFT_HEAD_H
#define STOKER_ENGINE_CORE_DRAFT_HEAD_H

#include "engine/core/runner.h"

/* Fills the head's cache for the model's latest step: once that is launched, or if it has drafts, once its
 * results are taken. Does nothing without a head. */
bool draft_head_follow(runner *self, const step_plan *plan, stk_error *err);
/* Waits until at most so many of those steps are in flight. */
bool draft_head_wait(runner *self, int most_in_flight, stk_error *err);
/* Whether the hidden row that a draft would start from is still there. */
bool draft_head_can_guess(const runner *self, const choice *part);
/* Makes a head's of the input with which a draft model would guess. It is the step's `index`th. */
void draft_head_adapt(choice *part, int depth, int index, step_sequence *input);

#endif
