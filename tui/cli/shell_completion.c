/* `stoker --complete WORD...`, which the shells' scripts in mk/install/ call. Where it offers nothing, they
 * offer files. */
#include <string.h>

#include "tui/cli/command_table.h"
#include "tui/cli/output.h"

static void offer(const char *typed, const char *start, const char *word, size_t length)
{
    char whole[FILENAME_MAX];
    snprintf(whole, sizeof whole, "%s%.*s", start, (int)length, word);
    if (strncmp(whole, typed, strlen(typed)) == 0)
        puts(whole);
}

static void offer_commands(const char *typed, const char *first_word)
{
    for (const command *entry = command_table + 1; entry->name; entry++) {
        size_t length = strcspn(entry->name, " ");
        if (first_word && command_starts_with(entry, first_word))
            offer(typed, "", entry->name + length + 1, strlen(entry->name + length + 1));
        else if (!first_word && strncmp(entry->name, entry[-1].name, length + 1) != 0)
            offer(typed, "", entry->name, length);
    }
}

static void offer_flags(const char *typed, unsigned groups)
{
    offer(typed, "--", "help", strlen("help"));
    for (const flag *entry = flag_table; entry->name; entry++)
        if (entry->group & groups)
            offer(typed, entry->kind == FLAG_OFF ? "--no-" : "--", entry->name, strlen(entry->name));
}

static void offer_choices(const char *typed, const char *choices)
{
    for (const char *at = choices; *at; at += *at == '|') {
        offer(typed, "", at, strcspn(at, "|"));
        at += strcspn(at, "|");
    }
}

static void offer_models(const char *typed)
{
    stk_local_model **models = stk_local_list(NULL);
    for (int i = 0; models && models[i]; i++) {
        if (models[i]->alias)
            offer(typed, "", models[i]->alias, strlen(models[i]->alias));
        if (models[i]->folder)
            offer(typed, "", models[i]->name, strlen(models[i]->name));
    }
    stk_free(models);
}

/* The flag, if the word is one whose value is the next word. */
static const flag *flag_before_value(const command *self, const char *word)
{
    for (const flag *entry = flag_table; *word == '-' && entry->name; entry++) {
        bool is_it =
            word[1] == '-' ? strcmp(word + 2, entry->name) == 0 : word[1] && word[1] == entry->letter;
        if (is_it && entry->group & self->flag_groups && !flag_is_switch(entry))
            return entry;
    }
    return NULL;
}

static void offer_arguments(const command *self, char **words, int count, const char *typed)
{
    int argument_count = 0;
    for (int i = 0; i < count; i++) {
        const flag *entry = flag_before_value(self, words[i]);
        if (entry && ++i == count) {
            if (strchr(entry->value_name, '|'))
                offer_choices(typed, entry->value_name);
            return;
        }
        argument_count += !entry && *words[i] != '-';
    }
    if (*typed == '-')
        offer_flags(typed, self->flag_groups);
    else if (strstr(self->usage, argument_count == 0 ? "MODEL" : "MODEL..."))
        offer_models(typed);
}

int print_completions(char **words)
{
    int count = 0; /* before the one being typed */
    while (words[count] && words[count + 1])
        count++;
    const char *typed = words[count] ? words[count] : "";
    int word_count = 0;
    const command *found =
        command_lookup(count > 0 ? words[0] : "", count > 1 ? words[1] : NULL, &word_count);
    if (count == 0 || (count == 1 && !found))
        offer_commands(typed, count == 0 ? NULL : words[0]);
    if (found)
        offer_arguments(found, words + word_count, count - word_count, typed);
    return finish_output();
}
