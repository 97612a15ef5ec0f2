/* POST /v1/completions. Each prompt of a list is a request of its own. */
#include <stdlib.h>

#include "base/array.h"
#include "engine/api/envelope.h"
#include "engine/api/logprobs.h"
#include "engine/api/parameters.h"
#include "engine/api/routes.h"

enum {
    DEFAULT_MAX_TOKENS = 16,
    MAX_CALL_CHOICES = 4096 /* prompts times n */
};

/* What each of a prompt's choices begins with. Any may be NULL. */
typedef struct {
    json_t *text;
    json_t *token_ids;
    json_t *echoed_logprobs;
    json_t *prompt_logprobs;
    int64_t character_count;
} opening;

typedef struct {
    bool opened;
    int64_t offset;
} choice_progress;

typedef struct {
    envelope envelope;
    int choice_count; /* for each prompt */
    int prompt_count;
    int top_count; /* -1 without logprobs */
    int prompt_top_count;
    bool echo;
    bool truncates;
    opening *openings;
    choice_progress *progress;
} completion;

static json_t *echoed_text(const completion *self, api_call *call, const stk_event *event)
{
    if (event->prompt_text_length > 0 && !self->truncates)
        return json_stringn(event->prompt_text, event->prompt_text_length);
    stk_error problem;
    stk_prompt *decoded =
        stk_detokenize(call->engine, event->model, event->prompt_tokens, event->prompt_token_count, &problem);
    if (!decoded && problem.status != STK_UNSUPPORTED)
        call_fail_as_engine(call, problem.status, problem.message);
    json_t *text = decoded ? json_stringn(decoded->text, decoded->text_length) : json_string("");
    stk_free(decoded);
    return text;
}

static void take_acceptance(completion *self, api_call *call, opening *start, const stk_event *event)
{
    envelope_accept(&self->envelope, call, event);
    if (self->echo)
        call_check(call, (start->text = echoed_text(self, call, event)) != NULL);
    if (self->envelope.return_token_ids) {
        start->token_ids = tokens_to_json(call, event->prompt_tokens, event->prompt_token_count);
        call_check(call, start->token_ids != NULL);
    }
}

static void take_prompt_scores(const completion *self, api_call *call, opening *start, const stk_event *event)
{
    logprob_run run = {event->prompt_logprobs, event->prompt_token_count, self->prompt_top_count,
                       self->envelope.tokens_as_ids};
    if (self->prompt_top_count >= 0)
        call_check(call, (start->prompt_logprobs = logprobs_for_prompt(call, run)) != NULL);
    if (!self->echo || self->top_count < 0)
        return;
    run.top_count = self->top_count;
    start->echoed_logprobs = logprobs_for_completion();
    logprobs_extend_completion(call, start->echoed_logprobs, run, &start->character_count);
}

static json_t *text_of(const json_t *echoed, const stk_event *event)
{
    if (!echoed)
        return json_stringn(event->content, event->content_length);
    buffer joined = {0};
    buffer_append(&joined, json_string_value(echoed), json_string_length(echoed));
    buffer_append(&joined, event->content, event->content_length);
    json_t *text = joined.failed ? NULL : json_stringn(buffer_text(&joined), joined.length);
    buffer_free(&joined);
    return text;
}

static void take_output(completion *self, api_call *call, int prompt_index, const stk_event *event)
{
    static const opening nothing = {0};
    int index = prompt_index * self->choice_count + event->choice;
    choice_progress *progress = &self->progress[index];
    if (event->prompt_logprobs)
        take_prompt_scores(self, call, &self->openings[prompt_index], event);
    const opening *start = progress->opened ? &nothing : &self->openings[prompt_index];
    progress->opened = true;
    progress->offset += start->character_count;
    json_t *logprobs = json_null();
    if (event->logprobs) {
        logprob_run run = {event->logprobs, event->token_count, self->top_count,
                           self->envelope.tokens_as_ids};
        logprobs =
            start->echoed_logprobs ? json_deep_copy(start->echoed_logprobs) : logprobs_for_completion();
        logprobs_extend_completion(call, logprobs, run, &progress->offset);
    }
    json_t *choice =
        json_pack("{si so so sO* sO*}", "index", index, "text", text_of(start->text, event), "logprobs",
                  logprobs, "prompt_logprobs", start->prompt_logprobs, "prompt_token_ids", start->token_ids);
    envelope_add(&self->envelope, call, index, choice, event);
}

