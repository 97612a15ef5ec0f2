/* A chat model as a classifier. A label's score is the logprob of its answer, less a part of that answer's
 * logprob when the question is about nothing, which offsets how common its words are. */
#include "engine/core/labels.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/hash.h"
#include "engine/core/label_prompt.h"
#include "engine/core/output.h"
#include "engine/core/pooling.h"

/* Chosen by measurement, as the wording was. */
static const float prior_weight = 0.75f;

/* The request's values are a row of scores, then a row of priors, so a choice's index is that of its sum. */
static float *priors_of(const request *self)
{
    return self->values.items + self->values.width;
}

static uint64_t hash_tokens(uint64_t key, const token_list *tokens)
{
    for (size_t i = 0; i < tokens->count; i++)
        key = hash_mix(key, (uint64_t)tokens->ids[i]);
    return ~key;
}

static uint64_t prior_key(const request *self, const label_question *question)
{
    uint64_t key = hash_tokens(request_tenant_key(self), &question->blank.tokens);
    for (int i = 0; i < self->params->label_count; i++)
        key = hash_tokens(key, &question->answers[i]);
    return key;
}

/* The answer's last token is scored and never read. */
static bool start_choice(choice *self, const token_list *asked, const token_list *answer, stk_error *err)
{
    size_t count = asked->count + answer->count;
    assert(asked->count > 0 && answer->count > 0);
    int32_t *tokens = malloc(count * sizeof *tokens);
    if (!tokens)
        return FAIL_NO_MEMORY(err);
    memcpy(tokens, asked->ids, asked->count * sizeof *tokens);
    memcpy(tokens + asked->count, answer->ids, answer->count * sizeof *tokens);
    bool ok = choice_set_prompt(self, tokens, (int)count - 1, err);
    self->given_token = tokens[count - 1];
    self->sequence.next_output = (int)asked->count - 1;
    free(tokens);
    return ok;
}

static bool start_choices(request *self, const prompt *source, const label_question *question, stk_error *err)
{
    int count = self->params->label_count;
    self->values = (value_table){.items = calloc(2 * (size_t)count, sizeof(float)),
                                 .row_count = 1,
                                 .width = count,
                                 .labels = self->params->labels};
    if (!self->values.items)
        return FAIL_NO_MEMORY(err);
    self->prior_key = prior_key(self, question);
    bool has_priors = prior_cache_find(&self->model->priors, self->prior_key, priors_of(self), count);
    if (!request_make_choices(self, has_priors ? count : 2 * count, err))
        return false;
    for (int i = 0; i < self->choice_count; i++) {
        const prompt *asked = i < count ? source : &question->blank;
        if (!start_choice(&self->choices[i], &asked->tokens, &question->answers[i % count], err))
            return false;
        if (i >= count)
            self->choices[i].sequence.tables.images = (tile_list){0};
    }
    return true;
}

bool labels_prepare(request *self, prompt *source, stk_error *err)
{
    label_question question = {0};
    bool ok = label_question_build(&question, source, self->model, self->params, err);
    request_take_prompt(self, source);
    ok = ok && start_choices(self, source, &question, err);
    label_question_free(&question);
    return ok;
}

bool labels_take_scores(choice *self, const sample_result *results, int count, stk_error *err)
{
    for (int i = 0; i < count; i++) {
        if (!output_check_result(&results[i], err))
            return false;
        self->owner->values.items[self->index] += results[i].logprob;
    }
    return true;
}

void labels_finish(request *self)
{
    value_table *values = &self->values;
    const float *priors = priors_of(self);
    if (self->choice_count > values->width)
        prior_cache_add(&self->model->priors, self->prior_key, priors, values->width);
    for (int i = 0; i < values->width; i++)
        values->items[i] -= prior_weight * priors[i];
    if (!self->params->raw_values)
        pooling_softmax(values->items, values->width);
}
