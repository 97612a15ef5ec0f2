/* The header and the hints, and what the lists have in common. */
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "tui/console/views/views.h"

enum {
    FEWEST_ROWS_FOR_HEADER = 4,
    FEWEST_ROWS_FOR_HINTS = 9,
    FEWEST_COLUMNS_FOR_NAME = 40,
    CONTEXT_METER_CELLS = 8,
    FAR = 1 << 28
};

int key_movement(const key_press *key, int page)
{
    enum {
        WHEEL_ROWS = 3
    };
    switch (key->kind) {
    case PRESS_UP:
        return -1;
    case PRESS_DOWN:
        return 1;
    case PRESS_WHEEL_UP:
        return -WHEEL_ROWS;
    case PRESS_WHEEL_DOWN:
        return WHEEL_ROWS;
    case PRESS_PAGE_UP:
        return -MAX(page - 1, 1);
    case PRESS_PAGE_DOWN:
        return MAX(page - 1, 1);
    case PRESS_HOME:
        return -FAR;
    case PRESS_END:
        return FAR;
    default:
        return 0;
    }
}

int keep_in_sight(int first, int selected, int height, int count)
{
    first = MIN(MAX(first, selected - height + 1), selected);
    return MAX(MIN(first, count - height), 0);
}

static void draw_context(const console *self, pen *line)
{
    int limit = self->models.current->max_request_tokens;
    double share = (double)self->chat.context_tokens / limit;
    char text[96];
    snprintf(text, sizeof text, "%s / %s ", format_count(self->chat.context_tokens).text,
             format_count(limit).text);
    if (line->right - line->x >= 80) {
        line->right -= CONTEXT_METER_CELLS + 1;
        pen meter = {line->right, line->y, line->right + CONTEXT_METER_CELLS, line->ground};
        pen_meter(&meter,
                  share > 0.9   ? INK_RED
                  : share > 0.7 ? INK_YELLOW
                                : INK_GREEN,
                  share, CONTEXT_METER_CELLS);
    }
    if (pen_right(line, INK_PLAIN, text))
        pen_right(line, INK_SOFT, " context ");
}

static void draw_header(const console *self, rect area)
{
    pen line = pen_at(area, 0);
    pen_paint(&line, GROUND_PANEL);
    if (area.width >= FEWEST_COLUMNS_FOR_NAME)
        pen_text(&line, INK_ACCENT | MARK_REVERSE | MARK_BOLD, " stoker ");
    const stk_model_info *model = self->models.current;
    pen_printf(&line, model ? MARK_BOLD : INK_SOFT, " %s",
               model ? short_model_name(model->name) : "no model");
    if (*self->lora.chosen)
        pen_printf(&line, MARK_BOLD, " + %s", self->lora.chosen);
    if (self->server) {
        char port[32];
        snprintf(port, sizeof port, " http :%d ", http_server_port(self->server));
        pen_right(&line, INK_GREEN, port);
    }
    if (model)
        draw_context(self, &line);
    const stk_stats *stats = self->watch.stats;
    const char *facts[] = {stats->device_name, model ? model->dtype : NULL, stats->kernels};
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        if (facts[i] && text_width(" · ") + text_width(facts[i]) < line.right - line.x)
            pen_printf(&line, INK_SOFT, " · %s", facts[i]);
}

static const char *choose_hints(const console *self)
{
    if (self->view != &chat_view)
        return self->view->hints;
    if (self->menu.count > 0)
        return "Tab complete\tEnter run\tEsc close";
    if (self->shown.needle.count > 0)
        return "Enter earlier match\tEsc end the search";
    if (self->chat.request)
        return "^C stop\tF1 help\tF2 engine\tF3 models\tF4 pane\tPgUp scroll";
    return self->view->hints;
}

static void draw_hints(const console *self, rect area)
{
    pen line = pen_at(inset(area, 1), 0);
    if (clock_seconds() < self->flash_end_time) {
        pen_printf(&line, INK_YELLOW, "%.*s", (int)strcspn(self->flash, "\n"), self->flash);
        return;
    }
    for (const char *hint = choose_hints(self); *hint;) {
        char text[64];
        int length = (int)strcspn(hint, "\t");
        int key_length = (int)strcspn(hint, " ");
        snprintf(text, sizeof text, "%.*s", length, hint);
        if (text_width(text) > line.right - line.x)
            return;
        pen_printf(&line, INK_ACCENT, "%.*s", key_length, text);
        pen_text(&line, INK_SOFT, text + key_length);
        line.x += 2;
        hint += length + (hint[length] != '\0');
    }
}

void frame_draw(console *self)
{
    rect area = canvas_begin();
    int height = area.height;
    self->is_animated = false;
    if (height >= FEWEST_ROWS_FOR_HEADER)
        draw_header(self, cut_top(&area, 1));
    if (height >= FEWEST_ROWS_FOR_HINTS)
        draw_hints(self, cut_bottom(&area, 1));
    self->view->draw(self, area);
    canvas_end();
}
