/* The user's other programs: the editor and the clipboard. */
#ifndef STOKER_TUI_CONSOLE_SCREEN_EXTERNAL_H
#define STOKER_TUI_CONSOLE_SCREEN_EXTERNAL_H

#include "base/buffer.h"
#include "base/error.h"

/* Work that goes on, many times a second, while another program has the terminal. It must not draw. */
typedef struct {
    void (*run)(void *context);
    void *context;
} side_work;

/* Lends the terminal to $VISUAL or $EDITOR, and reads what it saved into an empty buffer. */
bool external_edit(const char *text, buffer *edited, const side_work *meanwhile, stk_error *err);
/* Gives the name of the way that it took, or NULL for want of memory. */
const char *external_copy(const char *text, size_t length);

#endif
