/* The table of commands, which drives dispatch, --help, the manual page and the shells' completion. */
#ifndef STOKER_TUI_CLI_COMMAND_TABLE_H
#define STOKER_TUI_CLI_COMMAND_TABLE_H

#include "tui/cli/command.h"

typedef struct {
    const char *name; /* one word or two; empty for the console */
    const char *usage;
    const char *summary;
    const char *example;
    int fewest_arguments;
    int most_arguments;
    unsigned flag_groups;
    int (*run)(invocation *call);
} command;

/* The console is first. Ended by a NULL name. */
extern const command command_table[];

bool command_starts_with(const command *self, const char *word);
/* The console, if the words name no command. NULL for the first word of a two-word command with no second. */
const command *command_lookup(const char *first_word, const char *second_word, int *word_count);

/* These print to stdout, and give the exit status. */
int print_help(const command *self);
/* For the commands that share a first word. */
int print_group_help(const char *first_word);
int print_manual(void);
/* What may stand for the last of the words after "stoker", a line each. */
int print_completions(char **words);

#endif
