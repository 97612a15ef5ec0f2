/* Starting threads, and waiting with a time limit. */
#include "base/thread.h"

#include <signal.h>
#include <string.h>

#include "base/array.h"

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context, stk_error *err)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int problem = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (problem != 0)
        return FAIL(err, STK_NO_MEMORY, "cannot start a thread: %s", strerror(problem));
    pthread_setname_np(*thread, name);
    return true;
}

void thread_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static struct timespec time_after(clockid_t clock, double seconds)
{
    struct timespec until;
    clock_gettime(clock, &until);
    seconds += (double)until.tv_nsec * 1e-9;
    until.tv_sec += (time_t)seconds;
    until.tv_nsec = (long)((seconds - (double)(time_t)seconds) * 1e9);
    return until;
}

bool thread_join_within(pthread_t thread, double seconds)
{
    struct timespec until = time_after(CLOCK_REALTIME, seconds);
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

void thread_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds)
{
    struct timespec until = time_after(CLOCK_MONOTONIC, seconds);
    pthread_cond_timedwait(condition, lock, &until);
}
