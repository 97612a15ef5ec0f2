/* F3: the loaded, downloaded and suggested models. A thread inspects the downloaded ones, which takes too
 * long for a frame. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/thread.h"
#include "tui/console/views/picker.h"
#include "tui/console/views/views.h"
#include "tui/model_facts.h"

enum {
    SIZE_COLUMNS = 8,
    TASK_COLUMNS = 9,
    FITS_COLUMNS = 7,
    STATE_COLUMNS = 12,
    WIDEST_NAME = 42,
    WIDTH_FOR_DETAILS = 56
};

/* Weights and this much more again serve a short request. */
static const double HEADROOM = 1.1;

typedef enum {
    FIT_UNKNOWN,
    FIT_YES,
    FIT_LIKELY, /* by its listed size */
    FIT_NO,
    FIT_REFUSED,
} fit;

typedef struct {
    stk_local_model model;
    char loaded_name[PATH_MAX]; /* holds the name of one that only the engine knows */
    _Atomic fit verdict;
    stk_error refusal; /* written before the verdict */
} model_row;

typedef struct {
    const console *owner;
    stk_model_options options;
    stk_local_model **listed;
    model_row *rows;
    picker list;
    pthread_t inspector;
    bool has_inspector;
    atomic_bool is_closing;
} models_state;

static void *inspect_rows(void *context)
{
    models_state *state = context;
    for (int i = 0; i < state->list.count && !state->is_closing; i++) {
        model_row *row = &state->rows[i];
        if (row->verdict != FIT_UNKNOWN)
            continue;
        state->options.source = row->model.name;
        stk_model_info *info = stk_model_inspect(state->owner->engine, &state->options, &row->refusal);
        row->verdict = !info ? FIT_REFUSED : info->fits ? FIT_YES : FIT_NO;
        stk_free(info);
    }
    return NULL;
}

static bool has_word(const void *context, int index, const char *word)
{
    const stk_local_model *model = &((const models_state *)context)->rows[index].model;
    return strcasestr(model->name, word) || (model->alias && strcasestr(model->alias, word)) ||
           strcasestr(model->description, word);
}

static int name_columns(const pen *line)
{
    int room = line->right - line->x;
    return room < WIDTH_FOR_DETAILS
               ? room
               : MIN(room - SIZE_COLUMNS - TASK_COLUMNS - FITS_COLUMNS - STATE_COLUMNS, WIDEST_NAME);
}

static void draw_titles(pen line)
{
    pen_column(&line, INK_SOFT, "  model", name_columns(&line));
    pen_column(&line, INK_SOFT, "size", -SIZE_COLUMNS);
    line.x += 2;
    pen_column(&line, INK_SOFT, "task", TASK_COLUMNS);
    pen_column(&line, INK_SOFT, "fits", FITS_COLUMNS);
    pen_column(&line, INK_SOFT, "state", STATE_COLUMNS);
}

static void draw_row(const void *context, int index, pen line)
{
    static const struct {
        const char *word;
        style ink;
    } fits[] = {[FIT_UNKNOWN] = {"…", INK_SOFT},
                [FIT_YES] = {"yes", INK_GREEN},
                [FIT_LIKELY] = {"likely", INK_GREEN},
                [FIT_NO] = {"no", INK_RED},
                [FIT_REFUSED] = {"-", INK_SOFT}};
    const models_state *state = context;
    const console *self = state->owner;
    const model_row *row = &state->rows[index];
    const char *name = models_name_for(self, &row->model);
    const stk_model_stats *loaded = monitor_model(&self->watch, name);
    bool is_current = self->models.current && strcmp(self->models.current->name, name) == 0;
    fit verdict = row->verdict;
    int columns = name_columns(&line);
    pen_text(&line, loaded ? INK_GREEN : INK_SOFT, is_current ? "● " : loaded ? "○ " : "  ");
    const char *shown =
        text_width(row->model.name) < columns - 2 ? row->model.name : short_model_name(row->model.name);
    pen_column(&line,
               verdict == FIT_REFUSED ? INK_SOFT
               : row->model.folder    ? MARK_BOLD
                                      : INK_PLAIN,
               shown, columns - 2);
    pen_column(&line, INK_PLAIN, format_bytes(row->model.bytes).text, -SIZE_COLUMNS);
    line.x += 2;
    pen_column(&line, INK_SOFT, row->model.task, TASK_COLUMNS);
    pen_column(&line, fits[verdict].ink, fits[verdict].word, FITS_COLUMNS);
    const char *whereabouts = verdict == FIT_REFUSED ? "unusable"
                              : row->model.folder    ? "downloaded"
                                                     : "suggested";
    pen_column(&line, loaded ? INK_GREEN : INK_SOFT, loaded ? model_state_name(loaded->state) : whereabouts,
               STATE_COLUMNS);
    if (line.right - line.x > STATE_COLUMNS)
        pen_text(&line, INK_SOFT, verdict == FIT_REFUSED ? row->refusal.message : row->model.description);
}

