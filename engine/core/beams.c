/* A request's beams as sequences. */
#include "engine/core/beams.h"

#include <stdlib.h>

#include "base/array.h"
#include "engine/core/output.h"

static const float most_length_penalty = 16;

static bool is_set(float penalty, float neutral)
{
    return !isnan(penalty) && penalty != neutral;
}

/* Beams are ranked by the model's own logprobs, and have no text until the end. */
static const char *unhonoured_field(const stk_request *params)
{
    if (params->stop_count > 0)
        return "stop strings";
    if (params->format != STK_FORMAT_TEXT || params->tool_choice == STK_TOOLS_REQUIRED)
        return "structured output";
    if (params->reasoning_budget >= 0)
        return "a reasoning budget";
    if (params->logit_bias_count > 0)
        return "logit_bias";
    if (is_set(params->repetition_penalty, 1) || is_set(params->frequency_penalty, 0) ||
        is_set(params->presence_penalty, 0))
        return "penalties";
    return params->max_tokens == 0 ? "a max_tokens of 0" : NULL;
}

static void add_end_tokens(beam_settings *settings, const int32_t *tokens, int count)
{
    for (int i = 0; i < count && settings->end_token_count < MAX_BEAM_CANDIDATES; i++)
        settings->end_tokens[settings->end_token_count++] = tokens[i];
}

static bool read_settings(const request *self, beam_settings *settings, stk_error *err)
{
    const stk_request *params = self->params;
    const model_folder *folder = &self->model->folder;
    *settings = (beam_settings){.width = self->choice_count,
                                .min_length = params->min_tokens,
                                .max_length = self->max_tokens,
                                .length_penalty = isnan(params->length_penalty) ? 1 : params->length_penalty};
    add_end_tokens(settings, folder->end_tokens, params->ignore_eos ? 0 : folder->end_token_count);
    add_end_tokens(settings, params->stop_tokens, params->stop_token_count);
    int most_candidates = MIN(MAX_BEAM_CANDIDATES, self->model->sampled_vocabulary_size);
    if (unhonoured_field(params))
        return FAIL(err, STK_UNSUPPORTED, "beam search cannot be combined with %s", unhonoured_field(params));
    if (settings->width + settings->end_token_count > most_candidates)
        return FAIL(err, STK_UNSUPPORTED,
                    "n must be at most %d in this beam search: beams and end tokens may be %d together",
                    most_candidates - settings->end_token_count, most_candidates);
    if (fabsf(settings->length_penalty) > most_length_penalty)
        return FAIL(err, STK_INVALID, "length_penalty must be from %g to %g", -most_length_penalty,
                    most_length_penalty);
    return true;
}

bool beams_prepare(request *self, stk_error *err)
{
    self->beams = calloc(1, sizeof *self->beams);
    if (!self->beams)
        return FAIL_NO_MEMORY(err);
    self->beams->live_count = 1;
    const beam_settings *settings = &self->beams->settings;
    if (!read_settings(self, &self->beams->settings, err))
        return false;
    int top_count = MAX(self->params->logprobs, settings->width + settings->end_token_count);
    for (choice *part = self->choices; part < self->choices + self->choice_count; part++) {
        sampler_free(&part->sampler);
        part->sampler = (sampler){.row = sampler_scoring_row(NO_INDEX, top_count)};
        part->sequence.host_chooses = true;
    }
    return true;
}

/* An origin is never itself replaced, and all forks are made before any sequence takes its token. */
static bool continue_beams(request *self, scheduler *queue)
{
    const beam_search *search = self->beams;
    for (int i = 0; i < self->choice_count; i++) {
        if (search->origins[i] != i)
            scheduler_fork(queue, &self->choices[i].sequence, &self->choices[search->origins[i]].sequence);
    }
    for (int i = 0; i < self->choice_count; i++) {
        sequence *item = &self->choices[i].sequence;
        sequence_resolve(item, search->nodes[search->live[i].node].result.token);
        if (item->state == SEQUENCE_OUTSIDE && !scheduler_add(queue, item))
            return false;
    }
    return true;
}

bool beams_take(choice *self, const sample_result *result, scheduler *queue, stk_error *err)
{
    request *owner = self->owner;
    beam_search *search = owner->beams;
    if (!output_check_result(result, err))
        return false;
    search->results[self->index] = *result;
    if (++owner->reported_beam_count < search->live_count)
        return true;
    owner->reported_beam_count = 0;
    return (beam_search_advance(search) && (beams_have_ended(owner) || continue_beams(owner, queue))) ||
           FAIL_NO_MEMORY(err);
}

bool beams_write(choice *self, stk_error *err)
{
    const beam_search *search = self->owner->beams;
    const beam *written = &search->finished[self->index];
    int *nodes = malloc((size_t)written->length * sizeof *nodes);
    if (!nodes)
        return FAIL_NO_MEMORY(err);
    beam_search_trace(search, written, nodes);
    self->beam_score = (float)written->score;
    self->sequence.known_count = self->sequence.prompt_count;
    bool ok = true;
    for (int i = 0; ok && i < written->length && self->finish == STK_FINISH_NONE; i++)
        ok = output_take_token(self, &search->nodes[nodes[i]].result, err);
    free(nodes);
    return ok;
}
