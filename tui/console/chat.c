/* Sends messages, and turns the engine's events into the reply. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "tui/console/screen/draft.h"
#include "tui/console/state.h"
#include "tui/model_facts.h"

/* The most of a streaming reply that a crash can lose. */
static const double STORE_SECONDS = 0.25;

int chat_last_message(const console *self)
{
    int index = self->talk.count - 1;
    while (index >= 0 && !self->talk.turns[index].from_user)
        index--;
    return index;
}

void chat_changed(console *self, int first)
{
    chat_state *chat = &self->chat;
    transcript_show_turns(&self->shown, first);
    chat->token_count = 0;
    buffer_free(&chat->token_text);
    chat->is_editing = false;
    if (first < chat->counted_end)
        chat->counted_end = 0;
    if (first <= chat->first_sent)
        chat->first_sent = 0;
    chat->context_tokens = 0;
    for (int i = self->talk.count - 1; i >= 0 && chat->context_tokens == 0; i--)
        chat->context_tokens =
            (int)(self->talk.turns[i].figures.prompt_tokens + self->talk.turns[i].figures.output_tokens);
}

void message_add_files(message *target, const char *content, size_t length, const char *names)
{
    if (length == 0)
        return;
    char joined[2 * LABEL_BYTES + 2];
    snprintf(joined, sizeof joined, "%s%s%s", target->files, *target->files ? ", " : "", names);
    label_set(target->files, joined);
    buffer_append(&target->content, content, length);
}

void message_clear(message *target)
{
    buffer_free(&target->content);
    pictures_free(&target->pictures);
    *target = (message){0};
}

void message_renew(message *target)
{
    if (target->is_classified)
        message_clear(target);
}

/* What is already in the draft stays, after it. */
static void recall_text(const char *text)
{
    if (*draft_text())
        draft_replace(0, 0, "\n");
    draft_replace(0, 0, text);
}

void chat_recall_turn(console *self, int index)
{
    const turn *source = &self->talk.turns[index];
    const buffer *attached = &self->chat.attached.content;
    const char *content = buffer_text(&source->content);
    if (!memmem(buffer_text(attached), attached->length, content, source->typed_start))
        message_add_files(&self->chat.attached, content, source->typed_start, source->label);
    pictures_share(&self->chat.attached.pictures, &source->pictures);
    recall_text(content + source->typed_start);
}

void chat_recall_waiting(console *self)
{
    while (self->chat.waiting_count > 0) {
        message *last = &self->chat.waiting[--self->chat.waiting_count];
        message_add_files(&self->chat.attached, buffer_text(&last->content), last->typed_start, last->files);
        recall_text(buffer_text(&last->content) + last->typed_start);
        pictures_share(&self->chat.attached.pictures, &last->pictures);
        message_clear(last);
    }
}

static void refuse(console *self, const char *reason)
{
    chat_recall_waiting(self);
    if (self->chat.is_new_message) {
        int index = self->talk.count - 1;
        chat_recall_turn(self, index);
        conversation_truncate(&self->talk, index);
        chat_changed(self, index);
    }
    self->chat.is_new_message = false;
    say(self, BLOCK_ERROR, "%s", reason);
}

void chat_ask(console *self, int index, bool is_continuation)
{
    chat_state *chat = &self->chat;
    int end = index + is_continuation;
    prompt_make_room(self, end, is_continuation);
    if (!self->models.current->takes_images && prompt_count_images(self, chat->first_sent, end) > 0)
        say(self, BLOCK_WARNING, "this model takes no images, so those above are left out of the prompt");
    stk_request request = STK_REQUEST_INIT;
    sampling_settings sampling = sampling_for_chat(self->models.current, self->chosen->sampling);
    sampling_apply(&sampling, &request);
    request.stream = true;
    request.logprobs = ALTERNATIVES;
    stk_error err = {STK_NO_MEMORY, "out of memory"};
    char *prompt = prompt_fill(self, chat->first_sent, end, is_continuation, &request);
    chat->request = prompt ? stk_submit(self->engine, &request, self->queue, chat, &err) : 0;
    free(prompt);
    chat->reply_index = index;
    chat->is_continuation = is_continuation;
    chat->is_accepted = false;
    if (!chat->request)
        refuse(self, err.message);
}

