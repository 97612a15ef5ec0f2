/* The table of commands, the command line and --help. */
#include "tui/cli/command.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/spelling.h"
#include "tui/cli/output.h"

enum {
    HELP_COLUMN = 38
};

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

static const command COMMANDS[] = {
    {"", "[MODEL]", "Chat in the console; with --port, serve HTTP as well", "stoker smollm2-360m --port 8000",
     0, 2, FLAGS_CHAT | FLAGS_SAMPLING | FLAGS_CONSOLE | FLAGS_HTTP | FLAGS_ENGINE, console_command},
    {"run", "MODEL [PROMPT]", "Print one answer; piped input is added to the prompt",
     "git diff | stoker run smollm2-1.7b 'Write a commit message for this:'", 1, 2,
     FLAGS_CHAT | FLAGS_SAMPLING | FLAGS_JSON | FLAGS_ENGINE, run_command},
    {"serve", "[MODEL...]", "Serve the OpenAI API, on 127.0.0.1:8000 unless told",
     "stoker serve qwen3-8b --port 8080", 0, INT_MAX, FLAGS_HTTP | FLAGS_ENGINE, serve_command},
    {"classify", "MODEL [FILE...]", "Label images or texts, in files or folders",
     "stoker classify smolvlm-256m --labels cat,dog,bird photos/ --csv", 1, INT_MAX,
     FLAGS_CLASSIFY | FLAGS_JSON | FLAGS_ENGINE, classify_command},
    {"batch", "MODEL -i IN -o OUT", "Run an OpenAI batch file",
     "stoker batch qwen3-8b -i requests.jsonl -o results.jsonl", 1, 1, FLAGS_BATCH | FLAGS_ENGINE,
     batch_command},
    {"pull", "MODEL...", "Download models, or bring them up to date", "stoker pull Qwen/Qwen3-0.6B", 1,
     INT_MAX, 0, pull_command},
    {"list", "", "List the downloaded and the suggested models", "stoker list --json", 0, 0, FLAGS_JSON,
     list_command},
    {"show", "MODEL", "Show a model's settings, and whether it fits",
     "stoker show smollm2-360m --max-model-len 2048", 1, 1, FLAGS_JSON | FLAGS_ENGINE, show_command},
    {"rm", "MODEL...", "Remove downloaded models", "stoker rm smollm2-135m", 1, INT_MAX, 0, remove_command},
    {"template", "FILE|MODEL", "Render the JSON on stdin with a chat template",
     "echo '{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}' | stoker template qwen3-8b", 1, 1, 0,
     template_command},
    {"perplexity", "MODEL FILE", "Measure how well a model predicts a text",
     "stoker perplexity smollm2-360m book.txt --quantization int4", 2, 2,
     FLAGS_PERPLEXITY | FLAGS_JSON | FLAGS_ENGINE, perplexity_command},
    {"bench latency", "MODEL", "Time one batch of requests",
     "stoker bench latency llama-3.1-8b --load-format dummy", 1, 1,
     FLAGS_BENCH | FLAGS_LATENCY | FLAGS_SAMPLING | FLAGS_JSON | FLAGS_ENGINE, bench_latency_command},
    {"bench throughput", "MODEL", "Time many requests, all submitted at once",
     "stoker bench throughput llama-3.1-8b --load-format dummy --num-prompts 4096", 1, 1,
     FLAGS_BENCH | FLAGS_THROUGHPUT | FLAGS_SAMPLING | FLAGS_JSON | FLAGS_ENGINE, bench_throughput_command},
    {"bench serve", "[URL]", "Put a load on an OpenAI-compatible server",
     "stoker bench serve http://127.0.0.1:8000 --request-rate 20 --max-concurrency 64", 0, 1,
     FLAGS_TRAFFIC | FLAGS_JSON, bench_serve_command},
    {"bench kernels", "MODEL", "Time attention and experts at a model's shapes",
     "stoker bench kernels qwen3-30b-a3b --load-format dummy", 1, 1, FLAGS_JSON | FLAGS_ENGINE,
     bench_kernels_command},
    {"tune", "MODEL", "Find the fastest kernels for a model's experts on this GPU",
     "stoker tune Qwen/Qwen3-30B-A3B", 1, 1, FLAGS_ENGINE, tune_command},
};

