/* The whole engine through stoker.h, with all its threads, over the fake model. */
#include "tests/unit/engine_rig.h"

#include <pthread.h>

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

static bool load_adapter(bench *self, const char *name, int units, stk_error *err)
{
    char bytes[32];
    snprintf(bytes, sizeof bytes, "%lld", units * self->unit_bytes);
    return stk_adapter_load(self->engine, "a", name, bytes, NULL, NULL, err) != 0;
}

static void adapters_count_in_the_budget(void **state)
{
    bench *self = *state;
    stk_error err;
    outcome out;
    char modules[64];
    snprintf(modules, sizeof modules, "first=%lld", 300 * self->unit_bytes);
    stk_model_options options = {.served_name = "a", .lora_modules = modules};
    assert_false(load_with(self, options, 700, &err));
    assert_int_equal(err.status, STK_NO_MEMORY);
    load(self, "b", 400, 0);
    require(load_with(self, options, 300, &err), "%s", err.message);
    assert_int_equal(idle_stats(self, 0).state, STK_MODEL_EVICTED);
    run(self, greedy(200, 10), 1, &out);
    assert_served(&out, 10);

    assert_false(load_adapter(self, "large", 390, &err));
    assert_contains(err.message, "no room");
    require(load_adapter(self, "second", 260, &err), "%s", err.message);
    run(self, greedy(200, 10), 2, &out);
    assert_served(&out, 10);
    stk_model_stats stats = idle_stats(self, 1);
    assert_int_equal(stats.weight_bytes, 860 * self->unit_bytes);
    assert_true(stats.cache_bytes <= (size_t)(141 * self->unit_bytes));
    assert_true(stk_adapter_unload(self->engine, "first", NULL, NULL, NULL));
    assert_true(load_adapter(self, "third", 300, &err));
}

static void a_request_whose_room_adapters_took_is_refused(void **state)
{
    bench *self = *state;
    stk_error err;
    outcome out;
    snprintf(self->settings, sizeof self->settings, ", \"context\": 4096, \"windows\": [0]");
    load(self, "a", 100, 0);
    require(load_adapter(self, "large", 640, &err), "%s", err.message);
    static const int32_t tokens[1200];
    stk_request request = greedy(COUNT_OF(tokens), 1);
    request.tokens = tokens;
    out = (outcome){.id = stk_submit(self->engine, &request, self->queue, &out, &err)};
    await(self, &out);
    assert_int_equal(out.status, STK_NO_MEMORY);
    assert_contains(out.message, "adapters have taken its room");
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

#define END_OF(type, field) (offsetof(type, field) + sizeof((type){0}.field))

/* A field that took the place of padding would be read from programs that never set it. */
static void the_structs_that_callers_fill_end_without_padding(void **state)
{
    (void)state;
    assert_int_equal(sizeof(stk_engine_options), END_OF(stk_engine_options, prefill_replicas));
    assert_int_equal(sizeof(stk_model_options), END_OF(stk_model_options, lora_modules));
    assert_int_equal(sizeof(stk_request), END_OF(stk_request, length_penalty));
}

static void an_older_struct_is_served_and_one_of_no_known_size_is_refused(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    outcome out;
    stk_request request = greedy(10, 5);
    request.size = offsetof(stk_request, beam_search);
    request.beam_search = true;
    request.choice_count = 1;
    request.stream = true;
    run(self, request, 1, &out);
    assert_served(&out, 5);
    assert_int_equal(out.output_events, 5);

    stk_error err;
    assert_null(stk_engine_open(&(stk_engine_options){.device = "cpu"}, &err));
    assert_contains(err.message, "STK_ENGINE_OPTIONS_INIT");
    assert_false(
        stk_model_load(self->engine, &(stk_model_options){.source = self->folder}, NULL, NULL, &err));
    assert_contains(err.message, "STK_MODEL_OPTIONS_INIT");
    request.size = 0;
    assert_null(stk_tokenize(self->engine, &request, &err));
    assert_contains(err.message, "STK_REQUEST_INIT");
    request.size = sizeof request + sizeof(void *);
    assert_false(stk_submit(self->engine, &request, self->queue, NULL, &err));
    assert_contains(err.message, "newer libstoker");
    assert_false(stk_rank_follows(NULL));
}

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
        ENGINE_TEST(adapters_count_in_the_budget),
        ENGINE_TEST(a_request_whose_room_adapters_took_is_refused),
        ENGINE_TEST(a_failed_load_leaves_the_old_model_usable),
        ENGINE_TEST(sleep_and_unload_abort_replies_and_free_the_device),
        ENGINE_TEST(three_models_share_a_device_that_holds_two),
        ENGINE_TEST(closing_the_engine_ends_what_is_unfinished),
        cmocka_unit_test(the_structs_that_callers_fill_end_without_padding),
        ENGINE_TEST(an_older_struct_is_served_and_one_of_no_known_size_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
