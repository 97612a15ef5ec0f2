/* The chat: the transcript, the engine beside it, and the draft below. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "tui/console/commands/commands.h"
#include "tui/console/preview.h"
#include "tui/console/screen/draft.h"
#include "tui/console/screen/external.h"
#include "tui/console/views/panels.h"
#include "tui/console/views/views.h"

enum {
    WIDTH_FOR_PANE = 104,
    NARROWEST_CHAT = 24,
    PANE_COLUMNS = 40,
    WIDE_PANE_COLUMNS = 60,
    FEWEST_PANE_ROWS = 12,
    HEIGHT_FOR_LATENCY = 40,
    HEIGHT_FOR_MARGIN = 26,
    MENU_ROWS = 8,
    PROGRESS_CELLS = 20
};

/* A Ctrl-C this soon after a reply was meant for the reply. */
static const double LATE_STOP_SECONDS = 1;

/* ---- Drawing ---- */

static void draw_draft(rect *area)
{
    const char *text = draft_text();
    size_t cursor = draft_cursor();
    cell_run run = {0};
    if (draft_prompt())
        run_append_text(&run, INK_YELLOW, draft_prompt());
    run_append(&run, INK_PLAIN, text, cursor);
    size_t cursor_cell = run.count;
    if (text[cursor] == '\n' || text[cursor] == '\0')
        run_append_text(&run, INK_PLAIN, " ");
    run_append_text(&run, INK_PLAIN, text + cursor);
    if (cursor_cell < run.count)
        run.cells[cursor_cell].look |= MARK_CURSOR;

    rect room = inset(*area, 1);
    cut_left(&room, 2);
    text_lines lines = {0};
    lines_wrap(&lines, run_span(&run), &(wrapping){.width = room.width});
    int row = 0;
    int column = 0;
    lines_find_cursor(&lines, &row, &column);
    rect shown = inset(cut_bottom(area, MIN(lines.count, MAX(area->height / 3, 1))), 1);
    int first = keep_in_sight(row - shown.height / 2, row, shown.height, lines.count);
    for (int i = 0; i < shown.height; i++) {
        pen line = pen_at(shown, i);
        bool hides_more =
            (i == 0 && first > 0) || (i == shown.height - 1 && first + shown.height < lines.count);
        pen_text(&line, INK_ACCENT | MARK_BOLD, first + i == 0 ? "❯ " : hides_more ? "… " : "  ");
        pen_span(&line, lines_get(&lines, first + i));
    }
    canvas_place_cursor(room.x + column, shown.y + row - first);
    lines_free(&lines);
    run_free(&run);
}

static pen status_line(rect *area)
{
    return pen_at(inset(cut_bottom(area, area->height > 1), 1), 0);
}

static void draw_progress(rect *area, const char *activity, const char *name, uint64_t done, uint64_t total)
{
    pen line = status_line(area);
    pen_printf(&line, INK_ACCENT, "%s ", spinner());
    pen_printf(&line, INK_PLAIN, "%s %s", activity, short_model_name(name));
    if (total == 0)
        return;
    double share = (double)done / (double)total;
    line.x++;
    pen_meter(&line, INK_ACCENT, share, MIN(PROGRESS_CELLS, line.right - line.x - 18));
    pen_printf(&line, INK_SOFT, " %.0f%% of %s", 100 * share, format_bytes(total).text);
}

/* Without the room for their views, the names alone. */
static void draw_attached_images(const picture_list *pictures, rect *area)
{
    int most_rows = area->height / 2;
    preview_room room = {area->width - 2, MIN(PREVIEW_ROWS, most_rows - 1), INK_CYAN, "+ "};
    text_lines lines = {0};
    preview_lay_out(&lines, pictures, &room);
    if (lines.count > most_rows) {
        lines_truncate(&lines, 0);
        room.max_rows = 0;
        preview_lay_out(&lines, pictures, &room);
    }
    rect shown = inset(cut_bottom(area, MIN(lines.count, most_rows)), 1);
    for (int row = 0; row < shown.height; row++) {
        pen line = pen_at(shown, row);
        pen_span(&line, lines_get(&lines, lines.count - shown.height + row));
    }
    lines_free(&lines);
}

