/* Draws the chat: the transcript, the engine beside it, and the draft below. */
#include <string.h>

#include "base/array.h"
#include "tui/console/preview.h"
#include "tui/console/screen/draft.h"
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

void chat_view_draw(console *self, rect area)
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
