/* Builds runs of cells and wraps them. */
#include "tui/console/text/cells.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/array.h"
#include "base/utf8.h"
#include "tui/format.h"

enum {
    TAB_COLUMNS = 4,
    PRINT_BYTES = 1024,
    TABLE_GAP = 2
};

size_t cell_decode(const char *text, size_t length, style look, cell *out)
{
    if (*text >= ' ' && *text <= '~') {
        *out = (cell){(uint32_t)*text, look, 1};
        return 1;
    }
    uint32_t character;
    size_t size = utf8_decode(text, length, &character);
    character = size ? harmless_character(character) : UTF8_REPLACEMENT;
    /* Curses goes by wcwidth, so this must too. */
    int width = wcwidth((wchar_t)character);
    *out = width < 0 ? (cell){UTF8_REPLACEMENT, look, 1} : (cell){character, look, (uint8_t)width};
    return MAX(size, 1);
}

int text_width(const char *text)
{
    int width = 0;
    for (size_t at = 0, length = strlen(text); at < length;) {
        cell next;
        at += cell_decode(text + at, length - at, INK_PLAIN, &next);
        width += next.width;
    }
    return width;
}

int span_width(cell_span span)
{
    int width = 0;
    for (size_t i = 0; i < span.count; i++)
        width += span.cells[i].width;
    return width;
}

static bool run_reserve(cell_run *run, size_t extra)
{
    if (run->count + extra <= run->capacity || ARRAY_RESERVE(run->cells, run->capacity, run->count + extra))
        return true;
    run->failed = true;
    return false;
}

int run_append_cut(cell_run *run, style look, const char *line, int width)
{
    int used = 0;
    for (const char *end = line + strcspn(line, "\n"); line < end;) {
        cell next;
        line += cell_decode(line, (size_t)(end - line), look, &next);
        if (used + next.width > width)
            break;
        if (run)
            run_append_span(run, (cell_span){&next, 1});
        used += next.width;
    }
    return used;
}

void run_repeat(cell_run *run, style look, uint32_t character, int count)
{
    if (count <= 0 || !run_reserve(run, (size_t)count))
        return;
    for (int i = 0; i < count; i++)
        run->cells[run->count++] = (cell){character, look, 1};
}

static int columns_to_tab_stop(const cell_run *run)
{
    enum {
        LONGEST_LOOK_BACK = 256
    };
    int column = 0;
    for (size_t i = run->count;
         i > 0 && run->count - i < LONGEST_LOOK_BACK && run->cells[i - 1].character != '\n'; i--)
        column += run->cells[i - 1].width;
    return TAB_COLUMNS - column % TAB_COLUMNS;
}

void run_append(cell_run *run, style look, const char *text, size_t length)
{
    for (size_t at = 0; at < length && run_reserve(run, 1);) {
        if (text[at] == '\t') {
            run_repeat(run, look, ' ', columns_to_tab_stop(run));
            at++;
        } else if (text[at] == '\n') {
            run->cells[run->count++] = (cell){'\n', look, 0};
            at++;
        } else if (text[at] == '\r' && at + 1 < length && text[at + 1] == '\n') {
            at++;
        } else {
            at += cell_decode(text + at, length - at, look, &run->cells[run->count++]);
        }
    }
}

void run_append_text(cell_run *run, style look, const char *text)
{
    run_append(run, look, text, strlen(text));
}

