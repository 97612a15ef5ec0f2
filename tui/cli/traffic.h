/* Sends a workload to an OpenAI-compatible server, and times each stream as its client sees it. */
#ifndef STOKER_TUI_CLI_TRAFFIC_H
#define STOKER_TUI_CLI_TRAFFIC_H

#include "tui/settings.h"

typedef struct {
    double *seconds;
    size_t count;
    size_t capacity;
} durations;

/* Start from {0}, and free it even after a failure. */
typedef struct {
    char *model_name;
    double seconds;
    int completed_count;
    int failed_count;
    int peak_concurrency;
    stk_error first_failure;
    int64_t input_tokens; /* these three as the server reports them */
    int64_t cached_tokens;
    int64_t output_tokens;
    durations first_token;
    durations between_tokens; /* between the chunks that carry them */
    durations per_output_token;
    durations whole;
} traffic_report;

/* `url` is the server's root, without /v1. A request that fails is counted, and is no failure of this call.
 */
bool traffic_run(const settings *chosen, const char *url, traffic_report *report, stk_error *err);
void traffic_report_free(traffic_report *report);

#endif
