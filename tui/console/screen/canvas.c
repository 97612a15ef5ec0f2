/* The drawing primitives, over curses. */
#include "tui/console/screen/canvas.h"

#include <curses.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "tui/console/screen/theme.h"

enum {
    MAX_TEXT_CELLS = 1024,
    SPINNER_FRAMES_PER_SECOND = 10,
    ZERO_WIDTH_JOINER = 0x200D,
    EMOJI_SELECTOR = 0xFE0F
};

static struct {
    bool is_placed;
    int x;
    int y;
} cursor;

rect cut_top(rect *area, int height)
{
    rect strip = {area->x, area->y, area->width, MAX(MIN(height, area->height), 0)};
    area->y += strip.height;
    area->height -= strip.height;
    return strip;
}

rect cut_bottom(rect *area, int height)
{
    height = MAX(MIN(height, area->height), 0);
    area->height -= height;
    return (rect){area->x, area->y + area->height, area->width, height};
}

rect cut_left(rect *area, int width)
{
    rect strip = {area->x, area->y, MAX(MIN(width, area->width), 0), area->height};
    area->x += strip.width;
    area->width -= strip.width;
    return strip;
}

rect cut_right(rect *area, int width)
{
    width = MAX(MIN(width, area->width), 0);
    area->width -= width;
    return (rect){area->x + area->width, area->y, width, area->height};
}

rect inset(rect area, int columns)
{
    cut_left(&area, columns);
    cut_right(&area, columns);
    return area;
}

pen pen_at(rect area, int row)
{
    bool is_inside = row >= 0 && row < area.height;
    return (pen){.x = area.x, .y = area.y + row, .right = is_inside ? area.x + area.width : area.x};
}

/* Draws a cell with the `count` - 1 cells of no width that follow it. */
static void put_cell(pen *self, const cell *cells, size_t count)
{
    wchar_t characters[CCHARW_MAX + 1] = {(wchar_t)theme_character(cells->character)};
    size_t length = 1;
    for (size_t i = 1; i < count && length < CCHARW_MAX; i++) {
        uint32_t mark = cells[i].character;
        /* Terminals disagree on what these two do to a width. */
        if (mark != ZERO_WIDTH_JOINER && mark != EMOJI_SELECTOR && mark >= 0x80 &&
            theme_character(mark) == mark)
            characters[length++] = (wchar_t)mark;
    }
    short pair;
    attr_t attributes = theme_attributes(cells->look | (cells->look & GROUND_BITS ? 0 : self->ground), &pair);
    cchar_t drawn;
    setcchar(&drawn, characters, attributes, pair, NULL);
    mvadd_wch(self->y, self->x, &drawn);
    if (cells->width == 2 && characters[0] < 0x80)
        add_wch(&drawn);
    self->x += cells->width;
}

static void put_pixels(pen *self, uint32_t character)
{
    int pair = theme_pixel_pair(character);
    cchar_t drawn;
    setcchar(&drawn, L"▀", A_NORMAL, 0, &pair);
    mvadd_wch(self->y, self->x++, &drawn);
}

void pen_span(pen *self, cell_span span)
{
    for (size_t at = 0, end; at < span.count; at = end) {
        for (end = at + 1; end < span.count && span.cells[end].width == 0;)
            end++;
        if (self->x + span.cells[at].width > self->right)
            return;
        if (span.cells[at].look & MARK_PIXELS)
            put_pixels(self, span.cells[at].character);
        else if (span.cells[at].width > 0)
            put_cell(self, span.cells + at, end - at);
    }
}

void pen_repeat(pen *self, style look, uint32_t character, int count)
{
    for (; count > 0 && self->x < self->right; count--)
        put_cell(self, &(cell){character, look, 1}, 1);
}

void pen_text(pen *self, style look, const char *text)
{
    cell cells[MAX_TEXT_CELLS];
    size_t count = 0;
    int room = self->right - self->x;
    int used = 0;
    for (size_t at = 0, length = strlen(text); at < length && count < MAX_TEXT_CELLS && used <= room;
         count++) {
        at += cell_decode(text + at, length - at, look, &cells[count]);
        used += cells[count].width;
    }
    bool is_cut = used > room;
    self->right -= is_cut;
    pen_span(self, (cell_span){cells, count});
    self->right += is_cut;
    pen_repeat(self, look, L'…', is_cut);
    pen_repeat(self, look, ' ', is_cut);
}