static void draw(console *self, rect area)
{
    models_state *state = self->view_state;
    picker_draw(&state->list, area);
    for (int i = 0; i < state->list.count; i++)
        self->is_animated |= state->rows[i].verdict == FIT_UNKNOWN;
}

static void press(console *self, const key_press *key)
{
    models_state *state = self->view_state;
    int choice = picker_choice(&state->list);
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s",
             choice >= 0 ? models_name_for(self, &state->rows[choice].model) : state->list.filter);
    if (key->kind == PRESS_ENTER && *name) {
        close_view(self);
        models_switch(self, name);
    } else if (key->kind == PRESS_DELETE && choice >= 0) {
        models_unload(self, name);
    } else {
        picker_press(&state->list, key);
    }
}

static void close_list(console *self)
{
    models_state *state = self->view_state;
    state->is_closing = true;
    if (state->has_inspector)
        pthread_join(state->inspector, NULL);
    picker_free(&state->list);
    free(state->rows);
    stk_free(state->listed);
}

const view models_view = {"Esc back\tEnter load\t↑↓ select\tDel unload", draw, press, close_list};

static bool is_listed(const models_state *state, const char *name)
{
    for (int i = 0; state->listed[i]; i++)
        if (strcmp(models_name_for(state->owner, state->listed[i]), name) == 0)
            return true;
    return false;
}

static bool gather_rows(models_state *state, const stk_stats *stats, stk_error *err)
{
    state->listed = stk_local_list(err);
    if (!state->listed)
        return false;
    size_t listed_count = 0;
    while (state->listed[listed_count])
        listed_count++;
    state->rows = calloc(listed_count + (size_t)stats->model_count + 1, sizeof *state->rows);
    if (!state->rows)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < stats->model_count; i++) {
        if (is_listed(state, stats->models[i]->name))
            continue;
        model_row *row = &state->rows[state->list.count++];
        snprintf(row->loaded_name, PATH_MAX, "%s", stats->models[i]->name);
        stk_model_info *info = stk_model_describe(state->owner->engine, row->loaded_name, NULL);
        row->model = (stk_local_model){.name = row->loaded_name,
                                       .folder = row->loaded_name,
                                       .task = "generate",
                                       .description = "",
                                       .bytes = info ? info->weight_bytes : 0};
        row->verdict = FIT_YES;
        stk_free(info);
    }
    for (size_t i = 0; i < listed_count; i++) {
        model_row *row = &state->rows[state->list.count++];
        row->model = *state->listed[i];
        if (!row->model.folder)
            row->verdict =
                (double)row->model.bytes * HEADROOM < (double)stats->budget_bytes ? FIT_LIKELY : FIT_NO;
    }
    return true;
}

void models_view_open(console *self)
{
    models_state *state = open_view(self, &models_view, sizeof *state);
    if (!state)
        return;
    state->owner = self;
    state->options = self->chosen->model;
    state->list = (picker){.title = "models",
                           .when_empty = "Enter loads that folder or Hugging Face id",
                           .has_word = has_word,
                           .draw_titles = draw_titles,
                           .draw_row = draw_row,
                           .context = state};
    stk_error err;
    state->has_inspector = gather_rows(state, self->watch.stats, &err) &&
                           thread_start(&state->inspector, "stoker-inspect", inspect_rows, state, &err);
    if (state->has_inspector) {
        picker_filter(&state->list);
        return;
    }
    close_view(self);
    say(self, BLOCK_ERROR, "%s", err.message);
}
