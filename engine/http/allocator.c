/* libevent's memory. */
#include "engine/http/allocator.h"

#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

enum {
    SPARE_COUNT = 2,
    SPARE_BYTES = 64
};

static _Thread_local struct {
    void (*starved)(void *context);
    void *context;
    void *spares[SPARE_COUNT];
    int spare_count;
    bool refuses_next;
} watcher;

static void *report(void *memory)
{
    if (!memory && watcher.starved) {
        watcher.starved(watcher.context);
        errno = ENOMEM;
    }
    return memory;
}

static bool stock_spares(void)
{
    while (watcher.starved && watcher.spare_count < SPARE_COUNT) {
        void *spare = malloc(SPARE_BYTES);
        if (!spare)
            return false;
        watcher.spares[watcher.spare_count++] = spare;
    }
    return true;
}

/* evhttp crashes if it gets a new connection and not the copy of its address, or a new request and not its
 * two lists of headers. So a larger block is given out only while there are spares for such small ones. */
static void *allocate(size_t bytes)
{
    if (watcher.refuses_next) {
        watcher.refuses_next = false;
        errno = ENOMEM;
        return NULL;
    }
    bool is_small = bytes <= SPARE_BYTES;
    void *memory = is_small || stock_spares() ? malloc(bytes) : NULL;
    if (!memory && is_small && watcher.spare_count > 0)
        return watcher.spares[--watcher.spare_count];
    return report(memory);
}

static void *reallocate(void *memory, size_t bytes)
{
    return report(realloc(memory, bytes));
}

/* What libevent has allocated by now came from malloc too. */
static void install(void)
{
    event_set_mem_functions(allocate, reallocate, free);
}

void allocator_watch(void (*starved)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    watcher.starved = starved;
    watcher.context = context;
}

void allocator_refuse_next(void)
{
    watcher.refuses_next = true;
}

void allocator_unwatch(void)
{
    watcher.starved = NULL;
    while (watcher.spare_count > 0)
        free(watcher.spares[--watcher.spare_count]);
}
