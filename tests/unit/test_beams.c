/* Beam search through stoker.h, over the fake model. tests/e2e/test_beams.py compares it with transformers.
 */
#include "tests/unit/engine_rig.h"

static stk_request beams(int prompt_count, int max_tokens)
{
    stk_request request = greedy(prompt_count, max_tokens);
    request.beam_search = true;
    request.choice_count = MOST_CHOICES;
    request.ignore_eos = false;
    return request;
}

/* A beam that read a wrong block has a score that its tokens do not add up to. */
static void assert_scores_are_true(const outcome *out)
{
    require(out->status == STK_OK, "%s", out->message);
    for (int rank = 0; rank < MOST_CHOICES; rank++) {
        uint64_t states[CONTEXT];
        fake_reference(&reference, out->tokens[rank], out->counts[rank], states);
        double sum = 0;
        for (int i = out->prompt_count; i < out->counts[rank]; i++)
            sum += fake_logprob(states[i - 1], out->tokens[rank][i]);
        assert_float_equal(out->beam_scores[rank], sum / (out->counts[rank] - out->prompt_count), 1e-6);
        assert_true(rank == 0 || out->beam_scores[rank] < out->beam_scores[rank - 1]);
        bool ends = out->tokens[rank][out->counts[rank] - 1] == END_TOKEN;
        assert_int_equal(out->finishes[rank], ends ? STK_FINISH_STOP : STK_FINISH_LENGTH);
    }
}

static void beams_share_their_blocks(void **state)
{
    bench *self = *state;
    assert_true(load_with(self, (stk_model_options){.no_prefix_caching = true}, 100, NULL));
    outcome out;
    stk_request request = beams(150, 20);
    request.min_tokens = 20;
    run(self, request, 1, &out);
    assert_scores_are_true(&out);
    assert_int_equal(out.counts[MOST_CHOICES - 1], 170);
    /* A fork computes at most its last block again. */
    assert_true(idle_stats(self, 0).prefill_tokens <= 150 + 20 * (MOST_CHOICES - 1) * 4);
}

static void crowded_searches_equal_each_alone(void **state)
{
    bench *self = *state;
    static outcome alone[6];
    static outcome together[6];
    static outcome plain[6];
    load(self, "a", 100, 0);
    for (int i = 0; i < (int)COUNT_OF(alone); i++)
        run(self, beams(3 + 7 * i, 40), (uint64_t)i, &alone[i]);
    /* Too few slots for one search, and then too few blocks. */
    static const stk_model_options crowded[] = {{.max_num_seqs = 3}, {.kv_cache_tokens = 80}};
    for (size_t setting = 0; setting < COUNT_OF(crowded); setting++) {
        assert_true(load_with(self, crowded[setting], 100, NULL));
        for (int i = 0; i < (int)COUNT_OF(alone); i++) {
            stk_request request = beams(3 + 7 * i, 40);
            request.priority = -(i % 2);
            submit(self, request, (uint64_t)i, &together[i]);
            submit(self, greedy(20, 30), (uint64_t)i, &plain[i]);
        }
        for (size_t i = 0; i < COUNT_OF(alone); i++) {
            await(self, &together[i]);
            await(self, &plain[i]);
            assert_served(&plain[i], 30);
            assert_scores_are_true(&together[i]);
            assert_memory_equal(together[i].tokens, alone[i].tokens, sizeof alone[i].tokens);
        }
        idle_stats(self, 1);
    }
}

static void a_cancelled_search_leaves_nothing(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    outcome out;
    stk_request request = beams(10, 200);
    request.min_tokens = 200;
    submit_between_steps(self, request, 1, &out);
    for (fake_passes = 5; fake_passes > 0;)
        usleep(100);
    stk_cancel(self->engine, out.id);
    fake_paused = false;
    await(self, &out);
    assert_int_equal(out.status, STK_CANCELLED);
    assert_int_equal(out.output_events, 0);
    idle_stats(self, 0);
}

static void what_a_search_cannot_honour_is_refused(void **state)
{
    bench *self = *state;
    load(self, "a", 100, 0);
    outcome out;
    stk_request request = beams(4, 4);
    request.choice_count = 20;
    run(self, request, 1, &out);
    assert_contains(out.message, "n must be at most 19");
    request = beams(4, 4);
    request.frequency_penalty = 1;
    run(self, request, 1, &out);
    assert_contains(out.message, "cannot be combined with penalties");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENGINE_TEST(beams_share_their_blocks),
        ENGINE_TEST(crowded_searches_equal_each_alone),
        ENGINE_TEST(a_cancelled_search_leaves_nothing),
        ENGINE_TEST(what_a_search_cannot_honour_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
