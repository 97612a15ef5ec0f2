/* GET /stats: the engine's statistics as JSON. */
#include "base/array.h"
#include "engine/api/routes.h"

static json_t *latency(const stk_histogram *histogram)
{
    double mean = histogram->count > 0 ? histogram->sum_seconds / (double)histogram->count : 0;
    return json_pack("{sI sf sf sf sf}", "count", (json_int_t)histogram->count, "mean", mean, "p50",
                     stk_histogram_quantile(histogram, 0.5), "p90", stk_histogram_quantile(histogram, 0.9),
                     "p99", stk_histogram_quantile(histogram, 0.99));
}

static json_t *request_row(const stk_request_stats *row)
{
    static const char *const phases[] = {[STK_PHASE_WAITING] = "waiting",
                                         [STK_PHASE_PREEMPTED] = "preempted",
                                         [STK_PHASE_PREFILL] = "prefill",
                                         [STK_PHASE_DECODE] = "decode"};
    return json_pack("{sI si ss ss si si si si si si sf}", "id", (json_int_t)row->id, "choice", row->choice,
                     "source", row->source, "phase", phases[row->phase], "priority", row->priority,
                     "prompt_tokens", row->prompt_tokens, "cached_tokens", row->cached_tokens,
                     "computed_tokens", row->computed_tokens, "output_tokens", row->output_tokens,
                     "max_tokens", row->max_tokens, "age_seconds", row->age_seconds);
}

static void put_counts(api_call *call, json_t *object, const stk_model_stats *stats)
{
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {
        {"max_model_len", (uint64_t)stats->max_model_len},
        {"running", (uint64_t)stats->running},
        {"waiting", (uint64_t)stats->waiting},
        {"preempted", (uint64_t)stats->preempted},
        {"steps", stats->steps},
        {"steps_in_flight", (uint64_t)stats->steps_in_flight},
        {"prompt_tokens", stats->prompt_tokens},
        {"prefill_tokens", stats->prefill_tokens},
        {"generated_tokens", stats->generated_tokens},
        {"preemptions", stats->preemptions},
        {"prefix_queried_tokens", stats->prefix_queried_tokens},
        {"prefix_hit_tokens", stats->prefix_hit_tokens},
        {"offloaded_blocks", stats->offloaded_blocks},
        {"restored_blocks", stats->restored_blocks},
        {"handed_prompts", stats->handed_prompts},
        {"handed_blocks", stats->handed_blocks},
        {"encoded_tiles", stats->encoded_tiles},
        {"reused_tiles", stats->reused_tiles},
        {"drafts", stats->drafts},
        {"drafted_tokens", stats->drafted_tokens},
        {"accepted_tokens", stats->accepted_tokens},
        {"feature_bytes", stats->feature_bytes},
        {"weight_bytes", stats->weight_bytes},
        {"workspace_bytes", stats->workspace_bytes},
        {"cache_bytes", stats->cache_bytes},
        {"cache_limit_bytes", stats->cache_limit_bytes},
        {"block_size", (uint64_t)stats->block_size},
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        call_put(call, object, counts[i].name, json_integer((json_int_t)counts[i].value));
}

static json_t *expert_loads(api_call *call, const stk_model_stats *stats)
{
    json_t *layers = json_array();
    for (int layer = 0; layer < stats->sparse_layer_count; layer++) {
        json_t *loads = json_array();
        for (int expert = 0; expert < stats->expert_count; expert++)
            call_push(call, loads, json_integer(stats->expert_loads[layer * stats->expert_count + expert]));
        call_push(call, layers, loads);
    }
    return layers;
}

static json_t *model_object(api_call *call, const stk_model_stats *stats)
{
    static const char *const states[] = {[STK_MODEL_ABSENT] = "absent",
                                         [STK_MODEL_LOADING] = "loading",
                                         [STK_MODEL_READY] = "ready",
                                         [STK_MODEL_EVICTED] = "evicted",
                                         [STK_MODEL_ASLEEP] = "asleep"};
    json_t *object = json_pack("{ss ss sf sf sf}", "name", stats->name, "state", states[stats->state],
                               "step_seconds", stats->step_seconds, "read_bytes_per_second",
                               stats->read_bytes_per_second, "cache_usage", stats->cache_usage);
    put_counts(call, object, stats);
    const int64_t *blocks = stats->blocks;
    call_put(call, object, "blocks",
             json_pack("{sI sI sI sI}", "free", (json_int_t)blocks[STK_BLOCK_FREE], "cached",
                       (json_int_t)blocks[STK_BLOCK_CACHED], "in_use", (json_int_t)blocks[STK_BLOCK_IN_USE],
                       "shared", (json_int_t)blocks[STK_BLOCK_SHARED]));
    const uint64_t *finished = stats->finished;
    call_put(call, object, "finished",
             json_pack("{sI sI sI sI}", "stop", (json_int_t)finished[STK_FINISH_STOP], "length",
                       (json_int_t)finished[STK_FINISH_LENGTH], "tool_calls",
                       (json_int_t)finished[STK_FINISH_TOOL_CALLS], "abort",
                       (json_int_t)finished[STK_FINISH_ABORT]));
    call_put(call, object, "first_token_seconds", latency(&stats->first_token_latency));
    call_put(call, object, "inter_token_seconds", latency(&stats->inter_token_latency));
    call_put(call, object, "request_seconds", latency(&stats->request_latency));
    call_put(call, object, "queue_seconds", latency(&stats->queue_latency));
    json_t *rows = json_array();
    for (int i = 0; i < stats->request_count; i++)
        call_push(call, rows, request_row(stats->requests[i]));
    call_put(call, object, "requests", rows);
    call_put(call, object, "expert_loads", expert_loads(call, stats));
    return object;
}

static json_t *rank_object(const stk_rank_stats *rank)
{
    return json_pack("{ss ss si si si si sI sI sI sI sI sI ss? sI}", "host", rank->host, "device_name",
                     rank->device_name, "process_id", rank->process_id, "replica", rank->replica, "stage",
                     rank->stage, "tensor_index", rank->tensor_index, "steps", (json_int_t)rank->steps,
                     "tokens", (json_int_t)rank->tokens, "weight_bytes", (json_int_t)rank->weight_bytes,
                     "workspace_bytes", (json_int_t)rank->workspace_bytes, "cache_bytes",
                     (json_int_t)rank->cache_bytes, "resident_bytes", (json_int_t)rank->resident_bytes,
                     "role", rank->role, "handed_bytes", (json_int_t)rank->handed_bytes);
}

void handle_stats(api_call *call)
{
    stk_stats *stats = take_stats(call);
    if (!stats)
        return;
    json_t *models = json_array();
    for (int i = 0; i < stats->model_count; i++)
        call_push(call, models, model_object(call, stats->models[i]));
    json_t *ranks = json_array();
    for (int i = 0; i < stats->rank_count; i++)
        call_push(call, ranks, rank_object(stats->ranks[i]));
    call_reply(call, json_pack("{ss ss ss? si sI sI sb si so so ss?}", "backend", stats->backend,
                               "device_name", stats->device_name, "kernels", stats->kernels, "threads",
                               stats->threads, "device_bytes", (json_int_t)stats->device_bytes,
                               "budget_bytes", (json_int_t)stats->budget_bytes, "asleep", stats->asleep,
                               "unfinished_requests", stats->unfinished_requests, "models", models, "ranks",
                               ranks, "collectives", stats->collectives));
    stk_free(stats);
}
