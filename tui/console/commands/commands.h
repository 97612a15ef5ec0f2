/* The slash commands. One table drives dispatch, help and completion. */
#ifndef STOKER_TUI_CONSOLE_COMMANDS_COMMANDS_H
#define STOKER_TUI_CONSOLE_COMMANDS_COMMANDS_H

#include "tui/console/state.h"

/* `argument` has no blanks at either end, and may be empty. */
typedef void command_action(console *self, const char *argument);
/* Offers what may stand for the word being typed. */
typedef void completer(console *self);

typedef enum {
    NEEDS_REST = 1 << 0, /* no reply may be under way */
    NEEDS_MODEL = 1 << 1,
    NEEDS_ARGUMENT = 1 << 2,
    TAKES_LINES = 1 << 3,
    UNLISTED = 1 << 4,
} command_trait;

typedef struct {
    const char *name; /* with its slash; NULL for a heading */
    const char *usage;
    const char *help;
    command_action *run;
    unsigned traits;
    completer *complete; /* or NULL */
    const char *choices; /* words to complete, with a space between; or NULL */
} slash_command;

/* Ended by a NULL help. */
extern const slash_command slash_commands[];

/* ---- table.c ---- */

const slash_command *command_find(const char *name, size_t length);
/* Runs what the user entered: a command, or a message. */
void command_enter(console *self, const char *line);
/* Says what is wrong unless the text is a whole number in the range. */
bool command_number(console *self, const char *text, int lowest, int highest, int *number);

/* ---- help.c ---- */

void help_open(console *self);

/* ---- turns.c ---- */

command_action slash_regen, slash_continue, slash_edit, slash_undo, slash_branch, slash_system, slash_think,
    slash_copy, slash_find, slash_prompt, slash_probs;

/* ---- files.c ---- */

command_action slash_file, slash_new, slash_save, slash_load, slash_export;

/* ---- paths.c ---- */

/* Reads a word as a shell would, or a file:// URL, with the home folder for "~/". Gives its length, or 0. */
size_t path_read_word(char path[PATH_MAX], const char *text);
/* A whole argument: as it stands if that is a file, or else as one such word if it is one. */
bool path_resolve(char path[PATH_MAX], const char *typed, stk_error *err);

/* ---- images.c ---- */

command_action slash_image;
/* Says what is wrong if it fails. */
bool images_attach(console *self, const char *path);
/* Attaches a paste that is nothing but the paths of images, and gives whether it was. */
bool images_take_paste(console *self, const char *text);
/* Attaches the images whose paths stand in a line, and sends the rest of it. */
void images_send(console *self, const char *text);

/* ---- classify.c ---- */

command_action slash_classify;
void classify_handle(console *self, const stk_event *event);

/* ---- engine.c ---- */

command_action slash_model, slash_unload, slash_set, slash_show, slash_stats, slash_load_test, slash_http;
completer complete_models, complete_loaded_models, complete_settings;

/* ---- lora.c ---- */

command_action slash_lora;
completer complete_lora;
void lora_handle(console *self, const stk_event *event);
/* Once the current model has changed: stops using an adapter that it lacks. */
void lora_follow_model(console *self);

/* ---- completion.c ---- */

/* Makes the menu fit the draft. */
void completion_update(console *self);
/* Tab: completes what is certain, and then cycles by `direction`. */
void completion_advance(console *self, int direction);
/* Adds a candidate if it suits the word being typed. */
void completion_offer(completion_menu *menu, const char *text, const char *help);
void completion_clear(completion_menu *menu);
completer complete_paths, complete_image_paths;

#endif
