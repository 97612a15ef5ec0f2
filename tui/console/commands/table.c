/* The table of slash commands, and telling a command from a message. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/spelling.h"
#include "tui/console/commands/commands.h"
#include "tui/console/views/views.h"

static void slash_help(console *self, const char *argument)
{
    (void)argument;
    help_open(self);
}

static void slash_models(console *self, const char *argument)
{
    (void)argument;
    models_view_open(self);
}

static void slash_clear(console *self, const char *argument)
{
    (void)argument;
    transcript_clear(&self->shown);
    if (self->talk.count > 0)
        say(self, BLOCK_NOTE, "the screen is cleared, and the conversation goes on; /new starts another");
}

static void slash_quit(console *self, const char *argument)
{
    (void)argument;
    self->is_quitting = true;
}

#define RUNS(action) .run = (action)

const slash_command slash_commands[] = {
    {.help = "The conversation"},
    {"/regen", "", "make the last reply again", RUNS(slash_regen), NEEDS_REST | NEEDS_MODEL},
    {"/continue", "", "go on with the last reply", RUNS(slash_continue), NEEDS_REST | NEEDS_MODEL},
    {"/edit", "", "change your last message", RUNS(slash_edit), NEEDS_REST},
    {"/undo", "", "take back your last message and its reply", RUNS(slash_undo), NEEDS_REST},
    {"/branch", "[N]", "go on in a copy, from here or after turn N", RUNS(slash_branch), NEEDS_REST},
    {"/system", "[TEXT|off]", "show or set the system prompt", RUNS(slash_system), TAKES_LINES,
     .choices = "off"},
    {"/file", "PATH|off", "attach a text file to the next message", RUNS(slash_file), NEEDS_ARGUMENT,
     complete_paths},
    {"/image", "PATH|off", "attach an image; or drop its file here", RUNS(slash_image), NEEDS_ARGUMENT,
     complete_image_paths},
    {"/classify", "A,B,C[: TEXT]", "weigh labels for what is attached, or a text", RUNS(slash_classify),
     NEEDS_MODEL | TAKES_LINES},
    {"/think", "[MODE|N]", "reasoning: on, off, auto, show, hide, or N tokens", RUNS(slash_think),
     .choices = "on off auto show hide"},
    {"/copy", "[code [N]]", "copy the last reply, or a code block of it", RUNS(slash_copy),
     .choices = "code"},
    {"/find", "TEXT", "search the conversation", RUNS(slash_find), NEEDS_ARGUMENT},
    {"/probs", "", "colour the last reply by token probability", RUNS(slash_probs), NEEDS_REST},
    {"/prompt", "", "show what the chat template produces", RUNS(slash_prompt), NEEDS_MODEL},

    {.help = "Saved conversations"},
    {"/new", "", "start another conversation", RUNS(slash_new), NEEDS_REST},
    {"/resume", "[TEXT]", "search the saved conversations", RUNS(resume_view_open), NEEDS_REST},
    {"/save", "[NAME|PATH]", "name this conversation, or write a copy", RUNS(slash_save), 0, complete_paths},
    {"/load", "NAME|PATH", "open one by name, or from a file", RUNS(slash_load), NEEDS_REST | NEEDS_ARGUMENT,
     complete_paths},
    {"/export", "[PATH]", "write Markdown, or OpenAI messages to .json", RUNS(slash_export), 0,
     complete_paths},

    {.help = "Models and the engine"},
    {"/model", "[NAME]", "switch model, downloading it if need be", RUNS(slash_model), 0, complete_models},
    {"/models", "", "list local and suggested models (F3)", RUNS(slash_models)},
    {"/pull", "NAME", "download or update a model, without switching", RUNS(pull_start), NEEDS_ARGUMENT,
     complete_models},
    {"/unload", "[NAME]", "free a model's memory", RUNS(slash_unload), 0, complete_loaded_models},
    {"/lora", "[ACTION]", "list adapters; or load, use, off, unload", RUNS(slash_lora), NEEDS_MODEL,
     complete_lora},
    {"/set", "[NAME [VALUE]]", "show or change a setting", RUNS(slash_set), 0, complete_settings},
    {"/show", "", "describe the model", RUNS(slash_show), NEEDS_MODEL},
    {"/stats", "", "print the engine's totals", RUNS(slash_stats), NEEDS_MODEL},
    {"/load-test", "[N|stop]", "send N synthetic requests, to watch", RUNS(slash_load_test), NEEDS_MODEL,
     .choices = "stop"},
    {"/http", "[PORT|on|off]", "open or close the HTTP port", RUNS(slash_http), .choices = "on off"},

    {.help = "The console"},
    {"/help", "", "list the commands and keys (F1)", RUNS(slash_help)},
    {"/clear", "", "clear the screen", RUNS(slash_clear), NEEDS_REST},
    {"/quit", "", "leave; also /exit and /bye", RUNS(slash_quit)},
    {"/exit", "", "leave", RUNS(slash_quit), UNLISTED},
    {"/bye", "", "leave", RUNS(slash_quit), UNLISTED},
    {0},
};

const slash_command *command_find(const char *name, size_t length)
{
    for (const slash_command *entry = slash_commands; entry->help; entry++)
        if (entry->name && strlen(entry->name) == length && strncmp(entry->name, name, length) == 0)
            return entry;
    return NULL;
}

bool command_number(console *self, const char *text, int lowest, int highest, int *number)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < lowest || value > highest) {
        say(self, BLOCK_ERROR, "\"%s\" is not a number from %d to %d", text, lowest, highest);
        return false;
    }
    *number = (int)value;
    return true;
}

static void suggest(console *self, const char *line, size_t length)
{
    char word[64];
    snprintf(word, sizeof word, "%.*s", (int)length, line);
    spelling_search search = {.word = word};
    for (const slash_command *entry = slash_commands; entry->help; entry++)
        if (entry->name)
            spelling_offer(&search, entry->name);
    for (const slash_command *entry = slash_commands; entry->help && !search.nearest; entry++)
        if (entry->name && length > 1 && strncmp(entry->name, word, length) == 0)
            search.nearest = entry->name;
    if (search.nearest)
        say(self, BLOCK_ERROR, "there is no command %s; did you mean %s?", word, search.nearest);
    else
        say(self, BLOCK_ERROR,
            "there is no command %s; /help lists them, and // starts a message with a slash", word);
}

static void run(console *self, const slash_command *entry, const char *argument)
{
    if (*argument && !*entry->usage)
        say(self, BLOCK_ERROR, "%s takes nothing after it", entry->name);
    else if (!*argument && entry->traits & NEEDS_ARGUMENT)
        say(self, BLOCK_ERROR, "%s needs %s after it", entry->name, entry->usage);
    else if (self->chat.request && entry->traits & NEEDS_REST)
        say(self, BLOCK_ERROR, "%s must wait for the reply; Ctrl-C stops it", entry->name);
    else if (!(entry->traits & NEEDS_MODEL) || models_require(self))
        entry->run(self, argument);
}

void command_enter(console *self, const char *line)
{
    size_t name_length = strcspn(line, " \t\n");
    const slash_command *entry = command_find(line, name_length);
    bool has_lines = strchr(line, '\n');
    bool is_path = name_length > 1 && memchr(line + 1, '/', name_length - 1);
    if (*line != '/' || is_path || (has_lines && !(entry && entry->traits & TAKES_LINES))) {
        images_send(self, line + (!has_lines && line[0] == '/' && line[1] == '/'));
        return;
    }
    if (!entry) {
        suggest(self, line, name_length);
        return;
    }
    const char *start = line + name_length + strspn(line + name_length, " \t\n");
    size_t length = strlen(start);
    while (length > 0 && isspace((unsigned char)start[length - 1]))
        length--;
    char *argument = strndup(start, length);
    if (argument)
        run(self, entry, argument);
    else
        say(self, BLOCK_ERROR, "out of memory");
    free(argument);
}
