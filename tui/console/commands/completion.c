/* Completing commands and their arguments, with a menu that follows the typing. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/file.h"
#include "base/user_folder.h"
#include "base/utf8.h"
#include "tui/console/commands/commands.h"
#include "tui/console/screen/draft.h"
#include "tui/image_file.h"

enum {
    MAX_CANDIDATES = 2000
};

void completion_clear(completion_menu *menu)
{
    for (int i = 0; i < menu->count; i++) {
        free(menu->candidates[i].text);
        free(menu->candidates[i].help);
    }
    free(menu->candidates);
    *menu = (completion_menu){.selected = -1};
}

void completion_offer(completion_menu *menu, const char *text, const char *help)
{
    if (strncasecmp(text, menu->word, strlen(menu->word)) != 0 || menu->count == MAX_CANDIDATES ||
        !ARRAY_RESERVE(menu->candidates, menu->capacity, (size_t)menu->count + 1))
        return;
    candidate added = {strdup(text), strdup(help)};
    if (added.text && added.help) {
        menu->candidates[menu->count++] = added;
    } else {
        free(added.text);
        free(added.help);
    }
}

static int by_text(const void *first, const void *second)
{
    return strcmp(((const candidate *)first)->text, ((const candidate *)second)->text);
}

static void offer_paths(completion_menu *menu, bool only_images)
{
    const char *slash = strrchr(menu->word, '/');
    const char *start = slash ? slash + 1 : menu->word;
    char typed_folder[PATH_MAX];
    char folder[PATH_MAX];
    snprintf(typed_folder, sizeof typed_folder, "%.*s", (int)(start - menu->word), menu->word);
    DIR *listing = user_path_expand(folder, slash ? typed_folder : ".", NULL) ? opendir(folder) : NULL;
    if (!listing)
        return;
    for (const struct dirent *item; (item = readdir(listing));) {
        const char *name = item->d_name;
        char path[PATH_MAX];
        char text[PATH_MAX];
        if (strncmp(name, start, strlen(start)) != 0 || (*name == '.' && *start != '.') ||
            strcmp(name, ".") == 0 || utf8_valid_prefix(name, strlen(name)) < strlen(name) ||
            !path_join(path, folder, name, NULL) ||
            (only_images && !path_is_folder(path) && !path_is_image(path)))
            continue;
        snprintf(text, sizeof text, "%s%s%s", typed_folder, name, path_is_folder(path) ? "/" : "");
        completion_offer(menu, text, "");
    }
    closedir(listing);
    if (menu->count > 0)
        qsort(menu->candidates, (size_t)menu->count, sizeof *menu->candidates, by_text);
}

void complete_paths(console *self)
{
    offer_paths(&self->menu, false);
}

void complete_image_paths(console *self)
{
    offer_paths(&self->menu, true);
}

static void complete_choices(completion_menu *menu, const char *choices)
{
    while (*choices) {
        char word[32];
        size_t length = strcspn(choices, " ");
        snprintf(word, sizeof word, "%.*s", (int)length, choices);
        completion_offer(menu, word, "");
        choices += length + (choices[length] == ' ');
    }
}

void completion_update(console *self)
{
    completion_menu *menu = &self->menu;
    completion_clear(menu);
    const char *line = draft_text();
    size_t length = strnlen(line, PATH_MAX);
    if (*line != '/' || draft_cursor() != length || length == PATH_MAX || strchr(line, '\n') ||
        draft_prompt())
        return;
    size_t name_length = strcspn(line, " ");
    menu->start = name_length < length ? name_length + strspn(line + name_length, " ") : 0;
    snprintf(menu->word, sizeof menu->word, "%s", line + menu->start);
    if (menu->start == 0) {
        for (const slash_command *entry = slash_commands; entry->help; entry++)
            if (entry->name && (!(entry->traits & UNLISTED) || length > strlen("/ex")))
                completion_offer(menu, entry->name, entry->help);
        return;
    }
    const slash_command *entry = command_find(line, name_length);
    if (entry && entry->complete)
        entry->complete(self);
    if (entry && entry->choices)
        complete_choices(menu, entry->choices);
}

static size_t common_length(const completion_menu *menu)
{
    const char *first = menu->candidates[0].text;
    size_t length = strlen(first);
    for (int i = 1; i < menu->count; i++) {
        size_t same = 0;
        while (same < length && menu->candidates[i].text[same] == first[same])
            same++;
        length = same;
    }
    return utf8_valid_prefix(first, length);
}

void completion_advance(console *self, int direction)
{
    completion_menu *menu = &self->menu;
    if (menu->count == 0)
        completion_update(self);
    if (menu->count == 0)
        return;
    size_t common = common_length(menu);
    if (menu->count > 1 && (menu->selected >= 0 || common <= strlen(menu->word))) {
        menu->selected = menu->selected < 0 && direction < 0 ? 0 : menu->selected;
        menu->selected = (menu->selected + direction + menu->count) % menu->count;
        draft_replace(menu->start, strlen(draft_text()), menu->candidates[menu->selected].text);
        return;
    }
    const char *text = menu->candidates[0].text;
    bool is_whole = menu->count == 1 && text[common - 1] != '/';
    char completed[PATH_MAX];
    snprintf(completed, sizeof completed, "%.*s%s", (int)common, text, is_whole ? " " : "");
    draft_replace(menu->start, strlen(draft_text()), completed);
    completion_update(self);
}
