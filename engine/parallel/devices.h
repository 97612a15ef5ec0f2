/* Which device each rank takes, and what carries the exchanges between them. */
#ifndef STOKER_ENGINE_PARALLEL_DEVICES_H
#define STOKER_ENGINE_PARALLEL_DEVICES_H

#include "engine/parallel/ranks.h"

/* For the rank that calls it. */
device_options devices_choose(const meeting *met);
/* On the first rank. Waits until all have opened theirs, and has them form their teams. `carrier` is the
 * value of --collectives, or NULL. */
bool devices_join(ranks *self, const char *carrier, stk_error *err);
/* The first rank's, with the memory that every rank can count on for itself. */
device_info devices_least(const ranks *self);

#endif
