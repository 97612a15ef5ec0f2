/* Taking the terminal, and giving it back whatever happens. There is one, and it belongs to the main thread.
 */
#ifndef STOKER_TUI_CONSOLE_SCREEN_TERMINAL_H
#define STOKER_TUI_CONSOLE_SCREEN_TERMINAL_H

#include "base/error.h"

typedef struct {
    const char *theme; /* "auto" asks the terminal, which answers among the keys */
    bool ascii;
    bool mouse;
} terminal_options;

bool terminal_open(const terminal_options *options, stk_error *err);
void terminal_close(void);
/* Lends the terminal to another program, and takes it again. */
void terminal_leave(void);
void terminal_return(void);
/* Stops the job, as Ctrl-Z does, and returns when it goes on. */
void terminal_suspend(void);
/* Makes the next frame start from a cleared screen. */
void terminal_repaint(void);
void terminal_send(const char *bytes);

/* For poll(): readable when a signal has come. */
int terminal_signal_descriptor(void);
/* Deals with resizing and suspending. Gives the signal that asks the program to end, or 0. */
int terminal_take_signals(void);

#endif
