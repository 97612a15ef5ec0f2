/* The boxes that show the engine, at any size. Every figure in them comes from its statistics. */
#ifndef STOKER_TUI_CONSOLE_VIEWS_PANELS_H
#define STOKER_TUI_CONSOLE_VIEWS_PANELS_H

#include "tui/console/state.h"

/* A row of the table of requests. */
typedef struct {
    stk_id id; /* 0 for none */
    int choice;
    int index; /* where it was last seen, which the next row takes if it ends */
    int first_shown;
} request_selection;

/* The console's own model, unless it is idle and another is at work. */
const stk_model_stats *watched_model(const console *self);

void draw_scheduler_panel(const console *self, rect area);
void draw_cache_panel(const console *self, rect area);
void draw_latency_panel(const console *self, rect area);
void draw_memory_panel(const console *self, rect area);
/* For a model with sparse layers. */
void draw_experts_panel(const stk_model_stats *model, rect area);
/* For an engine that has ranks. */
void draw_ranks_panel(const stk_stats *stats, rect area);
void draw_log_panel(const console *self, rect area);
/* `selection` may be NULL. */
void draw_requests_panel(const console *self, rect area, request_selection *selection);
/* Finds the selected request in the latest statistics, and moves on by `rows`. */
void move_selection(const console *self, request_selection *selection, int rows);
/* The essentials, at the right end of a line, as far as they fit. */
void draw_engine_summary(const console *self, pen *line);

#endif
