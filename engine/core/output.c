/* What a request's samples become. */
#include "engine/core/output.h"

#include <float.h>

#include "base/array.h"

static bool keep_score(score_list *list, const sample_result *result, stk_error *err)
{
    if (!ARRAY_RESERVE(list->items, list->capacity, list->count + 1))
        return FAIL_NO_MEMORY(err);
    list->items[list->count++] = *result;
    return true;
}

bool output_check_result(const sample_result *result, stk_error *err)
{
    if (result->token != NO_INDEX)
        return true;
    return FAIL(
        err, STK_DEVICE,
        "no token could be chosen: the model's logits are not finite, or the request allows no token. "
        "If the model runs in float16, try --dtype bfloat16");
}

bool output_take_score(request *self, const sample_result *result, stk_error *err)
{
    return output_check_result(result, err) && keep_score(&self->prompt_scores, result, err);
}

static bool contains(const int32_t *tokens, int count, int32_t token)
{
    for (int i = 0; i < count; i++) {
        if (tokens[i] == token)
            return true;
    }
    return false;
}

/* Passes the token to the reply, unless it is one that ends it, and decides whether the choice goes on. */
static bool write_token(choice *self, int32_t token)
{
    const request *owner = self->owner;
    const stk_request *params = owner->params;
    const model_folder *folder = &owner->model->folder;
    int count = self->sequence.known_count - owner->prompt_count;
    bool ends = (!params->ignore_eos || owner->grammar) &&
                contains(folder->end_tokens, folder->end_token_count, token);
    if (!ends && contains(params->stop_tokens, params->stop_token_count, token)) {
        self->stop_token = token;
        ends = true;
    }
    if ((!ends || params->include_stop) && !reply_push(&self->reply, token, count > params->min_tokens))
        return false;
    if (ends || self->reply.stop_index != STOP_NONE || self->reply.has_extra_call)
        self->finish = STK_FINISH_STOP;
    else if (count == owner->max_tokens)
        self->finish = STK_FINISH_LENGTH;
    else
        return true;
    if (!reply_finish(&self->reply))
        return false;
    if (self->finish == STK_FINISH_STOP && reply_has_calls(&self->reply))
        self->finish = STK_FINISH_TOOL_CALLS;
    return true;
}

bool output_take_token(choice *self, const sample_result *result, stk_error *err)
{
    request *owner = self->owner;
    if (!output_check_result(result, err))
        return false;
    if (owner->max_tokens == 0) {
        self->finish = STK_FINISH_LENGTH;
        return true;
    }
    if (owner->params->logprobs >= 0 && !keep_score(&self->scores, result, err))
        return false;
    bool reasoning = reply_is_reasoning(&self->reply);
    sequence_resolve(&self->sequence, result->token);
    owner->output_count++;
    owner->reasoning_count += reasoning;
    if (!sampler_observe(&self->sampler, result->token) || !write_token(self, result->token))
        return FAIL_NO_MEMORY(err);
    return self->finish != STK_FINISH_NONE ||
           constraint_accept(&self->constraint, reasoning, result->token, err);
}

void output_abort(choice *self)
{
    self->finish = STK_FINISH_ABORT;
    reply_finish(&self->reply);
}

static void add_totals(const request *self, stk_event *event, double now)
{
    event->prompt_token_count = self->prompt_count;
    event->cached_token_count = self->choice_count > 0 ? self->choices[0].sequence.cached_count : 0;
    event->output_token_count = self->output_count;
    event->reasoning_token_count = self->reasoning_count;
    event->drafted_token_count = self->drafted_count;
    event->accepted_token_count = self->accepted_count;
    double start = self->start_time > 0 ? self->start_time : now;
    double first_token = self->first_token_time > 0 ? self->first_token_time : now;
    event->queue_seconds = start - self->submit_time;
    event->prefill_seconds = first_token - start;
    event->decode_seconds = now - first_token;
}

static event_node *pack_accepted(pack *room, const request *self, const prompt *source)
{
    event_node *node = pack_take(room, sizeof *node);
    bool returned = self->params->return_prompt || self->params->task == STK_TASK_TOKENIZE;
    size_t length = returned ? source->text.length : 0;
    const char *name =
        pack_string(room, self->adapter ? self->adapter->name : self->model->options->served_name);
    const char *text = pack_text(room, source->text.data, length);
    const int32_t *tokens =
        returned ? pack_copy(room, source->tokens.ids, source->tokens.count * sizeof *tokens) : NULL;
    if (!node)
        return NULL;
    reporter_stamp(&self->report, node, STK_EVENT_ACCEPTED);
    node->event.model = name;
    node->event.prompt_text = text;
    node->event.prompt_text_length = length;
    node->event.prompt_tokens = tokens;
    node->event.prompt_token_count = self->prompt_count;
    node->event.max_model_len = self->model->info.max_length;
    return node;
}

event_node *output_accepted_event(const request *self, const prompt *source)
{
    pack room = {0};
    pack_accepted(&room, self, source);
    return pack_allocate(&room) ? pack_accepted(&room, self, source) : NULL;
}

