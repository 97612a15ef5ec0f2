/* Synthetic traffic, to watch. The prompts are random tokens after a shared start, which shows as shared
 * blocks. They run below the console's priority, so the chat stays usable. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/random.h"
#include "tui/console/state.h"

enum {
    SHARED_TOKENS = 64,
    MOST_OWN_TOKENS = 48,
    CPU_REPLY_TOKENS = 192,
    GPU_REPLY_TOKENS = 2048
};

/* Gives the most tokens that the request adds to the cache, or -1. */
static int submit_one(console *self, uint64_t seed, int index, stk_error *err)
{
    const stk_model_info *model = self->models.current;
    bool is_cpu = strcmp(self->watch.stats->backend, "cpu") == 0;
    uint64_t own_seed = hash_mix(~seed, (uint64_t)index);
    int own_count = 1 + (int)(hash_mix(own_seed, 0) % MOST_OWN_TOKENS);
    int32_t tokens[SHARED_TOKENS + MOST_OWN_TOKENS];
    for (int i = 0; i < SHARED_TOKENS + own_count; i++)
        tokens[i] = (int32_t)(hash_mix(i < SHARED_TOKENS ? seed : own_seed, (uint64_t)i) %
                              (uint64_t)MAX(model->vocabulary_size / 2, 1));
    int longest = is_cpu ? CPU_REPLY_TOKENS : GPU_REPLY_TOKENS;

    stk_request request = STK_REQUEST_INIT;
    request.model = model->name;
    request.source = "load-test";
    request.priority = 1;
    request.tokens = tokens;
    request.token_count = MIN(SHARED_TOKENS + own_count, MAX(model->max_request_tokens / 2, 1));
    request.max_tokens = longest / 4 + (int)(hash_mix(own_seed, 1) % (uint64_t)(longest * 3 / 4));
    request.ignore_eos = true;
    load_test_state *test = &self->load_test;
    test->requests[index] = stk_submit(self->engine, &request, self->queue, test, err);
    return test->requests[index] ? own_count + request.max_tokens : -1;
}

void load_test_start(console *self, int count)
{
    load_test_state *test = &self->load_test;
    if (test->unfinished > 0) {
        say(self, BLOCK_ERROR, "a load test is running; /load-test stop ends it");
        return;
    }
    free(test->requests);
    *test = (load_test_state){.requests = calloc((size_t)count, sizeof *test->requests),
                              .preemptions_before = self->watch.totals.preemptions,
                              .start_time = clock_seconds()};
    stk_error err = {STK_NO_MEMORY, "out of memory"};
    uint64_t seed = random_bits();
    int64_t needed = 0;
    for (int tokens; test->requests && test->count < count; test->count++, needed += tokens)
        if ((tokens = submit_one(self, seed, test->count, &err)) < 0)
            break;
    test->unfinished = test->count;
    if (test->count < count) {
        say(self, BLOCK_ERROR, "the load test stops at %d requests: %s", test->count, err.message);
        return;
    }
    int64_t cache_tokens = self->models.current->kv_cache_tokens;
    char advice[128] = "so expect preemption";
    if (needed * 2 / 3 < cache_tokens)
        snprintf(advice, sizeof advice, "so to see preemption, /set kv-cache-tokens %lld first",
                 (long long)ROUND_UP(needed / 3, 256));
    say(self, BLOCK_NOTE, "load test: %d requests for %s tokens; the cache holds %s, %s", count,
        format_count(needed).text, format_count(cache_tokens).text, advice);
}

void load_test_stop(console *self)
{
    for (int i = 0; i < self->load_test.count; i++)
        stk_cancel(self->engine, self->load_test.requests[i]);
}

void load_test_handle(console *self, const stk_event *event)
{
    load_test_state *test = &self->load_test;
    if (event->kind != STK_EVENT_END)
        return;
    test->completed += event->status == STK_OK;
    test->output_tokens += event->output_token_count;
    if (event->status != STK_OK && event->status != STK_CANCELLED)
        snprintf(test->failure, sizeof test->failure, "%s", event->message);
    if (--test->unfinished > 0)
        return;
    monitor_update(&self->watch, self->engine);
    double seconds = clock_seconds() - test->start_time;
    uint64_t preemptions = self->watch.totals.preemptions;
    say(self, BLOCK_NOTE, "load test over: %d of %d finished, %s tokens in %s, %s tok/s, %s", test->completed,
        test->count, format_count(test->output_tokens).text, format_duration(seconds).text,
        format_amount((double)test->output_tokens / seconds).text,
        format_counted((int64_t)(preemptions - MIN(test->preemptions_before, preemptions)), "preemption")
            .text);
    if (*test->failure)
        say(self, BLOCK_ERROR, "%s", test->failure);
}
