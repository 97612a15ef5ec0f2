/* Starting the library's threads, and waiting with a time limit. */
#ifndef STOKER_BASE_THREAD_H
#define STOKER_BASE_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* The thread takes no signals but its own faults, so they go to the program's. `name` has up to 15 bytes. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context, stk_error *err);
/* False if the thread still runs after so long. */
bool thread_join_within(pthread_t thread, double seconds);
/* A condition for thread_wait_for, whose clock never goes back. */
void thread_condition_init(pthread_cond_t *condition);
void thread_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);

#endif