void run_printf(cell_run *run, style look, const char *format, ...)
{
    char text[PRINT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    run_append_text(run, look, text);
}

void run_append_span(cell_run *run, cell_span span)
{
    if (!span.cells || span.count == 0 || !run_reserve(run, span.count))
        return;
    memcpy(run->cells + run->count, span.cells, span.count * sizeof *span.cells);
    run->count += span.count;
}

void run_free(cell_run *run)
{
    free(run->cells);
    *run = (cell_run){0};
}

void lines_end(text_lines *lines)
{
    if (ARRAY_RESERVE(lines->ends, lines->capacity, (size_t)lines->count + 1))
        lines->ends[lines->count++] = lines->cells.count;
    else
        lines->cells.failed = true;
}

static bool is_droppable(cell one)
{
    return one.character == ' ' && !(one.look & MARK_CURSOR);
}

/* Where the line that starts at `start` ends. It takes at least one cell, however narrow the room. */
static size_t find_break(cell_span text, size_t start, int room, bool anywhere)
{
    size_t last_break = start;
    bool has_word = false;
    int used = 0;
    for (size_t at = start; at < text.count; at++) {
        cell next = text.cells[at];
        if (next.character == '\n')
            return at;
        bool follows_gap =
            at > start && (text.cells[at - 1].character == ' ' || text.cells[at - 1].width == 2);
        if (has_word && next.width > 0 && (follows_gap || next.width == 2 || is_droppable(next)))
            last_break = at;
        used += next.width;
        if (used > room && at > start && next.width > 0)
            return anywhere || last_break == start ? at : last_break;
        has_word |= next.character != ' ';
    }
    return text.count;
}

void lines_wrap(text_lines *lines, cell_span text, const wrapping *how)
{
    int room = MAX(how->width - span_width(how->prefix), 1);
    for (size_t start = 0;;) {
        size_t end = find_break(text, start, room, how->anywhere);
        cell_span piece = {end > start ? text.cells + start : NULL, end - start};
        run_append_span(&lines->cells, start == 0 ? how->first_prefix : how->prefix);
        run_append_span(&lines->cells, piece);
        if (how->fill)
            run_repeat(&lines->cells, how->fill, ' ', room - span_width(piece));
        lines_end(lines);
        while (!how->anywhere && end < text.count && is_droppable(text.cells[end]))
            end++;
        if (end == text.count)
            return;
        start = end + (text.cells[end].character == '\n');
    }
}

void lines_add(text_lines *lines, style look, const char *text, int indent, int width)
{
    cell_run run = {0};
    cell_run margin = {0};
    run_append_text(&run, look, text);
    run_repeat(&margin, INK_PLAIN, ' ', indent);
    lines_wrap(lines, run_span(&run),
               &(wrapping){.width = width, .first_prefix = run_span(&margin), .prefix = run_span(&margin)});
    run_free(&run);
    run_free(&margin);
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

void lines_add_table(text_lines *lines, const char *text, style name_look, int indent, int width)
{
    int column = 0;
    for (const char *line = text; *line; line = next_line(line)) {
        size_t length = strcspn(line, "\t\n");
        if (line[length] == '\t')
            column = MAX(column, indent + (int)length + TABLE_GAP);
    }
    cell_run name = {0};
    cell_run margin = {0};
    cell_run value = {0};
    for (const char *line = text; *line; line = next_line(line)) {
        size_t length = strcspn(line, "\t\n");
        bool is_row = line[length] == '\t';
        const char *rest = is_row ? line + length + 1 : line;
        name.count = margin.count = value.count = 0;
        run_repeat(&name, INK_PLAIN, ' ', indent);
        run_append(&name, name_look, line, is_row ? length : 0);
        if (is_row && column > width / 2) { /* too narrow for columns */
            lines_wrap(lines, run_span(&name), &(wrapping){.width = width});
            name.count = 0;
            run_repeat(&name, INK_PLAIN, ' ', indent + TABLE_GAP);
        } else if (is_row) {
            run_repeat(&name, INK_PLAIN, ' ', column - span_width(run_span(&name)));
        }
        run_repeat(&margin, INK_PLAIN, ' ', span_width(run_span(&name)));
        run_append(&value, is_row ? INK_PLAIN : INK_PLAIN | MARK_BOLD, rest, strcspn(rest, "\n"));
        lines_wrap(lines, run_span(&value),
                   &(wrapping){.width = width, .first_prefix = run_span(&name), .prefix = run_span(&margin)});
    }
    run_free(&name);
    run_free(&margin);
    run_free(&value);
}

cell_span lines_get(const text_lines *lines, int index)
{
    if (index < 0 || index >= lines->count || !lines->cells.cells)
        return (cell_span){0};
    size_t start = index > 0 ? lines->ends[index - 1] : 0;
    return (cell_span){lines->cells.cells + start, lines->ends[index] - start};
}

void lines_truncate(text_lines *lines, int count)
{
    lines->count = MIN(lines->count, count);
    lines->cells.count = lines->count > 0 ? lines->ends[lines->count - 1] : 0;
}

bool lines_find_cursor(const text_lines *lines, int *line, int *column)
{
    for (int index = 0; index < lines->count; index++) {
        cell_span span = lines_get(lines, index);
        for (size_t i = 0; i < span.count; i++) {
            if (span.cells[i].look & MARK_CURSOR) {
                *line = index;
                *column = span_width((cell_span){span.cells, i});
                return true;
            }
        }
    }
    return false;
}

void lines_free(text_lines *lines)
{
    run_free(&lines->cells);
    free(lines->ends);
    *lines = (text_lines){0};
}
