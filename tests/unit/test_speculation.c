/* Speculation through stoker.h, over the fake model, whose logprobs show any stale row in its cache. */
#include "tests/unit/engine_rig.h"

enum {
    REQUESTS = 12
};

static const char ngram[] = "{\"method\": \"ngram\", \"num_speculative_tokens\": 3}";

static void load_speculating(bench *self, const char *config, int cache_tokens)
{
    stk_error err;
    stk_model_options options = {
        .served_name = "a", .speculative_config = config, .kv_cache_tokens = cache_tokens};
    require(load_with(self, options, 100, &err), "%s", err.message);
}

/* The draft model is the folder's, without the bench's settings. */
static void load_with_draft_model(bench *self, int cache_tokens)
{
    char config[128];
    snprintf(config, sizeof config, "{\"model\": \"%s\", \"num_speculative_tokens\": 4}", self->folder);
    load_speculating(self, config, cache_tokens);
}

static stk_request varied(int index)
{
    stk_request request = greedy(5 + 9 * index, 60 + index);
    request.temperature = (float)(index % 2);
    request.frequency_penalty = index % 3 == 0 ? 0.5f : 0;
    request.has_seed = true;
    request.seed = (uint64_t)index;
    request.logprobs = 0;
    request.stream = index % 4 == 0;
    request.ignore_eos = index % 5 != 0;
    request.min_tokens = 30;
    return request;
}

/* Runs the requests three at a time, so that none waits unless it is preempted. */
static void run_varied(bench *self, outcome outs[REQUESTS])
{
    for (int first = 0; first < REQUESTS; first += 3) {
        for (int i = first; i < first + 3; i++)
            submit_between_steps(self, varied(i), (uint64_t)i % 2, &outs[i]);
        fake_paused = false;
        for (int i = first; i < first + 3; i++)
            await(self, &outs[i]);
    }
}

static stk_model_stats assert_same_as_plain(bench *self)
{
    static outcome drafted[REQUESTS];
    static outcome plain[REQUESTS];
    run_varied(self, drafted);
    stk_model_stats stats = idle_stats(self, 0);
    load_speculating(self, NULL, 0);
    run_varied(self, plain);
    uint64_t accepted_count = 0;
    for (int i = 0; i < REQUESTS; i++) {
        require(drafted[i].status == STK_OK, "%s", drafted[i].message);
        assert_memory_equal(drafted[i].tokens, plain[i].tokens, sizeof plain[i].tokens);
        assert_memory_equal(drafted[i].logprobs, plain[i].logprobs, sizeof plain[i].logprobs);
        assert_int_equal(drafted[i].finishes[0], plain[i].finishes[0]);
        accepted_count += (uint64_t)drafted[i].accepted_count;
    }
    assert_int_equal(accepted_count, stats.accepted_tokens);
    assert_true(stats.preemptions > 0 && stats.prefix_hit_tokens > 0);
    return stats;
}

static void lookup_changes_no_output(void **state)
{
    bench *self = *state;
    snprintf(self->settings, sizeof self->settings, ", \"habit\": 8");
    load_speculating(self, ngram, 200);
    stk_model_stats stats = assert_same_as_plain(self);
    assert_true(stats.accepted_tokens > 100 && stats.drafted_tokens > stats.accepted_tokens + 20);
}

static void a_draft_equal_to_the_model_is_always_accepted(void **state)
{
    bench *self = *state;
    load_with_draft_model(self, 200);
    stk_model_stats stats = assert_same_as_plain(self);
    assert_true(stats.drafted_tokens > 300);
    assert_int_equal(stats.accepted_tokens, stats.drafted_tokens);
}

static void a_wrong_draft_model_changes_no_output_and_is_rested(void **state)
{
    bench *self = *state;
    snprintf(self->settings, sizeof self->settings, ", \"habit\": 3");
    load_with_draft_model(self, 200);
    stk_model_stats stats = assert_same_as_plain(self);
    assert_true(stats.accepted_tokens > 0 && stats.drafted_tokens > stats.accepted_tokens);
    snprintf(self->settings, sizeof self->settings, ", \"windows\": [0]");
    load_with_draft_model(self, 0);
    outcome out;
    run(self, greedy(4, 250), 1, &out);
    run(self, greedy(4, 250), 2, &out);
    assert_in_range(out.drafted_count, 1, 25);
}

static void steps_without_drafts_overlap(void **state)
{
    bench *self = *state;
    load_speculating(self, ngram, 0);
    outcome out;
    int overlapped_before = fake_overlapped_steps;
    run(self, greedy(20, 200), 1, &out);
    assert_served(&out, 200);
    assert_true(out.drafted_count < 10);
    assert_true(fake_overlapped_steps > overlapped_before + 100);
}

static void a_draft_model_is_evicted_with_its_model(void **state)
{
    bench *self = *state;
    load_with_draft_model(self, 0);
    outcome out;
    run(self, greedy(30, 40), 1, &out);
    assert_true(stk_sleep(self->engine, NULL, NULL, NULL));
    assert_true(stk_wake(self->engine, NULL, NULL, NULL));
    assert_int_equal(fake_loads, 4);
    run(self, greedy(30, 40), 1, &out);
    assert_served(&out, 40);
    assert_true(out.accepted_count > 20 && out.accepted_count == out.drafted_count);
}

static void a_config_that_cannot_be_honoured_is_refused(void **state)
{
    static const char *const cases[][2] = {
        {"{\"method\": \"medusa\", \"model\": \"x\"}", "the method medusa is not supported"},
        {"{\"method\": \"none\", \"model\": \"x\"}", "takes no model"},
        {"{\"method\": \"eagle3\"}", "the method eagle3 needs a model"},
        {"{\"method\": \"deepseek_mtp\", \"model\": \"x\"}", "takes no model"},
        {"{\"method\": \"ngram\", \"adaptive\": 0}", "true or false"},
        {"{\"method\": \"draft_model\"}", "needs a model"},
        {"{\"method\": \"ngram\", \"num_speculative_tokens\": 0}", "from 1 to 32"},
        {"{\"method\": \"ngram\", \"prompt_lookup_min\": 4, \"prompt_lookup_max\": 3}", "must not be more"},
        {"{\"method\": \"ngram\", \"tree\": 1}", "the key tree"},
        {"[]", "JSON object"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        stk_error err;
        assert_false(load_with(*state, (stk_model_options){.speculative_config = cases[i][0]}, 100, &err));
        assert_contains(err.message, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENGINE_TEST(lookup_changes_no_output),
        ENGINE_TEST(a_draft_equal_to_the_model_is_always_accepted),
        ENGINE_TEST(a_wrong_draft_model_changes_no_output_and_is_rested),
        ENGINE_TEST(steps_without_drafts_overlap),
        ENGINE_TEST(a_draft_model_is_evicted_with_its_model),
        ENGINE_TEST(a_config_that_cannot_be_honoured_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
