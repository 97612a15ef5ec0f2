/* `stoker bench latency` and `bench throughput`: random token prompts through the whole engine, with the
 * prefix cache off, timed by this thread's clock from submission to the events' arrival. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/sort.h"
#include "engine/tools.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"

enum {
    LATENCY_ITERATIONS = 5,
    THROUGHPUT_ITERATIONS = 3,
    MAX_ITERATIONS = 1000,
    WARMUP_BATCHES = 2 /* of max_num_seqs requests: enough to meet every batch size */
};

typedef enum {
    TOTAL_SECONDS,
    FIRST_TOKEN_SECONDS,
    PREFILL_RATE,
    DECODE_RATE,
    BANDWIDTH_SHARE,
    REQUEST_RATE,
    OUTPUT_RATE,
    TOTAL_RATE,
    PRODUCT_SHARE, /* of the prefill for latency, and of the whole run for throughput */
    FIGURE_COUNT
} figure;

static const struct {
    const char *key;
    const char *label;
    const char *unit;
    double scale; /* for the table */
} FIGURES[] = {
    [TOTAL_SECONDS] = {"seconds", "whole run", "ms", 1000},
    [FIRST_TOKEN_SECONDS] = {"first_token_seconds", "first token", "ms", 1000},
    [PREFILL_RATE] = {"prefill_tokens_per_second", "prefill", "tok/s", 1},
    [DECODE_RATE] = {"decode_tokens_per_second", "decode", "tok/s", 1},
    [BANDWIDTH_SHARE] = {"bandwidth_share", "of read bandwidth", "%", 100},
    [REQUEST_RATE] = {"requests_per_second", "requests", "/s", 1},
    [OUTPUT_RATE] = {"output_tokens_per_second", "output", "tok/s", 1},
    [TOTAL_RATE] = {"total_tokens_per_second", "input and output", "tok/s", 1},
    [PRODUCT_SHARE] = {"product_share", "of product rate", "%", 100},
};

typedef struct {
    const settings *chosen;
    bool is_latency;
    int request_count;
    int iteration_count;
    stk_engine *engine;
    stk_queue *queue;
    stk_model_info *info;
    stk_stats *stats;
    double bandwidth;
    tools_products products;
    int32_t *prompt;
    uint64_t draws;
    double results[FIGURE_COUNT][MAX_ITERATIONS]; /* sorted once all are in; NAN where one does not apply */
} benchmark;

static bool submit_requests(benchmark *self, int count, stk_error *err)
{
    stk_request request = STK_REQUEST_INIT;
    sampling_apply(&self->chosen->sampling, &request);
    request.source = "bench";
    request.stream = self->is_latency;
    request.tokens = self->prompt;
    request.token_count = self->chosen->input_length;
    request.max_tokens = self->chosen->output_length;
    request.ignore_eos = true;
    /* The highest ids may be padding, which the tokenizer lacks. */
    uint64_t id_count = (uint64_t)MAX(self->info->vocabulary_size / 2, 1);
    for (int i = 0; i < count; i++) {
        for (int position = 0; position < request.token_count; position++)
            self->prompt[position] = (int32_t)(hash_mix(0, self->draws++) % id_count);
        if (!stk_submit(self->engine, &request, self->queue, NULL, err))
            return false;
    }
    return true;
}

static double product_share(const benchmark *self, double computed_tokens, double drawn_tokens,
                            double seconds)
{
    const tools_products *products = &self->products;
    const stk_engine_options *sizes = &self->chosen->engine;
    if (sizes->pipeline_parallel_size > 1 || sizes->data_parallel_size > 1 || sizes->tensor_parallel_size > 1)
        return NAN;
    return (computed_tokens * products->layer_operations + drawn_tokens * products->head_operations) /
           seconds / products->operations_per_second;
}