static void on_event(api_call *call, int work_index, const stk_event *event)
{
    completion *self = call->state;
    if (event->kind == STK_EVENT_ACCEPTED)
        take_acceptance(self, call, &self->openings[work_index], event);
    else if (event->kind == STK_EVENT_OUTPUT)
        take_output(self, call, work_index, event);
    else
        envelope_end(&self->envelope, call);
}

static void free_completion(void *state)
{
    completion *self = state;
    for (int i = 0; self->openings && i < self->prompt_count; i++) {
        json_decref(self->openings[i].text);
        json_decref(self->openings[i].token_ids);
        json_decref(self->openings[i].echoed_logprobs);
        json_decref(self->openings[i].prompt_logprobs);
    }
    envelope_free(&self->envelope);
    free(self->openings);
    free(self->progress);
    free(self);
}

static void read_fields(completion *self, api_call *call, parameters *params)
{
    const json_t *body = call->body;
    stk_request *request = &params->request;
    field_require(call, body, "prompt");
    field_forbid(call, body, "suffix", "write the model's own fill-in-the-middle tokens in the prompt");
    field_forbid(call, body, "prompt_embeds", "send text or token ids");
    parameters_read_generation(params, call, body);
    int fallback = json_object_get(body, "max_tokens") ? -1 : DEFAULT_MAX_TOKENS; /* null is no limit */
    request->max_tokens = field_integer(call, body, "max_tokens", 0, fallback);
    request->no_special_tokens = !field_flag(call, body, "add_special_tokens", true);
    self->top_count = request->logprobs = field_integer(call, body, "logprobs", 0, -1);
    self->prompt_top_count = request->prompt_logprobs;
    self->choice_count = request->choice_count;
    self->echo = field_flag(call, body, "echo", false);
    self->truncates = request->truncate_prompt_tokens != 0;
    if (self->echo)
        request->prompt_logprobs = MAX(request->prompt_logprobs, request->logprobs);
}

static void start(completion *self, api_call *call, stk_request *request)
{
    const json_t *prompt = json_member(call->body, "prompt");
    bool is_list = json_array_size(prompt) > 0 && !json_is_number(json_array_get(prompt, 0));
    size_t prompt_count = is_list ? json_array_size(prompt) : 1;
    size_t total = prompt_count * (size_t)self->choice_count;
    if (total > MAX_CALL_CHOICES)
        call_refuse(call, "prompt", "prompt and n ask for %zu completions, and the limit is %d", total,
                    MAX_CALL_CHOICES);
    if (!call_expect(call, (int)prompt_count, on_event))
        return;
    self->prompt_count = (int)prompt_count;
    self->openings = calloc(prompt_count, sizeof *self->openings);
    self->progress = calloc(total, sizeof *self->progress);
    call_check(call, self->openings && self->progress);
    envelope_open(&self->envelope, call, "cmpl-", "text_completion", (int)total);
    request->return_prompt = self->echo || self->envelope.return_token_ids;
    for (size_t i = 0; i < prompt_count; i++)
        submit_prompt(call, (int)i, *request, is_list ? json_array_get(prompt, i) : prompt, "prompt");
}

void handle_completion(api_call *call)
{
    completion *self = calloc(1, sizeof *self);
    if (!self) {
        call_check(call, false);
        return;
    }
    call->state = self;
    call->free_state = free_completion;
    parameters params = PARAMETERS_INIT;
    read_fields(self, call, &params);
    start(self, call, &params.request);
    parameters_free(&params);
}
