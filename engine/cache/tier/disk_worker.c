/* The thread that reads and writes blocks' files. */
#include "engine/cache/tier/disk_worker.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/cache/tier/block_file.h"

static const double stuck_seconds = 10;

typedef STAILQ_HEAD(job_list, disk_job) job_list;

struct disk_worker {
    int folder;
    connector_wake *wake;
    void *context;
    pthread_t thread;
    _Atomic double start_time; /* of the job under way, or 0 */

    pthread_mutex_t lock;
    pthread_cond_t work;
    job_list reads;
    job_list changes;
    job_list finished;
    bool stopping;
};

static disk_job *pop(job_list *list)
{
    disk_job *job = STAILQ_FIRST(list);
    if (job)
        STAILQ_REMOVE_HEAD(list, link);
    return job;
}

/* NULL once it is to stop. */
static disk_job *wait_for_job(disk_worker *self)
{
    pthread_mutex_lock(&self->lock);
    while (STAILQ_EMPTY(&self->reads) && STAILQ_EMPTY(&self->changes) && !self->stopping)
        pthread_cond_wait(&self->work, &self->lock);
    disk_job *job = pop(self->stopping || STAILQ_EMPTY(&self->reads) ? &self->changes : &self->reads);
    pthread_mutex_unlock(&self->lock);
    return job;
}

static void perform(const disk_worker *self, disk_job *job)
{
    switch (job->action) {
    case DISK_READ:
        block_file_read(self->folder, &job->block->named, job->block->data, &job->outcome);
        break;
    case DISK_WRITE:
        block_file_write(self->folder, &job->block->named, job->block->data, &job->outcome);
        break;
    case DISK_TOUCH:
        block_file_touch(self->folder, &job->name);
        break;
    case DISK_REMOVE:
        block_file_remove(self->folder, &job->name);
        break;
    }
}

static void *run(void *context)
{
    disk_worker *self = context;
    for (disk_job *job; (job = wait_for_job(self));) {
        self->start_time = clock_seconds();
        perform(self, job);
        self->start_time = 0;
        if (!job->block) {
            free(job);
            continue;
        }
        pthread_mutex_lock(&self->lock);
        STAILQ_INSERT_TAIL(&self->finished, job, link);
        pthread_mutex_unlock(&self->lock);
        self->wake(self->context);
    }
    return NULL;
}

static void free_worker(disk_worker *self)
{
    STAILQ_CONCAT(&self->finished, &self->reads);
    for (disk_job *job; (job = pop(&self->finished));)
        free(job);
    pthread_cond_destroy(&self->work);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

disk_worker *disk_worker_start(int folder, connector_wake *wake, void *context, stk_error *err)
{
    disk_worker *self = malloc(sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    *self = (disk_worker){.folder = folder, .wake = wake, .context = context};
    pthread_mutex_init(&self->lock, NULL);
    thread_condition_init(&self->work);
    STAILQ_INIT(&self->reads);
    STAILQ_INIT(&self->changes);
    STAILQ_INIT(&self->finished);
    if (thread_start(&self->thread, "stoker-disk", run, self, err))
        return self;
    free_worker(self);
    return NULL;
}

void disk_worker_stop(disk_worker *self)
{
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->work);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    free_worker(self);
}

bool disk_worker_add(disk_worker *self, disk_action action, const digest *name, host_block *block)
{
    disk_job *job = malloc(sizeof *job);
    if (!job)
        return false;
    *job = (disk_job){.action = action, .name = *name, .block = block};
    job_list *list = action == DISK_READ ? &self->reads : &self->changes;
    pthread_mutex_lock(&self->lock);
    STAILQ_INSERT_TAIL(list, job, link);
    pthread_cond_signal(&self->work);
    pthread_mutex_unlock(&self->lock);
    return true;
}

disk_job *disk_worker_take(disk_worker *self)
{
    pthread_mutex_lock(&self->lock);
    disk_job *job = pop(&self->finished);
    pthread_mutex_unlock(&self->lock);
    return job;
}

bool disk_worker_is_stuck(const disk_worker *self)
{
    double start_time = self->start_time;
    return start_time > 0 && clock_seconds() > start_time + stuck_seconds;
}
