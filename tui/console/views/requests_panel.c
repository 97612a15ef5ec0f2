/* The table of requests, from every model and every client. */
#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "tui/console/views/panels.h"
#include "tui/console/views/views.h"

enum {
    SOURCE_COLUMNS = 10,
    PHASE_COLUMNS = 10,
    NUMBER_COLUMNS = 7,
    MODEL_COLUMNS = 24,
    WIDTH_FOR_COUNTS = 66,
    WIDTH_FOR_MODEL = 100
};

static const struct {
    const char *name;
    style ink;
} PHASES[] = {[STK_PHASE_WAITING] = {"waiting", INK_YELLOW},
              [STK_PHASE_PREEMPTED] = {"preempted", INK_RED},
              [STK_PHASE_PREFILL] = {"prefill", INK_BLUE},
              [STK_PHASE_DECODE] = {"decode", INK_GREEN}};

static int count_requests(const stk_stats *stats)
{
    int count = 0;
    for (int i = 0; i < stats->model_count; i++)
        count += stats->models[i]->request_count;
    return count;
}

static const stk_request_stats *request_at(const stk_stats *stats, int index, const char **model_name)
{
    int model = 0;
    for (; index >= stats->models[model]->request_count; model++)
        index -= stats->models[model]->request_count;
    *model_name = stats->models[model]->name;
    return stats->models[model]->requests[index];
}

void move_selection(const console *self, request_selection *selection, int rows)
{
    const stk_stats *stats = self->watch.stats;
    int count = count_requests(stats);
    const char *model_name;
    for (int i = 0; i < count; i++) {
        const stk_request_stats *request = request_at(stats, i, &model_name);
        if (request->id == selection->id && request->choice == selection->choice)
            selection->index = i;
    }
    selection->index = MAX(MIN(selection->index + rows, count - 1), 0);
    const stk_request_stats *request = count > 0 ? request_at(stats, selection->index, &model_name) : NULL;
    selection->id = request ? request->id : 0;
    selection->choice = request ? request->choice : 0;
}

static void draw_titles(pen line, int id_width, int width)
{
    pen_column(&line, INK_SOFT, "id", -id_width);
    line.x++;
    pen_column(&line, INK_SOFT, "source", SOURCE_COLUMNS);
    if (width >= WIDTH_FOR_MODEL)
        pen_column(&line, INK_SOFT, "model", MODEL_COLUMNS);
    pen_column(&line, INK_SOFT, "phase", PHASE_COLUMNS);
    pen_column(&line, INK_SOFT, "prompt", -NUMBER_COLUMNS);
    pen_column(&line, INK_SOFT, "cached", -NUMBER_COLUMNS);
    pen_column(&line, INK_SOFT, "age", -NUMBER_COLUMNS - 1);
    pen_right(&line, INK_SOFT, "output");
}

static void draw_request(pen line, const stk_request_stats *request, const char *model_name, int id_width,
                         int width)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64, request->id);
    pen_column(&line, INK_SOFT, text, -id_width);
    line.x++;
    pen_column(&line, strcmp(request->source, "console") == 0 ? INK_ACCENT : INK_PLAIN, request->source,
               SOURCE_COLUMNS);
    if (width >= WIDTH_FOR_MODEL) {
        pen_column(&line, INK_PLAIN, short_model_name(model_name), MODEL_COLUMNS - 1);
        line.x++;
    }
    style ink = PHASES[request->phase].ink;
    pen_column(&line, ink, PHASES[request->phase].name, PHASE_COLUMNS);
    if (width >= WIDTH_FOR_COUNTS) {
        pen_column(&line, INK_PLAIN, format_count(request->prompt_tokens).text, -NUMBER_COLUMNS);
        pen_column(&line, INK_PLAIN, format_count(request->cached_tokens).text, -NUMBER_COLUMNS);
        pen_column(&line, INK_PLAIN, format_duration(request->age_seconds).text, -NUMBER_COLUMNS - 1);
        line.x += 2;
    }
    double share = (double)request->output_tokens / MAX(request->max_tokens, 1);
    snprintf(text, sizeof text, "%5d", request->output_tokens);
    if (request->phase == STK_PHASE_PREFILL) {
        share = (double)request->computed_tokens / MAX(request->prompt_tokens + request->output_tokens, 1);
        snprintf(text, sizeof text, "%4.0f%%", 100 * share);
    }
    pen_right(&line, INK_PLAIN, text);
    pen_meter(&line, ink, share, line.right - line.x);
}

void draw_requests_panel(const console *self, rect area, request_selection *selection)
{
    const stk_stats *stats = self->watch.stats;
    int count = count_requests(stats);
    area = draw_box(area, "requests",
                    count > 0 ? format_count(MAX(stats->unfinished_requests, count)).text : "");
    if (count == 0) {
        pen line = pen_at(area, 0);
        pen_text(&line, INK_SOFT, selection ? "none; t starts a load test" : "none; /load-test makes some");
        return;
    }
    const char *model_name;
    int id_width = 2;
    for (int i = 0; i < count; i++)
        id_width = MAX(id_width, snprintf(NULL, 0, "%" PRIu64, request_at(stats, i, &model_name)->id));
    if (area.width >= WIDTH_FOR_COUNTS && area.height > 2)
        draw_titles(pen_at(cut_top(&area, 1), 0), id_width, area.width);
    int first = 0;
    if (selection) {
        move_selection(self, selection, 0);
        first = selection->first_shown =
            keep_in_sight(selection->first_shown, selection->index, area.height, count);
    }
    for (int index = first; index < MIN(count, first + area.height); index++) {
        pen line = pen_at(area, index - first);
        if (selection && index == selection->index)
            pen_paint(&line, GROUND_SELECTED);
        const stk_request_stats *request = request_at(stats, index, &model_name);
        draw_request(line, request, model_name, id_width, area.width);
    }
}
