/* The views, and the frame around them. Commands open views, and no view runs a command. */
#ifndef STOKER_TUI_CONSOLE_VIEWS_VIEWS_H
#define STOKER_TUI_CONSOLE_VIEWS_VIEWS_H

#include "tui/console/state.h"

extern const view engine_view;
extern const view help_view;
extern const view models_view;

void chat_view_draw(console *self, rect area);
void engine_view_open(console *self);
/* `table` has a row on each line, with a tab between its two columns. */
void help_view_open(console *self, const char *table);
void models_view_open(console *self);
void probs_view_open(console *self);
void prompt_view_open(console *self, const stk_prompt *prompt);
void resume_view_open(console *self, const char *filter);

/* Draws the header, the view and the hints. */
void frame_draw(console *self);

/* How far a key moves through a list that shows `page` rows; 0 if it is not such a key. */
int key_movement(const key_press *key, int page);
/* The first row to show, so that `selected` is among the `height` shown and the list moves the least. */
int keep_in_sight(int first, int selected, int height, int count);

#endif
