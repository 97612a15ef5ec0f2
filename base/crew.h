/* Sleeping threads that help one caller at a time through a list of independent jobs. */
#ifndef STOKER_BASE_CREW_H
#define STOKER_BASE_CREW_H

#include "base/error.h"

typedef struct crew crew;
typedef void crew_job(void *context, int index);

crew *crew_create(int helper_count, const char *name, stk_error *err);
/* Accepts NULL. */
void crew_free(crew *self);
/* Runs the jobs from 0 to `count` - 1, on this thread and on a helper for each further `jobs_per_thread`. */
void crew_run(crew *self, int count, int jobs_per_thread, crew_job *job, void *context);

#endif
