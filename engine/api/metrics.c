/* GET /metrics: Prometheus's text format, under vLLM's names so that its dashboards work. */
#include "base/array.h"
#include "engine/api/routes.h"

typedef enum {
    VALUE_INT,
    VALUE_COUNT,
    VALUE_REAL,
    VALUE_TILES, /* encoded and reused together */
    VALUE_FINISHES,
    VALUE_HISTOGRAM,
} value_kind;

typedef struct {
    const char *name;
    const char *type;
    value_kind kind;
    size_t offset;
    const char *help;
} metric;

#define AT(field) offsetof(stk_model_stats, field)

static const metric metrics[] = {
    {"num_requests_running", "gauge", VALUE_INT, AT(running), "Sequences that are being computed."},
    {"num_requests_waiting", "gauge", VALUE_INT, AT(waiting), "Sequences that wait, the preempted included."},
    {"kv_cache_usage_perc", "gauge", VALUE_REAL, AT(cache_usage), "The part of the KV cache in use, 0 to 1."},
    {"prefix_cache_queries_total", "counter", VALUE_COUNT, AT(prefix_queried_tokens),
     "Prompt tokens looked for in the prefix cache."},
    {"prefix_cache_hits_total", "counter", VALUE_COUNT, AT(prefix_hit_tokens),
     "Prompt tokens found in the prefix cache."},
    {"kv_offloaded_blocks_total", "counter", VALUE_COUNT, AT(offloaded_blocks),
     "Blocks copied off the device."},
    {"kv_restored_blocks_total", "counter", VALUE_COUNT, AT(restored_blocks),
     "Blocks copied back to the device."},
    {"kv_handed_prompts_total", "counter", VALUE_COUNT, AT(handed_prompts),
     "Prompts that a prefill replica computed for a decode replica."},
    {"kv_handed_blocks_total", "counter", VALUE_COUNT, AT(handed_blocks),
     "Blocks copied from a prefill replica to a decode replica."},
    {"mm_cache_queries_total", "counter", VALUE_TILES, AT(encoded_tiles), "Tiles of images in prompts."},
    {"mm_cache_hits_total", "counter", VALUE_COUNT, AT(reused_tiles), "Tiles that needed no encoding."},
    {"spec_decode_num_drafts_total", "counter", VALUE_COUNT, AT(drafts), "Drafts verified."},
    {"spec_decode_num_draft_tokens_total", "counter", VALUE_COUNT, AT(drafted_tokens), "Tokens drafted."},
    {"spec_decode_num_accepted_tokens_total", "counter", VALUE_COUNT, AT(accepted_tokens),
     "Drafted tokens accepted."},
    {"num_preemptions_total", "counter", VALUE_COUNT, AT(preemptions),
     "Times that a sequence was preempted."},
    {"prompt_tokens_total", "counter", VALUE_COUNT, AT(prompt_tokens), "Prompt tokens read."},
    {"generation_tokens_total", "counter", VALUE_COUNT, AT(generated_tokens), "Tokens generated."},
    {"request_success_total", "counter", VALUE_FINISHES, AT(finished), "Finished sequences, by reason."},
    {"time_to_first_token_seconds", "histogram", VALUE_HISTOGRAM, AT(first_token_latency),
     "From a request's arrival to its first token."},
    {"inter_token_latency_seconds", "histogram", VALUE_HISTOGRAM, AT(inter_token_latency),
     "From one token of a sequence to the next."},
    {"e2e_request_latency_seconds", "histogram", VALUE_HISTOGRAM, AT(request_latency),
     "From a request's arrival to its last token."},
    {"request_queue_time_seconds", "histogram", VALUE_HISTOGRAM, AT(queue_latency),
     "From a request's arrival to its first step."},
};

/* Leaves the labels open. */
static void begin_sample(buffer *out, const metric *which, const char *suffix, const char *model_name)
{
    buffer_printf(out, "vllm:%s%s{engine=\"0\",model_name=\"", which->name, suffix);
    for (const char *at = model_name; *at; at++) {
        if (*at == '\\' || *at == '"' || *at == '\n')
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, *at == '\n' ? 'n' : *at);
    }
    buffer_append_byte(out, '"');
}

static void write_histogram(buffer *out, const metric *which, const char *name,
                            const stk_histogram *histogram)
{
    unsigned long long count = 0;
    for (int bucket = 0; bucket < STK_HISTOGRAM_BUCKETS; bucket++) {
        count += histogram->counts[bucket];
        begin_sample(out, which, "_bucket", name);
        if (bucket < STK_HISTOGRAM_BUCKETS - 1)
            buffer_printf(out, ",le=\"%g\"} %llu\n", stk_histogram_bound(bucket), count);
        else
            buffer_printf(out, ",le=\"+Inf\"} %llu\n", count);
    }
    begin_sample(out, which, "_sum", name);
    buffer_printf(out, "} %.9g\n", histogram->sum_seconds);
    begin_sample(out, which, "_count", name);
    buffer_printf(out, "} %llu\n", count);
}

/* vLLM counts a reply that ends in tool calls as stopped. */
static void write_finishes(buffer *out, const metric *which, const char *name, const uint64_t *finished)
{
    const struct {
        const char *reason;
        unsigned long long count;
    } rows[] = {{"stop", finished[STK_FINISH_STOP] + finished[STK_FINISH_TOOL_CALLS]},
                {"length", finished[STK_FINISH_LENGTH]},
                {"abort", finished[STK_FINISH_ABORT]}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        begin_sample(out, which, "", name);
        buffer_printf(out, ",finished_reason=\"%s\"} %llu\n", rows[i].reason, rows[i].count);
    }
}

static void write_samples(buffer *out, const metric *which, const stk_model_stats *stats)
{
    const void *value = (const char *)stats + which->offset;
    if (which->kind == VALUE_HISTOGRAM) {
        write_histogram(out, which, stats->name, value);
    } else if (which->kind == VALUE_FINISHES) {
        write_finishes(out, which, stats->name, value);
    } else {
        double number = which->kind == VALUE_INT     ? *(const int *)value
                        : which->kind == VALUE_TILES ? (double)(stats->encoded_tiles + stats->reused_tiles)
                        : which->kind == VALUE_COUNT ? (double)*(const uint64_t *)value
                                                     : *(const double *)value;
        begin_sample(out, which, "", stats->name);
        buffer_printf(out, "} %.15g\n", number);
    }
}

void handle_metrics(api_call *call)
{
    stk_stats *stats = take_stats(call);
    if (!stats)
        return;
    for (const metric *which = metrics; which < metrics + COUNT_OF(metrics); which++) {
        buffer_printf(&call->out, "# HELP vllm:%s %s\n# TYPE vllm:%s %s\n", which->name, which->help,
                      which->name, which->type);
        for (int i = 0; i < stats->model_count; i++)
            write_samples(&call->out, which, stats->models[i]);
    }
    stk_free(stats);
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
    call->complete = call_check(call, !call->out.failed);
}
