/* Fetches weights into the second cache, ahead of a loop that reads them in order. One run of addresses may
 * get only two thirds of what a core can read, so each window is fetched as several runs, a page apart. */
#ifndef STOKER_KERNELS_CPU_VECTOR_FETCH_H
#define STOKER_KERNELS_CPU_VECTOR_FETCH_H

#include "kernels/cpu/vector/ends.h"

enum {
    FETCH_RUNS = 4,
    FETCH_RUN_BYTES = 4096,
    FETCH_WINDOW_BYTES = FETCH_RUNS * FETCH_RUN_BYTES
};

/* One of zeros fetches nothing. */
typedef struct {
    const char *start;
    size_t bytes;
    size_t fetched; /* the windows before this are complete */
} fetcher;

INLINE fetcher panel_fetcher(const product *job, int first_panel, int panel_count)
{
    return (fetcher){.start = panel_at(job, first_panel), .bytes = panel_count * job->panel_bytes};
}

/* `offset` is to be a window ahead of the reader. */
INLINE void fetch_until(fetcher *self, size_t offset)
{
    size_t wanted = MIN(offset, ROUND_UP(self->bytes, FETCH_WINDOW_BYTES));
    for (; self->fetched < wanted; self->fetched += FETCH_RUNS * LINE_BYTES) {
        size_t within = self->fetched % FETCH_WINDOW_BYTES;
        size_t line = self->fetched - within + within / FETCH_RUNS;
        UNROLLED
        for (int run = 0; run < FETCH_RUNS; run++, line += FETCH_RUN_BYTES)
            __builtin_prefetch(self->start + MIN(line, self->bytes - 1), 0, 2);
    }
}

#endif