static const command *const CONSOLE = &COMMANDS[0];

/* ---- Help ---- */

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
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        char left[2 * HELP_COLUMN];
        snprintf(left, sizeof left, "stoker %s", synopsis(&COMMANDS[i]).text);
        if (strncmp(COMMANDS[i].name, prefix, strlen(prefix)) == 0)
            print_row(left, COMMANDS[i].summary);
    }
}

static int print_help(const command *self)
{
    if (self == CONSOLE) {
        printf("stoker " STK_VERSION ": a chat console on a full inference engine.\n\n");
        print_commands("");
        printf(
            "\nMODEL is a folder, a Hugging Face id (org/name[@revision]) or an alias from `stoker list`.\n"
            "Each command has its own --help. The flags below are the console's.\n");
    } else {
        printf("Usage: stoker %s%s\n\n%s.\n", synopsis(self).text, self->flag_groups ? " [FLAGS]" : "",
               self->summary);
    }
    print_flags(self->flag_groups);
    printf("\nExample:\n  %s\n", self->example);
    return finish_output();
}

/* ---- The command line ---- */

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static bool first_word_is(const command *self, const char *word)
{
    size_t length = strcspn(self->name, " ");
    return length > 0 && strlen(word) == length && strncmp(self->name, word, length) == 0;
}

/* Gives NULL for the first word of a two-word command with no second. */
static const command *find_command(const char *first_word, const char *second_word, int *word_count)
{
    const command *found = CONSOLE;
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        const char *space = strchr(COMMANDS[i].name, ' ');
        if (!first_word_is(&COMMANDS[i], first_word))
            continue;
        if (!space || (second_word && strcmp(space + 1, second_word) == 0)) {
            *word_count = space ? 2 : 1;
            return &COMMANDS[i];
        }
        found = NULL;
    }
    return found;
}

static const flag *find_flag(const command *self, const char *argument, bool *negated, stk_error *err)
{
    char name[2 * HELP_COLUMN];
    const char *start = argument + strspn(argument, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    for (const flag *entry = flag_table; strlen(name) == 1 && entry->name; entry++)
        if (entry->letter == *name && entry->group & self->flag_groups)
            return entry;
    const flag *opposite = strncmp(name, "no-", 3) == 0 ? flag_find(name + 3, self->flag_groups, NULL) : NULL;
    *negated = opposite && flag_is_switch(opposite);
    return *negated ? opposite : flag_find(name, self->flag_groups, err);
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
    if (self == CONSOLE && call->argument_count > 0 && !path_is_folder(call->arguments[0])) {
        spelling_search search = {.word = call->arguments[0]};
        spelling_offer(&search, "bench");
        for (size_t i = 1; i < COUNT_OF(COMMANDS); i++)
            spelling_offer(&search, COMMANDS[i].name);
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

static int run(const command *self, char **words)
{
    stk_error err;
    invocation call = {.chosen = settings_defaults()};
    bool wants_help = false;
    int status;
    if (!settings_read_config(&call.chosen, &err)) {
        status = report_failure(&err);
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
        status = wants_help ? print_help(self) : self->run(&call);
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
    bool wants_help = words[0] && strcmp(words[0], "help") == 0;
    words += wants_help;
    int word_count = 0;
    const char *first_word = words[0] ? words[0] : "";
    const command *found = find_command(first_word, words[0] ? words[1] : NULL, &word_count);
    if (found)
        return wants_help ? print_help(found) : run(found, words + word_count);
    if (!wants_help && !(words[1] && is_help(words[1])))
        return report_usage("%s needs a kind after it\nSee `stoker %s --help`.", first_word, first_word);
    print_commands(first_word);
    printf("\nEach has its own --help.\n");
    for (size_t i = 0; !found; i++)
        found = first_word_is(&COMMANDS[i], first_word) ? &COMMANDS[i] : NULL;
    printf("\nExample:\n  %s\n", found->example);
    return finish_output();
}
