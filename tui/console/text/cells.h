/* Styled text, measured in terminal cells and wrapped into lines. Start each struct from {0}. Running out of
 * memory sets `failed` and drops what does not fit. */
#ifndef STOKER_TUI_CONSOLE_TEXT_CELLS_H
#define STOKER_TUI_CONSOLE_TEXT_CELLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One ink, one ground and any of the marks. The theme decides how they look. */
typedef uint16_t style;

enum {
    INK_PLAIN,
    INK_SOFT,  /* what matters less */
    INK_FAINT, /* borders, and what is empty */
    INK_ACCENT,
    INK_RED,
    INK_YELLOW,
    INK_GREEN,
    INK_CYAN,
    INK_BLUE,
    INK_MAGENTA,
    INK_COUNT,
    INK_BITS = 0x0F,

    GROUND_SHIFT = 4,
    GROUND_PANEL = 1 << GROUND_SHIFT,
    GROUND_SELECTED = 2 << GROUND_SHIFT,
    GROUND_BITS = 3 << GROUND_SHIFT,

    MARK_BOLD = 1 << 8,
    MARK_ITALIC = 1 << 9,
    MARK_UNDERLINE = 1 << 10,
    MARK_REVERSE = 1 << 11,
    MARK_CURSOR = 1 << 12, /* not drawn: finds a cell again after wrapping, which always keeps it */
    MARK_PIXELS = 1 << 13, /* the character stands for two colours: see theme_pixel_cell */
};

static inline style with_ink(style base, style ink)
{
    return (style)((base & ~INK_BITS) | ink);
}

typedef struct {
    uint32_t character; /* harmless, or '\n' */
    style look;
    uint8_t width; /* 0 joins the cell before */
} cell;

typedef struct {
    cell *cells;
    size_t count;
    size_t capacity;
    bool failed;
} cell_run;

typedef struct {
    const cell *cells;
    size_t count;
} cell_span;

/* Reads one character of `length` > 0 bytes, and gives its size. A newline is not special here. */
size_t cell_decode(const char *text, size_t length, style look, cell *out);
int text_width(const char *text);
int span_width(cell_span span);

static inline cell_span run_span(const cell_run *run)
{
    return (cell_span){run->cells, run->count};
}

/* Newlines stay, tabs become spaces, and other control characters become visible. */
void run_append(cell_run *run, style look, const char *text, size_t length);
void run_append_text(cell_run *run, style look, const char *text);
void run_printf(cell_run *run, style look, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* As much of the text's first line as fits in `width`. Gives the cells used; a NULL run only measures. */
int run_append_cut(cell_run *run, style look, const char *line, int width);
void run_append_span(cell_run *run, cell_span span);
/* `character` is one cell wide. */
void run_repeat(cell_run *run, style look, uint32_t character, int count);
void run_free(cell_run *run);

typedef struct {
    cell_run cells; /* append here to add to the line that is open */
    size_t *ends;
    size_t capacity;
    int count;
} text_lines;

typedef struct {
    int width;              /* the prefix included */
    cell_span first_prefix; /* both prefixes have the same width */
    cell_span prefix;
    bool anywhere; /* breaks inside words, and keeps all spaces */
    style fill;    /* pads each line to the width with this, unless it is 0 */
} wrapping;

void lines_end(text_lines *lines);
/* Adds at least one line. */
void lines_wrap(text_lines *lines, cell_span text, const wrapping *how);
/* Wraps one style of text, after `indent` spaces. */
void lines_add(text_lines *lines, style look, const char *text, int indent, int width);
/* Lines of "NAME<tab>VALUE" become two columns; any other line is a heading. */
void lines_add_table(text_lines *lines, const char *text, style name_look, int indent, int width);
cell_span lines_get(const text_lines *lines, int index);
void lines_truncate(text_lines *lines, int count);
/* Finds the first cell with MARK_CURSOR. Gives false, and leaves the results alone, if there is none. */
bool lines_find_cursor(const text_lines *lines, int *line, int *column);
void lines_free(text_lines *lines);

#endif
