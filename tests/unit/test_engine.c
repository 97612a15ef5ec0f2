/* The whole engine through stoker.h, with all its threads, over the fake model. */
#include "tests/unit/check.h"

#include <pthread.h>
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
} bench;

typedef struct {
    int32_t tokens[MOST_CHOICES][CONTEXT]; /* the prompt, then the output */
    int counts[MOST_CHOICES];
    stk_finish finishes[MOST_CHOICES];
    float prompt_logprobs[CONTEXT];
    int prompt_count;
    int output_events;
    int cached_count;
    bool ended;
    stk_status status;
    char message[STK_ERROR_BYTES];
    stk_id id;
} outcome;

static int open_bench(void **state)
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

static int close_bench(void **state)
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

static stk_id load_with(bench *self, stk_model_options options, int weight_units, stk_error *err)
{
    char overrides[128];
    snprintf(overrides, sizeof overrides, "{\"weight_bytes\": %lld, \"block_bytes\": %lld}",
             weight_units * self->unit_bytes, self->unit_bytes);
    options.size = sizeof options;
    options.source = self->folder;
    options.hf_overrides = overrides;
    options.block_size = 4;
    options.max_num_seqs = options.max_num_seqs ? options.max_num_seqs : 8;
    options.max_num_batched_tokens = 32;
    return stk_model_load(self->engine, &options, NULL, NULL, err);
}

static void load(bench *self, const char *name, int weight_units, int cache_tokens)
{
    stk_error err;
    stk_model_options options = {.served_name = name, .kv_cache_tokens = cache_tokens};
    require(load_with(self, options, weight_units, &err), "%s", err.message);
}

static stk_request greedy(int prompt_count, int max_tokens)
{
    stk_request request = STK_REQUEST_INIT;
    request.token_count = prompt_count;
    request.max_tokens = max_tokens;
    request.temperature = 0;
    request.ignore_eos = true;
    return request;
}

static stk_id submit_to(bench *self, stk_queue *queue, stk_request request, uint64_t stem, outcome *out)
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
    return out->id;
}

static stk_id submit(bench *self, stk_request request, uint64_t stem, outcome *out)
{
    return submit_to(self, self->queue, request, stem, out);
}

static stk_event_kind take_event(stk_queue *queue)
{
    const stk_event *event = stk_queue_next(queue, WAIT_MS);
    fake_require(event);
    outcome *out = event->tag;
    fake_require(!out->ended);
    if (event->kind == STK_EVENT_OUTPUT) {
        for (int i = 0; i < event->token_count; i++)
            out->tokens[event->choice][out->counts[event->choice]++] = event->tokens[i];
        for (int i = 0; event->prompt_logprobs && out->output_events == 0 && i < out->prompt_count; i++)
            out->prompt_logprobs[i] = event->prompt_logprobs[i].token.logprob;
        out->finishes[event->choice] = event->finish;
        out->output_events++;
    } else if (event->kind == STK_EVENT_END) {
        out->ended = true;
        out->status = event->status;
        out->cached_count = event->cached_token_count;
        snprintf(out->message, sizeof out->message, "%s", event->message);
    }
    return event->kind;
}

static void await(bench *self, const outcome *out)
{
    while (!out->ended)
        take_event(self->queue);
}

static void run(bench *self, stk_request request, uint64_t stem, outcome *out)
{
    submit(self, request, stem, out);
    await(self, out);
}

static bool is_greedy_output(const outcome *out)
{
    uint64_t states[CONTEXT];
    fake_reference(&reference, out->tokens[0], out->counts[0], states);
    for (int i = out->prompt_count; i < out->counts[0]; i++) {
        if (out->tokens[0][i] != (int32_t)(states[i - 1] % FAKE_VOCABULARY))
            return false;
    }
    return true;
}

static void assert_served(const outcome *out, int output_count)
{
    require(out->status == STK_OK, "%s", out->message);
    assert_int_equal(out->counts[0] - out->prompt_count, output_count);
    assert_true(is_greedy_output(out));
}

/* Also checks that the model is idle and holds no block. The pointers in the result are not to be used. */
static stk_model_stats idle_stats(bench *self, int index)
{
    stk_stats *stats = stk_stats_take(self->engine, NULL);
    require(stats && index < stats->model_count, "no such model");
    stk_model_stats copy = *stats->models[index];
    assert_int_equal(stats->unfinished_requests + copy.running + copy.waiting, 0);
    assert_int_equal(copy.blocks[STK_BLOCK_IN_USE] + copy.blocks[STK_BLOCK_SHARED], 0);
    stk_free(stats);
    return copy;
}

