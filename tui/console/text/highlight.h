/* Colours source code. */
#ifndef STOKER_TUI_CONSOLE_TEXT_HIGHLIGHT_H
#define STOKER_TUI_CONSOLE_TEXT_HIGHLIGHT_H

#include "tui/console/text/cells.h"

/* Appends `code` in `base`, with inks if the language, as named after a Markdown fence, is known. */
void highlight_code(cell_run *out, const char *language, const char *code, style base);

#endif
