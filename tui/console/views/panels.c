/* The scheduler, cache, latency, memory and log panels. */
#include "tui/console/views/panels.h"

#include "base/array.h"
#include "tui/console/screen/theme.h"
#include "tui/model_facts.h"

enum {
    RATE_LABEL_COLUMNS = 8,
    SUMMARY_GRAPH_COLUMNS = 8
};

static const struct {
    const char *name;
    uint32_t character;
    style ink;
} BLOCK_LOOKS[STK_BLOCK_STATES] = {[STK_BLOCK_IN_USE] = {"in use", L'█', INK_GREEN},
                                   [STK_BLOCK_SHARED] = {"shared", L'▓', INK_MAGENTA},
                                   [STK_BLOCK_CACHED] = {"cached", L'▒', INK_BLUE},
                                   [STK_BLOCK_FREE] = {"free", L'░', INK_FAINT}};

const stk_model_stats *watched_model(const console *self)
{
    static const stk_model_stats none = {.name = ""};
    const stk_stats *stats = self->watch.stats;
    const stk_model_stats *watched =
        self->models.current ? monitor_model(&self->watch, self->models.current->name) : NULL;
    for (int i = 0; i < stats->model_count; i++)
        if (!watched || (watched->running == 0 && stats->models[i]->running > 0))
            watched = stats->models[i];
    return watched ? watched : &none;
}

static double peak_of(const float *rates, int count)
{
    double peak = 0;
    for (int i = HISTORY_SAMPLES - MIN(count, HISTORY_SAMPLES); i < HISTORY_SAMPLES; i++)
        peak = fmax(peak, rates[i]);
    return peak;
}

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

static void draw_count(pen *line, style ink, int count, const char *name)
{
    pen_printf(line, count > 0 ? ink | MARK_BOLD : INK_SOFT, "%d", count);
    pen_printf(line, INK_SOFT, " %s", name);
    line->x += 2;
}

static void draw_rate(rect area, const char *name, style ink, const float *rates)
{
    pen line = pen_at(area, 0);
    pen_column(&line, INK_SOFT, name, RATE_LABEL_COLUMNS);
    pen_column(&line, ink | MARK_BOLD, format_amount(rates[HISTORY_SAMPLES - 1]).text, -5);
    pen_text(&line, INK_SOFT, " tok/s ");
    if (area.height == 1)
        cut_left(&area, line.x - area.x);
    double peak = peak_of(rates, area.width);
    if (area.height > 1) {
        char text[48];
        snprintf(text, sizeof text, "peak %s", format_amount(peak).text);
        pen_right(&line, INK_SOFT, peak > 0 ? text : "");
        cut_top(&area, 1);
    }
    draw_graph(area, ink, rates, HISTORY_SAMPLES, peak);
}

void draw_scheduler_panel(const console *self, rect area)
{
    const engine_totals *totals = &self->watch.totals;
    const stk_model_stats *model = watched_model(self);
    char detail[64] = "";
    if (totals->preemptions > 0)
        snprintf(detail, sizeof detail, "%s",
                 format_counted((int64_t)totals->preemptions, "preemption").text);
    else if (model->drafted_tokens > 0)
        snprintf(detail, sizeof detail, "%.0f%% of drafts accepted",
                 percent((double)model->accepted_tokens, (double)model->drafted_tokens));
    area = draw_box(area, "scheduler", detail);
    pen line = pen_at(cut_top(&area, 1), 0);
    draw_count(&line, INK_GREEN, totals->running, "running");
    draw_count(&line, INK_YELLOW, totals->waiting, "waiting");
    draw_count(&line, INK_RED, totals->preempted, "preempted");

    line = pen_at(cut_bottom(&area, area.height > 2), 0);
    pen_column(&line, INK_SOFT, "step", RATE_LABEL_COLUMNS);
    pen_text(&line, INK_PLAIN, model->steps > 0 ? format_duration(model->step_seconds).text : "-");
    snprintf(detail, sizeof detail, "%s/s", format_bytes((uint64_t)model->read_bytes_per_second).text);
    if (model->steps > 0 && pen_right(&line, INK_PLAIN, detail))
        pen_right(&line, INK_SOFT, " reads ");
    draw_rate(cut_top(&area, (area.height * 3 + 2) / 5), "decode", INK_GREEN, self->watch.decode_rates);
    draw_rate(area, "prefill", INK_BLUE, self->watch.prefill_rates);
}