/* For requests whose END nobody reads. */
static void wait_until_idle(bench *self)
{
    for (int waited_ms = 0, unfinished = 1; unfinished > 0; waited_ms++) {
        usleep(1000);
        stk_stats *stats = stk_stats_take(self->engine, NULL);
        require(stats && waited_ms < WAIT_MS, "requests are left");
        unfinished = stats->unfinished_requests + stats->models[0]->running + stats->models[0]->waiting;
        stk_free(stats);
    }
}

static void a_stream_equals_the_whole_and_a_repeat_hits_the_cache(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    outcome out;
    stk_request request = greedy(50, 30);
    run(self, request, 1, &out);
    assert_served(&out, 30);
    assert_int_equal(out.output_events + out.cached_count, 1);
    request.stream = true;
    run(self, request, 1, &out);
    assert_served(&out, 30);
    assert_int_equal(out.output_events, 30);
    assert_int_equal(out.cached_count, 48);
    request.cache_salt = "another tenant";
    run(self, request, 1, &out);
    assert_int_equal(out.cached_count, 0);
    assert_true(stk_reset_prefix_cache(self->engine, NULL, NULL, NULL));
    run(self, request, 1, &out);
    assert_int_equal(out.cached_count, 0);
    stk_model_stats stats = idle_stats(self, 0);
    assert_int_equal(stats.generated_tokens, 120);
    assert_int_equal(stats.inter_token_latency.count, 116);
    assert_true(fake_overlapped_steps > 0);
}

static void a_small_pool_refuses_at_once_and_clamps(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 128);
    outcome out;
    run(self, greedy(200, 1), 1, &out);
    assert_int_equal(out.status, STK_INVALID);
    assert_contains(out.message, "128 tokens");
    assert_contains(out.message, "200 tokens");
    run(self, greedy(2, 3), 1, &out);
    assert_served(&out, 3);
    run(self, greedy(100, 100), 1, &out);
    assert_served(&out, 28);
    assert_int_equal(out.finishes[0], STK_FINISH_LENGTH);
}

static void preempted_requests_with_penalties_equal_each_alone(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 180);
    static outcome alone[8];
    static outcome together[8];
    stk_request request = greedy(10, 50);
    request.temperature = 1;
    request.frequency_penalty = 0.5f;
    request.has_seed = true;
    for (request.seed = 0; request.seed < COUNT_OF(alone); request.seed++)
        run(self, request, request.seed, &alone[request.seed]);
    fake_paused = true;
    for (request.seed = 0; request.seed < COUNT_OF(alone); request.seed++)
        submit(self, request, request.seed, &together[request.seed]);
    for (size_t i = 0; i < COUNT_OF(alone); i++)
        assert_int_equal(take_event(self->queue), STK_EVENT_ACCEPTED);
    fake_paused = false;
    for (size_t i = 0; i < COUNT_OF(alone); i++) {
        await(self, &together[i]);
        assert_int_equal(together[i].counts[0], 60);
        assert_memory_equal(together[i].tokens, alone[i].tokens, sizeof alone[i].tokens);
    }
    assert_true(idle_stats(self, 0).preemptions > 0);
}

static void choices_share_one_prefill_and_its_scores(void **state)
{
    bench *self = *state;
    assert_true(load_with(self, (stk_model_options){.no_prefix_caching = true}, 100, NULL));
    outcome out;
    stk_request request = greedy(101, 8);
    request.temperature = 1;
    request.choice_count = MOST_CHOICES;
    request.prompt_logprobs = 1;
    request.stream = true;
    run(self, request, 1, &out);
    uint64_t states[CONTEXT];
    fake_reference(&reference, out.tokens[0], 101, states);
    assert_true(isnan(out.prompt_logprobs[0]));
    for (int i = 1; i < 101; i++)
        assert_true(out.prompt_logprobs[i] == fake_logprob(states[i - 1], out.tokens[0][i]));
    assert_int_equal(out.counts[3], 109);
    assert_memory_not_equal(out.tokens[0], out.tokens[3], sizeof out.tokens[0]);
    assert_int_equal(idle_stats(self, 0).prefill_tokens, 101 + MOST_CHOICES - 1);
    run(self, greedy(101, 0), 1, &out);
    assert_served(&out, 0);
    assert_int_equal(out.cached_count, 0);
}

