/* A reply as a run of items, each of reasoning, of text or of one tool call, as Anthropic's messages and
 * OpenAI's responses have it. Whole replies go the same way as streamed ones, and send no events. */
#ifndef STOKER_ENGINE_API_ITEMS_H
#define STOKER_ENGINE_API_ITEMS_H

#include "engine/api/envelope.h"

typedef enum {
    ITEM_NONE,
    ITEM_REASONING,
    ITEM_TEXT,
    ITEM_CALL,
} item_kind;

typedef struct item_writer item_writer;

typedef struct {
    /* Makes `reply`, once the request has been accepted. */
    void (*begin)(item_writer *self, const stk_event *event);
    /* Before the first item. */
    void (*announce)(item_writer *self, const stk_event *event);
    /* Makes `item`. `call` is NULL unless it is one. */
    void (*open)(item_writer *self, const stk_tool_call_delta *call);
    void (*extend)(item_writer *self, const char *text, size_t length);
    /* Completes `item` from `text`. */
    void (*close)(item_writer *self);
    /* Completes `reply`, from the last output and the call's usage. */
    void (*end)(item_writer *self);
    call_handler *write_stream_error;
} item_dialect;

struct item_writer {
    api_call *call;
    const item_dialect *dialect;
    bool stream;
    bool announced;
    int event_count;
    json_t *reply;
    json_t *items; /* those that are closed */
    json_t *item;
    item_kind kind;
    buffer text;
    stk_finish finish;
    json_t *stop_string; /* or NULL */
};

/* Answers the call with the chat that `chat_body` describes, in a chat completion's fields. */
void items_start(api_call *call, const item_dialect *dialect, const json_t *chat_body);
/* Sends the event, named by its "type", if the call streams. Takes it over. */
void items_send(item_writer *self, json_t *event);
/* The open item's text so far. */
json_t *items_text(const item_writer *self);

#endif
