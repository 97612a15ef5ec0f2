/* An engine over the fake model, and requests to it, for a test program to include. */
#ifndef STOKER_TESTS_UNIT_ENGINE_RIG_H
#define STOKER_TESTS_UNIT_ENGINE_RIG_H

#include "tests/unit/check.h"

#include <unistd.h>

#include "base/file.h"
#include "engine/stoker.h"
#include "tests/unit/fake_model.h"

enum {
    CONTEXT = 256,
    END_TOKEN = 5,
    MOST_CHOICES = 4,
    WAIT_MS = 60000,
    UNITS = 1000 /* the device's budget, in the fake model's blocks */
};

static const model_info reference = {.group_count = 2, .groups = {{.window = 0}, {.window = 24}}};

typedef struct {
    char folder[64];
    stk_engine *engine;
    stk_queue *queue;
    long long unit_bytes;
    char settings[128]; /* further members of the config, each after a comma */
} bench;

typedef struct {
    int32_t tokens[MOST_CHOICES][CONTEXT]; /* the prompt, then the output */
    int counts[MOST_CHOICES];
    stk_finish finishes[MOST_CHOICES];
    float prompt_logprobs[CONTEXT];
    float values[CONTEXT * FAKE_WIDTH];
    int value_count;
    float logprobs[CONTEXT]; /* of the first choice's tokens, by position */
    float beam_scores[MOST_CHOICES];
    int drafted_count;
    int accepted_count;
    int prompt_count;
    int output_events;
    int cached_count;
    bool ended;
    stk_status status;
    char message[STK_ERROR_BYTES];
    stk_id id;
} outcome;

static inline int open_bench(void **state)
{
    bench *self = calloc(1, sizeof *self);
    require(self, "out of memory");
    snprintf(self->folder, sizeof self->folder, "/tmp/stoker-test-XXXXXX");
    require(mkdtemp(self->folder), "no temporary folder");
    char path[PATH_MAX];
    assert_true(path_join(path, self->folder, "config.json", NULL));
    json_t *config =
        json_pack("{s[ii] si si}", "windows", 0, 24, "context", CONTEXT, "eos_token_id", END_TOKEN);
    assert_int_equal(json_dump_file(config, path, 0), 0);
    json_decref(config);
    stk_engine_options options = STK_ENGINE_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 1;
    options.gpu_memory_utilization = 0.01;
    options.max_queued_requests = 100;
    self->engine = stk_engine_open(&options, NULL);
    self->queue = stk_queue_open(NULL);
    stk_stats *stats = stk_stats_take(self->engine, NULL);
    self->unit_bytes = (long long)stats->budget_bytes / UNITS;
    stk_free(stats);
    fake_loads = 0;
    fake_peak_device_bytes = 0;
    *state = self;
    return 0;
}

static inline int close_bench(void **state)
{
    bench *self = *state;
    fake_paused = false;
    fake_refuse_cache_over = INT64_MAX;
    stk_engine_close(self->engine);
    stk_queue_close(self->queue);
    char path[PATH_MAX];
    assert_true(path_join(path, self->folder, "config.json", NULL));
    bool clean = unlink(path) == 0 && rmdir(self->folder) == 0 && fake_device_bytes == 0 &&
                 fake_peak_device_bytes < (UNITS + 1) * self->unit_bytes;
    free(self);
    return clean ? 0 : 1;
}

static inline stk_id load_with(bench *self, stk_model_options options, int weight_units, stk_error *err)
{
    char overrides[256];
    snprintf(overrides, sizeof overrides, "{\"weight_bytes\": %lld, \"block_bytes\": %lld%s}",
             weight_units * self->unit_bytes, self->unit_bytes, self->settings);
    options.size = sizeof options;
    options.source = self->folder;
    options.hf_overrides = overrides;
    options.block_size = 4;
    options.max_num_seqs = options.max_num_seqs ? options.max_num_seqs : 8;
    options.max_num_batched_tokens = 32;
    return stk_model_load(self->engine, &options, NULL, NULL, err);
}

static inline void load(bench *self, const char *name, int weight_units, int cache_tokens)
{
    stk_error err;
    stk_model_options options = {.served_name = name, .kv_cache_tokens = cache_tokens};
    require(load_with(self, options, weight_units, &err), "%s", err.message);
}

static inline stk_request greedy(int prompt_count, int max_tokens)
{
    stk_request request = STK_REQUEST_INIT;
    request.token_count = prompt_count;
    request.max_tokens = max_tokens;
    request.temperature = 0;
    request.ignore_eos = true;
    return request;
}

