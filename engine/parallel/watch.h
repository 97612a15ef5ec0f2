/* Finds out that a rank is gone, and gathers the ranks' figures on the way. */
#ifndef STOKER_ENGINE_PARALLEL_WATCH_H
#define STOKER_ENGINE_PARALLEL_WATCH_H

#include "engine/parallel/process.h"
#include "engine/parallel/worker.h"

typedef struct {
    worker_figures work;
    uint64_t resident_bytes;
} rank_figures;

typedef struct {
    process_mark mark;
    bool is_called; /* and has not reported since */
    int silent_ticks;
    rank_figures figures; /* under the lock */
} watched_rank;

/* The first three and the marks are set before it runs, the lock and the condition are ready, and the rest
 * start as zeros. A rank other than the first has only its own mark and the first's. */
typedef struct {
    wire *link;
    worker *own;
    int timeout_seconds;
    watched_rank ranks[MAX_RANKS];
    atomic_bool hurried; /* as tools_hurry_ranks says */
    pthread_mutex_t lock;
    pthread_cond_t stop_wanted;
    bool stopping;
} watch;

/* The first rank's thread, which takes a watch. It ends at watch_stop, or once it has told the others of a
 * failure. */
void *watch_lead(void *context);
void watch_stop(watch *self);
rank_figures watch_figures(watch *self, int rank);
/* On each other rank: reports until the worker's thread ends without a failure, and joins it; or until the
 * first rank has failed or is gone. */
bool watch_follow(watch *self, pthread_t worker_thread, stk_error *err);

#endif
