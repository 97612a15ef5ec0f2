/* The table of ranks: where each runs, which share it has, its memory, and its handovers. */
#include "base/array.h"
#include "tui/console/views/panels.h"

enum {
    RANK_COLUMNS = 4,
    HOST_COLUMNS = 12,
    PLACE_COLUMNS = 8,
    NUMBER_COLUMNS = 10,
    HANDOVER_COLUMNS = 2 * NUMBER_COLUMNS,
    WIDTH_FOR_PLACE = 74,
    WIDTH_FOR_PROCESS = 96
};

typedef struct {
    const char *rank;
    const char *host;
    const char *place[3];
    const char *figures[3];
    const char *process[2];
    const char *handover[2]; /* shown where replicas have roles */
} rank_row;

static void draw_row(pen line, style ink, const rank_row *row, int width)
{
    pen_column(&line, INK_SOFT, row->rank, -RANK_COLUMNS);
    line.x++;
    pen_column(&line, ink, row->host, HOST_COLUMNS);
    for (size_t i = 0; row->handover[0] && i < COUNT_OF(row->handover); i++)
        pen_column(&line, ink, row->handover[i], -NUMBER_COLUMNS);
    width -= row->handover[0] ? HANDOVER_COLUMNS : 0;
    for (size_t i = 0; width >= WIDTH_FOR_PLACE && i < COUNT_OF(row->place); i++)
        pen_column(&line, ink, row->place[i], -PLACE_COLUMNS);
    for (size_t i = 0; i < COUNT_OF(row->figures); i++)
        pen_column(&line, ink, row->figures[i], -NUMBER_COLUMNS);
    for (size_t i = 0; width >= WIDTH_FOR_PROCESS && i < COUNT_OF(row->process); i++)
        pen_column(&line, ink, row->process[i], -NUMBER_COLUMNS);
}

static void draw_rank(pen line, const stk_rank_stats *rank, int index, int width)
{
    char process_id[16];
    snprintf(process_id, sizeof process_id, "%d", rank->process_id);
    draw_row(line, INK_PLAIN,
             &(rank_row){format_count(index).text,
                         rank->host,
                         {format_count(rank->replica).text, format_count(rank->stage).text,
                          format_count(rank->tensor_index).text},
                         {format_bytes(rank->weight_bytes).text, format_bytes(rank->cache_bytes).text,
                          format_count((int64_t)rank->tokens).text},
                         {process_id, format_bytes(rank->resident_bytes).text},
                         {rank->role, format_bytes(rank->handed_bytes).text}},
             width);
}

void draw_ranks_panel(const stk_stats *stats, rect area)
{
    const rank_row titles = {"rank",
                             "host",
                             {"replica", "stage", "tensor"},
                             {"weights", "cache", "tokens"},
                             {"process", "resident"},
                             {stats->ranks[0]->role ? "role" : NULL, "handed"}};
    char detail[64];
    snprintf(detail, sizeof detail, "%d · %s", stats->rank_count, stats->collectives);
    area = draw_box(area, "ranks", detail);
    draw_row(pen_at(cut_top(&area, 1), 0), INK_SOFT, &titles, area.width);
    int shown_count = stats->rank_count <= area.height ? stats->rank_count : area.height - 1;
    for (int i = 0; i < shown_count; i++)
        draw_rank(pen_at(area, i), stats->ranks[i], i, area.width);
    pen last = pen_at(area, shown_count);
    if (shown_count < stats->rank_count)
        pen_printf(&last, INK_SOFT, "and %d more, for which the window is too low",
                   stats->rank_count - shown_count);
}
