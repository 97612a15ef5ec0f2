/* The console: one thread, which waits for keys, the engine's events and signals, and then draws a frame. */
#ifndef STOKER_TUI_CONSOLE_CONSOLE_H
#define STOKER_TUI_CONSOLE_CONSOLE_H

#include "tui/settings.h"

/* Runs until the user quits. `model` may be NULL for the default. If a signal ended it, `*end_signal` is
 * that. */
bool console_run(settings *chosen, const char *model, int *end_signal, stk_error *err);

#endif
