/* Tables: columns shrink and their text wraps; where even that fails, each row becomes a short list. */
#include "tui/console/text/table.h"

#include <stdlib.h>

#include "base/array.h"

enum {
    BORDER_COLUMNS = 3, /* a line and a space on each side */
    NARROWEST_COLUMN = 5
};

bool table_start(text_table *table, int column_count)
{
    *table = (text_table){.columns = calloc((size_t)MAX(column_count, 1), sizeof *table->columns)};
    table->column_count = table->columns ? column_count : 0;
    return table->columns != NULL;
}

void table_add(text_table *table, cell_span text, alignment align)
{
    if (table->column_count == 0)
        return;
    table_column *column = &table->columns[table->entries.count % table->column_count];
    column->align = align;
    column->width = MAX(column->width, MAX(span_width(text), 1));
    run_append_span(&table->entries.cells, text);
    lines_end(&table->entries);
}

/* Finds the highest cap on the columns' widths that fits. */
static bool fit_columns(text_table *table, int room)
{
    for (int cap = room; cap >= NARROWEST_COLUMN; cap--) {
        int total = 1;
        for (int i = 0; i < table->column_count; i++)
            total += MIN(table->columns[i].width, cap) + BORDER_COLUMNS;
        if (total > room)
            continue;
        for (int i = 0; i < table->column_count; i++)
            table->columns[i].width = MIN(table->columns[i].width, cap);
        return true;
    }
    return false;
}

static void add_rule(const text_table *table, text_lines *out, cell_span prefix, const uint32_t joints[3])
{
    run_append_span(&out->cells, prefix);
    for (int i = 0; i < table->column_count; i++) {
        run_repeat(&out->cells, INK_FAINT, joints[i > 0], 1);
        run_repeat(&out->cells, INK_FAINT, L'─', table->columns[i].width + 2);
    }
    run_repeat(&out->cells, INK_FAINT, joints[2], 1);
    lines_end(out);
}

static void add_row(text_table *table, text_lines *out, cell_span prefix, int row)
{
    int height = 0;
    for (int i = 0; i < table->column_count; i++) {
        table_column *column = &table->columns[i];
        lines_truncate(&column->wrapped, 0);
        lines_wrap(&column->wrapped, lines_get(&table->entries, row * table->column_count + i),
                   &(wrapping){.width = column->width});
        height = MAX(height, column->wrapped.count);
    }
    for (int line = 0; line < height; line++) {
        run_append_span(&out->cells, prefix);
        for (int i = 0; i < table->column_count; i++) {
            const table_column *column = &table->columns[i];
            cell_span text = lines_get(&column->wrapped, line);
            int spare = column->width - span_width(text);
            int before = column->align == ALIGN_RIGHT ? spare : column->align == ALIGN_CENTER ? spare / 2 : 0;
            run_repeat(&out->cells, INK_FAINT, L'│', 1);
            run_repeat(&out->cells, INK_PLAIN, ' ', before + 1);
            run_append_span(&out->cells, text);
            run_repeat(&out->cells, INK_PLAIN, ' ', spare - before + 1);
        }
        run_repeat(&out->cells, INK_FAINT, L'│', 1);
        lines_end(out);
    }
}

static void add_as_list(const text_table *table, text_lines *out, cell_span prefix, int width)
{
    bool has_body = table->entries.count > table->column_count;
    cell_run text = {0};
    for (int index = has_body ? table->column_count : 0; index < table->entries.count; index++) {
        int column = index % table->column_count;
        text.count = 0;
        if (column == 0 && index > table->column_count)
            run_append_text(&text, INK_PLAIN, "\n");
        if (has_body) {
            run_append_span(&text, lines_get(&table->entries, column));
            run_append_text(&text, INK_SOFT, ": ");
        }
        run_append_span(&text, lines_get(&table->entries, index));
        lines_wrap(out, run_span(&text),
                   &(wrapping){.width = width, .first_prefix = prefix, .prefix = prefix});
    }
    run_free(&text);
}

void table_finish(text_table *table, text_lines *out, cell_span prefix, int width)
{
    if (table->column_count > 0 && fit_columns(table, width - span_width(prefix))) {
        add_rule(table, out, prefix, (const uint32_t[]){L'╭', L'┬', L'╮'});
        for (int row = 0; row < table->entries.count / table->column_count; row++) {
            if (row == 1)
                add_rule(table, out, prefix, (const uint32_t[]){L'├', L'┼', L'┤'});
            add_row(table, out, prefix, row);
        }
        add_rule(table, out, prefix, (const uint32_t[]){L'╰', L'┴', L'╯'});
    } else if (table->column_count > 0) {
        add_as_list(table, out, prefix, width);
    }
    for (int i = 0; i < table->column_count; i++)
        lines_free(&table->columns[i].wrapped);
    free(table->columns);
    lines_free(&table->entries);
    *table = (text_table){0};
}
