/* Prepares a reply for md4c, where models write more loosely than it reads. */
#ifndef STOKER_TUI_CONSOLE_TEXT_MEND_H
#define STOKER_TUI_CONSOLE_TEXT_MEND_H

#include "base/buffer.h"

/* The code fence that is open. Start from {0}. */
typedef struct {
    char mark; /* or '\0' */
    size_t length;
} code_fence;

/* Takes in the next line, which ends at a line break or at the end of the string. */
void fence_follow(code_fence *fence, const char *line, const char *end);
/* Appends the text, with empty lines around each table, and three dashes or more in each delimiter cell. */
void mend_tables(buffer *out, const char *text, size_t length);
/* Overwrites what md4c would take for markup in maths, and the stars of products, with a mark that means
 * nothing to it. Offsets stay the same, so what is shown can come from the text as it was. */
void mask_maths(char *text, size_t length);

#endif
