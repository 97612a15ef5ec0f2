/* The thread pool. A job waits for its tasks and never for a thread, so a worker that has lost its core to
 * another process holds nothing up unless it is in the middle of a task. */
#include "kernels/cpu/pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    CACHE_LINE_BYTES = 64,
    SPINS_PER_CLOCK_READ = 64
};

/* Longer than the gaps within a step, and shorter than a scheduler's time slice. */
static const double SPIN_SECONDS = 200e-6;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_int sleepers;
} waiting_room;

typedef struct {
    thread_pool *pool;
    pthread_t thread;
    int index;
} worker;

struct thread_pool {
    /* Whoever takes `unclaimed` down from above zero owns a task, and may then read the job. */
    atomic_int unclaimed;
    pool_task *run;
    const void *context;
    int task_count;
    atomic_bool closing;
    char apart[CACHE_LINE_BYTES];
    atomic_int unfinished;
    char apart_again[CACHE_LINE_BYTES];
    waiting_room idle;
    waiting_room finished;
    int worker_count;
    worker workers[];
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_until(thread_pool *pool, waiting_room *room, bool (*ready)(thread_pool *))
{
    double start = 0;
    for (int spins = 1; !ready(pool); spins++) {
        relax();
        if (spins % SPINS_PER_CLOCK_READ != 0)
            continue;
        double now = clock_seconds();
        if (start == 0)
            start = now;
        if (now - start < SPIN_SECONDS)
            continue;
        pthread_mutex_lock(&room->lock);
        atomic_fetch_add(&room->sleepers, 1);
        while (!ready(pool))
            pthread_cond_wait(&room->changed, &room->lock);
        atomic_fetch_sub(&room->sleepers, 1);
        pthread_mutex_unlock(&room->lock);
        return;
    }
}

static void wake(waiting_room *room)
{
    if (atomic_load(&room->sleepers) == 0)
        return;
    /* A sleeper that holds the lock has yet to wait. */
    pthread_mutex_lock(&room->lock);
    pthread_mutex_unlock(&room->lock);
    pthread_cond_broadcast(&room->changed);
}

static bool has_work(thread_pool *pool)
{
    return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->closing);
}

static bool has_finished(thread_pool *pool)
{
    return atomic_load(&pool->unfinished) == 0;
}

static void take_tasks(thread_pool *pool, int thread)
{
    while (atomic_load(&pool->unclaimed) > 0) {
        int left = atomic_fetch_sub(&pool->unclaimed, 1);
        if (left <= 0)
            return;
        pool->run(pool->context, pool->task_count - left, thread);
        if (atomic_fetch_sub(&pool->unfinished, 1) == 1)
            wake(&pool->finished);
    }
}

static void *work(void *argument)
{
    const worker *self = argument;
    while (!atomic_load(&self->pool->closing)) {
        wait_until(self->pool, &self->pool->idle, has_work);
        take_tasks(self->pool, self->index);
    }
    return NULL;
}

thread_pool *thread_pool_open(int thread_count, stk_error *err)
{
    thread_pool *pool = calloc(1, sizeof *pool + (size_t)thread_count * sizeof(worker));
    if (!pool) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    pool->idle = (waiting_room){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    pool->finished = (waiting_room){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    while (pool->worker_count < thread_count - 1) {
        worker *next = &pool->workers[pool->worker_count];
        *next = (worker){.pool = pool, .index = pool->worker_count + 1};
        if (!thread_start(&next->thread, "stoker-cpu", work, next, err)) {
            error_prefix(err, "--threads %d", thread_count);
            thread_pool_close(pool);
            return NULL;
        }
        pool->worker_count++;
    }
    return pool;
}

void thread_pool_close(thread_pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    wake(&pool->idle);
    for (int i = 0; i < pool->worker_count; i++)
        pthread_join(pool->workers[i].thread, NULL);
    free(pool);
}

void thread_pool_run(thread_pool *pool, pool_task *run, const void *context, int task_count)
{
    if (task_count <= 1 || pool->worker_count == 0) {
        for (int task = 0; task < task_count; task++)
            run(context, task, 0);
        return;
    }
    pool->run = run;
    pool->context = context;
    pool->task_count = task_count;
    atomic_store(&pool->unfinished, task_count);
    atomic_store(&pool->unclaimed, task_count);
    wake(&pool->idle);
    take_tasks(pool, 0);
    wait_until(pool, &pool->finished, has_finished);
}
