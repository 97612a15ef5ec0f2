/* engine/model/model.h without tensors, for a test program to include in place of the real one.
 *
 * Each cache group is one layer, whose row for a position is a hash of what the layer before saw there. So a
 * token depends on every row that its tables lead to, and a wrong, stale or unwritten row changes it. Steps
 * run as late as the interface allows: when they are collected.
 *
 * The config's keys are "windows" (one for each group), "context", "weight_bytes" and "block_bytes".
 * With "pooling", a pooling_kind, it embeds, and with no windows it is then an encoder. With "encoded_tokens"
 * it takes images, a token of which sees all of its tile under "both_ways". With "habit", all but one in
 * so many of its tokens follow from the one before alone, so that they can be guessed. */
#ifndef STOKER_TESTS_UNIT_FAKE_MODEL_H
#define STOKER_TESTS_UNIT_FAKE_MODEL_H

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/array.h"
#include "base/hash.h"
#include "engine/cache/tile_list.h"

/* Any thread may be running the model, so a broken rule ends the program. */
#define fake_require(condition)                                                                              \
    ((condition) ? (void)0 : (fprintf(stderr, "the fake model needs %s\n", #condition), abort()))

enum {
    FAKE_MOST_STAGES = 4,
    FAKE_VOCABULARY = 97,
    FAKE_MAX_LENGTH = 512,
    FAKE_MAX_SEQUENCES = 64,
    FAKE_MAX_TOKENS = 512,
    FAKE_SPARE_ROWS = 3,
    FAKE_WIDTH = 3,
    FAKE_HABITUAL_TOKENS = 11,
    FAKE_MAX_FEATURES = 1024
};

typedef struct {
    int count;
    step_sequence sequences[FAKE_MAX_SEQUENCES];
    int32_t tokens[FAKE_MAX_TOKENS];
    int feature_rows[FAKE_MAX_TOKENS]; /* or NO_INDEX */
    int last_visible[FAKE_MAX_TOKENS];
    int encoded_count;
    int encoded_rows[FAKE_MAX_FEATURES];
    uint64_t encoded[FAKE_MAX_FEATURES];
    int32_t blocks[FAKE_MAX_SEQUENCES][MAX_CACHE_GROUPS][FAKE_MAX_LENGTH];
    int row_count;
    sample_row rows[FAKE_MAX_SEQUENCES + FAKE_SPARE_ROWS];
    int counts[FAKE_MAX_SEQUENCES + FAKE_SPARE_ROWS][FAKE_VOCABULARY];
    bool forbidden[FAKE_MAX_SEQUENCES + FAKE_SPARE_ROWS][FAKE_VOCABULARY];
} fake_step;

struct model {
    model_info info;
    model_options options;
    uint64_t *rows[MAX_CACHE_GROUPS];
    int block_counts[MAX_CACHE_GROUPS];
    uint64_t features[FAKE_MAX_FEATURES];
    int feature_count;
    int32_t last_tokens[FAKE_MAX_SEQUENCES];
    fake_step steps[FAKE_MOST_STAGES];
    int stage_count; /* if it is a pipeline, whose first stage cannot know what the last has sampled */
    uint64_t launched;
    uint64_t polls; /* a step that is asked about often enough has finished */
    uint64_t collected;
    sample_result results[FAKE_MAX_SEQUENCES + FAKE_SPARE_ROWS];
    float pooled[FAKE_MAX_SEQUENCES + FAKE_SPARE_ROWS][FAKE_WIDTH];
    uint64_t habit;
    bool loaded;
};

static atomic_llong fake_device_bytes;
static atomic_llong fake_peak_device_bytes;
static atomic_llong fake_refuse_cache_over = INT64_MAX; /* bytes on the device */
static atomic_int fake_loads;
static atomic_int fake_growths;
static atomic_int fake_overlapped_steps;
static atomic_bool fake_fail_next_step;
static atomic_bool fake_fail_next_load;
static atomic_bool fake_paused; /* model_collect waits */
static atomic_int fake_passes;  /* so many calls of it do not */

static void fake_account(long long bytes)
{
    long long now = atomic_fetch_add(&fake_device_bytes, bytes) + bytes;
    if (now > fake_peak_device_bytes)
        fake_peak_device_bytes = now;
}

static int fake_first_visible(const model_info *info, int group, int position)
{
    return info->groups[group].window > 0 ? MAX(0, position - info->groups[group].window + 1) : 0;
}

/* With a penalty on, the choice depends on how often each token has been generated. */
static int32_t fake_choose(uint64_t state, const sample_row *row, const int *counts, const bool *forbidden)
{
    if (row->temperature > 0)
        state = hash_mix(state, row->seed);
    for (int token = 0; row->frequency_penalty != 0 && token < FAKE_VOCABULARY; token++)
        state = hash_mix(state, (uint64_t)counts[token]);
    int32_t token = (int32_t)(state % FAKE_VOCABULARY);
    while (forbidden[token])
        token = (token + 1) % FAKE_VOCABULARY;
    return token;
}

static float fake_logprob(uint64_t state, int32_t token)
{
    return -hash_uniform(state, (uint64_t)token);
}

static uint64_t fake_feature(const image_tile *tile, int row)
{
    return hash_mix(tile->picture.pixels[0], (uint64_t)row);
}

/* The model's state at each position of a sequence, worked out with no cache at all. */
static inline void fake_reference_with(const model_info *info, const int32_t *tokens, int count,
                                       const tile_list *images, uint64_t *states)
{
    uint64_t rows[FAKE_MAX_LENGTH];
    int last_visible[FAKE_MAX_LENGTH];
    for (int position = 0; position < count; position++) {
        uint64_t input = (uint64_t)tokens[position];
        last_visible[position] = position;
        for (int i = 0; i < images->count; i++) {
            const image_span *span = &images->spans[i];
            if (position < span->start || position >= image_span_end(span))
                continue;
            input = fake_feature(&images->tiles[i], position - span->start);
            if (info->vision.attends_both_ways)
                last_visible[position] = MIN(image_span_end(span), count) - 1;
        }
        states[position] = hash_mix(input, (uint64_t)position);
    }
    for (int group = 0; group < info->group_count; group++) {
        memcpy(rows, states, (size_t)count * sizeof *rows);
        for (int position = 0; position < count; position++) {
            for (int seen = fake_first_visible(info, group, position); seen <= last_visible[position]; seen++)
                states[position] = hash_mix(states[position], rows[seen]);
        }
    }
}

static inline void fake_reference(const model_info *info, const int32_t *tokens, int count, uint64_t *states)
{
    fake_reference_with(info, tokens, count, &(tile_list){0}, states);
}

/* The mean of the rows that these states stand for. */
static void fake_pool(const uint64_t *states, int count, float row[FAKE_WIDTH])
{
    for (int column = 0; column < FAKE_WIDTH; column++) {
        row[column] = 0;
        for (int i = 0; i < count; i++)
            row[column] += hash_uniform(states[i], (uint64_t)column) / (float)count;
    }
}

model *model_create(const backend *target, const json_t *config, const model_options *options, stk_error *err)
{
    (void)target;
    (void)err;
    model *self = calloc(1, sizeof *self);
    fake_require(self && options->max_sequences <= FAKE_MAX_SEQUENCES);
    fake_require(options->max_batch_tokens <= FAKE_MAX_TOKENS);
    const json_t *windows = json_object_get(config, "windows");
    self->options = *options;
    self->habit = (uint64_t)json_integer_value(json_object_get(config, "habit"));
    self->info =
        (model_info){.family = "fake",
                     .vocabulary_size = FAKE_VOCABULARY,
                     .max_length = (int)json_integer_value(json_object_get(config, "context")),
                     .max_output_rows = options->max_sequences + FAKE_SPARE_ROWS,
                     .weight_bytes = (size_t)json_integer_value(json_object_get(config, "weight_bytes")),
                     .group_count = (int)json_array_size(windows)};
    for (int group = 0; group < self->info.group_count; group++) {
        self->info.groups[group].window = (int)json_integer_value(json_array_get(windows, (size_t)group));
        self->info.groups[group].block_bytes =
            (size_t)json_integer_value(json_object_get(config, "block_bytes"));
    }
    int encoded_tokens = (int)json_integer_value(json_object_get(config, "encoded_tokens"));
    if (encoded_tokens > 0)
        self->info.vision =
            (vision_info){.feature_row_bytes = sizeof *self->features,
                          .max_encoded_tokens = encoded_tokens,
                          .attends_both_ways = json_is_true(json_object_get(config, "both_ways"))};
    const json_t *pooling = json_object_get(config, "pooling");
    if (pooling) {
        self->info.task = MODEL_EMBEDS;
        self->info.pooling = (pooling_info){.kind = (pooling_kind)json_integer_value(pooling),
                                            .activation = POOLED_NORMALIZE,
                                            .width = FAKE_WIDTH,
                                            .whole_prompts = self->info.group_count == 0};
    }
    if (self->info.pooling.whole_prompts)
        self->options.max_batch_tokens = MAX(options->max_batch_tokens, self->info.max_length);
    return self;
}

void model_survey(model *self, const char *folder)
{
    (void)self;
    (void)folder;
}

const model_info *model_describe(const model *self)
{
    return &self->info;
}

void model_free(model *self)
{
    if (!self)
        return;
    fake_require(self->launched == self->collected);
    for (int group = 0; group < self->info.group_count; group++) {
        fake_account(-(long long)self->block_counts[group] * (long long)self->info.groups[group].block_bytes);
        free(self->rows[group]);
    }
    fake_account(self->loaded ? -(long long)self->info.weight_bytes : 0);
    free(self);
}

bool model_load(model *self, const char *folder, model_progress *progress, void *context, stk_error *err)
{
    (void)folder;
    if (atomic_exchange(&fake_fail_next_load, false))
        return FAIL(err, STK_IO, "a shard is missing");
    if (progress && !progress(context, self->info.weight_bytes, self->info.weight_bytes))
        return FAIL(err, STK_CANCELLED, "the load was cancelled");
    self->loaded = true;
    fake_loads++;
    fake_account((long long)self->info.weight_bytes);
    return true;
}

bool model_resize_cache(model *self, int group, int block_count, stk_error *err)
{
    int before = self->block_counts[group];
    long long added = (long long)(block_count - before) * (long long)self->info.groups[group].block_bytes;
    if (added > 0 && fake_device_bytes + added > fake_refuse_cache_over)
        return FAIL(err, STK_NO_MEMORY, "the device is full");
    size_t block_size = (size_t)self->options.block_size;
    uint64_t *rows = calloc((size_t)block_count * block_size + 1, sizeof *rows);
    fake_require(rows);
    if (before > 0)
        memcpy(rows, self->rows[group], (size_t)MIN(before, block_count) * block_size * sizeof *rows);
    free(self->rows[group]);
    self->rows[group] = rows;
    self->block_counts[group] = block_count;
    fake_growths += added > 0 && group == 0;
    fake_account(added);
    return true;
}

void *model_cache_block(const model *self, int group, int32_t block)
{
    fake_require(block >= 0 && block < self->block_counts[group]);
    return &self->rows[group][block * self->options.block_size];
}

const uint32_t *model_expert_loads(const model *self)
{
    (void)self;
    return NULL;
}

size_t model_workspace_bytes(const model *self)
{
    return self->info.workspace_bytes;
}

/* An adapter changes nothing, and its folder is its size in bytes. */
model_adapter *model_adapter_load(model *self, const char *folder, stk_error *err)
{
    (void)self;
    (void)err;
    adapter_info *info = calloc(1, sizeof *info);
    fake_require(info);
    info->bytes = strtoull(folder, NULL, 10);
    return (model_adapter *)info;
}

const adapter_info *model_adapter_describe(const model_adapter *adapter)
{
    return (const adapter_info *)adapter;
}

void model_adapter_free(model_adapter *adapter)
{
    free(adapter);
}

bool model_resize_features(model *self, int row_count, stk_error *err)
{
    (void)err;
    fake_require(row_count <= FAKE_MAX_FEATURES);
    self->feature_count = row_count;
    return true;
}

bool model_encode(model *self, const encoder_item *items, int item_count, stk_error *err)
{
    (void)err;
    fake_step *step = &self->steps[self->launched % FAKE_MOST_STAGES];
    fake_require(step->encoded_count == 0);
    for (const encoder_item *item = items; item < items + item_count; item++) {
        fake_require(item->first_row + item->tile->token_count <= self->feature_count);
        for (int row = 0; row < item->tile->token_count; row++) {
            step->encoded_rows[step->encoded_count] = item->first_row + row;
            step->encoded[step->encoded_count++] = fake_feature(item->tile, row);
        }
    }
    fake_require(item_count == 1 || step->encoded_count <= self->info.vision.max_encoded_tokens);
    return true;
}

/* For the sequence whose tokens start at `at` in the step. */
static void fake_place_images(const model *self, fake_step *step, const step_sequence *given, int at)
{
    int end = given->computed_count + given->token_count;
    for (int position = given->computed_count; position < end; position++, at++) {
        step->feature_rows[at] = NO_INDEX;
        step->last_visible[at] = position;
        for (int i = 0; i < given->image_count; i++) {
            const image_span *span = &given->images[i];
            if (position < span->start || position >= image_span_end(span))
                continue;
            step->feature_rows[at] = span->first_row + position - span->start;
            if (self->info.vision.attends_both_ways)
                step->last_visible[at] = image_span_end(span) - 1;
        }
        fake_require(step->last_visible[at] < end);
    }
}

bool model_forward(model *self, const step_sequence *sequences, int sequence_count, stk_error *err)
{
    (void)err;
    fake_require(self->launched - self->collected < (uint64_t)MAX(MAX_STEPS_IN_FLIGHT, self->stage_count));
    for (int i = 0; self->stage_count > 1 && i < sequence_count; i++)
        fake_require(sequences[i].tokens[sequences[i].token_count - 1] >= 0);
    fake_require(sequence_count > 0 && sequence_count <= self->options.max_sequences);
    fake_overlapped_steps += self->launched > self->collected;
    fake_step *step = &self->steps[self->launched % FAKE_MOST_STAGES];
    step->count = sequence_count;
    step->row_count = 0;
    int token_count = 0;
    for (int i = 0; i < sequence_count; i++) {
        const step_sequence *given = &sequences[i];
        int end = given->computed_count + given->token_count;
        fake_require(given->token_count > 0 && given->output_count <= given->token_count);
        fake_require(token_count + given->token_count <= self->options.max_batch_tokens);
        fake_require(end <= self->info.max_length);
        fake_require(!self->info.pooling.whole_prompts || given->computed_count == 0);
        step->sequences[i] = *given;
        step->sequences[i].tokens = step->tokens + token_count;
        fake_place_images(self, step, given, token_count);
        memcpy(step->tokens + token_count, given->tokens, (size_t)given->token_count * sizeof(int32_t));
        for (int group = 0; group < self->info.group_count; group++)
            memcpy(step->blocks[i][group], given->blocks[group],
                   (size_t)CEIL_DIV(end, self->options.block_size) * sizeof(int32_t));
        token_count += given->token_count;
        step->row_count += given->output_count;
    }
    fake_require(step->row_count <= self->info.max_output_rows);
    return true;
}

bool model_sample(model *self, const step_sampling *sampling, stk_error *err)
{
    (void)err;
    fake_step *step = &self->steps[self->launched++ % FAKE_MOST_STAGES];
    fake_require(sampling->row_count == (self->info.task == MODEL_GENERATES ? step->row_count : 0));
    for (int i = 0; i < sampling->row_count; i++) {
        const sample_row *row = &sampling->rows[i];
        fake_require(row->mask_index == NO_INDEX || sampling->masks);
        step->rows[i] = *row;
        memset(step->counts[i], 0, sizeof step->counts[i]);
        for (int token = 0; token < FAKE_VOCABULARY; token++) {
            int word = row->mask_index * CEIL_DIV(FAKE_VOCABULARY, 32) + token / 32;
            step->forbidden[i][token] =
                row->mask_index != NO_INDEX && !(sampling->masks[word] >> token % 32 & 1);
        }
        for (int k = row->edit_start; k < row->edit_start + row->edit_count; k++) {
            const logit_edit *edit = &sampling->edits[k];
            step->counts[i][edit->token] = edit->output_count;
            step->forbidden[i][edit->token] |= edit->bias == -INFINITY;
        }
    }
    return true;
}

bool model_step_finished(model *self)
{
    return hash_mix(0, self->polls++) % 4 == 0;
}

static uint64_t *fake_row(model *self, const fake_step *step, int index, int group, int position)
{
    int block_size = self->options.block_size;
    int32_t block = step->blocks[index][group][position / block_size];
    fake_require(block >= 0 && block < self->block_counts[group]);
    return &self->rows[group][block * block_size + position % block_size];
}

static void fake_run_layer(model *self, const fake_step *step, int group, uint64_t *states)
{
    for (int i = 0, at = 0; i < step->count; i++) {
        for (int k = 0; k < step->sequences[i].token_count; k++)
            *fake_row(self, step, i, group, step->sequences[i].computed_count + k) = states[at++];
    }
    for (int i = 0, at = 0; i < step->count; i++) {
        for (int k = 0; k < step->sequences[i].token_count; k++, at++) {
            int position = step->sequences[i].computed_count + k;
            for (int seen = fake_first_visible(&self->info, group, position); seen <= step->last_visible[at];
                 seen++)
                states[at] = hash_mix(states[at], *fake_row(self, step, i, group, seen));
        }
    }
}

static void fake_list_likeliest(uint64_t state, int count, sample_result *result)
{
    bool listed[FAKE_VOCABULARY] = {0};
    for (int rank = 0; rank < count; rank++) {
        result->top_logprobs[rank] = -INFINITY;
        for (int32_t token = 0; token < FAKE_VOCABULARY; token++) {
            if (!listed[token] && fake_logprob(state, token) > result->top_logprobs[rank]) {
                result->top_tokens[rank] = token;
                result->top_logprobs[rank] = fake_logprob(state, token);
            }
        }
        listed[result->top_tokens[rank]] = true;
    }
}

static void fake_sample(model *self, fake_step *step, int index, int32_t input, uint64_t state)
{
    const sample_row *row = &step->rows[index];
    if (row->has_pending)
        step->counts[index][self->last_tokens[row->slot]]++;
    int32_t token = row->given_token != NO_INDEX
                        ? row->given_token
                        : fake_choose(state, row, step->counts[index], step->forbidden[index]);
    int32_t habitual = (input + 1) % FAKE_HABITUAL_TOKENS;
    if (self->habit > 0 && row->given_token == NO_INDEX && (uint64_t)token % self->habit != 0 &&
        !step->forbidden[index][habitual])
        token = habitual;
    self->results[index] = (sample_result){
        .token = token, .logprob = fake_logprob(state, token), .rank = 1, .top_tokens = {token, NO_INDEX}};
    if (row->logprob_count > 1)
        fake_list_likeliest(state, row->logprob_count, &self->results[index]);
    if (row->slot != NO_INDEX)
        self->last_tokens[row->slot] = token;
}

static void fake_output(model *self, fake_step *step, const step_sequence *given, const uint64_t *states,
                        int row)
{
    pooling_kind kind = self->info.pooling.kind;
    fake_require(self->info.task == MODEL_GENERATES || kind == POOLING_ALL || given->output_count <= 1);
    for (int at = given->token_count - given->output_count; at < given->token_count; at++, row++) {
        if (self->info.task == MODEL_GENERATES)
            fake_sample(self, step, row, given->tokens[at], states[at]);
        else if (kind == POOLING_LAST || kind == POOLING_ALL)
            fake_pool(&states[at], 1, self->pooled[row]);
        else
            fake_pool(states, kind == POOLING_MEAN ? given->token_count : 1, self->pooled[row]);
    }
}

const float *model_pooled_rows(const model *self)
{
    return self->pooled[0];
}

bool model_collect(model *self, const sample_result **results, stk_error *err)
{
    fake_require(self->launched > self->collected);
    while (fake_paused && fake_passes == 0)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    fake_passes -= fake_passes > 0;
    fake_step *step = &self->steps[self->collected++ % FAKE_MOST_STAGES];
    for (; step->encoded_count > 0; step->encoded_count--)
        self->features[step->encoded_rows[step->encoded_count - 1]] = step->encoded[step->encoded_count - 1];
    if (atomic_exchange(&fake_fail_next_step, false))
        return FAIL(err, STK_DEVICE, "the card fell off the bus");
    uint64_t states[FAKE_MAX_TOKENS] = {0};
    for (int i = 0, at = 0; i < step->count; i++) {
        for (int k = 0; k < step->sequences[i].token_count; k++, at++) {
            int32_t token =
                step->tokens[at] >= 0 ? step->tokens[at] : self->last_tokens[-1 - step->tokens[at]];
            step->tokens[at] = token;
            uint64_t input =
                step->feature_rows[at] == NO_INDEX ? (uint64_t)token : self->features[step->feature_rows[at]];
            states[at] = hash_mix(input, (uint64_t)step->sequences[i].computed_count + (uint64_t)k);
        }
    }
    for (int group = 0; group < self->info.group_count; group++)
        fake_run_layer(self, step, group, states);
    for (int i = 0, at = 0, row = 0; i < step->count; i++) {
        fake_output(self, step, &step->sequences[i], states + at, row);
        at += step->sequences[i].token_count;
        row += step->sequences[i].output_count;
    }
    *results = self->results;
    return true;
}

#endif
