/* Lays out a Markdown table, whose first row is its heading. Start from {0}. */
#ifndef STOKER_TUI_CONSOLE_TEXT_TABLE_H
#define STOKER_TUI_CONSOLE_TEXT_TABLE_H

#include "tui/console/text/cells.h"

typedef enum {
    ALIGN_LEFT,
    ALIGN_CENTER,
    ALIGN_RIGHT,
} alignment;

typedef struct {
    alignment align;
    int width;
    text_lines wrapped; /* of the row being laid out */
} table_column;

typedef struct {
    table_column *columns;
    int column_count;
    text_lines entries; /* one "line" for each, row by row */
} text_table;

/* False for want of memory. */
bool table_start(text_table *table, int column_count);
void table_add(text_table *table, cell_span text, alignment align);
/* Adds the lines, each after `prefix`, and frees the table. */
void table_finish(text_table *table, text_lines *out, cell_span prefix, int width);

#endif
