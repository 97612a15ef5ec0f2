/* Reads the command line, and runs its command. */
#include "tui/cli/command.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/spelling.h"
#include "tui/cli/command_table.h"
#include "tui/cli/output.h"
#include "tui/cli/vllm_flags.h"

enum {
    FLAG_NAME_BYTES = 64,
    REPORT_GRACE_US = 500000
};

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static const flag *find_flag(const command *self, const char *argument, bool *negated, stk_error *err)
{
    char name[FLAG_NAME_BYTES];
    const char *start = argument + strspn(argument, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    for (const flag *entry = flag_table; strlen(name) == 1 && entry->name; entry++)
        if (entry->letter == *name && entry->group & self->flag_groups)
            return entry;
    const flag *opposite = strncmp(name, "no-", 3) == 0 ? flag_find(name + 3, self->flag_groups, NULL) : NULL;
    *negated = opposite && flag_is_switch(opposite);
    return *negated ? opposite : flag_find(vllm_long_name(name), self->flag_groups, err);
}

/* A prompt such as "- one\n- two" or "-5 + 3" is not a flag. */
static bool looks_like_flag(const char *argument)
{
    return argument[0] == '-' && argument[1] && strcspn(argument, "=") <= strcspn(argument, " \n");
}

/* Moves the arguments other than flags to the front of `words`. */
static bool read_arguments(const command *self, char **words, invocation *call, bool *wants_help,
                           stk_error *err)
{
    call->arguments = words;
    bool flags_ended = false;
    for (char **word = words; *word; word++) {
        if (flags_ended || !looks_like_flag(*word)) {
            words[call->argument_count++] = *word;
            continue;
        }
        flags_ended = strcmp(*word, "--") == 0;
        *wants_help = is_help(*word);
        if (*wants_help)
            return true;
        if (flags_ended)
            continue;
        const char *reason =
            self->flag_groups & FLAGS_ENGINE ? vllm_needless_switch(*word + strspn(*word, "-")) : NULL;
        if (reason) {
            print_note("%s has no effect: %s", *word, reason);
            continue;
        }
        bool negated = false;
        const flag *entry = find_flag(self, *word, &negated, err);
        if (!entry)
            return false;
        const char *equals = strchr(*word, '=');
        const char *value = negated                 ? "false"
                            : equals                ? equals + 1
                            : flag_is_switch(entry) ? "true"
                                                    : *++word;
        if (!value)
            return FAIL(err, STK_INVALID, "--%s needs a value: %s", entry->name, entry->value_name);
        if (!flag_set(entry, &call->chosen, value, err))
            return false;
    }
    return true;
}

static bool check_arguments(const command *self, const invocation *call, stk_error *err)
{
    if (self == command_table && call->argument_count > 0 && !path_is_folder(call->arguments[0])) {
        spelling_search search = {.word = call->arguments[0]};
        spelling_offer(&search, "bench");
        for (const command *entry = command_table + 1; entry->name; entry++)
            spelling_offer(&search, entry->name);
        if (search.nearest && search.distance == 0)
            return FAIL(err, STK_INVALID, "the command comes first: stoker %s ...", search.nearest);
        if (search.nearest)
            return FAIL(err, STK_INVALID, "there is no command \"%s\"; did you mean %s?", search.word,
                        search.nearest);
    }
    if (call->argument_count < self->fewest_arguments)
        return FAIL(err, STK_INVALID, "%s needs %s", self->name, self->usage);
    if (call->argument_count > self->most_arguments)
        return FAIL(err, STK_INVALID, "\"%s\" is one argument too many; quote a text that has spaces",
                    call->arguments[self->most_arguments]);
    return true;
}

/* Signals are for the first rank, which ends the others once it has finished its replies. */
static int run_rank(void)
{
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    stk_log_set_sink(NULL, NULL);
    stk_error err;
    if (stk_rank_run(&err))
        return EXIT_SUCCESS;
    if (err.status != STK_CANCELLED)
        return report_failure(&err);
    /* The first rank says why, and a launcher would end it as soon as another has failed. */
    usleep(REPORT_GRACE_US);
    return EXIT_FAILURE;
}

static int run(const command *self, char **words)
{
    stk_error err;
    invocation call = {.chosen = settings_defaults()};
    bool wants_help = false;
    int status;
    if (!settings_read_config(&call.chosen, &err)) {
        bool helps = read_arguments(self, words, &call, &wants_help, NULL) && wants_help;
        status = helps ? print_help(self) : report_failure(&err);
    } else if (!read_arguments(self, words, &call, &wants_help, &err) ||
               (!wants_help &&
                !(check_arguments(self, &call, &err) && settings_finish(&call.chosen, &err)))) {
        status =
            report_usage("%s\nSee `stoker %s%s--help`.", err.message, self->name, *self->name ? " " : "");
    } else {
        const char *key = getenv("STOKER_API_KEY");
        if (!call.chosen.http.api_key && key && *key)
            call.chosen.http.api_key = key;
        print_log_from(STK_LOG_WARNING);
        status = wants_help                              ? print_help(self)
                 : stk_rank_follows(&call.chosen.engine) ? run_rank()
                                                         : self->run(&call);
    }
    settings_free(&call.chosen);
    return status;
}

int command_main(int argument_count, char **arguments)
{
    char **words = arguments + (argument_count > 0);
    if (words[0] && strcmp(words[0], "--version") == 0) {
        printf("stoker " STK_VERSION "\n");
        return finish_output();
    }
    if (words[0] && strcmp(words[0], "--rank") == 0)
        return run_rank();
    if (words[0] && strcmp(words[0], "--manual") == 0)
        return print_manual();
    if (words[0] && strcmp(words[0], "--complete") == 0)
        return print_completions(words + 1);
    bool wants_help = words[0] && strcmp(words[0], "help") == 0;
    words += wants_help;
    int word_count = 0;
    const char *first_word = words[0] ? words[0] : "";
    const command *found = command_lookup(first_word, words[0] ? words[1] : NULL, &word_count);
    if (found)
        return wants_help ? print_help(found) : run(found, words + word_count);
    if (!wants_help && !(words[1] && is_help(words[1])))
        return report_usage("%s needs a kind after it\nSee `stoker %s --help`.", first_word, first_word);
    return print_group_help(first_word);
}