static void end_tokens_stop_a_reply_but_not_before_min_tokens(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    outcome out;
    run(self, greedy(4, 200), 3, &out);
    int first = 4;
    while (first < out.counts[0] && out.tokens[0][first] != END_TOKEN)
        first++;
    require(first < 150, "this prompt never reaches the end token");
    stk_request request = greedy(4, 200);
    request.ignore_eos = false;
    run(self, request, 3, &out);
    assert_served(&out, first - 3);
    assert_int_equal(out.finishes[0], STK_FINISH_STOP);
    request.min_tokens = first - 4;
    run(self, request, 3, &out);
    assert_int_equal(out.counts[0], first + 1);
    request.min_tokens++;
    run(self, request, 3, &out);
    assert_true(out.counts[0] > first + 1);
}

static void an_urgent_request_goes_first(void **state)
{
    bench *self = *state;
    assert_true(load_with(self, (stk_model_options){.max_num_seqs = 1}, 100, NULL));
    outcome patient;
    outcome urgent;
    fake_paused = true;
    submit(self, greedy(4, 250), 1, &patient);
    stk_request request = greedy(4, 2);
    request.priority = -1;
    submit(self, request, 2, &urgent);
    take_event(self->queue);
    take_event(self->queue);
    fake_paused = false;
    await(self, &urgent);
    assert_false(patient.ended);
    await(self, &patient);
    assert_served(&patient, 250);
}

static void cancelling_and_closing_a_queue_free_everything(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    static outcome outs[101];
    stk_queue *leaving = stk_queue_open(NULL);
    fake_paused = true;
    for (size_t i = 0; i < COUNT_OF(outs); i++)
        submit_to(self, i % 2 ? leaving : self->queue, greedy(40, 200), i, &outs[i]);
    assert_int_equal(outs[100].status, STK_BUSY);
    stk_queue_close(leaving);
    for (size_t i = 2; i < 100; i += 2)
        stk_cancel(self->engine, outs[i].id);
    fake_paused = false;
    for (size_t i = 2; i < 100; i += 2) {
        await(self, &outs[i]);
        assert_int_equal(outs[i].status, STK_CANCELLED);
    }
    await(self, &outs[0]);
    assert_served(&outs[0], 200);
    wait_until_idle(self);
    assert_true(idle_stats(self, 0).generated_tokens < 220);
}

static void a_failed_step_ends_its_requests_and_the_engine_goes_on(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    outcome out;
    fake_fail_next_step = true;
    run(self, greedy(20, 10), 1, &out);
    assert_int_equal(out.status, STK_DEVICE);
    run(self, greedy(20, 10), 1, &out);
    assert_served(&out, 10);
    assert_int_equal(out.cached_count, 0);
}

static void a_full_device_fails_only_what_cannot_fit(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    fake_refuse_cache_over = 140 * self->unit_bytes;
    outcome out;
    run(self, greedy(200, 10), 1, &out);
    assert_int_equal(out.status, STK_NO_MEMORY);
    run(self, greedy(20, 10), 1, &out);
    assert_served(&out, 10);
}

static void the_least_recent_model_is_evicted_and_comes_back(void **state)
{
    bench *self = *state;
    load(self, "a", 350, 0);
    load(self, "b", 350, 0);
    outcome out;
    stk_request request = greedy(30, 10);
    request.model = "a";
    run(self, request, 1, &out);
    load(self, "c", 350, 0);
    assert_int_equal(idle_stats(self, 0).state, STK_MODEL_READY);
    assert_int_equal(idle_stats(self, 1).state, STK_MODEL_EVICTED);
    request.model = "b";
    run(self, request, 1, &out);
    assert_served(&out, 10);
    assert_int_equal(idle_stats(self, 0).state, STK_MODEL_EVICTED);
    assert_int_equal(fake_loads, 4);
    request.model = "d";
    assert_int_equal(submit(self, request, 1, &out), 0);
    assert_int_equal(out.status, STK_NOT_FOUND);
}

static void a_failed_load_leaves_the_old_model_usable(void **state)
{
    bench *self = *state;
    load(self, "a", 600, 0);
    stk_error err;
    assert_false(load_with(self, (stk_model_options){.served_name = "a"}, 2000, &err));
    assert_int_equal(err.status, STK_NO_MEMORY);
    fake_fail_next_load = true;
    assert_false(load_with(self, (stk_model_options){.served_name = "b"}, 600, &err));
    assert_contains(err.message, "shard");
    outcome out;
    run(self, greedy(30, 10), 1, &out);
    assert_served(&out, 10);
    load(self, "a", 500, 64);
    run(self, greedy(30, 100), 1, &out);
    assert_served(&out, 34);
}

