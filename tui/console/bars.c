/* Probabilities, as a bar for each label. */
#include "tui/console/bars.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_BAR_CELLS = 30,
    FIGURE_CELLS = 9, /* "100.0%" and the gaps */
};

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line != '\0');
}

static const char *label_of(const char *line)
{
    line += strcspn(line, "\t");
    return line + (*line != '\0');
}

void bars_lay_out(text_lines *lines, const char *text, int indent, int width)
{
    cell_run *run = &lines->cells;
    int room = width - indent - FIGURE_CELLS;
    run_repeat(run, INK_PLAIN, ' ', indent);
    run_append_cut(run, INK_CYAN, text, width - indent);
    lines_end(lines);
    const char *first = next_line(text);
    int label_cells = 0;
    for (const char *line = first; *line; line = next_line(line))
        label_cells = MAX(label_cells, run_append_cut(NULL, INK_PLAIN, label_of(line), MAX(room * 2 / 3, 1)));
    int bar_cells = MAX(MIN(room - label_cells, MAX_BAR_CELLS), 0);
    for (const char *line = first; *line; line = next_line(line)) {
        double probability = strtod(line, NULL);
        int filled = (int)lround(fmin(fmax(probability, 0), 1) * bar_cells);
        style look = line == first ? MARK_BOLD : INK_PLAIN;
        run_repeat(run, INK_PLAIN, ' ', indent);
        run_repeat(run, INK_PLAIN, ' ',
                   label_cells - run_append_cut(run, look, label_of(line), label_cells) + 2);
        run_repeat(run, line == first ? INK_ACCENT : INK_BLUE, L'█', filled);
        run_repeat(run, INK_FAINT, L'░', bar_cells - filled);
        run_printf(run, look, " %5.1f%%", 100 * probability);
        lines_end(lines);
    }
}
