/* A reply as a run of items. */
#include "engine/api/items.h"

#include <stdlib.h>
#include <string.h>

#include "engine/api/chat.h"

void items_send(item_writer *self, json_t *event)
{
    self->event_count++;
    if (self->stream)
        call_send(self->call, json_string_value(json_object_get(event, "type")), event);
    else
        json_decref(event);
}

json_t *items_text(const item_writer *self)
{
    return self->text.failed ? NULL : json_stringn(buffer_text(&self->text), self->text.length);
}

static void close_item(item_writer *self)
{
    if (self->kind == ITEM_NONE)
        return;
    self->dialect->close(self);
    call_push(self->call, self->items, self->item);
    self->item = NULL;
    self->kind = ITEM_NONE;
    buffer_truncate(&self->text, 0);
}

static void open_item(item_writer *self, item_kind kind, const stk_tool_call_delta *call)
{
    close_item(self);
    self->kind = kind;
    self->dialect->open(self, call);
}

static void add_text(item_writer *self, item_kind kind, const char *text, size_t length)
{
    if (length == 0)
        return;
    if (self->kind != kind)
        open_item(self, kind, NULL);
    buffer_append(&self->text, text, length);
    self->dialect->extend(self, text, length);
}

static void take_output(item_writer *self, const stk_event *event)
{
    if (!self->announced)
        self->dialect->announce(self, event);
    self->announced = true;
    int next = 0;
    /* The end of an open call comes before any text that follows it. */
    if (self->kind == ITEM_CALL && event->tool_call_count > 0 && !event->tool_calls[0].id) {
        const char *arguments = event->tool_calls[next++].arguments;
        add_text(self, ITEM_CALL, arguments, strlen(arguments));
    }
    add_text(self, ITEM_REASONING, event->reasoning, event->reasoning_length);
    add_text(self, ITEM_TEXT, event->content, event->content_length);
    for (; next < event->tool_call_count; next++) {
        const stk_tool_call_delta *piece = &event->tool_calls[next];
        if (piece->id)
            open_item(self, ITEM_CALL, piece);
        if (self->kind == ITEM_CALL)
            add_text(self, ITEM_CALL, piece->arguments, strlen(piece->arguments));
    }
    self->finish = event->finish;
    if (event->stop_string)
        call_check(self->call, (self->stop_string = json_string(event->stop_string)) != NULL);
}

static void on_event(api_call *call, int work_index, const stk_event *event)
{
    (void)work_index;
    item_writer *self = call->state;
    if (event->kind == STK_EVENT_ACCEPTED) {
        call->streams = self->stream;
        self->dialect->begin(self, event);
        call_check(call, self->reply != NULL);
    } else if (event->kind == STK_EVENT_OUTPUT) {
        take_output(self, event);
    } else {
        close_item(self);
        self->dialect->end(self);
        if (!self->stream)
            call_reply(call, json_incref(self->reply));
        call->complete = true;
    }
}

static void free_writer(void *state)
{
    item_writer *self = state;
    json_decref(self->reply);
    json_decref(self->items);
    json_decref(self->item);
    json_decref(self->stop_string);
    buffer_free(&self->text);
    free(self);
}

void items_start(api_call *call, const item_dialect *dialect, const json_t *chat_body)
{
    item_writer *self = malloc(sizeof *self);
    if (!self) {
        call_check(call, false);
        return;
    }
    *self =
        (item_writer){.call = call, .dialect = dialect, .stream = wants_stream(call), .items = json_array()};
    call->state = self;
    call->free_state = free_writer;
    call->write_stream_error = dialect->write_stream_error;
    call_check(call, self->items != NULL);
    parameters params = PARAMETERS_INIT;
    chat_read(&params, call, chat_body);
    params.request.stream = self->stream;
    if (call_expect(call, 1, on_event))
        call_submit(call, 0, &params.request);
    parameters_free(&params);
}
