/* Small views of images, side by side, each under its name and size. */
#ifndef STOKER_TUI_CONSOLE_PREVIEW_H
#define STOKER_TUI_CONSOLE_PREVIEW_H

#include "tui/console/store/picture.h"
#include "tui/console/text/cells.h"

enum {
    PREVIEW_ROWS = 10
};

typedef struct {
    int width;    /* the margin included */
    int max_rows; /* of one view; 0 leaves the names alone */
    style margin_look;
    const char *margin; /* starts each line */
} preview_room;

void preview_lay_out(text_lines *lines, const picture_list *pictures, const preview_room *room);

#endif
