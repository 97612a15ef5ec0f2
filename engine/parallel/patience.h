/* Waiting for what cannot wake a thread. MPI's own waits spin, so the ranks look and sleep in turn, and the
 * longer they have waited the longer they sleep. */
#ifndef STOKER_ENGINE_PARALLEL_PATIENCE_H
#define STOKER_ENGINE_PARALLEL_PATIENCE_H

#include "base/array.h"
#include "base/clock.h"

/* Starts as zeros, for each wait. */
typedef struct {
    double start;
} patience;

/* How long to sleep before the next look: at first not at all, and then a small part of the wait so far. */
static inline double patience_seconds(patience *self)
{
    const double spin_seconds = 50e-6;
    const double longest_seconds = 5e-3;
    double now = clock_seconds();
    if (self->start == 0)
        self->start = now;
    double waited = now - self->start;
    return waited < spin_seconds ? 0 : MIN(waited / 16, longest_seconds);
}

/* For less than a second. */
static inline void sleep_seconds(double seconds)
{
    if (seconds > 0)
        nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

#endif