void pen_printf(pen *self, style look, const char *format, ...)
{
    char text[MAX_TEXT_CELLS];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pen_text(self, look, text);
}

void pen_column(pen *self, style look, const char *text, int width)
{
    pen column = *self;
    column.right = MAX(MIN(self->right, self->x + (width < 0 ? -width : width)), self->x);
    if (width < 0)
        column.x += MAX(column.right - column.x - text_width(text), 0);
    pen_text(&column, look, text);
    self->x = column.right;
}

bool pen_right(pen *self, style look, const char *text)
{
    pen end = *self;
    end.x = self->right - text_width(text);
    if (end.x < self->x)
        return false;
    self->right = end.x;
    pen_text(&end, look, text);
    return true;
}

void pen_paint(pen *self, style ground)
{
    self->ground = ground;
    pen brush = *self;
    pen_repeat(&brush, INK_PLAIN, ' ', self->right - self->x);
}

void pen_meter(pen *self, style look, double share, int width)
{
    int filled = share > 0 ? (int)ceil(fmin(share, 1) * width - 0.25) : 0;
    pen_repeat(self, look, L'━', filled);
    pen_repeat(self, INK_FAINT, L'─', width - filled);
}

static void draw_border(rect area, int row, uint32_t left, uint32_t middle, uint32_t right)
{
    pen line = pen_at(area, row);
    pen_repeat(&line, INK_FAINT, left, 1);
    if (middle)
        pen_repeat(&line, INK_FAINT, middle, area.width - 2);
    line.x = area.x + area.width - 1;
    pen_repeat(&line, INK_FAINT, right, 1);
}

rect draw_box(rect area, const char *title, const char *detail)
{
    if (area.height < 2 || area.width < 6)
        return (rect){area.x, area.y, 0, 0};
    draw_border(area, 0, L'╭', L'─', L'╮');
    for (int row = 1; row < area.height - 1; row++)
        draw_border(area, row, L'│', 0, L'│');
    draw_border(area, area.height - 1, L'╰', L'─', L'╯');
    pen top = pen_at(inset(area, 1), 0);
    pen_printf(&top, MARK_BOLD, " %s ", title);
    if (*detail && text_width(detail) + 2 <= top.right - top.x) {
        pen_right(&top, INK_SOFT, " ");
        pen_right(&top, INK_SOFT, detail);
        pen_right(&top, INK_SOFT, " ");
    }
    cut_top(&area, 1);
    cut_bottom(&area, 1);
    return inset(area, 2);
}

void draw_graph(rect area, style look, const float *values, int count, double top)
{
    /* A single row needs the finer steps of blocks; dots are lighter on the eye. */
    const wchar_t *bars = area.height == 1 ? L"▁▂▃▄▅▆▇█" : L"⣀⣤⣶⣿";
    int steps = (int)wcslen(bars);
    for (int row = 0; row < area.height; row++) {
        pen line = pen_at(area, row);
        int below = (area.height - 1 - row) * steps;
        for (int index = count - area.width; index < count; index++) {
            double share = index >= 0 && top > 0 ? fmin(values[index] / top, 1) : 0;
            int filled = MIN((int)ceil(share * area.height * steps) - below, steps);
            if (filled > 0 || below == 0)
                pen_repeat(&line, filled > 0 ? look : INK_FAINT, (uint32_t)bars[MAX(filled, 1) - 1], 1);
            else
                line.x++;
        }
    }
}

const char *spinner(void)
{
    static const char *const frames[] = {"⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧"};
    return frames[(uint64_t)(clock_seconds() * SPINNER_FRAMES_PER_SECOND) % COUNT_OF(frames)];
}

rect canvas_begin(void)
{
    erase();
    cursor.is_placed = false;
    return (rect){0, 0, COLS, LINES};
}

void canvas_place_cursor(int x, int y)
{
    cursor.is_placed = true;
    cursor.x = x;
    cursor.y = y;
}

void canvas_end(void)
{
    if (!cursor.is_placed)
        curs_set(0);
    move(cursor.is_placed ? cursor.y : 0, cursor.is_placed ? cursor.x : 0);
    refresh();
    if (cursor.is_placed)
        curs_set(1);
}
