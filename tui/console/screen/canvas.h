/* Drawing a frame. Everything is cut to its room, so any size of screen is safe. */
#ifndef STOKER_TUI_CONSOLE_SCREEN_CANVAS_H
#define STOKER_TUI_CONSOLE_SCREEN_CANVAS_H

#include "tui/console/text/cells.h"

typedef struct {
    int x;
    int y;
    int width;
    int height;
} rect;

/* Each takes a strip off `area`, no larger than what is there. */
rect cut_top(rect *area, int height);
rect cut_bottom(rect *area, int height);
rect cut_left(rect *area, int width);
rect cut_right(rect *area, int width);
rect inset(rect area, int columns);

/* Writes along one row. */
typedef struct {
    int x;
    int y;
    int right;    /* the first column that is out of reach */
    style ground; /* added to every style */
} pen;

/* A row outside the area gives a pen that writes nothing. */
pen pen_at(rect area, int row);
void pen_span(pen *self, cell_span span);
/* Text that does not fit ends in an ellipsis. */
void pen_text(pen *self, style look, const char *text);
void pen_printf(pen *self, style look, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Takes exactly `width` columns: the text is on the left, or on the right if the width is negative. */
void pen_column(pen *self, style look, const char *text, int width);
/* Writes at the right end and takes that room away, unless the text does not fit. */
bool pen_right(pen *self, style look, const char *text);
void pen_repeat(pen *self, style look, uint32_t character, int count);
/* Paints the rest of the row in a ground, and keeps that ground for what is written there. */
void pen_paint(pen *self, style ground);
void pen_meter(pen *self, style look, double share, int width);

/* Gives the inside, less a column on each side. `detail` goes on the right of the top border. */
rect draw_box(rect area, const char *title, const char *detail);
/* Bars for the last values that fit, scaled to `top`. */
void draw_graph(rect area, style look, const float *values, int count, double top);
/* One of the frames of a small animation, by the clock. */
const char *spinner(void);

/* Starts a frame, and gives the whole screen. */
rect canvas_begin(void);
void canvas_place_cursor(int x, int y);
/* Sends what changed. The cursor is hidden unless this frame placed it. */
void canvas_end(void);

#endif
