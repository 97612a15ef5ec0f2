/* A list that narrows as the user types. */
#ifndef STOKER_TUI_CONSOLE_VIEWS_PICKER_H
#define STOKER_TUI_CONSOLE_VIEWS_PICKER_H

#include "tui/console/state.h"

/* Set the fields down to `context`, and call picker_filter. */
typedef struct {
    const char *title;
    const char *when_empty;
    int count;
    bool (*has_word)(const void *context, int index, const char *word);
    void (*draw_titles)(pen line);
    void (*draw_row)(const void *context, int index, pen line);
    const void *context;

    char filter[LABEL_BYTES];
    int *matches;
    int match_count;
    int selected; /* among the matches */
    int first_shown;
    int height;
} picker;

/* Keeps the entries that have every word of the filter. */
void picker_filter(picker *self);
void picker_draw(picker *self, rect area);
/* Moves, or changes the filter. */
void picker_press(picker *self, const key_press *key);
/* The selected entry, or -1. */
int picker_choice(const picker *self);
void picker_free(picker *self);

#endif
