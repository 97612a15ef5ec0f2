/* The thread that reads and writes blocks' files, so that no step waits for a disk. Reads go first, and all
 * else in order. One other thread uses it. */
#ifndef STOKER_ENGINE_CACHE_TIER_DISK_WORKER_H
#define STOKER_ENGINE_CACHE_TIER_DISK_WORKER_H

#include "engine/cache/tier/host_store.h"

typedef struct disk_worker disk_worker;

typedef enum {
    DISK_READ,
    DISK_WRITE,
    DISK_TOUCH,
    DISK_REMOVE,
} disk_action;

typedef struct disk_job {
    disk_action action;
    digest name;
    host_block *block; /* of a read or a write, which alone come back */
    stk_error outcome;
    STAILQ_ENTRY(disk_job) link;
} disk_job;

/* The descriptor of the folder stays the caller's. `wake` is called when a job has come back. */
disk_worker *disk_worker_start(int folder, connector_wake *wake, void *context, stk_error *err);
/* Does the jobs that are left, other than reads. Accepts NULL. */
void disk_worker_stop(disk_worker *self);
/* False if memory runs out. */
bool disk_worker_add(disk_worker *self, disk_action action, const digest *name, host_block *block);
/* A job that has come back, for the caller to free; or NULL. */
disk_job *disk_worker_take(disk_worker *self);
/* Whether one job has taken so long that nobody should wait for the next. */
bool disk_worker_is_stuck(const disk_worker *self);

#endif
