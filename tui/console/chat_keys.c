/* What keys do in the chat. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tui/console/commands/commands.h"
#include "tui/console/screen/draft.h"
#include "tui/console/screen/external.h"
#include "tui/console/views/views.h"

/* A Ctrl-C this soon after a reply was meant for the reply. */
static const double LATE_STOP_SECONDS = 1;

/* Does the first thing that there is to do. What it clears, the history keeps. */
static void interrupt(console *self)
{
    chat_state *chat = &self->chat;
    draft_interrupt();
    if (chat->request || chat->waiting_count > 0) {
        if (chat->request)
            stk_cancel(self->engine, chat->request);
        chat_recall_waiting(self);
    } else if (self->classify.request) {
        stk_cancel(self->engine, self->classify.request);
    } else if (clock_seconds() - chat->ended_time < LATE_STOP_SECONDS) {
        chat->ended_time = 0;
        flash(self, "the reply had already ended");
    } else if (*draft_text() || chat->is_editing) {
        draft_remember(draft_text());
        draft_set("");
        if (chat->is_editing)
            message_clear(&chat->attached);
        chat->is_editing = false;
        flash(self, "cleared; Up brings it back");
    } else if (self->load_test.unfinished > 0) {
        load_test_stop(self);
    } else if (self->models.load) {
        stk_cancel(self->engine, self->models.load);
    } else if (self->pull.is_running) {
        self->pull.is_cancelled = true;
    } else {
        flash(self, "Ctrl-D quits");
    }
}

static void keep_up(void *context)
{
    take_events(context);
}

/* A message that is refused meanwhile comes back to the draft, and stays ahead of the edited text. */
static void open_editor(console *self)
{
    char *before = strdup(draft_text());
    if (!before) {
        say(self, BLOCK_ERROR, "out of memory");
        return;
    }
    draft_set("");
    stk_error err;
    buffer edited = {0};
    bool ok = external_edit(before, &edited, &(side_work){keep_up, self}, &err);
    const char *text = ok ? buffer_text(&edited) : before;
    if (*draft_text() && *text)
        draft_replace(strlen(draft_text()), strlen(draft_text()), "\n");
    draft_replace(strlen(draft_text()), strlen(draft_text()), text);
    if (!ok)
        say(self, BLOCK_ERROR, "%s", err.message);
    buffer_free(&edited);
    free(before);
}

static void enter(console *self, const char *line)
{
    if (!line[strspn(line, " \t\n")]) {
        if (self->shown.needle.count > 0)
            transcript_find_earlier(&self->shown);
        else if (self->chat.attached.pictures.count > 0)
            chat_send(self, "");
        return;
    }
    const completion_menu *menu = &self->menu;
    if (menu->count == 1 && menu->start == 0 && strcmp(menu->word, line) == 0)
        line = menu->candidates[0].text;
    draft_remember(line);
    transcript_find(&self->shown, "");
    self->shown.is_scrolled = false;
    command_enter(self, line);
}

static void edit(console *self, const key_press *key)
{
    char *sent;
    draft_wish wish = draft_press(key, &sent);
    if (wish == DRAFT_COMPLETE) {
        completion_advance(self, 1);
        return;
    }
    if (wish == DRAFT_SEND)
        enter(self, sent);
    else if (wish == DRAFT_OPEN_EDITOR)
        open_editor(self);
    free(sent);
    /* Going through the history opens no menu. */
    if (key->kind == PRESS_TEXT || key->kind == PRESS_BACKSPACE)
        completion_update(self);
    else
        completion_clear(&self->menu);
}

static void press(console *self, const key_press *key)
{
    bool scrolls = key->kind == PRESS_PAGE_UP || key->kind == PRESS_PAGE_DOWN ||
                   key->kind == PRESS_WHEEL_UP || key->kind == PRESS_WHEEL_DOWN ||
                   ((key->kind == PRESS_HOME || key->kind == PRESS_END) && !*draft_text());
    bool is_vertical = key->kind == PRESS_UP || key->kind == PRESS_DOWN;
    if (scrolls) {
        transcript_scroll(&self->shown, key_movement(key, self->shown.area.height));
    } else if (key->kind == PRESS_F4) {
        self->flips_pane = !self->flips_pane;
    } else if (is_control(key, 'O')) {
        transcript_show_reasoning(&self->shown, !self->shown.shows_reasoning);
    } else if (is_control(key, 'C')) {
        completion_clear(&self->menu);
        interrupt(self);
    } else if (is_control(key, 'D') && !*draft_text()) {
        self->is_quitting = true;
    } else if (key->kind == PRESS_BACK_TAB || (is_vertical && self->menu.count > 1)) {
        completion_advance(self, key->kind == PRESS_DOWN ? 1 : -1);
    } else if (key->kind != PRESS_PASTE || *draft_text() == '/' || !images_take_paste(self, key->bytes)) {
        if (key->kind == PRESS_ESCAPE)
            transcript_find(&self->shown, "");
        edit(self, key);
    }
}

const view chat_view = {.hints = "F1 help\tF2 engine\tF3 models\tF4 pane\t/ commands\t^J new line\t^D quit",
                        .draw = chat_view_draw,
                        .press = press};
