/* Keeps a bounded number of inputs in the engine to be classified, and reports them in the order given. */
#ifndef STOKER_TUI_CLI_CLASS_WINDOW_H
#define STOKER_TUI_CLI_CLASS_WINDOW_H

#include "engine/stoker.h"
#include "tui/cli/class_report.h"

typedef struct class_row class_row;

/* The caller sets the first three, and zeroes the rest. */
typedef struct {
    class_report report;  /* whose labels the window finds, and owns */
    stk_request settings; /* for every input */
    uint64_t total_count; /* for the progress bar, or 0 */

    stk_engine *engine;
    stk_queue *queue;
    class_row *rows; /* a ring */
    int size;
    int image_limit;
    int image_count;
    size_t held_bytes;
    uint64_t added_count;
    uint64_t reported_count;
    uint64_t failed_count;
} class_window;

typedef struct {
    const char *name;
    const char *text; /* followed by a NUL; or NULL */
    size_t text_length;
    json_t *image;       /* a message's part, or NULL */
    const char *problem; /* why it cannot be classified, or NULL */
} class_input;

/* Fails if the model cannot classify with these settings. The caller closes the window even then. */
bool class_window_open(class_window *self, stk_engine *engine, stk_error *err);
/* Waits for room first. What is wrong with one input is its row's error, and no failure. */
bool class_window_add(class_window *self, const class_input *input, stk_error *err);
bool class_window_drain(class_window *self, stk_error *err);
void class_window_close(class_window *self);

#endif
