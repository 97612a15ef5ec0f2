/* --help. */
#include <string.h>

#include "base/array.h"
#include "tui/cli/command_table.h"
#include "tui/cli/output.h"

enum {
    HELP_COLUMN = 38
};

static void print_row(const char *left, const char *right)
{
    printf("  %-*s %s\n", HELP_COLUMN - 3, left, right);
}

static void print_flags(unsigned groups)
{
    static const struct {
        unsigned groups;
        const char *title;
    } sections[] = {{~(unsigned)(FLAGS_SAMPLING | FLAGS_HTTP | FLAGS_ENGINE), "Options"},
                    {FLAGS_SAMPLING, "Sampling"},
                    {FLAGS_HTTP, "HTTP"},
                    {FLAGS_ENGINE, "Engine"}};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (sections[i].groups & groups)
            printf("\n%s:\n", sections[i].title);
        for (const flag *entry = flag_table; entry->name; entry++) {
            char left[2 * HELP_COLUMN];
            char letter[] = {'-', entry->letter, ',', ' ', '\0'};
            snprintf(left, sizeof left, "%s--%s%s %s", entry->letter ? letter : "",
                     entry->kind == FLAG_OFF ? "no-" : "", entry->name,
                     entry->value_name ? entry->value_name : "");
            if (entry->group & sections[i].groups & groups)
                print_row(left, entry->help);
        }
    }
}

static short_text synopsis(const command *self)
{
    short_text out;
    snprintf(out.text, sizeof out.text, "%s%s%s", self->name, *self->name && *self->usage ? " " : "",
             self->usage);
    return out;
}

static void print_commands(const char *prefix)
{
    printf("Usage:\n");
    for (const command *entry = command_table; entry->name; entry++) {
        char left[2 * HELP_COLUMN];
        snprintf(left, sizeof left, "stoker %s", synopsis(entry).text);
        if (strncmp(entry->name, prefix, strlen(prefix)) == 0)
            print_row(left, entry->summary);
    }
}

int print_help(const command *self)
{
    if (self == command_table) {
        printf("stoker " STK_VERSION ": a chat console on a full inference engine.\n\n");
        print_commands("");
        printf("\nMODEL is a folder, a Hugging Face id (org/name[@revision]), s3://BUCKET/PREFIX\n"
               "or an alias from `stoker list`.\n"
               "Each command has its own --help, and `stoker --version` prints the version.\n"
               "The flags below are the console's.\n");
    } else {
        printf("Usage: stoker %s%s\n\n%s.\n", synopsis(self).text, self->flag_groups ? " [FLAGS]" : "",
               self->summary);
    }
    print_flags(self->flag_groups);
    printf("\nExample:\n  %s\n", self->example);
    return finish_output();
}

int print_group_help(const char *first_word)
{
    print_commands(first_word);
    const command *first = command_table;
    while (!command_starts_with(first, first_word))
        first++;
    printf("\nEach has its own --help.\n\nExample:\n  %s\n", first->example);
    return finish_output();
}
