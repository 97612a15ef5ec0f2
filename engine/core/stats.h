/* Statistics: kept by the step thread, and published as copies. */
#ifndef STOKER_ENGINE_CORE_STATS_H
#define STOKER_ENGINE_CORE_STATS_H

#include "engine/core/runner.h"

void histogram_add(stk_histogram *histogram, double seconds);
/* Makes the runner's state and counters what other threads see. */
void stats_publish(runner *self, double now);

#endif
