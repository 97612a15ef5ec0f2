/* What OpenAI's chat completions and text completions have in common around their choices. */
#include "engine/api/envelope.h"

#include <stdio.h>
#include <time.h>

#include "base/random.h"
#include "engine/api/fields.h"
#include "engine/api/logprobs.h"

enum {
    ID_LETTERS = 24
};

void make_reply_id(char id[REPLY_ID_BYTES], const char *prefix)
{
    char letters[ID_LETTERS + 1];
    random_name(letters, ID_LETTERS);
    snprintf(id, REPLY_ID_BYTES, "%s%s", prefix, letters);
}

bool wants_stream(api_call *call)
{
    bool stream = field_flag(call, call->body, "stream", false);
    if (stream && !call->may_stream)
        call_refuse(call, "stream", "stream must be false here, where replies come whole");
    return stream;
}

void envelope_open(envelope *self, api_call *call, const char *id_prefix, const char *object,
                   int choice_count)
{
    char id[REPLY_ID_BYTES];
    make_reply_id(id, id_prefix);
    const json_t *options = field_object(call, call->body, "stream_options");
    *self = (envelope){
        .head = json_pack("{ss ss sI}", "id", id, "object", object, "created", (json_int_t)time(NULL)),
        .choices = json_array(),
        .stream = wants_stream(call),
        .include_usage = field_flag(call, options, "include_usage", false),
        .continuous_usage = field_flag(call, options, "continuous_usage_stats", false),
        .return_token_ids = field_flag(call, call->body, "return_token_ids", false),
        .tokens_as_ids = field_flag(call, call->body, "return_tokens_as_token_ids", false),
        .has_beams = field_flag(call, call->body, "use_beam_search", false),
    };
    call_check(call, self->head && self->choices);
    for (int i = 0; !self->stream && i < choice_count; i++)
        call_push(call, self->choices, json_null());
}

void envelope_free(envelope *self)
{
    json_decref(self->head);
    json_decref(self->choices);
}

void envelope_accept(envelope *self, api_call *call, const stk_event *event)
{
    if (self->accepted_count++ == 0)
        call_put(call, self->head, "model", json_string(event->model));
    call->streams = self->stream && self->accepted_count == call->work_count;
}

static json_t *usage_object(api_usage usage)
{
    return json_pack("{sI sI sI s{sI} s{sI}}", "prompt_tokens", (json_int_t)usage.prompt_tokens,
                     "completion_tokens", (json_int_t)usage.output_tokens, "total_tokens",
                     (json_int_t)usage.prompt_tokens + usage.output_tokens, "prompt_tokens_details",
                     "cached_tokens", (json_int_t)usage.cached_tokens, "completion_tokens_details",
                     "reasoning_tokens", (json_int_t)usage.reasoning_tokens);
}

static void send_chunk(envelope *self, api_call *call, json_t *choices, json_t *usage)
{
    call_put(call, self->head, "choices", choices);
    if (self->include_usage)
        call_put(call, self->head, "usage", usage);
    else
        json_decref(usage);
    call_send(call, NULL, json_incref(self->head));
    json_object_del(self->head, "prompt_token_ids");
    json_object_del(self->head, "prompt_logprobs");
}

static void add_ending(api_call *call, json_t *choice, const stk_event *event)
{
    static const char *const reasons[] = {[STK_FINISH_STOP] = "stop",
                                          [STK_FINISH_LENGTH] = "length",
                                          [STK_FINISH_TOOL_CALLS] = "tool_calls",
                                          [STK_FINISH_ABORT] = "abort"};
    if (event->finish == STK_FINISH_NONE) {
        call_put(call, choice, "finish_reason", json_null());
        return;
    }
    call_put(call, choice, "finish_reason", json_string(reasons[event->finish]));
    if (event->stop_token >= 0)
        call_put(call, choice, "stop_reason", json_integer(event->stop_token));
    else
        call_put(call, choice, "stop_reason",
                 event->stop_string ? json_string(event->stop_string) : json_null());
}

void envelope_add(envelope *self, api_call *call, int index, json_t *choice, const stk_event *event)
{
    add_ending(call, choice, event);
    if (self->has_beams && event->finish != STK_FINISH_NONE && isfinite(event->beam_score))
        call_put(call, choice, "beam_score", json_real(event->beam_score));
    if (self->return_token_ids && event->kind == STK_EVENT_OUTPUT)
        call_put(call, choice, "token_ids", tokens_to_json(call, event->tokens, event->token_count));
    if (!self->stream) {
        call_check(call, json_array_set_new(self->choices, (size_t)index, choice) == 0);
        return;
    }
    api_usage so_far = {event->prompt_token_count, event->cached_token_count, event->output_token_count,
                        event->reasoning_token_count};
    send_chunk(self, call, json_pack("[o]", choice),
               self->continuous_usage ? usage_object(so_far) : json_null());
}

void envelope_put(envelope *self, api_call *call, const char *key, json_t *value)
{
    call_put(call, self->head, key, value);
}

void envelope_end(envelope *self, api_call *call)
{
    if (call->unended_count > 0)
        return;
    if (!self->stream) {
        call_put(call, self->head, "choices", json_incref(self->choices));
        call_put(call, self->head, "usage", usage_object(call->usage));
        call_reply(call, json_incref(self->head));
        return;
    }
    if (self->include_usage)
        send_chunk(self, call, json_array(), usage_object(call->usage));
    buffer_append_text(&call->out, "data: [DONE]\n\n");
    call_check(call, !call->out.failed);
    call->complete = true;
}
