/* Threads that share out numbered tasks. One thread at a time runs a job, and works on it too. */
#ifndef STOKER_KERNELS_CPU_POOL_H
#define STOKER_KERNELS_CPU_POOL_H

#include "base/error.h"

typedef struct thread_pool thread_pool;

/* `thread` is below the pool's thread count, and no two tasks that run together have the same. */
typedef void pool_task(const void *context, int task, int thread);

/* `thread_count` includes the caller of thread_pool_run. */
thread_pool *thread_pool_open(int thread_count, stk_error *err);
void thread_pool_close(thread_pool *pool); /* accepts NULL */
/* Starts the tasks in order, and returns when all have ended. */
void thread_pool_run(thread_pool *pool, pool_task *run, const void *context, int task_count);

#endif