void chat_send(console *self, const char *text)
{
    chat_state *chat = &self->chat;
    if (!ARRAY_RESERVE(chat->waiting, chat->waiting_capacity, (size_t)chat->waiting_count + 1) ||
        !buffer_reserve(&chat->attached.content, strlen(text))) {
        draft_set(text);
        say(self, BLOCK_ERROR, "out of memory");
        return;
    }
    chat->attached.typed_start = chat->attached.content.length;
    buffer_append_text(&chat->attached.content, text);
    chat->waiting[chat->waiting_count++] = chat->attached;
    chat->attached = (message){0};
    chat_send_waiting(self);
}

void chat_send_waiting(console *self)
{
    chat_state *chat = &self->chat;
    const model_state *models = &self->models;
    /* A load is short enough to wait for. A download is not, if there is a model to talk to meanwhile. */
    bool is_loading = models->load && !(models->is_downloading && models->current);
    if (chat->waiting_count == 0 || chat->request || is_loading || self->lora.load)
        return;
    int index = chat->is_editing ? chat_last_message(self) : self->talk.count;
    bool can_go = models_require(self) &&
                  prompt_may_fit(self, "the message", chat->waiting->content.length) &&
                  (chat->waiting->pictures.count == 0 || models_require_images(self));
    turn *added = can_go ? conversation_put(&self->talk, index, true) : NULL;
    if (!added) {
        chat_recall_waiting(self);
        return;
    }
    added->content = chat->waiting->content;
    added->pictures = chat->waiting->pictures;
    added->typed_start = chat->waiting->typed_start;
    label_set(added->label, chat->waiting->files);
    memmove(chat->waiting, chat->waiting + 1, (size_t)--chat->waiting_count * sizeof *chat->waiting);
    conversation_store_turn(&self->talk);
    chat_changed(self, index);
    chat->is_new_message = true;
    chat_ask(self, index + 1, false);
}

/* An old reply gives way only now, so a request that is refused costs nothing. */
static void begin_reply(console *self, const stk_event *event)
{
    chat_state *chat = &self->chat;
    turn *reply = chat->is_continuation ? &self->talk.turns[chat->reply_index]
                                        : conversation_put(&self->talk, chat->reply_index, false);
    if (!reply) {
        stk_cancel(self->engine, chat->request);
        return;
    }
    label_set(reply->label, event->model);
    reply->ending = ENDING_UNFINISHED;
    conversation_store_turn(&self->talk);
    if (!chat->is_continuation)
        chat_changed(self, chat->reply_index);
    else if (!transcript_has_turn(&self->shown, chat->reply_index))
        transcript_show_turns(&self->shown, chat->reply_index);
    transcript_set_streaming(&self->shown, true);
    chat->is_accepted = true;
    chat->stored_content = reply->content.length;
    chat->stored_reasoning = reply->reasoning.length;
    chat->stored_time = 0;
}

static void keep_scores(chat_state *chat, const stk_event *event)
{
    if (!event->logprobs ||
        !ARRAY_RESERVE(chat->tokens, chat->token_capacity, (size_t)chat->token_count + event->token_count))
        return;
    for (int i = 0; i < event->token_count; i++) {
        const stk_logprob *scores = &event->logprobs[i];
        buffer_append(&chat->token_text, scores->token.bytes, scores->token.length);
        scored_token *kept = &chat->tokens[chat->token_count++];
        *kept = (scored_token){.end = chat->token_text.length,
                               .logprob = scores->token.logprob,
                               .rank = scores->token.rank,
                               .alternative_count = MIN(scores->top_count, ALTERNATIVES)};
        for (int j = 0; j < kept->alternative_count; j++) {
            snprintf(kept->alternatives[j].text, TOKEN_TEXT_BYTES, "%s", scores->top[j].bytes);
            kept->alternatives[j].logprob = scores->top[j].logprob;
            kept->alternatives[j].is_chosen = scores->top[j].id == scores->token.id;
        }
    }
}

