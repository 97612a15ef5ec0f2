/* Speculation: how long a draft each sequence gets, and what became of it. A drafted position is sampled as
 * any other, and the draft stands while it equals the draws, so the output is that of plain decoding. */
#ifndef STOKER_ENGINE_CORE_DRAFTING_H
#define STOKER_ENGINE_CORE_DRAFTING_H

#include "engine/core/runner.h"

/* At intake, for a request that generates. */
bool drafting_prepare(request *self, stk_error *err);
/* Before a plan: sets the running sequences' draft_count. If any is to have a draft, it first collects the
 * step in flight. */
void drafting_propose(runner *self);
/* Returns how many of the entry's drafted tokens stand. */
int drafting_verify(runner *self, const plan_entry *entry, const sample_result *results);

#endif
