/* One choice's text: tokens go in, through stop strings and the reply parser, and gather as content,
 * reasoning and tool calls until an event takes them. It must not move. One thread at a time. */
#ifndef STOKER_ENGINE_CORE_REPLY_H
#define STOKER_ENGINE_CORE_REPLY_H

#include "base/pack.h"
#include "chat_templates/reply_parser.h"
#include "engine/core/prompt.h"
#include "engine/text/detokenizer.h"
#include "engine/text/stop.h"

/* A call's part of the next event. Its name and its arguments follow those of the piece before. */
typedef struct {
    int index;
    size_t name_length; /* 0 unless the call begins here */
    size_t arguments_length;
} call_piece;

typedef struct {
    detokenizer decoder;  /* its tokenizer is NULL if the model has none */
    stop_matcher *stops;  /* or NULL */
    reply_parser *parser; /* or NULL */
    int stop_index;       /* STOP_NONE until a stop string matches */
    bool single_call;
    bool has_extra_call; /* a second call began where one was the most */
    bool short_ids;
    bool failed;
    buffer decoded;
    buffer passed;
    buffer content;
    buffer reasoning;
    buffer call_text;
    call_piece *pieces;
    size_t piece_count;
    size_t piece_capacity;
} reply;

/* `self` is to be freed even after a failure. */
bool reply_init(reply *self, const served_model *served, const stk_request *params, const prompt *source,
                stk_error *err);
void reply_free(reply *self);

/* These give false when memory runs out. Without `may_stop`, stop strings pass as text. */
bool reply_push(reply *self, int32_t token, bool may_stop);
bool reply_finish(reply *self);

bool reply_is_reasoning(const reply *self);
bool reply_has_calls(const reply *self);
/* Puts what has gathered into an event. */
void reply_pack(const reply *self, pack *room, stk_event *event);
void reply_clear(reply *self);

#endif