static void extend_reply(console *self, turn *reply, const stk_event *event)
{
    chat_state *chat = &self->chat;
    buffer_append(&reply->reasoning, event->reasoning, event->reasoning_length);
    buffer_append(&reply->content, event->content, event->content_length);
    if (event->reasoning_length > 0)
        reply->figures.thinking_seconds = event->decode_seconds;
    if (event->finish != STK_FINISH_NONE)
        reply->ending = event->finish == STK_FINISH_LENGTH  ? ENDING_LENGTH
                        : event->finish == STK_FINISH_ABORT ? ENDING_STOPPED
                                                            : ENDING_COMPLETE;
    keep_scores(chat, event);
    if (clock_seconds() - chat->stored_time < STORE_SECONDS || self->talk.has_failed)
        return;
    conversation_store_growth(&self->talk, chat->stored_content, chat->stored_reasoning);
    chat->stored_content = reply->content.length;
    chat->stored_reasoning = reply->reasoning.length;
    chat->stored_time = clock_seconds();
}

static void end_reply(console *self, turn *reply, stk_status status)
{
    if (status != STK_OK)
        reply->ending = status == STK_CANCELLED ? ENDING_STOPPED : ENDING_FAILED;
    conversation_store_turn(&self->talk);
    transcript_set_streaming(&self->shown, false);
    self->chat.is_new_message = false;
}

void chat_handle(console *self, const stk_event *event)
{
    chat_state *chat = &self->chat;
    if (event->kind == STK_EVENT_ACCEPTED)
        begin_reply(self, event);
    if (event->kind == STK_EVENT_END) {
        chat->request = 0;
        chat->ended_time = clock_seconds();
    }
    if (!chat->is_accepted) {
        if (event->kind == STK_EVENT_END)
            refuse(self, event->status == STK_CANCELLED ? "stopped before the reply began" : event->message);
        return;
    }
    turn *reply = &self->talk.turns[chat->reply_index];
    reply->figures = (reply_figures){.prompt_tokens = event->prompt_token_count,
                                     .cached_tokens = event->cached_token_count,
                                     .output_tokens = event->output_token_count,
                                     .queue_seconds = event->queue_seconds,
                                     .prefill_seconds = event->prefill_seconds,
                                     .decode_seconds = event->decode_seconds,
                                     .thinking_seconds = reply->figures.thinking_seconds,
                                     .drafted_tokens = event->drafted_token_count,
                                     .accepted_tokens = event->accepted_token_count};
    chat->context_tokens = event->prompt_token_count + event->output_token_count;
    bool is_current = self->models.current && strcmp(models_speaker(self), reply->label) == 0;
    chat->counted_end = is_current ? chat->reply_index + 1 : 0;
    if (event->kind == STK_EVENT_OUTPUT)
        extend_reply(self, reply, event);
    if (event->kind != STK_EVENT_END)
        return;
    end_reply(self, reply, event->status);
    reply->fills_context =
        reply->ending == ENDING_LENGTH && self->models.current && !prompt_can_continue(self);
    if (reply->ending == ENDING_FAILED)
        say(self, BLOCK_ERROR, "%s", event->message);
}

void chat_free(console *self)
{
    chat_state *chat = &self->chat;
    if (chat->request && chat->is_accepted)
        end_reply(self, &self->talk.turns[chat->reply_index], STK_CANCELLED);
    for (int i = 0; i < chat->waiting_count; i++)
        message_clear(&chat->waiting[i]);
    free(chat->waiting);
    free(chat->tokens);
    message_clear(&chat->attached);
    buffer_free(&chat->token_text);
}
