/* One choice's text. */
#include "engine/core/reply.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/random.h"

enum {
    CALL_ID_LETTERS = 24,
    SHORT_CALL_ID_LETTERS = 9
};

static const char call_id_prefix[] = "call_";

static void gather_call(reply *self, const reply_delta *delta)
{
    if (self->single_call && delta->call_index > 0) {
        self->has_extra_call = true;
        return;
    }
    if (self->piece_count == 0 || self->pieces[self->piece_count - 1].index != delta->call_index) {
        if (!ARRAY_RESERVE(self->pieces, self->piece_capacity, self->piece_count + 1)) {
            self->failed = true;
            return;
        }
        self->pieces[self->piece_count++] = (call_piece){.index = delta->call_index};
    }
    call_piece *piece = &self->pieces[self->piece_count - 1];
    *(delta->kind == REPLY_TOOL_NAME ? &piece->name_length : &piece->arguments_length) += delta->length;
    buffer_append(&self->call_text, delta->text, delta->length);
}

static void gather(void *context, const reply_delta *delta)
{
    reply *self = context;
    if (delta->kind == REPLY_CONTENT)
        buffer_append(&self->content, delta->text, delta->length);
    else if (delta->kind == REPLY_REASONING)
        buffer_append(&self->reasoning, delta->text, delta->length);
    else
        gather_call(self, delta);
}

bool reply_init(reply *self, const served_model *served, const stk_request *params, const prompt *source,
                stk_error *err)
{
    *self = (reply){.stop_index = STOP_NONE, .single_call = params->single_tool_call};
    if (!served->tokenizer)
        return true;
    detokenizer_options options = {.skip_special_tokens = !params->keep_special_tokens};
    bool may_call = params->tool_choice == STK_TOOLS_REQUIRED ||
                    (params->tool_choice == STK_TOOLS_AUTO && params->format == STK_FORMAT_TEXT);
    const json_t *tools = may_call ? source->tools : NULL;
    reply_format format = {.tools = tools ? served->format.tools : NULL,
                           .reasoning = served->format.reasoning};
    if (params->messages && (format.tools || format.reasoning)) {
        options.kept_tokens = served->markers;
        /* Mistral's templates refuse any other id when a call comes back as history. */
        self->short_ids = strstr(reply_format_tools_name(format), "mistral") != NULL;
        self->parser = reply_parser_create(&(reply_parser_options){.format = served->format,
                                                                   .prompt = buffer_text(&source->text),
                                                                   .prompt_length = source->text.length,
                                                                   .tools = tools,
                                                                   .sink = gather,
                                                                   .context = self},
                                           err);
        if (!self->parser)
            return false;
    }
    /* A new message is a text of its own, whose leading space SentencePiece drops. */
    bool new_message = params->messages && !params->continue_final_message;
    detokenizer_init(&self->decoder, served->tokenizer, options, source->tokens.ids,
                     new_message ? 0 : source->tokens.count);
    if (params->stop_count == 0)
        return true;
    self->stops = stop_matcher_create(params->stops, (size_t)params->stop_count, params->include_stop, err);
    return self->stops != NULL;
}

void reply_free(reply *self)
{
    if (self->stops)
        stop_matcher_free(self->stops);
    if (self->parser)
        reply_parser_free(self->parser);
    buffer_free(&self->decoded);
    buffer_free(&self->passed);
    buffer_free(&self->content);
    buffer_free(&self->reasoning);
    buffer_free(&self->call_text);
    free(self->pieces);
}

static bool is_sound(const reply *self)
{
    return !(self->failed || self->decoded.failed || self->passed.failed || self->content.failed ||
             self->reasoning.failed || self->call_text.failed);
}

static void parse(reply *self, buffer *text)
{
    if (!self->parser)
        buffer_append(&self->content, text->data, text->length);
    else if (text->length > 0)
        self->failed |= !reply_parser_push(self->parser, text->data, text->length, NULL);
    buffer_truncate(text, 0);
}

static void pass_on(reply *self, bool may_stop)
{
    if (!self->stops || !may_stop || self->decoded.length == 0) {
        parse(self, &self->decoded);
        return;
    }
    self->stop_index =
        stop_matcher_push(self->stops, self->decoded.data, self->decoded.length, &self->passed);
    buffer_truncate(&self->decoded, 0);
    parse(self, &self->passed);
}

bool reply_push(reply *self, int32_t token, bool may_stop)
{
    if (!self->decoder.tokenizer)
        return true;
    detokenizer_push(&self->decoder, token, &self->decoded);
    pass_on(self, may_stop);
    return is_sound(self);
}

bool reply_finish(reply *self)
{
    if (self->decoder.tokenizer && self->stop_index == STOP_NONE) {
        detokenizer_finish(&self->decoder, &self->decoded);
        if (self->stops)
            stop_matcher_flush(self->stops, &self->passed);
        parse(self, &self->passed);
        parse(self, &self->decoded);
    }
    if (self->parser)
        self->failed |= !reply_parser_finish(self->parser, NULL);
    return is_sound(self);
}

bool reply_is_reasoning(const reply *self)
{
    return self->parser && reply_parser_is_reasoning(self->parser);
}

bool reply_has_calls(const reply *self)
{
    return self->parser && reply_parser_call_count(self->parser) > 0;
}

static const char *pack_call_id(const reply *self, pack *room)
{
    char id[sizeof call_id_prefix + CALL_ID_LETTERS];
    memcpy(id, call_id_prefix, sizeof call_id_prefix);
    if (self->short_ids)
        random_name(id, SHORT_CALL_ID_LETTERS);
    else
        random_name(id + strlen(call_id_prefix), CALL_ID_LETTERS);
    return pack_string(room, id);
}

void reply_pack(const reply *self, pack *room, stk_event *event)
{
    event->content = pack_text(room, self->content.data, self->content.length);
    event->content_length = self->content.length;
    event->reasoning = pack_text(room, self->reasoning.data, self->reasoning.length);
    event->reasoning_length = self->reasoning.length;
    stk_tool_call_delta *calls = pack_take(room, self->piece_count * sizeof *calls);
    const char *text = buffer_text(&self->call_text);
    for (size_t i = 0; i < self->piece_count; i++) {
        const call_piece *piece = &self->pieces[i];
        stk_tool_call_delta call = {.index = piece->index};
        if (piece->name_length > 0) {
            call.id = pack_call_id(self, room);
            call.name = pack_text(room, text, piece->name_length);
        }
        call.arguments = pack_text(room, text + piece->name_length, piece->arguments_length);
        text += piece->name_length + piece->arguments_length;
        if (calls)
            calls[i] = call;
    }
    event->tool_calls = calls;
    event->tool_call_count = (int)self->piece_count;
}

void reply_clear(reply *self)
{
    buffer_truncate(&self->content, 0);
    buffer_truncate(&self->reasoning, 0);
    buffer_truncate(&self->call_text, 0);
    self->piece_count = 0;
}
