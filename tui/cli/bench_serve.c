/* `stoker bench serve`: puts a load on an OpenAI-compatible server, and reports what its clients would see.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/sort.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"
#include "tui/cli/traffic.h"

static const char default_url[] = "http://127.0.0.1:8000";

static const struct {
    const char *key;
    const char *label;
    size_t offset;
} measures[] = {
    {"first_token_seconds", "first token", offsetof(traffic_report, first_token)},
    {"inter_token_seconds", "between tokens", offsetof(traffic_report, between_tokens)},
    {"per_output_token_seconds", "per output token", offsetof(traffic_report, per_output_token)},
    {"request_seconds", "whole request", offsetof(traffic_report, whole)},
};

typedef struct {
    double mean;
    double p50;
    double p90;
    double p99;
    double max;
} summary;

/* By nearest rank. */
static double percentile(const durations *sorted, size_t percent)
{
    return sorted->seconds[CEIL_DIV(sorted->count * percent, 100) - 1];
}

/* False if there are no samples. */
static bool summarise(traffic_report *report, size_t measure, summary *out)
{
    durations *list = (durations *)((char *)report + measures[measure].offset);
    if (list->count == 0)
        return false;
    qsort(list->seconds, list->count, sizeof *list->seconds, doubles_ascending);
    double sum = 0;
    for (size_t i = 0; i < list->count; i++)
        sum += list->seconds[i];
    *out = (summary){sum / (double)list->count, percentile(list, 50), percentile(list, 90),
                     percentile(list, 99), percentile(list, 100)};
    return true;
}

static json_t *results_as_json(const settings *chosen, traffic_report *report)
{
    json_t *results =
        json_pack("{ss ss ss si si si sf sI sI sI sf sf}", "benchmark", "serve", "model", report->model_name,
                  "workload", chosen->traffic.workload, "completed", report->completed_count, "failed",
                  report->failed_count, "peak_concurrency", report->peak_concurrency, "seconds",
                  report->seconds, "input_tokens", (json_int_t)report->input_tokens, "cached_tokens",
                  (json_int_t)report->cached_tokens, "output_tokens", (json_int_t)report->output_tokens,
                  "requests_per_second", report->completed_count / report->seconds,
                  "output_tokens_per_second", (double)report->output_tokens / report->seconds);
    summary values;
    for (size_t i = 0; results && i < COUNT_OF(measures); i++) {
        if (summarise(report, i, &values) &&
            json_object_set_new(results, measures[i].key,
                                json_pack("{sf sf sf sf sf}", "mean", values.mean, "p50", values.p50, "p90",
                                          values.p90, "p99", values.p99, "max", values.max)) != 0) {
            json_decref(results);
            return NULL;
        }
    }
    return results;
}

static int print_results(const settings *chosen, traffic_report *report)
{
    print_text(stdout, report->model_name, strlen(report->model_name));
    printf(", %s workload: %d requests done and %d failed in %s, at most %d at once\n",
           chosen->traffic.workload, report->completed_count, report->failed_count,
           format_duration(report->seconds).text, report->peak_concurrency);
    printf("%s tokens in (%s cached), %s out; %.2f requests/s, %.1f output tok/s\n\n",
           format_count(report->input_tokens).text, format_count(report->cached_tokens).text,
           format_count(report->output_tokens).text, report->completed_count / report->seconds,
           (double)report->output_tokens / report->seconds);
    printf("%-18s %10s %10s %10s %10s %10s\n", "", "mean", "p50", "p90", "p99", "max");
    summary values;
    for (size_t i = 0; i < COUNT_OF(measures); i++) {
        if (summarise(report, i, &values))
            printf("%-18s %10.2f %10.2f %10.2f %10.2f %10.2f ms\n", measures[i].label, values.mean * 1e3,
                   values.p50 * 1e3, values.p90 * 1e3, values.p99 * 1e3, values.max * 1e3);
    }
    return finish_output();
}

/* People give a server's address as their clients take it, which is often with /v1. */
static void trim_url(char *url)
{
    static const char version[] = "/v1";
    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/')
        url[--length] = '\0';
    if (length > strlen(version) && strcmp(url + length - strlen(version), version) == 0)
        url[length - strlen(version)] = '\0';
}

int bench_serve_command(invocation *call)
{
    const settings *chosen = &call->chosen;
    char url[PATH_MAX];
    int length = snprintf(url, sizeof url, "%s", call->argument_count > 0 ? call->arguments[0] : default_url);
    if (length >= PATH_MAX || (strncmp(url, "http://", strlen("http://")) != 0 &&
                               strncmp(url, "https://", strlen("https://")) != 0))
        return report_usage("bench serve takes a server's URL, such as %s", default_url);
    trim_url(url);
    traffic_report report = {0};
    stk_error err;
    int status = !traffic_run(chosen, url, &report, &err) ? report_failure(&err)
                 : chosen->json ? print_json_result(results_as_json(chosen, &report))
                                : print_results(chosen, &report);
    if (status == EXIT_SUCCESS && report.failed_count > 0) {
        error_prefix(&report.first_failure, "%d requests failed; the first", report.failed_count);
        status = report_failure(&report.first_failure);
    }
    traffic_report_free(&report);
    return status;
}
