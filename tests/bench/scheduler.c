/* What a step costs the host: the whole engine over a model that takes no time, so that all of the time is
 * scheduling, cache accounting, sampling rows and events. Run `make build/bench/scheduler`, then that. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/sort.h"
#include "engine/model/model.h"
#include "engine/stoker.h"

enum {
    VOCABULARY = 32000,
    MOST_ROWS = 1024,
    PROMPT_TOKENS = 128,
    OUTPUT_TOKENS = 1024,
    RUNS = 5
};

struct model {
    model_info info;
    sample_result results[MOST_ROWS];
};

/* The step thread's, and read by the main thread once the last request has ended. */
static double full_step_seconds;
static int full_step_count;
static int full_size;

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

model *model_create(const backend *target, const json_t *config, const model_options *options, stk_error *err)
{
    (void)target;
    (void)config;
    model *self = calloc(1, sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->info = (model_info){.family = "none",
                              .vocabulary_size = VOCABULARY,
                              .max_length = PROMPT_TOKENS + OUTPUT_TOKENS,
                              .max_output_rows = options->max_sequences,
                              .group_count = 1,
                              .groups = {{.block_bytes = 1024}}};
    return self;
}

const model_info *model_describe(const model *self)
{
    return &self->info;
}

void model_survey(model *self, const char *folder)
{
    (void)self, (void)folder;
}

void model_free(model *self)
{
    free(self);
}

bool model_load(model *self, const char *folder, model_progress *progress, void *context, stk_error *err)
{
    (void)self, (void)folder, (void)progress, (void)context, (void)err;
    return true;
}

bool model_resize_cache(model *self, int group, int block_count, stk_error *err)
{
    (void)self, (void)group, (void)block_count, (void)err;
    return true;
}

void *model_cache_block(const model *self, int group, int32_t block)
{
    (void)self, (void)group, (void)block;
    return NULL;
}

size_t model_workspace_bytes(const model *self)
{
    return self->info.workspace_bytes;
}

const uint32_t *model_expert_loads(const model *self)
{
    (void)self;
    return NULL;
}

model_adapter *model_adapter_load(model *self, const char *folder, stk_error *err)
{
    (void)self;
    error_set(err, STK_UNSUPPORTED, "this model takes no adapters, such as %s", folder);
    return NULL;
}

const adapter_info *model_adapter_describe(const model_adapter *adapter)
{
    return (const adapter_info *)adapter;
}

void model_adapter_free(model_adapter *adapter)
{
    (void)adapter;
}

bool model_resize_features(model *self, int row_count, stk_error *err)
{
    (void)self, (void)row_count, (void)err;
    return true;
}

bool model_encode(model *self, const encoder_item *items, int item_count, stk_error *err)
{
    (void)self, (void)items, (void)item_count, (void)err;
    return true;
}

const float *model_pooled_rows(const model *self)
{
    (void)self;
    return NULL;
}

/* Adds up the thread's time from each launch of a full batch to the next one. */
bool model_forward(model *self, const step_sequence *sequences, int sequence_count, stk_error *err)
{
    (void)self, (void)sequences, (void)err;
    static double last_full_time;
    double now = sequence_count == full_size ? thread_seconds() : 0;
    if (now > 0 && last_full_time > 0) {
        full_step_seconds += now - last_full_time;
        full_step_count++;
    }
    last_full_time = now;
    return true;
}

bool model_sample(model *self, const step_sampling *sampling, stk_error *err)
{
    (void)self, (void)sampling, (void)err;
    return true;
}

bool model_step_finished(model *self)
{
    (void)self;
    return false;
}

bool model_collect(model *self, const sample_result **results, stk_error *err)
{
    (void)err;
    *results = self->results;
    return true;
}

static bool run_once(stk_engine *engine, stk_queue *queue, bool stream, double *seconds, stk_error *err)
{
    static uint64_t draws;
    int32_t prompt[PROMPT_TOKENS];
    stk_request request = STK_REQUEST_INIT;
    request.tokens = prompt;
    request.token_count = PROMPT_TOKENS;
    request.ignore_eos = true;
    request.stream = stream;
    full_step_seconds = 0;
    full_step_count = 0;
    for (int i = 0; i < 2 * full_size; i++) {
        for (int position = 0; position < PROMPT_TOKENS; position++)
            prompt[position] = (int32_t)(hash_mix(0, draws++) % VOCABULARY);
        if (!stk_submit(engine, &request, queue, NULL, err))
            return false;
    }
    for (int ended = 0; ended < 2 * full_size;) {
        const stk_event *event = stk_queue_next(queue, -1);
        if (event->status != STK_OK)
            return FAIL(err, event->status, "%s", event->message);
        ended += event->kind == STK_EVENT_END;
    }
    *seconds = full_step_seconds / full_step_count;
    return true;
}

static bool measure(stk_engine *engine, stk_queue *queue, int size, bool stream, stk_error *err)
{
    stk_model_options options = STK_MODEL_OPTIONS_INIT;
    options.source = "smollm2-135m";
    options.load_format = "dummy";
    options.max_num_seqs = size;
    options.max_num_batched_tokens = 8192;
    if (!stk_model_load(engine, &options, NULL, NULL, err))
        return false;
    full_size = size;
    double seconds[RUNS];
    for (int run = 0; run < RUNS; run++) {
        if (!run_once(engine, queue, stream, &seconds[run], err))
            return false;
    }
    qsort(seconds, RUNS, sizeof *seconds, doubles_ascending);
    printf("%4d requests, %-9s %6.1f us a step (%.1f to %.1f)\n", size,
           stream ? "streamed:" : "whole:", seconds[RUNS / 2] * 1e6, seconds[0] * 1e6,
           seconds[RUNS - 1] * 1e6);
    return true;
}

int main(void)
{
    stk_error err;
    stk_engine_options options = STK_ENGINE_OPTIONS_INIT;
    options.device = "cpu";
    stk_engine *engine = stk_engine_open(&options, &err);
    stk_queue *queue = engine ? stk_queue_open(&err) : NULL;
    bool ok = queue != NULL;
    static const int sizes[] = {256, MOST_ROWS};
    for (size_t i = 0; ok && i < COUNT_OF(sizes); i++)
        ok = measure(engine, queue, sizes[i], false, &err) && measure(engine, queue, sizes[i], true, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    stk_engine_close(engine);
    stk_queue_close(queue);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
