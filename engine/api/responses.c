/* POST /v1/responses: OpenAI's responses, of which none is stored. */
#include <time.h>

#include "base/array.h"
#include "engine/api/items.h"
#include "engine/api/routes.h"
#include "engine/api/translate.h"

static void send_event(item_writer *self, const char *type, json_t *event)
{
    call_put(self->call, event, "type", json_string(type));
    call_put(self->call, event, "sequence_number", json_integer(self->event_count));
    items_send(self, event);
}

static void send_reply(item_writer *self, const char *type)
{
    send_event(self, type, json_pack("{sO}", "response", self->reply));
}

static void begin(item_writer *self, const stk_event *event)
{
    static const char *const echoed[] = {"instructions", "max_output_tokens",
                                         "metadata",     "parallel_tool_calls",
                                         "reasoning",    "temperature",
                                         "text",         "tool_choice",
                                         "tools",        "top_p",
                                         "truncation"};
    char id[REPLY_ID_BYTES];
    make_reply_id(id, "resp_");
    self->reply = json_pack("{ss ss sI ss ss s[] sn sn sn sb sb ss s[]}", "id", id, "object", "response",
                            "created_at", (json_int_t)time(NULL), "model", event->model, "status",
                            "in_progress", "output", "error", "incomplete_details", "usage", "store", false,
                            "parallel_tool_calls", true, "tool_choice", "auto", "tools");
    for (size_t i = 0; i < COUNT_OF(echoed); i++) {
        json_t *value = json_member(self->call->body, echoed[i]);
        if (value)
            call_put(self->call, self->reply, echoed[i], json_incref(value));
    }
    send_reply(self, "response.created");
}

static void announce(item_writer *self, const stk_event *event)
{
    (void)event;
    send_reply(self, "response.in_progress");
}

static void send_item(item_writer *self, const char *type)
{
    send_event(self, type,
               json_pack("{si sO}", "output_index", (int)json_array_size(self->items), "item", self->item));
}

/* An event about the inside of the open item. */
static void send_within(item_writer *self, const char *type, json_t *event)
{
    call_put(self->call, event, "item_id", json_incref(json_object_get(self->item, "id")));
    call_put(self->call, event, "output_index", json_integer((json_int_t)json_array_size(self->items)));
    if (self->kind != ITEM_CALL)
        call_put(self->call, event, "content_index", json_integer(0));
    send_event(self, type, event);
}

static json_t *content_part(const item_writer *self)
{
    if (self->kind == ITEM_REASONING)
        return json_pack("{ss so}", "type", "reasoning_text", "text", items_text(self));
    return json_pack("{ss so s[] s[]}", "type", "output_text", "text", items_text(self), "annotations",
                     "logprobs");
}

static void open_item(item_writer *self, const stk_tool_call_delta *call)
{
    char id[REPLY_ID_BYTES];
    make_reply_id(id, call ? "fc_" : self->kind == ITEM_REASONING ? "rs_" : "msg_");
    if (call)
        self->item = json_pack("{ss ss ss ss}", "type", "function_call", "call_id", call->id, "name",
                               call->name, "arguments", "");
    else if (self->kind == ITEM_REASONING)
        self->item = json_pack("{ss s[] s[]}", "type", "reasoning", "summary", "content");
    else
        self->item = json_pack("{ss ss s[]}", "type", "message", "role", "assistant", "content");
    call_put(self->call, self->item, "id", json_string(id));
    call_put(self->call, self->item, "status", json_string("in_progress"));
    send_item(self, "response.output_item.added");
    if (!call)
        send_within(self, "response.content_part.added", json_pack("{so}", "part", content_part(self)));
}

static void extend_item(item_writer *self, const char *text, size_t length)
{
    if (self->kind == ITEM_TEXT)
        send_within(self, "response.output_text.delta",
                    json_pack("{ss% s[]}", "delta", text, length, "logprobs"));
    else
        send_within(self,
                    self->kind == ITEM_CALL ? "response.function_call_arguments.delta"
                                            : "response.reasoning_text.delta",
                    json_pack("{ss%}", "delta", text, length));
}

static void close_item(item_writer *self)
{
    api_call *call = self->call;
    if (self->kind == ITEM_CALL) {
        call_put(call, self->item, "arguments", items_text(self));
        send_within(
            self, "response.function_call_arguments.done",
            json_pack("{so sO}", "arguments", items_text(self), "name", json_object_get(self->item, "name")));
    } else {
        if (self->kind == ITEM_TEXT)
            send_within(self, "response.output_text.done",
                        json_pack("{so s[]}", "text", items_text(self), "logprobs"));
        else
            send_within(self, "response.reasoning_text.done", json_pack("{so}", "text", items_text(self)));
        push_to_field(call, self->item, "content", content_part(self));
        send_within(self, "response.content_part.done", json_pack("{so}", "part", content_part(self)));
    }
    call_put(call, self->item, "status",
             json_string(self->finish == STK_FINISH_LENGTH ? "incomplete" : "completed"));
    send_item(self, "response.output_item.done");
}

static void end(item_writer *self)
{
    api_call *call = self->call;
    api_usage usage = call->usage;
    bool cut = self->finish == STK_FINISH_LENGTH;
    call_put(call, self->reply, "output", json_incref(self->items));
    call_put(call, self->reply, "status", json_string(cut ? "incomplete" : "completed"));
    if (cut)
        call_put(call, self->reply, "incomplete_details", json_pack("{ss}", "reason", "max_output_tokens"));
    call_put(call, self->reply, "usage",
             json_pack("{sI s{sI si} sI s{sI} sI}", "input_tokens", (json_int_t)usage.prompt_tokens,
                       "input_tokens_details", "cached_tokens", (json_int_t)usage.cached_tokens,
                       "cache_write_tokens", 0, "output_tokens", (json_int_t)usage.output_tokens,
                       "output_tokens_details", "reasoning_tokens", (json_int_t)usage.reasoning_tokens,
                       "total_tokens", (json_int_t)usage.prompt_tokens + usage.output_tokens));
    send_reply(self, cut ? "response.incomplete" : "response.completed");
}

static void write_stream_error(api_call *call)
{
    item_writer *self = call->state;
    call_put(call, self->reply, "output", json_incref(self->items));
    call_put(call, self->reply, "status", json_string("failed"));
    call_put(call, self->reply, "error",
             json_pack("{ss ss}", "code", "server_error", "message", call->problem.message));
    send_reply(self, "response.failed");
}

void handle_response(api_call *call)
{
    static const item_dialect dialect = {begin,      announce, open_item,         extend_item,
                                         close_item, end,      write_stream_error};
    json_t *chat = translate_response(call);
    items_start(call, &dialect, chat);
    json_decref(chat);
}
