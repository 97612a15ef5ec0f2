/* Sampling parameters, and the counts and biases that go to the device with each step. */
#include "engine/decode/sampler.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/hash.h"

enum {
    FIRST_PLACES = 64,
    MOST_BIAS = 100,
    MOST_PENALTY = 2
};

/* Below this, dividing by the temperature only risks overflow. */
static const float least_temperature = 1e-5f;

static bool check_range(const char *name, float value, float least, float most, stk_error *err)
{
    if (isnan(value) || (value >= least && value <= most))
        return true;
    return FAIL(err, STK_INVALID, "%s must be from %g to %g, not %g", name, least, most, value);
}

static bool check_token(const char *name, int32_t token, int vocabulary_size, stk_error *err)
{
    if (token >= 0 && token < vocabulary_size)
        return true;
    return FAIL(err, STK_INVALID, "%s has the token id %d, and the model's ids run from 0 to %d", name, token,
                vocabulary_size - 1);
}

static bool check_logprob_count(const char *name, int count, stk_error *err)
{
    if (count >= -1 && count <= MAX_LOGPROBS)
        return true;
    return FAIL(err, STK_INVALID, "%s must be from 0 to %d, not %d", name, MAX_LOGPROBS, count);
}

bool sampling_check(const stk_request *request, int vocabulary_size, stk_error *err)
{
    const float large = 1e6f;
    if (!check_range("temperature", request->temperature, 0, large, err) ||
        !check_range("top_p", request->top_p, 0, 1, err) ||
        !check_range("min_p", request->min_p, 0, 1, err) ||
        !check_range("repetition_penalty", request->repetition_penalty, 1 / large, large, err) ||
        !check_range("frequency_penalty", request->frequency_penalty, -MOST_PENALTY, MOST_PENALTY, err) ||
        !check_range("presence_penalty", request->presence_penalty, -MOST_PENALTY, MOST_PENALTY, err) ||
        !check_logprob_count("logprobs", request->logprobs, err) ||
        !check_logprob_count("prompt_logprobs", request->prompt_logprobs, err))
        return false;
    if (request->top_k < -1)
        return FAIL(err, STK_INVALID, "top_k must be positive, or -1 for no limit, not %d", request->top_k);
    for (int i = 0; i < request->logit_bias_count; i++) {
        const stk_logit_bias *bias = &request->logit_biases[i];
        if (!check_token("logit_bias", bias->token, vocabulary_size, err) ||
            !check_range("logit_bias", isnan(bias->bias) ? INFINITY : bias->bias, -MOST_BIAS, MOST_BIAS, err))
            return false;
    }
    for (int i = 0; i < request->stop_token_count; i++) {
        if (!check_token("stop_token_ids", request->stop_tokens[i], vocabulary_size, err))
            return false;
    }
    return true;
}

static int32_t *place_of(const sampler *self, int32_t token)
{
    size_t at = hash_mix(0, (uint64_t)token) & (self->place_count - 1);
    while (self->places[at] != 0 && self->edits[self->places[at] - 1].token != token)
        at = (at + 1) & (self->place_count - 1);
    return &self->places[at];
}

static bool grow_places(sampler *self)
{
    size_t count = MAX(self->place_count * 2, FIRST_PLACES);
    int32_t *places = calloc(count, sizeof *places);
    if (!places)
        return false;
    free(self->places);
    self->places = places;
    self->place_count = count;
    for (size_t i = 0; i < self->edit_count; i++)
        *place_of(self, self->edits[i].token) = (int32_t)i + 1;
    return true;
}

/* The token's edit, which is added if need be. NULL when memory runs out. */
static logit_edit *edit_of(sampler *self, int32_t token)
{
    if (!ARRAY_RESERVE(self->edits, self->edit_capacity, self->edit_count + 1) ||
        (self->edit_count * 2 >= self->place_count && !grow_places(self)))
        return NULL;
    int32_t *place = place_of(self, token);
    if (*place == 0) {
        self->edits[self->edit_count++] = (logit_edit){.token = token};
        *place = (int32_t)self->edit_count;
    }
    return &self->edits[*place - 1];
}