static void sleep_and_unload_abort_replies_and_free_the_device(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    for (int round = 0; round < 2; round++) {
        outcome out;
        outcome change = {0};
        fake_paused = true;
        submit(self, greedy(4, 250), 1, &out);
        take_event(self->queue);
        assert_true(round == 0 ? stk_sleep(self->engine, self->queue, &change, NULL)
                               : stk_model_unload(self->engine, "a", self->queue, &change, NULL));
        usleep(50000);
        fake_paused = false;
        await(self, &change);
        await(self, &out);
        assert_true(is_greedy_output(&out));
        assert_int_equal(fake_device_bytes, 0);
        assert_int_equal(submit(self, greedy(4, 4), 1, &out), 0);
        assert_int_equal(out.status, STK_UNAVAILABLE);
        assert_true(stk_wake(self->engine, NULL, NULL, NULL));
        assert_int_equal(fake_device_bytes, round == 0 ? 100 * self->unit_bytes : 0);
    }
}

typedef struct {
    bench *shared;
    uint64_t seed;
    pthread_t thread;
    int wrong_count;
} client;

static void *run_client(void *context)
{
    static const char *const names[] = {"a", "b", "c"};
    client *self = context;
    stk_queue *queue = stk_queue_open(NULL);
    outcome outs[6];
    for (uint64_t round = 0; round < 12; round++) {
        for (uint64_t i = 0; i < COUNT_OF(outs); i++) {
            uint64_t bits = hash_mix(self->seed, round * COUNT_OF(outs) + i);
            stk_request request = greedy(1 + (int)(bits % 150), (int)(bits >> 8 & 63));
            request.model = names[(bits >> 16) % COUNT_OF(names)];
            request.stream = bits >> 24 & 1;
            request.priority = (int)(bits >> 25 & 1);
            submit_to(self->shared, queue, request, bits >> 32 & 3, &outs[i]);
        }
        stk_cancel(self->shared->engine, outs[0].id);
        stk_free(stk_stats_take(self->shared->engine, NULL));
        for (size_t i = 0; i < COUNT_OF(outs); i++) {
            while (!outs[i].ended)
                take_event(queue);
            self->wrong_count += !is_greedy_output(&outs[i]) || (i > 0 && outs[i].status != STK_OK);
        }
    }
    stk_queue_close(queue);
    return NULL;
}

static void three_models_share_a_device_that_holds_two(void **state)
{
    bench *self = *state;
    load(self, "a", 430, 0);
    load(self, "b", 430, 0);
    load(self, "c", 430, 0);
    client clients[4];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = (client){.shared = self, .seed = i};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        pthread_join(clients[i].thread, NULL);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        assert_int_equal(clients[i].wrong_count, 0);
    for (int index = 0; index < 3; index++)
        assert_true(idle_stats(self, index).generated_tokens > 0);
    assert_true(fake_loads > 3);
}

static void closing_the_engine_ends_what_is_unfinished(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    static outcome outs[100];
    for (size_t i = 0; i < COUNT_OF(outs); i++)
        submit(self, greedy(40, 200), i, &outs[i]);
    stk_engine_close(self->engine);
    self->engine = NULL;
    for (size_t i = 0; i < COUNT_OF(outs); i++) {
        await(self, &outs[i]);
        assert_true(outs[i].status == STK_CANCELLED || outs[i].counts[0] == 240);
    }
}

#define ENGINE_TEST(name) cmocka_unit_test_setup_teardown(name, open_bench, close_bench)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENGINE_TEST(a_stream_equals_the_whole_and_a_repeat_hits_the_cache),
        ENGINE_TEST(a_small_pool_refuses_at_once_and_clamps),
        ENGINE_TEST(preempted_requests_with_penalties_equal_each_alone),
        ENGINE_TEST(choices_share_one_prefill_and_its_scores),
        ENGINE_TEST(end_tokens_stop_a_reply_but_not_before_min_tokens),
        ENGINE_TEST(an_urgent_request_goes_first),
        ENGINE_TEST(cancelling_and_closing_a_queue_free_everything),
        ENGINE_TEST(a_failed_step_ends_its_requests_and_the_engine_goes_on),
        ENGINE_TEST(a_full_device_fails_only_what_cannot_fit),
        ENGINE_TEST(the_least_recent_model_is_evicted_and_comes_back),
        ENGINE_TEST(a_failed_load_leaves_the_old_model_usable),
        ENGINE_TEST(sleep_and_unload_abort_replies_and_free_the_device),
        ENGINE_TEST(three_models_share_a_device_that_holds_two),
        ENGINE_TEST(closing_the_engine_ends_what_is_unfinished),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
