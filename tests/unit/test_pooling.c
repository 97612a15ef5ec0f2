/* The tasks that do not generate, through stoker.h, over the fake model. */
#include "tests/unit/engine_rig.h"

static const double tolerance = 1e-5;

static void load_pooler(bench *self, pooling_kind kind, const char *windows, int cache_tokens)
{
    snprintf(self->settings, sizeof self->settings, ", \"pooling\": %d, \"windows\": %s", (int)kind, windows);
    load(self, "a", 100, cache_tokens);
}

static stk_request pooled(int prompt_count)
{
    stk_request request = greedy(prompt_count, -1);
    request.task = STK_TASK_POOL;
    request.raw_values = true;
    return request;
}

static void assert_pooled(const outcome *out, const model_info *info, pooling_kind kind, int count)
{
    require(out->status == STK_OK, "%s", out->message);
    uint64_t states[CONTEXT];
    fake_reference(info, out->tokens[0], count, states);
    int row_count = kind == POOLING_ALL ? count : 1;
    assert_int_equal(out->value_count, row_count * FAKE_WIDTH);
    for (int row = 0; row < row_count; row++) {
        float expected[FAKE_WIDTH];
        fake_pool(states + (kind == POOLING_LAST ? count - 1 : row), kind == POOLING_MEAN ? count : 1,
                  expected);
        for (int i = 0; i < FAKE_WIDTH; i++)
            assert_float_equal(out->values[row * FAKE_WIDTH + i], expected[i], tolerance);
    }
}

static void each_pooling_of_a_decoder_survives_chunks_and_preemption(void **state)
{
    bench *self = *state;
    static outcome outs[24];
    for (pooling_kind kind = POOLING_LAST; kind <= POOLING_ALL; kind++) {
        load_pooler(self, kind, "[0, 24]", 208);
        /* Each arrival is more urgent than what runs, and they do not fit together. */
        for (int i = 0; i < (int)COUNT_OF(outs); i++) {
            stk_request request = pooled(i % 4 == 3 ? i : 200 - 3 * i);
            request.priority = -i;
            submit_between_steps(self, request, (uint64_t)i % 3, &outs[i]);
        }
        fake_paused = false;
        for (size_t i = 0; i < COUNT_OF(outs); i++) {
            await(self, &outs[i]);
            assert_pooled(&outs[i], &reference, kind, outs[i].prompt_count);
        }
        assert_true(idle_stats(self, 0).preemptions > 0);
        run(self, pooled(50), 9, &outs[0]);
        run(self, pooled(50), 9, &outs[0]);
        assert_pooled(&outs[0], &reference, kind, 50);
        assert_int_equal(outs[0].cached_count, kind == POOLING_LAST ? 48 : 0);
    }
}

static void an_encoder_batches_whole_prompts(void **state)
{
    bench *self = *state;
    static outcome outs[40];
    load_pooler(self, POOLING_MEAN, "[]", 0);
    fake_paused = true;
    for (size_t i = 0; i < COUNT_OF(outs); i++)
        submit(self, pooled(i == 20 ? CONTEXT : 10 + (int)i), i, &outs[i]);
    for (size_t i = 0; i < COUNT_OF(outs); i++)
        assert_int_equal(take_event(self->queue), STK_EVENT_ACCEPTED);
    fake_paused = false;
    for (size_t i = 0; i < COUNT_OF(outs); i++) {
        await(self, &outs[i]);
        assert_pooled(&outs[i], &(model_info){0}, POOLING_MEAN, outs[i].prompt_count);
    }
    stk_model_stats stats = idle_stats(self, 0);
    assert_true(stats.steps < COUNT_OF(outs) / 3);
    assert_int_equal(stats.cache_bytes + stats.preemptions, 0);
}

static void an_embedding_is_cut_and_then_normalised(void **state)
{
    bench *self = *state;
    load_pooler(self, POOLING_LAST, "[0, 24]", 0);
    outcome raw;
    outcome cut;
    stk_request request = pooled(9);
    run(self, request, 1, &raw);
    request.task = STK_TASK_EMBED;
    request.raw_values = false;
    request.dimensions = 2;
    run(self, request, 1, &cut);
    assert_int_equal(cut.value_count, 2);
    for (int i = 0; i < 2; i++)
        assert_float_equal(cut.values[i], raw.values[i] / hypotf(raw.values[0], raw.values[1]), tolerance);
    request.dimensions = FAKE_WIDTH + 1;
    run(self, request, 1, &cut);
    assert_contains(cut.message, "dimensions must be from 1 to 3");
}

static void a_long_input_is_refused_or_keeps_its_first_tokens(void **state)
{
    bench *self = *state;
    load_pooler(self, POOLING_MEAN, "[0, 24]", 64);
    outcome out;
    stk_request request = pooled(65);
    run(self, request, 1, &out);
    assert_contains(out.message, "has 65 tokens. Please reduce");
    request.truncate_prompt_tokens = -1;
    run(self, request, 1, &out);
    assert_pooled(&out, &reference, POOLING_MEAN, 64);
    request.truncate_prompt_tokens = 7;
    run(self, request, 1, &out);
    assert_pooled(&out, &reference, POOLING_MEAN, 7);
    run(self, pooled(0), 1, &out);
    assert_contains(out.message, "empty");
}

static void a_task_that_the_model_cannot_do_is_refused(void **state)
{
    bench *self = *state;
    outcome out;
    load(self, "a", 100, 0);
    run(self, pooled(4), 1, &out);
    assert_int_equal(out.status, STK_UNSUPPORTED);
    assert_contains(out.message, "a cannot pool: it generates text");
    load_pooler(self, POOLING_LAST, "[0]", 0);
    run(self, greedy(4, 4), 1, &out);
    assert_contains(out.message, "a cannot generate text: it is an embedding model");
    stk_request request = pooled(4);
    request.task = STK_TASK_CLASSIFY;
    run(self, request, 1, &out);
    assert_contains(out.message, "a cannot classify");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENGINE_TEST(each_pooling_of_a_decoder_survives_chunks_and_preemption),
        ENGINE_TEST(an_encoder_batches_whole_prompts),
        ENGINE_TEST(an_embedding_is_cut_and_then_normalised),
        ENGINE_TEST(a_long_input_is_refused_or_keeps_its_first_tokens),
        ENGINE_TEST(a_task_that_the_model_cannot_do_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