static inline stk_id submit_to(bench *self, stk_queue *queue, stk_request request, uint64_t stem,
                               outcome *out)
{
    *out = (outcome){.prompt_count = request.token_count};
    for (int choice = 0; choice < MOST_CHOICES; choice++) {
        for (int i = 0; i < request.token_count; i++)
            out->tokens[choice][i] = (int32_t)(hash_mix(stem, (uint64_t)i) % FAKE_VOCABULARY);
        out->counts[choice] = request.token_count;
    }
    request.tokens = out->tokens[0];
    stk_error err = {0};
    out->id = stk_submit(self->engine, &request, queue, out, &err);
    out->ended = out->id == 0;
    out->status = err.status;
    snprintf(out->message, sizeof out->message, "%s", err.message);
    return out->id;
}

static inline stk_id submit(bench *self, stk_request request, uint64_t stem, outcome *out)
{
    return submit_to(self, self->queue, request, stem, out);
}

static inline stk_event_kind take_event(stk_queue *queue)
{
    const stk_event *event = stk_queue_next(queue, WAIT_MS);
    fake_require(event);
    outcome *out = event->tag;
    fake_require(!out->ended);
    if (event->kind == STK_EVENT_OUTPUT) {
        for (int i = 0; event->logprobs && event->choice == 0 && i < event->token_count; i++)
            out->logprobs[out->counts[0] + i] = event->logprobs[i].token.logprob;
        for (int i = 0; i < event->token_count; i++)
            out->tokens[event->choice][out->counts[event->choice]++] = event->tokens[i];
        for (int i = 0; event->prompt_logprobs && out->output_events == 0 && i < out->prompt_count; i++)
            out->prompt_logprobs[i] = event->prompt_logprobs[i].token.logprob;
        for (int i = 0; i < event->value_rows * event->value_width; i++)
            out->values[out->value_count++] = event->values[i];
        out->finishes[event->choice] = event->finish;
        out->beam_scores[event->choice] = event->beam_score;
        out->output_events++;
    } else if (event->kind == STK_EVENT_END) {
        out->ended = true;
        out->status = event->status;
        out->drafted_count = event->drafted_token_count;
        out->accepted_count = event->accepted_token_count;
        out->cached_count = event->cached_token_count;
        snprintf(out->message, sizeof out->message, "%s", event->message);
    }
    return event->kind;
}

/* Submits while the model is paused, and then lets it finish one step. The request must need one. */
static inline void submit_between_steps(bench *self, stk_request request, uint64_t stem, outcome *out)
{
    fake_paused = true;
    submit(self, request, stem, out);
    while (take_event(self->queue) != STK_EVENT_ACCEPTED)
        ;
    for (fake_passes = 1; fake_passes > 0;)
        usleep(100);
}

static inline void await(bench *self, const outcome *out)
{
    while (!out->ended)
        take_event(self->queue);
}

static inline void run(bench *self, stk_request request, uint64_t stem, outcome *out)
{
    submit(self, request, stem, out);
    await(self, out);
}

static inline bool is_greedy_output(const outcome *out)
{
    uint64_t states[CONTEXT];
    fake_reference(&reference, out->tokens[0], out->counts[0], states);
    for (int i = out->prompt_count; i < out->counts[0]; i++) {
        if (out->tokens[0][i] != (int32_t)(states[i - 1] % FAKE_VOCABULARY))
            return false;
    }
    return true;
}

static inline void assert_served(const outcome *out, int output_count)
{
    require(out->status == STK_OK, "%s", out->message);
    assert_int_equal(out->counts[0] - out->prompt_count, output_count);
    assert_true(is_greedy_output(out));
}

/* Also checks that the model is idle and holds no block. The pointers in the result are not to be used. */
static inline stk_model_stats idle_stats(bench *self, int index)
{
    stk_stats *stats = stk_stats_take(self->engine, NULL);
    require(stats && index < stats->model_count, "no such model");
    stk_model_stats copy = *stats->models[index];
    assert_int_equal(stats->unfinished_requests + copy.running + copy.waiting, 0);
    assert_int_equal(copy.blocks[STK_BLOCK_IN_USE] + copy.blocks[STK_BLOCK_SHARED], 0);
    stk_free(stats);
    return copy;
}

#define ENGINE_TEST(name) cmocka_unit_test_setup_teardown(name, open_bench, close_bench)

#endif