static bool list_tokens(sampler *self, const sampler_source *source, const int32_t *tokens, int count,
                        bool in_prompt)
{
    for (int i = 0; i < count; i++) {
        if (tokens[i] >= source->vocabulary_size)
            continue; /* never sampled */
        logit_edit *edit = edit_of(self, tokens[i]);
        if (!edit)
            return false;
        edit->in_prompt |= in_prompt;
    }
    return true;
}

static bool list_edits(sampler *self, const sampler_source *source)
{
    const stk_request *request = source->request;
    int end_token_count = request->ignore_eos ? 0 : source->folder->end_token_count;
    if (request->min_tokens > 0 &&
        (!list_tokens(self, source, source->folder->end_tokens, end_token_count, false) ||
         !list_tokens(self, source, request->stop_tokens, request->stop_token_count, false)))
        return false;
    self->forbidden_count = self->edit_count;
    for (int i = 0; i < request->logit_bias_count; i++) {
        if (request->logit_biases[i].token >= source->vocabulary_size)
            continue;
        logit_edit *edit = edit_of(self, request->logit_biases[i].token);
        if (!edit)
            return false;
        edit->bias = request->logit_biases[i].bias;
    }
    return self->row.repetition_penalty == 1 ||
           list_tokens(self, source, source->prompt, source->prompt_count, true);
}

static float value_or(float value, float fallback)
{
    return isnan(value) ? fallback : value;
}

sample_row sampler_scoring_row(int32_t token, int logprob_count)
{
    return (sample_row){.slot = NO_INDEX,
                        .given_token = token,
                        .logprob_count = logprob_count,
                        .mask_index = NO_INDEX,
                        .repetition_penalty = 1,
                        .top_p = 1};
}

bool sampler_init(sampler *self, const sampler_source *source)
{
    const stk_request *request = source->request;
    const generation_defaults *defaults = &source->folder->defaults;
    sample_row row = sampler_scoring_row(NO_INDEX, request->logprobs);
    row.repetition_penalty = value_or(request->repetition_penalty, defaults->repetition_penalty);
    row.frequency_penalty = value_or(request->frequency_penalty, 0);
    row.presence_penalty = value_or(request->presence_penalty, 0);
    float temperature = value_or(request->temperature, defaults->temperature);
    float top_p = value_or(request->top_p, defaults->top_p);
    int top_k = request->top_k == 0 ? defaults->top_k : request->top_k;
    if (temperature >= least_temperature && top_p > 0 && top_k != 1) {
        row.temperature = temperature;
        row.top_p = top_p;
        row.top_k = top_k > 0 && top_k < source->vocabulary_size ? top_k : 0;
        row.min_p = value_or(request->min_p, defaults->min_p);
    }
    *self = (sampler){.row = row, .seed = source->seed, .min_tokens = request->min_tokens};
    self->counts_tokens =
        row.repetition_penalty != 1 || row.frequency_penalty != 0 || row.presence_penalty != 0;
    return list_edits(self, source);
}

void sampler_free(sampler *self)
{
    free(self->edits);
    free(self->places);
}

bool sampler_observe(sampler *self, int32_t token)
{
    if (!self->counts_tokens)
        return true;
    logit_edit *edit = edit_of(self, token);
    if (edit)
        edit->output_count++;
    return edit != NULL;
}

void sampler_forget(sampler *self, int32_t token)
{
    if (self->counts_tokens)
        self->edits[*place_of(self, token) - 1].output_count--;
}

void sampler_fill(const sampler *self, int output_index, sample_row *row, logit_edit *edits)
{
    *row = self->row;
    row->seed = hash_mix(self->seed, (uint64_t)output_index);
    row->edit_count = (int32_t)self->edit_count;
    if (self->edit_count == 0)
        return;
    memcpy(edits, self->edits, self->edit_count * sizeof *edits);
    for (size_t i = 0; output_index < self->min_tokens && i < self->forbidden_count; i++)
        edits[i].bias = -INFINITY;
}
