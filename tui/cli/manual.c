/* The manual page, in roff, from the tables of commands and flags. */
#include "base/array.h"
#include "tui/cli/command_table.h"
#include "tui/cli/output.h"

enum {
    SHARED_GROUPS = FLAGS_SAMPLING | FLAGS_HTTP | FLAGS_ENGINE
};

static const struct {
    unsigned group;
    const char *title;
    const char *name;
} SECTIONS[] = {{FLAGS_SAMPLING, "SAMPLING FLAGS", "sampling"},
                {FLAGS_HTTP, "HTTP FLAGS", "HTTP"},
                {FLAGS_ENGINE, "ENGINE FLAGS", "engine"}};

static const char OPENING[] =
    ".TH STOKER 1 \"\" \"stoker " STK_VERSION "\"\n"
    ".SH NAME\n"
    "stoker \\- a chat console and server on an LLM inference engine\n"
    ".SH SYNOPSIS\n"
    ".B stoker\n"
    "[COMMAND] [MODEL] [FLAGS]\n"
    ".br\n.B stoker\n"
    "[COMMAND] \\-\\-help\n"
    ".br\n.B stoker\n"
    "\\-\\-version\n"
    ".SH DESCRIPTION\n"
    "stoker runs language models on an NVIDIA GPU or on the CPU.\n"
    "MODEL is a folder, a Hugging Face id (org/name[@revision]), s3://BUCKET/PREFIX, or an alias from "
    "\\fBstoker list\\fR.\n"
    "Results go to stdout, and progress and errors to stderr.\n"
    ".SH COMMANDS\n";

static const char CLOSING[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B HF_HOME, HF_HUB_CACHE\nWhere models are downloaded to.\n"
    ".TP\n.B HF_TOKEN\nThe token for gated and private models.\n"
    ".TP\n.B HF_ENDPOINT\nA mirror of the hub.\n"
    ".TP\n.B AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE, AWS_REGION, AWS_ENDPOINT_URL\n"
    "For a model named s3://BUCKET/PREFIX.\n"
    ".TP\n.B HF_HUB_OFFLINE\nIf 1, nothing is downloaded from the hub.\n"
    ".TP\n.B STOKER_API_KEY\nThe key that HTTP clients must send.\n"
    ".SH FILES\n"
    ".TP\n.I $XDG_CONFIG_HOME/stoker/config.json\nDefaults for any flag.\n"
    ".TP\n.I $XDG_CONFIG_HOME/stoker/aliases.json\nYour own names for models.\n"
    ".TP\n.I $XDG_DATA_HOME/stoker/conversations/\nThe console's conversations.\n"
    ".TP\n.I $XDG_STATE_HOME/stoker/\nThe console's input history and log.\n"
    ".SH EXIT STATUS\n"
    "0 for success, 1 for a failure, and 2 for wrong usage.\n"
    ".SH SEE ALSO\n"
    "The full manual is in share/doc/stoker, under the prefix of the installation.\n";

static void print_escaped(const char *text)
{
    fputs("\\&", stdout);
    for (; *text; text++) {
        const char *escape = *text == '\\' ? "\\e" : *text == '-' ? "\\-" : *text == '\'' ? "\\(aq" : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
}

/* Those of `groups` that are in none of `other_groups`. */
static void print_flag_list(unsigned groups, unsigned other_groups)
{
    for (const flag *entry = flag_table; entry->name; entry++) {
        if (!(entry->group & groups) || entry->group & other_groups)
            continue;
        fputs(".TP\n\\fB", stdout);
        if (entry->letter)
            printf("\\-%c, ", entry->letter);
        print_escaped(entry->kind == FLAG_OFF ? "--no-" : "--");
        print_escaped(entry->name);
        fputs("\\fR ", stdout);
        print_escaped(entry->value_name ? entry->value_name : "");
        putchar('\n');
        print_escaped(entry->help);
        putchar('\n');
    }
}

static void print_command(const command *self)
{
    printf(".SS stoker %s ", self->name);
    print_escaped(self->usage);
    putchar('\n');
    print_escaped(self->summary);
    puts(".");
    unsigned shared = self->flag_groups & SHARED_GROUPS;
    if (shared)
        fputs("It takes the", stdout);
    for (size_t i = 0; i < COUNT_OF(SECTIONS); i++) {
        if (!(shared & SECTIONS[i].group))
            continue;
        shared &= ~SECTIONS[i].group;
        printf(" %s%s", SECTIONS[i].name, !shared ? " flags.\n" : shared & (shared - 1) ? "," : " and");
    }
    fputs(".IP\n", stdout);
    print_escaped(self->example);
    putchar('\n');
    print_flag_list(self->flag_groups, self->flag_groups & SHARED_GROUPS);
}

int print_manual(void)
{
    fputs(OPENING, stdout);
    for (const command *entry = command_table; entry->name; entry++)
        print_command(entry);
    for (size_t i = 0; i < COUNT_OF(SECTIONS); i++) {
        printf(".SH %s\n", SECTIONS[i].title);
        print_flag_list(SECTIONS[i].group, 0);
    }
    fputs(CLOSING, stdout);
    return finish_output();
}
