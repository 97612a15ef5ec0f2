/* Sleeping threads that help through a list of jobs. The caller waits only for jobs that a helper has begun,
 * never for a helper to wake. */
#include "base/crew.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/thread.h"

struct crew {
    pthread_mutex_t lock;
    pthread_cond_t work;
    pthread_cond_t done;
    crew_job *job;
    void *context;
    int count;
    int begun_count;
    int ended_count;
    bool closing;
    int helper_count;
    pthread_t helpers[];
};

/* Has the lock before and after. */
static void take_jobs(crew *self)
{
    while (self->begun_count < self->count) {
        int index = self->begun_count++;
        pthread_mutex_unlock(&self->lock);
        self->job(self->context, index);
        pthread_mutex_lock(&self->lock);
        if (++self->ended_count == self->count)
            pthread_cond_signal(&self->done);
    }
}

static void *help(void *context)
{
    crew *self = context;
    pthread_mutex_lock(&self->lock);
    for (take_jobs(self); !self->closing; take_jobs(self))
        pthread_cond_wait(&self->work, &self->lock);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

crew *crew_create(int helper_count, const char *name, stk_error *err)
{
    crew *self = calloc(1, sizeof *self + (size_t)helper_count * sizeof(pthread_t));
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->work, NULL);
    pthread_cond_init(&self->done, NULL);
    for (; self->helper_count < helper_count; self->helper_count++) {
        if (!thread_start(&self->helpers[self->helper_count], name, help, self, err)) {
            crew_free(self);
            return NULL;
        }
    }
    return self;
}

void crew_free(crew *self)
{
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_broadcast(&self->work);
    pthread_mutex_unlock(&self->lock);
    for (int i = 0; i < self->helper_count; i++)
        pthread_join(self->helpers[i], NULL);
    pthread_cond_destroy(&self->work);
    pthread_cond_destroy(&self->done);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

void crew_run(crew *self, int count, int jobs_per_thread, crew_job *job, void *context)
{
    pthread_mutex_lock(&self->lock);
    self->job = job;
    self->context = context;
    self->count = count;
    self->begun_count = 0;
    self->ended_count = 0;
    for (int i = 0; i < MIN(self->helper_count, count / jobs_per_thread - 1); i++)
        pthread_cond_signal(&self->work);
    take_jobs(self);
    while (self->ended_count < count)
        pthread_cond_wait(&self->done, &self->lock);
    pthread_mutex_unlock(&self->lock);
}
