/* The engine's statistics over time, and its log. All but the log's sink belongs to the main thread. */
#ifndef STOKER_TUI_CONSOLE_MONITOR_H
#define STOKER_TUI_CONSOLE_MONITOR_H

#include <pthread.h>

#include "base/buffer.h"
#include "engine/stoker.h"

enum {
    HISTORY_SAMPLES = 256,
    LOG_LINES = 64,
    LOG_LINE_BYTES = 512
};

typedef struct {
    stk_log_level level;
    char time[sizeof "23:59:59"];
    char text[LOG_LINE_BYTES];
} log_entry;

/* Over all models. */
typedef struct {
    int running;
    int waiting; /* without the preempted */
    int preempted;
    uint64_t preemptions;
    uint64_t generated_tokens;
    uint64_t prefill_tokens;
} engine_totals;

typedef struct {
    stk_stats *stats; /* the latest; NULL only before the first */
    engine_totals totals;
    /* Tokens a second, the newest last. They stand still while the engine is idle. */
    float decode_rates[HISTORY_SAMPLES];
    float prefill_rates[HISTORY_SAMPLES];
    engine_totals sampled;
    double sampled_time;

    log_entry log[LOG_LINES]; /* a ring */
    uint64_t log_count;
    int log_file; /* or -1 */
    pthread_mutex_t inbox_lock;
    buffer inbox; /* entries that other threads have logged */
} monitor;

/* Takes over the library's log. */
void monitor_open(monitor *self);
void monitor_close(monitor *self);
void monitor_update(monitor *self, stk_engine *engine);
/* Moves new lines to the ring and to the log file, and calls `alert` for warnings and errors. */
void monitor_read_log(monitor *self, void (*alert)(void *context, const log_entry *entry), void *context);
/* NULL if the engine has no model of that name. */
const stk_model_stats *monitor_model(const monitor *self, const char *name);

#endif
