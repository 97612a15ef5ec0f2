/* The message being typed: GNU readline, with the user's inputrc and a history that lasts. Readline is fed
 * whole keys and never touches the terminal. There is one draft, and it belongs to the main thread. */
#ifndef STOKER_TUI_CONSOLE_SCREEN_DRAFT_H
#define STOKER_TUI_CONSOLE_SCREEN_DRAFT_H

#include "base/error.h"
#include "tui/console/screen/keys.h"

/* What a key asks of the console, beyond editing. */
typedef enum {
    DRAFT_NOTHING,
    DRAFT_SEND,
    DRAFT_COMPLETE,
    DRAFT_OPEN_EDITOR,
} draft_wish;

bool draft_open(stk_error *err);
void draft_close(void);
/* With DRAFT_SEND the draft is empty again, and the caller frees `*sent`. */
draft_wish draft_press(const key_press *key, char **sent);

const char *draft_text(void);
size_t draft_cursor(void);
/* Readline's own prompt during a search or a numeric argument; otherwise NULL. */
const char *draft_prompt(void);
/* Puts `text` in place of the bytes from `start` up to `end`, and the cursor after it. */
void draft_replace(size_t start, size_t end, const char *text);
void draft_set(const char *text);
/* Ends a search, or any command that waits for more keys. */
void draft_interrupt(void);
/* Adds to the history. Failing to store it is logged once. */
void draft_remember(const char *text);

#endif
