/* Probabilities, as a bar for each label. */
#ifndef STOKER_TUI_CONSOLE_BARS_H
#define STOKER_TUI_CONSOLE_BARS_H

#include "tui/console/text/cells.h"

/* `text` is a title's line, and then lines of "PROBABILITY<tab>LABEL", the likeliest first. */
void bars_lay_out(text_lines *lines, const char *text, int indent, int width);

#endif