static bool run_once(benchmark *self, int count, double figures[FIGURE_COUNT], stk_error *err)
{
    double start = clock_seconds();
    if (!submit_requests(self, count, err))
        return false;
    int started = 0;
    double all_started = NAN; /* when the last request got its first token */
    double decoded = 0;       /* tokens since then */
    for (int ended = 0; ended < count;) {
        const stk_event *event = stk_queue_next(self->queue, -1);
        if (event->kind == STK_EVENT_OUTPUT && started == count)
            decoded += event->token_count;
        else if (event->kind == STK_EVENT_OUTPUT && event->token_count > 0 &&
                 event->output_token_count == event->token_count && ++started == count)
            all_started = clock_seconds();
        if (event->kind != STK_EVENT_END)
            continue;
        if (event->status != STK_OK)
            return FAIL(err, event->status, "%s", event->message);
        if (event->output_token_count != self->chosen->output_length)
            return FAIL(err, STK_INVALID, "a request ended after %d of its %d tokens",
                        event->output_token_count, self->chosen->output_length);
        ended++;
    }
    double end = clock_seconds();
    double input_tokens = (double)count * self->chosen->input_length;
    double output_tokens = (double)count * self->chosen->output_length;
    for (figure i = 0; i < FIGURE_COUNT; i++)
        figures[i] = NAN;
    figures[TOTAL_SECONDS] = end - start;
    figures[OUTPUT_RATE] = output_tokens / (end - start);
    if (!self->is_latency) {
        figures[REQUEST_RATE] = count / (end - start);
        figures[TOTAL_RATE] = (input_tokens + output_tokens) / (end - start);
        figures[PRODUCT_SHARE] =
            product_share(self, input_tokens + output_tokens - count, output_tokens, end - start);
        return true;
    }
    figures[FIRST_TOKEN_SECONDS] = all_started - start;
    figures[PREFILL_RATE] = input_tokens / (all_started - start);
    figures[PRODUCT_SHARE] = product_share(self, input_tokens, count, all_started - start);
    if (self->chosen->output_length > 1 && decoded > 0) {
        figures[DECODE_RATE] = decoded / (end - all_started);
        /* The last request to start takes a step for each of its other tokens. */
        double step_rate = (self->chosen->output_length - 1) / (end - all_started);
        figures[BANDWIDTH_SHARE] = (double)self->info->step_read_bytes * step_rate / self->bandwidth;
    }
    return true;
}

static bool measure(benchmark *self, stk_error *err)
{
    const settings *chosen = self->chosen;
    if ((int64_t)chosen->input_length + chosen->output_length > self->info->max_request_tokens)
        return FAIL(err, STK_INVALID, "--input-len and --output-len come to more than the %d tokens that fit",
                    self->info->max_request_tokens);
    if (self->is_latency && self->request_count > self->info->max_num_seqs)
        return FAIL(err, STK_INVALID, "a step holds %d requests; raise --max-num-seqs to --batch-size",
                    self->info->max_num_seqs);
    self->prompt = calloc((size_t)chosen->input_length, sizeof *self->prompt);
    if (!self->prompt)
        return FAIL_NO_MEMORY(err);
    double figures[FIGURE_COUNT];
    for (int i = 0; i < chosen->warmup_count; i++)
        if (!run_once(self, MIN(self->request_count, WARMUP_BATCHES * self->info->max_num_seqs), figures,
                      err))
            return false;
    for (int i = 0; i < self->iteration_count; i++) {
        if (!run_once(self, self->request_count, figures, err))
            return false;
        print_note("run %d of %d: %s", i + 1, self->iteration_count,
                   format_duration(figures[TOTAL_SECONDS]).text);
        for (figure which = 0; which < FIGURE_COUNT; which++)
            self->results[which][i] = figures[which];
    }
    for (figure which = 0; which < FIGURE_COUNT; which++)
        qsort(self->results[which], (size_t)self->iteration_count, sizeof(double), doubles_ascending);
    self->stats = stk_stats_take(self->engine, err);
    return self->stats != NULL;
}

typedef struct {
    double median;
    double lowest;
    double highest;
} spread;

/* False if some run lacks the figure. */
static bool find_spread(const benchmark *self, figure which, spread *out)
{
    const double *sorted = self->results[which];
    int count = self->iteration_count;
    for (int i = 0; i < count; i++)
        if (!isfinite(sorted[i]))
            return false;
    *out = (spread){(sorted[(count - 1) / 2] + sorted[count / 2]) / 2, sorted[0], sorted[count - 1]};
    return true;
}

