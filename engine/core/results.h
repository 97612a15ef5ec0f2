/* Hands the rows of a collected step to the requests that they are for. The step thread's. */
#ifndef STOKER_ENGINE_CORE_RESULTS_H
#define STOKER_ENGINE_CORE_RESULTS_H

#include "engine/core/runner.h"

/* Requests may end. */
void results_take(runner *self, const step_plan *plan, const sample_result *results, double now);

#endif