/* Tiles differ in colour, and in shade where that is all there is. */
static void draw_tile(pen *line, int state)
{
    uint32_t tile = theme_is_rich() ? L'■' : BLOCK_LOOKS[state].character;
    pen_repeat(line, BLOCK_LOOKS[state].ink, tile, 1);
}

/* A tile for each block, and dots for the rest. With too many blocks, a tile shows the busiest of several. */
static void draw_block_map(rect area, const stk_model_stats *model)
{
    int count = model->block_map_cells;
    int spacing = count <= area.width * area.height ? 2 : 1;
    int per_row = CEIL_DIV(area.width, spacing);
    int tile_count = MIN(count, per_row * area.height);
    for (int index = 0; index < per_row * area.height; index++) {
        pen line = pen_at(area, index / per_row);
        line.x += index % per_row * spacing;
        if (index >= tile_count) {
            pen_repeat(&line, INK_FAINT, L'·', theme_is_rich());
            continue;
        }
        int state = STK_BLOCK_FREE;
        for (int i = index * count / tile_count; i < (index + 1) * count / tile_count; i++)
            state = MAX(state, model->block_map[i]);
        draw_tile(&line, state);
    }
}

static void draw_legend(rect area, const stk_model_stats *model)
{
    static const stk_block_state order[] = {STK_BLOCK_IN_USE, STK_BLOCK_SHARED, STK_BLOCK_CACHED,
                                            STK_BLOCK_FREE};
    int per_row = (int)COUNT_OF(order) / MAX(area.height, 1);
    for (int i = 0; i < (int)COUNT_OF(order); i++) {
        pen line = pen_at(area, i / per_row);
        line.x += i % per_row * (area.width / per_row);
        draw_tile(&line, order[i]);
        pen_printf(&line, INK_PLAIN, " %s", format_count(model->blocks[order[i]]).text);
        pen_printf(&line, INK_SOFT, " %s", BLOCK_LOOKS[order[i]].name);
    }
}

void draw_cache_panel(const console *self, rect area)
{
    const stk_model_stats *model = watched_model(self);
    char detail[64];
    snprintf(detail, sizeof detail, "%.0f%% prefix hits",
             percent((double)model->prefix_hit_tokens, (double)model->prefix_queried_tokens));
    area = draw_box(area, "KV cache", detail);
    pen line = pen_at(cut_top(&area, 1), 0);
    snprintf(detail, sizeof detail, " of %s", format_bytes(model->cache_limit_bytes).text);
    pen_right(&line, INK_SOFT, detail);
    snprintf(detail, sizeof detail, " %.*f%%", model->cache_usage < 0.0995, 100 * model->cache_usage);
    pen_right(&line, MARK_BOLD, detail);
    pen_meter(&line, model->cache_usage > 0.9 ? INK_RED : INK_GREEN, model->cache_usage, line.right - line.x);
    draw_legend(cut_bottom(&area, area.height < 3 ? 0 : area.width >= 64 ? 1 : 2), model);
    draw_block_map(area, model);
}

void draw_latency_panel(const console *self, rect area)
{
    static const double quantiles[] = {0.5, 0.9, 0.99};
    const stk_model_stats *model = watched_model(self);
    const struct {
        const char *name;
        const stk_histogram *histogram;
    } rows[] = {{"first token", &model->first_token_latency},
                {"next token", &model->inter_token_latency},
                {"queue", &model->queue_latency},
                {"request", &model->request_latency}};
    area = draw_box(area, "latency", "p50 · p90 · p99");
    int name_width = text_width(rows[0].name);
    int width = MIN((area.width - name_width) / (int)COUNT_OF(quantiles), 12);
    for (int row = 0; row < (int)COUNT_OF(rows); row++) {
        pen line = pen_at(area, row);
        pen_column(&line, INK_SOFT, rows[row].name, area.width - width * (int)COUNT_OF(quantiles));
        for (size_t i = 0; i < COUNT_OF(quantiles); i++) {
            short_text value = format_duration(stk_histogram_quantile(rows[row].histogram, quantiles[i]));
            pen_column(&line, INK_PLAIN, rows[row].histogram->count > 0 ? value.text : "-", -width);
        }
    }
}