/* What is going on besides the reply, a line for each. */
static void draw_statuses(console *self, rect *area)
{
    const chat_state *chat = &self->chat;
    const model_state *models = &self->models;
    pen line;
    if (*chat->attached.files) {
        line = status_line(area);
        pen_printf(&line, INK_CYAN, "+ [%s]", chat->attached.files);
    }
    draw_attached_images(&chat->attached.pictures, area);
    if (self->classify.request)
        draw_progress(area, "classifying", "", 0, 0);
    if (chat->is_editing && chat->waiting_count == 0) {
        line = status_line(area);
        pen_text(&line, INK_YELLOW, "editing your last message; Ctrl-C keeps it as it was");
    }
    if (chat->waiting_count > 0) {
        const char *next = chat->waiting->content.data + chat->waiting->typed_start;
        line = status_line(area);
        pen_printf(&line, INK_YELLOW, "%d waiting to be sent: ", chat->waiting_count);
        pen_printf(&line, INK_SOFT, "%.*s", (int)strcspn(next, "\n"), next);
    }
    if (self->pull.is_running)
        draw_progress(area, "downloading", self->pull.name, self->pull.done_bytes, self->pull.total_bytes);
    if (self->lora.load)
        draw_progress(area, "loading", self->lora.loading, 0, 0);
    if (models->load)
        draw_progress(area, models->is_downloading ? "downloading" : "loading", models->load_source,
                      models->done_bytes, models->total_bytes);
}

static void draw_rule(const console *self, rect area, bool has_pane)
{
    pen line = pen_at(area, 0);
    pen rule = line;
    pen_repeat(&rule, INK_FAINT, L'─', area.width);
    line.x++;
    line.right--;
    if (self->shown.is_scrolled)
        pen_text(&line, INK_YELLOW, " ↓ more below ");
    if (!has_pane)
        draw_engine_summary(self, &line);
}

static void draw_pane(const console *self, rect area)
{
    int height = area.height;
    draw_scheduler_panel(self, cut_top(&area, height < 28 ? 6 : MIN(height * 3 / 10 + 1, 16)));
    draw_cache_panel(self, cut_top(&area, height < 28 ? 7 : MIN(height / 4 + 1, 13)));
    if (height >= HEIGHT_FOR_LATENCY)
        draw_latency_panel(self, cut_bottom(&area, 6));
    draw_requests_panel(self, area, NULL);
}

static void draw_menu(const completion_menu *menu, rect area)
{
    int text_columns = 0;
    int help_columns = 0;
    /* The folder that has been typed is the same in all. */
    const char *slash = menu->start > 0 ? strrchr(menu->word, '/') : NULL;
    size_t skipped = slash ? (size_t)(slash + 1 - menu->word) : 0;
    for (int i = 0; i < menu->count; i++) {
        text_columns = MAX(text_columns, text_width(menu->candidates[i].text + skipped) + 2);
        help_columns = MAX(help_columns, text_width(menu->candidates[i].help) + 1);
    }
    bool overflows = menu->count > MIN(MENU_ROWS, area.height);
    area = cut_bottom(&area, MIN(menu->count, MENU_ROWS) + overflows);
    cut_left(&area, 1);
    area = cut_left(&area, MAX(text_columns + help_columns + 2, 14));
    int rows = area.height - (overflows && area.height > 1);
    int first = keep_in_sight(0, MAX(menu->selected, 0), rows, menu->count);
    for (int row = 0; row < area.height; row++) {
        pen line = pen_at(area, row);
        pen_paint(&line, row < rows && first + row == menu->selected ? GROUND_SELECTED : GROUND_PANEL);
        line.x += 2;
        if (row == rows) {
            pen_printf(&line, INK_SOFT, "%d in all", menu->count);
            continue;
        }
        pen_column(&line, INK_ACCENT, menu->candidates[first + row].text + skipped, text_columns);
        pen_text(&line, INK_SOFT, menu->candidates[first + row].help);
    }
}

static void draw(console *self, rect area)
{
    draw_draft(&area);
    rect rule = cut_bottom(&area, area.height > 4);
    bool has_pane = (area.width >= WIDTH_FOR_PANE) != self->flips_pane && area.height >= FEWEST_PANE_ROWS &&
                    area.width >= PANE_COLUMNS + NARROWEST_CHAT;
    if (has_pane)
        draw_pane(self, cut_right(&area, MIN(MAX(area.width * 3 / 10, PANE_COLUMNS), WIDE_PANE_COLUMNS)));
    rect above_draft = area;
    draw_statuses(self, &area);
    cut_top(&area, area.height >= HEIGHT_FOR_MARGIN);
    transcript_draw(&self->shown, inset(area, 1));
    draw_rule(self, rule, has_pane);
    if (self->menu.count > 0)
        draw_menu(&self->menu, above_draft);
}

/* ---- Keys ---- */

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
                        .draw = draw,
                        .press = press};