static json_t *results_as_json(const benchmark *self)
{
    const stk_stats *stats = self->stats;
    json_t *report = json_pack(
        "{s:s, s:s, s:s, s:s, s:s, s:i, s:i, s:i, s:i, s:i, s:I, s:f, s:f, s:I, s:I, s:I}", "benchmark",
        self->is_latency ? "latency" : "throughput", "model", self->info->name, "dtype", self->info->dtype,
        "device", stats->device_name, "kernels", stats->kernels, "threads", stats->threads, "input_len",
        self->chosen->input_length, "output_len", self->chosen->output_length,
        self->is_latency ? "batch_size" : "num_prompts", self->request_count, "num_iters",
        self->iteration_count, "step_read_bytes", (json_int_t)self->info->step_read_bytes,
        "read_bytes_per_second", self->bandwidth, "product_operations_per_second",
        self->products.operations_per_second, "layer_operations", (json_int_t)self->products.layer_operations,
        "head_operations", (json_int_t)self->products.head_operations, "preemptions",
        (json_int_t)stats->models[0]->preemptions);
    spread values;
    for (figure which = 0; report && which < FIGURE_COUNT; which++) {
        if (find_spread(self, which, &values) &&
            json_object_set_new(report, FIGURES[which].key,
                                json_pack("{s:f, s:f, s:f}", "median", values.median, "min", values.lowest,
                                          "max", values.highest)) != 0) {
            json_decref(report);
            return NULL;
        }
    }
    return report;
}

static int print_results(const benchmark *self)
{
    const stk_stats *stats = self->stats;
    printf("%s in %s on %s (%s", self->info->name, self->info->dtype, stats->device_name, stats->kernels);
    if (strcmp(stats->backend, "cpu") == 0)
        printf(", %s", format_counted(stats->threads, "thread").text);
    printf(")\n%d x (%d in, %d out); a step reads %s; %s preemptions\nThe device reads %.1f GB/s and "
           "multiplies at %.0f GFLOP/s.\n\n",
           self->request_count, self->chosen->input_length, self->chosen->output_length,
           format_bytes(self->info->step_read_bytes).text,
           format_count((int64_t)stats->models[0]->preemptions).text, self->bandwidth / 1e9,
           self->products.operations_per_second / 1e9);
    printf("%-18s %10s %10s %10s\n", "", "median", "lowest", "highest");
    spread values;
    for (figure which = 0; which < FIGURE_COUNT; which++) {
        double scale = FIGURES[which].scale;
        if (find_spread(self, which, &values))
            printf("%-18s %10.1f %10.1f %10.1f %s\n", FIGURES[which].label, values.median * scale,
                   values.lowest * scale, values.highest * scale, FIGURES[which].unit);
    }
    return finish_output();
}

static int run_benchmark(invocation *call, bool is_latency)
{
    settings *chosen = &call->chosen;
    int usual_iterations = is_latency ? LATENCY_ITERATIONS : THROUGHPUT_ITERATIONS;
    benchmark self = {.chosen = chosen,
                      .is_latency = is_latency,
                      .request_count = is_latency ? chosen->batch_size : chosen->prompt_count,
                      .iteration_count =
                          chosen->iteration_count ? chosen->iteration_count : usual_iterations};
    chosen->model.source = call->arguments[0];
    chosen->model.no_prefix_caching = true;
    chosen->engine.max_queued_requests = 2 * self.request_count;

    stk_error err;
    self.engine = stk_engine_open(&chosen->engine, &err);
    self.queue = self.engine ? stk_queue_open(&err) : NULL;
    if (self.queue && tools_measure_read_bandwidth(self.engine, &self.bandwidth, &err) &&
        tools_measure_products(self.engine, &chosen->model, &self.products, &err) &&
        load_model(self.engine, chosen, call->arguments[0], &err))
        self.info = stk_model_describe(self.engine, NULL, &err);
    int status = !self.info || !measure(&self, &err) ? report_failure(&err)
                 : chosen->json                      ? print_json_result(results_as_json(&self))
                                                     : print_results(&self);
    stk_queue_close(self.queue);
    stk_engine_close(self.engine);
    stk_free(self.stats);
    stk_free(self.info);
    free(self.prompt);
    return status;
}

int bench_latency_command(invocation *call)
{
    return run_benchmark(call, true);
}

int bench_throughput_command(invocation *call)
{
    return run_benchmark(call, false);
}
