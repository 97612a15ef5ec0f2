/* POST /v1/messages and /v1/messages/count_tokens: Anthropic's replies. */
#include "engine/api/items.h"
#include "engine/api/parameters.h"
#include "engine/api/routes.h"
#include "engine/api/translate.h"

/* Anthropic's input_tokens leaves out those that came from the cache. */
static json_t *usage_object(int64_t prompt_tokens, int64_t cached_tokens, int64_t output_tokens)
{
    return json_pack("{sI sI si sI}", "input_tokens", (json_int_t)(prompt_tokens - cached_tokens),
                     "cache_read_input_tokens", (json_int_t)cached_tokens, "cache_creation_input_tokens", 0,
                     "output_tokens", (json_int_t)output_tokens);
}

static void begin(item_writer *self, const stk_event *event)
{
    char id[REPLY_ID_BYTES];
    make_reply_id(id, "msg_");
    self->reply = json_pack("{ss ss ss ss s[] sn sn}", "id", id, "type", "message", "role", "assistant",
                            "model", event->model, "content", "stop_reason", "stop_sequence");
}

static void announce(item_writer *self, const stk_event *event)
{
    call_put(self->call, self->reply, "usage",
             usage_object(event->prompt_token_count, event->cached_token_count, 0));
    items_send(self, json_pack("{ss sO}", "type", "message_start", "message", self->reply));
}

static void send_for_block(item_writer *self, const char *type, const char *key, json_t *value)
{
    json_t *event = json_pack("{ss si}", "type", type, "index", (int)json_array_size(self->items));
    if (key)
        call_put(self->call, event, key, value);
    items_send(self, event);
}

static void open_block(item_writer *self, const stk_tool_call_delta *call)
{
    if (call)
        self->item =
            json_pack("{ss ss ss s{}}", "type", "tool_use", "id", call->id, "name", call->name, "input");
    else if (self->kind == ITEM_REASONING)
        self->item = json_pack("{ss ss ss}", "type", "thinking", "thinking", "", "signature", "");
    else
        self->item = json_pack("{ss ss}", "type", "text", "text", "");
    send_for_block(self, "content_block_start", "content_block", json_incref(self->item));
}

static void extend_block(item_writer *self, const char *text, size_t length)
{
    static const char *const shapes[][2] = {[ITEM_REASONING] = {"thinking_delta", "thinking"},
                                            [ITEM_TEXT] = {"text_delta", "text"},
                                            [ITEM_CALL] = {"input_json_delta", "partial_json"}};
    send_for_block(self, "content_block_delta", "delta",
                   json_pack("{ss ss%}", "type", shapes[self->kind][0], shapes[self->kind][1], text, length));
}

static void close_block(item_writer *self)
{
    if (self->kind != ITEM_CALL) {
        call_put(self->call, self->item, self->kind == ITEM_TEXT ? "text" : "thinking", items_text(self));
    } else {
        /* A call that max_tokens cut short keeps its empty input, and the stop reason says so. */
        json_t *input = json_parse(buffer_text(&self->text), self->text.length, NULL);
        if (input)
            call_put(self->call, self->item, "input", input);
    }
    send_for_block(self, "content_block_stop", NULL, NULL);
}

static void end(item_writer *self)
{
    api_call *call = self->call;
    const char *reason = self->finish == STK_FINISH_LENGTH       ? "max_tokens"
                         : self->finish == STK_FINISH_TOOL_CALLS ? "tool_use"
                         : self->stop_string                     ? "stop_sequence"
                                                                 : "end_turn";
    json_t *ending = json_pack("{ss sO?}", "stop_reason", reason, "stop_sequence", self->stop_string);
    json_t *usage =
        usage_object(call->usage.prompt_tokens, call->usage.cached_tokens, call->usage.output_tokens);
    call_check(call, json_object_update(self->reply, ending) == 0);
    call_put(call, self->reply, "content", json_incref(self->items));
    call_put(call, self->reply, "usage", json_incref(usage));
    items_send(self, json_pack("{ss so so}", "type", "message_delta", "delta", ending, "usage", usage));
    items_send(self, json_pack("{ss}", "type", "message_stop"));
}

static void write_stream_error(api_call *call)
{
    call_send(call, "error", error_object(call->path, call->status, call->problem.message, NULL));
}

void handle_message(api_call *call)
{
    static const item_dialect dialect = {begin,       announce, open_block,        extend_block,
                                         close_block, end,      write_stream_error};
    field_require(call, call->body, "max_tokens");
    json_t *chat = translate_message(call);
    items_start(call, &dialect, chat);
    json_decref(chat);
}

static void on_count(api_call *call, int work_index, const stk_event *event)
{
    (void)work_index;
    if (event->kind == STK_EVENT_ACCEPTED)
        call_reply(call, json_pack("{si}", "input_tokens", event->prompt_token_count));
    call->complete = event->kind == STK_EVENT_END;
}

void handle_count_tokens(api_call *call)
{
    json_t *chat = translate_message(call);
    parameters params = PARAMETERS_INIT;
    params.request.task = STK_TASK_TOKENIZE;
    parameters_read_conversation(&params, call, chat);
    if (call_expect(call, 1, on_count))
        call_submit(call, 0, &params.request);
    parameters_free(&params);
    json_decref(chat);
}
