/* The commands that work on the turns of the conversation. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "tui/console/commands/commands.h"
#include "tui/console/screen/external.h"
#include "tui/console/text/markdown.h"
#include "tui/console/views/views.h"

/* These two say what is wrong, and give -1 or NULL, if there is none. */
static int require_message(console *self)
{
    int index = chat_last_message(self);
    if (index < 0)
        say(self, BLOCK_ERROR, "you have not sent a message yet");
    return index;
}

static const turn *require_reply(console *self)
{
    const turn *last = self->talk.count > 0 ? &self->talk.turns[self->talk.count - 1] : NULL;
    if (last && !last->from_user)
        return last;
    say(self, BLOCK_ERROR, "there is no reply yet");
    return NULL;
}

void slash_regen(console *self, const char *argument)
{
    (void)argument;
    int index = require_message(self);
    if (index >= 0)
        chat_ask(self, index + 1, false);
}

void slash_continue(console *self, const char *argument)
{
    (void)argument;
    const turn *reply = require_reply(self);
    /* A template cannot go on from nothing, or from the middle of reasoning. */
    if (reply && require_message(self) >= 0 && (reply->content.length == 0 || prompt_can_continue(self)))
        chat_ask(self, self->talk.count - 1, reply->content.length > 0);
}

void slash_edit(console *self, const char *argument)
{
    (void)argument;
    int index = require_message(self);
    if (index < 0)
        return;
    chat_recall_turn(self, index);
    self->chat.is_editing = true;
}

void slash_undo(console *self, const char *argument)
{
    (void)argument;
    int index = require_message(self);
    if (index < 0)
        return;
    conversation_truncate(&self->talk, index);
    chat_changed(self, index);
    say(self, BLOCK_NOTE, "took back the last turn");
}

void slash_branch(console *self, const char *argument)
{
    if (require_message(self) < 0)
        return;
    conversation *talk = &self->talk;
    int total = 0;
    for (int i = 0; i < talk->count; i++)
        total += talk->turns[i].from_user;
    int wanted = total;
    if (*argument && !command_number(self, argument, 0, total, &wanted))
        return;
    int kept = 0;
    for (int seen = 0; kept < talk->count && (seen += talk->turns[kept].from_user) <= wanted;)
        kept++;
    char title[2 * LABEL_BYTES];
    snprintf(title, sizeof title, "%s (branch)", talk->title);
    if (*talk->title)
        label_set(talk->title, title);
    conversation_branch(talk, kept);
    chat_changed(self, kept);
    say(self, BLOCK_NOTE, "branched after turn %d of %d, whose cache both share; /resume has the original",
        wanted, total);
}

void slash_system(console *self, const char *argument)
{
    if (*argument)
        conversation_set_system(&self->talk, strcmp(argument, "off") == 0 ? "" : argument);
    if (self->talk.system.length > 0)
        say(self, BLOCK_NOTE, "system prompt: %s", self->talk.system.data);
    else
        say(self, BLOCK_NOTE, "there is no system prompt, unless the template has its own");
}

void slash_think(console *self, const char *argument)
{
    static const char *const modes[] = {[THINK_DEFAULT] = "auto", [THINK_ON] = "on", [THINK_OFF] = "off"};
    chat_state *chat = &self->chat;
    bool is_known = !*argument;
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (strcmp(argument, modes[i]) == 0) {
            chat->think = (think_mode)i;
            chat->think_budget = -1;
            is_known = true;
        }
    }
    if (strcmp(argument, "show") == 0 || strcmp(argument, "hide") == 0) {
        transcript_show_reasoning(&self->shown, *argument == 's');
    } else if (!is_known && strspn(argument, "0123456789") == 0) {
        say(self, BLOCK_ERROR, "/think takes on, off, auto, show, hide or a number of tokens");
        return;
    } else if (!is_known && !command_number(self, argument, 0, 1 << 20, &chat->think_budget)) {
        return;
    }
    char budget[64] = "";
    if (chat->think_budget >= 0)
        snprintf(budget, sizeof budget, ", up to %d tokens", chat->think_budget);
    const stk_model_info *model = self->models.current;
    say(self, BLOCK_NOTE, "thinking is %s%s, and %s%s", modes[chat->think], budget,
        self->shown.shows_reasoning ? "shown" : "folded",
        model && strcmp(model->reasoning_format, "none") == 0 ? "; this model does not reason" : "");
}

static bool choose_code(console *self, const buffer *content, const char *argument, buffer *code)
{
    if (strncmp(argument, "code", strlen("code")) != 0) {
        say(self, BLOCK_ERROR, "/copy takes nothing, `code`, or `code N`");
        return false;
    }
    int count = markdown_code_block(buffer_text(content), content->length, 0, code);
    if (count == 0) {
        say(self, BLOCK_ERROR, "the last reply has no code block");
        return false;
    }
    int wanted = count;
    const char *number = argument + strlen("code");
    if (*number && !command_number(self, number + strspn(number, " "), 1, count, &wanted))
        return false;
    markdown_code_block(content->data, content->length, wanted, code);
    return true;
}

void slash_copy(console *self, const char *argument)
{
    const turn *reply = require_reply(self);
    buffer code = {0};
    if (reply && (!*argument || choose_code(self, &reply->content, argument, &code))) {
        const buffer *copied = *argument ? &code : &reply->content;
        const char *way = copied->failed ? NULL : external_copy(buffer_text(copied), copied->length);
        if (way)
            say(self, BLOCK_NOTE, "copied %s through %s", format_bytes(copied->length).text, way);
        else
            say(self, BLOCK_ERROR, "out of memory");
    }
    buffer_free(&code);
}

void slash_find(console *self, const char *argument)
{
    if (!transcript_find(&self->shown, argument))
        say(self, BLOCK_NOTE, "\"%s\" is not on the screen", argument);
}

void slash_prompt(console *self, const char *argument)
{
    (void)argument;
    int end = require_message(self) + 1;
    if (end == 0)
        return;
    stk_error err = {STK_NO_MEMORY, "out of memory"};
    stk_request request = STK_REQUEST_INIT;
    char *text = prompt_fill(self, MIN(self->chat.first_sent, end - 1), end, false, &request);
    stk_prompt *prompt = text ? stk_tokenize(self->engine, &request, &err) : NULL;
    if (prompt)
        prompt_view_open(self, prompt);
    else
        say(self, BLOCK_ERROR, "%s", err.message);
    stk_free(prompt);
    free(text);
}

void slash_probs(console *self, const char *argument)
{
    (void)argument;
    if (self->chat.token_count > 0)
        probs_view_open(self);
    else if (require_reply(self))
        say(self, BLOCK_ERROR, "probabilities are kept only for the reply just made; /regen makes one");
}
