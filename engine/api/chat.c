/* POST /v1/chat/completions. */
#include "engine/api/chat.h"

#include <stdlib.h>

#include "engine/api/envelope.h"
#include "engine/api/logprobs.h"
#include "engine/api/routes.h"

typedef struct {
    envelope envelope;
    int unintroduced_count; /* choices whose role has not been sent */
    int top_count;          /* -1 without logprobs */
    int prompt_top_count;
    bool include_reasoning;
} chat;

void chat_read(parameters *params, api_call *call, const json_t *body)
{
    stk_request *request = &params->request;
    parameters_read_conversation(params, call, body);
    parameters_read_generation(params, call, body);
    request->max_tokens = field_integer(call, body, "max_tokens", 1, -1);
    request->max_tokens = field_integer(call, body, "max_completion_tokens", 1, request->max_tokens);
    request->reasoning_budget = field_integer(call, body, "thinking_token_budget", -1, -1);
    int top_count = field_integer(call, body, "top_logprobs", 0, 0);
    if (field_flag(call, body, "logprobs", false))
        request->logprobs = top_count;
    else if (top_count > 0)
        call_refuse(call, "top_logprobs", "top_logprobs needs logprobs to be true");
    field_forbid(call, body, "echo", "/tokenize shows the prompt that messages make");
    field_forbid(call, body, "audio", "the models write text");
    field_forbid(call, body, "web_search_options", "offer a search function in tools");
    const json_t *modalities = field_list(call, body, "modalities");
    for (size_t i = 0; i < json_array_size(modalities); i++) {
        if (!value_is(json_array_get(modalities, i), "text"))
            call_refuse(call, "modalities", "modalities may list only text");
    }
}

static json_t *tool_calls(api_call *call, const stk_event *event, bool stream)
{
    json_t *list = json_array();
    for (int i = 0; i < event->tool_call_count; i++) {
        const stk_tool_call_delta *piece = &event->tool_calls[i];
        json_t *item =
            json_pack("{ss* ss* s{ss* ss}}", "id", piece->id, "type", piece->id ? "function" : NULL,
                      "function", "name", piece->name, "arguments", piece->arguments);
        if (stream)
            call_put(call, item, "index", json_integer(piece->index));
        call_push(call, list, item);
    }
    return list;
}

static json_t *message_of(const chat *self, api_call *call, const stk_event *event)
{
    bool stream = self->envelope.stream;
    json_t *message =
        stream ? json_object() : json_pack("{ss sn sn}", "role", "assistant", "content", "refusal");
    if (event->content_length > 0 || (!stream && event->tool_call_count == 0))
        call_put(call, message, "content", json_stringn(event->content, event->content_length));
    if (event->reasoning_length > 0 && self->include_reasoning) {
        json_t *reasoning = json_stringn(event->reasoning, event->reasoning_length);
        call_put(call, message, "reasoning", json_incref(reasoning));
        call_put(call, message, "reasoning_content", reasoning);
    }
    if (event->tool_call_count > 0)
        call_put(call, message, "tool_calls", tool_calls(call, event, stream));
    return message;
}

static void take_output(chat *self, api_call *call, const stk_event *event)
{
    envelope *wrapper = &self->envelope;
    if (event->prompt_logprobs) {
        logprob_run run = {event->prompt_logprobs, event->prompt_token_count, self->prompt_top_count,
                           wrapper->tokens_as_ids};
        envelope_put(wrapper, call, "prompt_logprobs", logprobs_for_prompt(call, run));
    }
    json_t *message = message_of(self, call, event);
    if (message && json_object_size(message) == 0 && event->finish == STK_FINISH_NONE && !event->logprobs &&
        !event->prompt_logprobs && !wrapper->return_token_ids) {
        json_decref(message);
        return;
    }
    logprob_run run = {event->logprobs, event->token_count, self->top_count, wrapper->tokens_as_ids};
    json_t *choice =
        json_pack("{si so so}", "index", event->choice, wrapper->stream ? "delta" : "message", message,
                  "logprobs", event->logprobs ? logprobs_for_chat(call, run) : json_null());
    envelope_add(wrapper, call, event->choice, choice, event);
}

static void take_acceptance(chat *self, api_call *call, const stk_event *event)
{
    envelope *wrapper = &self->envelope;
    envelope_accept(wrapper, call, event);
    if (wrapper->return_token_ids)
        envelope_put(wrapper, call, "prompt_token_ids",
                     tokens_to_json(call, event->prompt_tokens, event->prompt_token_count));
}

/* A choice's role goes out with its first token, not before: clients time the first chunk. */
static void introduce(chat *self, api_call *call, const stk_event *event)
{
    stk_event opening = {.kind = STK_EVENT_ACCEPTED, .prompt_token_count = event->prompt_token_count};
    for (int i = 0; self->envelope.stream && i < self->unintroduced_count; i++)
        envelope_add(&self->envelope, call, i,
                     json_pack("{si s{ss ss} sn}", "index", i, "delta", "role", "assistant", "content", "",
                               "logprobs"),
                     &opening);
    self->unintroduced_count = 0;
}

static void on_event(api_call *call, int work_index, const stk_event *event)
{
    (void)work_index;
    chat *self = call->state;
    if (event->kind == STK_EVENT_ACCEPTED) {
        take_acceptance(self, call, event);
    } else if (event->kind == STK_EVENT_OUTPUT) {
        introduce(self, call, event);
        take_output(self, call, event);
    } else {
        envelope_end(&self->envelope, call);
    }
}

static void free_chat(void *state)
{
    chat *self = state;
    envelope_free(&self->envelope);
    free(self);
}

void handle_chat(api_call *call)
{
    chat *self = calloc(1, sizeof *self);
    if (!self) {
        call_check(call, false);
        return;
    }
    call->state = self;
    call->free_state = free_chat;
    parameters params = PARAMETERS_INIT;
    stk_request *request = &params.request;
    chat_read(&params, call, call->body);
    self->unintroduced_count = request->choice_count;
    self->top_count = request->logprobs;
    self->prompt_top_count = request->prompt_logprobs;
    self->include_reasoning = field_flag(call, call->body, "include_reasoning", true);
    envelope_open(&self->envelope, call, "chatcmpl-",
                  request->stream ? "chat.completion.chunk" : "chat.completion", request->choice_count);
    request->return_prompt = self->envelope.return_token_ids;
    if (call_expect(call, 1, on_event))
        call_submit(call, 0, request);
    parameters_free(&params);
}
