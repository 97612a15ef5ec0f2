/* Runs a draft model. Its cache is one more group of the model's, so it is paged, shared by prefix and
 * preempted with it. It is filled only when a sequence is to have drafts, so an idle draft model takes no
 * time. */
#ifndef STOKER_ENGINE_CORE_DRAFT_MODEL_H
#define STOKER_ENGINE_CORE_DRAFT_MODEL_H

#include "engine/core/runner.h"

/* At intake. It is shown no images. */
bool draft_model_can_read(const request *item);
/* Before the plan. A sequence that the draft model has fallen behind loses its draft, and is caught up with.
 */
void draft_model_admit(runner *self, choice *part);
/* Writes the plan's drafted tokens, and waits for them. Does nothing without a draft model or a head. */
bool draft_model_run(runner *self, const step_plan *plan, stk_error *err);

#endif
