/* /resume: the saved conversations. */
#include <string.h>

#include "tui/console/store/archive.h"
#include "tui/console/views/picker.h"
#include "tui/console/views/views.h"

enum {
    AGE_COLUMNS = 13,
    COUNT_COLUMNS = 8
};

typedef struct {
    archive saved;
    picker list;
    const conversation *open;
} resume_state;

static bool has_word(const void *context, int index, const char *word)
{
    const archive_entry *entry = &((const resume_state *)context)->saved.entries[index];
    return strcasestr(entry->text ? entry->text : entry->title, word);
}

static void draw_titles(pen line)
{
    pen_column(&line, INK_SOFT, "  when", AGE_COLUMNS + 2);
    pen_text(&line, INK_SOFT, "messages  about");
}

static void draw_row(const void *context, int index, pen line)
{
    const resume_state *state = context;
    const archive_entry *entry = &state->saved.entries[index];
    pen_text(&line, INK_GREEN,
             state->open->has_file && strcmp(state->open->name, entry->name) == 0 ? "● " : "  ");
    if (line.right - line.x > 2 * (AGE_COLUMNS + COUNT_COLUMNS)) {
        pen_column(&line, INK_SOFT, format_age(entry->modified_nanoseconds / NANOSECONDS).text, AGE_COLUMNS);
        pen_column(&line, INK_SOFT, entry->message_count < 0 ? "?" : format_count(entry->message_count).text,
                   -COUNT_COLUMNS);
        line.x += 2;
    }
    pen_text(&line, entry->has_given_title ? INK_ACCENT : INK_PLAIN, entry->title);
    if (*entry->latest)
        pen_printf(&line, INK_SOFT, " → %s", entry->latest);
}

static void draw(console *self, rect area)
{
    picker_draw(&((resume_state *)self->view_state)->list, area);
}

static void press(console *self, const key_press *key)
{
    resume_state *state = self->view_state;
    int choice = picker_choice(&state->list);
    if (key->kind != PRESS_ENTER || choice < 0) {
        picker_press(&state->list, key);
    } else if (self->chat.request) {
        flash(self, "a reply is under way");
    } else {
        archive_entry entry = state->saved.entries[choice];
        close_view(self);
        conversations_resume(self, entry.name);
    }
}

static void close_list(console *self)
{
    resume_state *state = self->view_state;
    archive_free(&state->saved);
    picker_free(&state->list);
}

static const view resume_view = {"Esc back\tEnter resume\t↑↓ select", draw, press, close_list};

void resume_view_open(console *self, const char *filter)
{
    resume_state *state = open_view(self, &resume_view, sizeof *state);
    if (!state)
        return;
    stk_error err;
    if (!archive_read(&state->saved, &err))
        say(self, BLOCK_ERROR, "%s", err.message);
    state->open = &self->talk;
    state->list = (picker){.title = "saved conversations",
                           .when_empty = state->saved.count > 0 ? "none has those words" : "none yet",
                           .count = state->saved.count,
                           .has_word = has_word,
                           .draw_titles = draw_titles,
                           .draw_row = draw_row,
                           .context = state};
    label_set(state->list.filter, filter);
    picker_filter(&state->list);
}