static stk_token pack_token(pack *room, const tokenizer *source, int32_t id, float logprob, int32_t rank)
{
    size_t length = 0;
    const char *bytes = source ? tokenizer_token_bytes(source, id, &length) : "";
    return (stk_token){.bytes = pack_text(room, bytes, length),
                       .length = (uint32_t)length,
                       .id = id,
                       .logprob = logprob < -FLT_MAX ? -FLT_MAX : logprob,
                       .rank = rank};
}

/* Writes one entry of `out` for each score, unless `out` is NULL. */
static void pack_scores(pack *room, const tokenizer *source, const score_list *scores, int top_count,
                        stk_logprob *out)
{
    for (size_t i = 0; i < scores->count; i++) {
        const sample_result *score = &scores->items[i];
        stk_token *top = pack_take(room, (size_t)top_count * sizeof *top);
        stk_logprob entry = {.token = pack_token(room, source, score->token, score->logprob, score->rank),
                             .top = top};
        for (int k = 0; k < top_count && score->top_tokens[k] != NO_INDEX; k++) {
            stk_token token = pack_token(room, source, score->top_tokens[k], score->top_logprobs[k], k + 1);
            if (top)
                top[entry.top_count++] = token;
        }
        if (out)
            out[i] = entry;
    }
}

static const stk_logprob *pack_prompt_scores(pack *room, const request *owner)
{
    const tokenizer *source = owner->model->tokenizer;
    stk_logprob *entries = pack_take(room, (size_t)owner->prompt_count * sizeof *entries);
    stk_token first = pack_token(room, source, owner->choices[0].sequence.tokens[0], NAN, 0);
    if (entries)
        entries[0] = (stk_logprob){.token = first};
    pack_scores(room, source, &owner->prompt_scores, owner->params->prompt_logprobs,
                entries ? entries + 1 : NULL);
    return entries;
}

static void pack_output(pack *room, const choice *self, stk_event *event)
{
    const request *owner = self->owner;
    const stk_request *params = owner->params;
    int first = owner->prompt_count + self->sent_count;
    event->choice = self->index;
    event->token_count = self->sequence.known_count - first;
    event->tokens =
        pack_copy(room, self->sequence.tokens + first, (size_t)event->token_count * sizeof(int32_t));
    reply_pack(&self->reply, room, event);
    if (params->logprobs >= 0) {
        stk_logprob *entries = pack_take(room, self->scores.count * sizeof *entries);
        pack_scores(room, owner->model->tokenizer, &self->scores, params->logprobs, entries);
        event->logprobs = entries;
    }
    bool prompt_is_scored = owner->prompt_scores.count + 1 == (size_t)owner->prompt_count;
    if (params->prompt_logprobs >= 0 && !owner->has_sent_output && prompt_is_scored)
        event->prompt_logprobs = pack_prompt_scores(room, owner);
    event->finish = self->finish;
    event->beam_score = self->beam_score;
    event->stop_token = self->stop_token;
    if (self->reply.stop_index != STOP_NONE)
        event->stop_string = pack_string(room, params->stops[self->reply.stop_index]);
}

event_node *output_event(choice *self, double now)
{
    pack room = {0};
    stk_event measured;
    pack_take(&room, sizeof(event_node));
    pack_output(&room, self, &measured);
    if (!pack_allocate(&room))
        return NULL;
    event_node *node = pack_take(&room, sizeof *node);
    reporter_stamp(&self->owner->report, node, STK_EVENT_OUTPUT);
    pack_output(&room, self, &node->event);
    add_totals(self->owner, &node->event, now);
    self->sent_count += node->event.token_count;
    self->scores.count = 0;
    self->owner->has_sent_output = true;
    reply_clear(&self->reply);
    return node;
}

static event_node *pack_values(pack *room, const request *self)
{
    const value_table *values = &self->values;
    event_node *node = pack_take(room, sizeof *node);
    size_t count = (size_t)values->row_count * (size_t)values->width;
    const float *items = pack_copy(room, values->items, count * sizeof *items);
    const char *const *labels = values->labels ? pack_strings(room, values->labels, values->width) : NULL;
    if (!node)
        return NULL;
    reporter_stamp(&self->report, node, STK_EVENT_OUTPUT);
    node->event.finish = STK_FINISH_STOP;
    node->event.values = items;
    node->event.value_rows = values->row_count;
    node->event.value_width = values->width;
    node->event.labels = labels;
    return node;
}

event_node *output_values_event(const request *self, double now)
{
    pack room = {0};
    pack_values(&room, self);
    event_node *node = pack_allocate(&room) ? pack_values(&room, self) : NULL;
    if (node)
        add_totals(self, &node->event, now);
    return node;
}

event_node *output_end_event(request *self, const stk_error *outcome, double now)
{
    event_node *node = reporter_end(&self->report, outcome);
    add_totals(self, &node->event, now);
    return node;
}