void draw_memory_panel(const console *self, rect area)
{
    const stk_stats *stats = self->watch.stats;
    struct {
        const char *name;
        style ink;
        uint64_t bytes;
    } parts[] = {{"weights", INK_ACCENT, 0}, {"KV cache", INK_GREEN, 0}, {"workspace", INK_BLUE, 0}};
    for (int i = 0; i < stats->model_count; i++) {
        parts[0].bytes += stats->models[i]->weight_bytes;
        parts[1].bytes += stats->models[i]->cache_bytes;
        parts[2].bytes += stats->models[i]->workspace_bytes;
    }
    uint64_t used = parts[0].bytes + parts[1].bytes + parts[2].bytes;
    char detail[96];
    snprintf(detail, sizeof detail, "%s of %s", format_bytes(used).text,
             format_bytes(stats->budget_bytes).text);
    area = draw_box(area, "memory", detail);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        pen line = pen_at(cut_top(&area, 1), 0);
        pen_column(&line, INK_SOFT, parts[i].name, 10);
        pen_column(&line, INK_PLAIN, format_bytes(parts[i].bytes).text, -8);
        line.x++;
        pen_meter(&line, parts[i].ink, percent((double)parts[i].bytes, (double)used) / 100,
                  line.right - line.x);
    }
    for (int i = 0; i < stats->model_count; i++) {
        const stk_model_stats *model = stats->models[i];
        pen line = pen_at(area, i);
        short_text bytes = format_bytes(model->weight_bytes + model->cache_bytes + model->workspace_bytes);
        pen_right(&line, INK_SOFT,
                  model->state == STK_MODEL_READY ? bytes.text : model_state_name(model->state));
        pen_text(&line, model->state == STK_MODEL_READY ? INK_GREEN : INK_FAINT, "● ");
        pen_printf(&line, INK_PLAIN, "%s ", short_model_name(model->name));
    }
}

void draw_log_panel(const console *self, rect area)
{
    const monitor *watch = &self->watch;
    area = draw_box(area, "log", "");
    int count = (int)MIN(watch->log_count, (uint64_t)MIN(area.height, LOG_LINES));
    for (int row = 0; row < count; row++) {
        const log_entry *entry = &watch->log[(watch->log_count - (uint64_t)(count - row)) % LOG_LINES];
        pen line = pen_at(area, row);
        pen_printf(&line, INK_SOFT, "%s ", entry->time);
        pen_text(&line,
                 entry->level == STK_LOG_ERROR     ? INK_RED
                 : entry->level == STK_LOG_WARNING ? INK_YELLOW
                                                   : INK_PLAIN,
                 entry->text);
    }
}

void draw_engine_summary(const console *self, pen *line)
{
    const engine_totals *totals = &self->watch.totals;
    const float *rates = self->watch.decode_rates;
    char text[96];
    snprintf(text, sizeof text, " %s tok/s · KV %.0f%% ", format_amount(rates[HISTORY_SAMPLES - 1]).text,
             100 * watched_model(self)->cache_usage);
    if (!pen_right(line, INK_SOFT, text) || line->right - line->x < SUMMARY_GRAPH_COLUMNS)
        return;
    line->right -= SUMMARY_GRAPH_COLUMNS;
    draw_graph((rect){line->right, line->y, SUMMARY_GRAPH_COLUMNS, 1}, INK_GREEN, rates, HISTORY_SAMPLES,
               peak_of(rates, SUMMARY_GRAPH_COLUMNS));
    snprintf(text, sizeof text, " %d running · %d waiting ", totals->running,
             totals->waiting + totals->preempted);
    if (!pen_right(line, INK_SOFT, text))
        pen_right(line, INK_SOFT, " ");
}
