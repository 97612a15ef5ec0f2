/* Markdown, as md4c reads it, laid out in lines. */
#ifndef STOKER_TUI_CONSOLE_TEXT_MARKDOWN_H
#define STOKER_TUI_CONSOLE_TEXT_MARKDOWN_H

#include "base/buffer.h"
#include "tui/console/text/cells.h"

/* Appends to `out`, after an empty line if it already has some. */
void markdown_render(text_lines *out, const char *text, size_t length, int indent, int width);
/* The length of a start of the text that more text cannot change, and after which the rest can be rendered on
 * its own. That keeps the cost of a streaming reply to that of its last block. */
size_t markdown_settled_length(const char *text, size_t length);
/* Gives the number of code blocks, and appends the text of the one numbered `wanted`, from 1. */
int markdown_code_block(const char *text, size_t length, int wanted, buffer *out);

#endif
