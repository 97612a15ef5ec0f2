/* F2: the engine on the whole screen. */
#include <inttypes.h>

#include "base/array.h"
#include "tui/console/views/panels.h"
#include "tui/console/views/views.h"

enum {
    WIDTH_FOR_TWO_COLUMNS = 76,
    NARROWEST_SIDE = 38,
    HEIGHT_FOR_LOG = 20,
    LATENCY_ROWS = 6,
    MEMORY_ROWS = 5,
    FEWEST_CACHE_ROWS = 7,
    FEWEST_SCHEDULER_ROWS = 6,
    EXPERT_FRAME_ROWS = 3,
    RANK_FRAME_ROWS = 3,
    HEIGHT_FOR_RANKS = 14,
    HEIGHT_FOR_EXPERTS = 16,
    PAGE_ROWS = 10
};

static void draw(console *self, rect area)
{
    if (area.height >= HEIGHT_FOR_LOG)
        draw_log_panel(self, cut_bottom(&area, MAX(area.height / 6, 4)));
    const stk_stats *stats = self->watch.stats;
    if (stats->rank_count > 0 && area.height >= HEIGHT_FOR_RANKS)
        draw_ranks_panel(stats,
                         cut_bottom(&area, MIN(stats->rank_count + RANK_FRAME_ROWS, area.height * 3 / 8)));
    if (area.width >= WIDTH_FOR_TWO_COLUMNS) {
        rect side = cut_right(&area, MAX(area.width * 2 / 5, NARROWEST_SIDE));
        int spare = side.height - FEWEST_CACHE_ROWS - LATENCY_ROWS - MEMORY_ROWS;
        if (spare >= 0)
            draw_memory_panel(self, cut_bottom(&side, MEMORY_ROWS + MIN(spare, stats->model_count)));
        if (side.height >= FEWEST_CACHE_ROWS + LATENCY_ROWS)
            draw_latency_panel(self, cut_bottom(&side, LATENCY_ROWS));
        draw_cache_panel(self, side);
    }
    const stk_model_stats *model = watched_model(self);
    if (model->sparse_layer_count > 0 && area.height >= HEIGHT_FOR_EXPERTS)
        draw_experts_panel(model, cut_bottom(&area, MIN(model->sparse_layer_count + EXPERT_FRAME_ROWS,
                                                        area.height * 3 / 8)));
    draw_scheduler_panel(self, cut_top(&area, MAX(area.height * 9 / 20, FEWEST_SCHEDULER_ROWS)));
    draw_requests_panel(self, area, self->view_state);
}

static void press(console *self, const key_press *key)
{
    request_selection *selection = self->view_state;
    if (key_movement(key, PAGE_ROWS) != 0) {
        move_selection(self, selection, key_movement(key, PAGE_ROWS));
    } else if ((is_letter(key, 'x') || key->kind == PRESS_DELETE) && selection->id) {
        stk_cancel(self->engine, selection->id);
        flash(self, "cancelled request %" PRIu64, selection->id);
    } else if (is_letter(key, 't') && self->load_test.unfinished > 0) {
        load_test_stop(self);
    } else if (is_letter(key, 't') && models_require(self)) {
        load_test_start(self, DEFAULT_LOAD_REQUESTS);
    } else if (is_letter(key, 'q')) {
        close_view(self);
    } else if (is_letter(key, '/')) {
        return_to_chat(self, key);
    }
}

const view engine_view = {.hints = "Esc back\t↑↓ select\tx cancel the request\tt start or stop a load test",
                          .draw = draw,
                          .press = press};

void engine_view_open(console *self)
{
    open_view(self, &engine_view, sizeof(request_selection));
}
