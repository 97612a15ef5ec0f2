/* Lists and exports conversations. */
#include "tui/console/store/archive.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/file.h"
#include "tui/console/store/private_file.h"

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcasecmp(text + strlen(text) - strlen(end), end) == 0;
}

static void summarize(char label[LABEL_BYTES], const turn *source)
{
    label_set(label, buffer_text(&source->content) + source->typed_start);
    if (!*label && source->pictures.count > 0)
        label_set(label, json_string_value(source->pictures.items[0]->name));
    for (char *gap; (gap = strpbrk(label, "\n\t"));)
        *gap = ' ';
}

static void describe_entry(archive_entry *entry, const char *path)
{
    stk_error err;
    conversation loaded = {0};
    int damaged_count;
    if (!conversation_read(&loaded, path, &damaged_count, &err)) {
        const char *reason = strstr(err.message, CONVERSATION_SUFFIX ": ");
        snprintf(entry->title, LABEL_BYTES, "%s", entry->name);
        label_set(entry->latest, reason ? reason + strlen(CONVERSATION_SUFFIX ": ") : err.message);
        entry->message_count = -1;
        return;
    }
    buffer text = {0};
    buffer_printf(&text, "%s\n", loaded.title);
    for (int i = 0; i < loaded.count; i++) {
        buffer_printf(&text, "%s\n", buffer_text(&loaded.turns[i].content));
        for (int j = 0; j < loaded.turns[i].pictures.count; j++)
            buffer_printf(&text, "%s\n", json_string_value(loaded.turns[i].pictures.items[j]->name));
        if (loaded.turns[i].from_user)
            summarize(*entry->title ? entry->latest : entry->title, &loaded.turns[i]);
    }
    entry->has_given_title = *loaded.title;
    if (entry->has_given_title)
        label_set(entry->title, loaded.title);
    entry->message_count = loaded.count;
    entry->text = buffer_release(&text);
    conversation_free(&loaded);
}

static int newest_first(const void *first, const void *second)
{
    const archive_entry *a = first;
    const archive_entry *b = second;
    return (a->modified_nanoseconds < b->modified_nanoseconds) -
           (a->modified_nanoseconds > b->modified_nanoseconds);
}

bool archive_read(archive *self, stk_error *err)
{
    char folder[PATH_MAX];
    if (!user_path(folder, USER_DATA, CONVERSATION_FOLDER, err))
        return false;
    DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT || FAIL(err, STK_IO, "cannot read %s: %s", folder, strerror(errno));
    bool ok = true;
    for (const struct dirent *item; ok && (item = readdir(listing));) {
        char path[PATH_MAX];
        struct stat status;
        if (!ends_with(item->d_name, CONVERSATION_SUFFIX) || !path_join(path, folder, item->d_name, NULL) ||
            stat(path, &status) != 0 || !S_ISREG(status.st_mode))
            continue;
        ok = ARRAY_RESERVE(self->entries, self->capacity, (size_t)self->count + 1) || FAIL_NO_MEMORY(err);
        if (!ok)
            break;
        archive_entry *entry = &self->entries[self->count];
        *entry = (archive_entry){.modified_nanoseconds =
                                     status.st_mtim.tv_sec * NANOSECONDS + status.st_mtim.tv_nsec};
        snprintf(entry->name, LABEL_BYTES, "%s", item->d_name);
        describe_entry(entry, path);
        if (entry->message_count != 0)
            self->count++;
        else
            free(entry->text);
    }
    closedir(listing);
    if (self->count > 0)
        qsort(self->entries, (size_t)self->count, sizeof *self->entries, newest_first);
    return ok;
}

void archive_free(archive *self)
{
    for (int i = 0; i < self->count; i++)
        free(self->entries[i].text);
    free(self->entries);
    *self = (archive){0};
}

static void write_markdown(const conversation *source, buffer *out)
{
    buffer_printf(out, "# %s\n", *source->title ? source->title : "Conversation");
    if (source->system.length > 0)
        buffer_printf(out, "\n## System\n\n%s\n", source->system.data);
    for (int i = 0; i < source->count; i++) {
        const turn *next = &source->turns[i];
        buffer_printf(out, "\n## %s\n\n", next->from_user ? "You" : *next->label ? next->label : "Assistant");
        if (next->reasoning.length > 0)
            buffer_printf(out, "<details><summary>Reasoning</summary>\n\n%s\n\n</details>\n\n",
                          next->reasoning.data);
        for (int j = 0; j < next->pictures.count; j++)
            buffer_printf(out, "![image %d](%s)\n\n", j + 1, json_string_value(next->pictures.items[j]->url));
        buffer_append(out, buffer_text(&next->content), next->content.length);
        buffer_append_byte(out, '\n');
    }
}

static void write_messages(const conversation *source, buffer *out)
{
    json_t *messages = source->system.length > 0 ? json_pack("[{s:s, s:s%}]", "role", "system", "content",
                                                             source->system.data, source->system.length)
                                                 : json_array();
    for (int i = 0; i < source->count; i++)
        out->failed |= json_array_append_new(messages, turn_message(&source->turns[i])) != 0;
    json_t *whole = json_pack("{s:o}", "messages", messages);
    char *text = json_text(whole, JSON_INDENT(2));
    if (text)
        buffer_printf(out, "%s\n", text);
    else
        out->failed = true;
    free(text);
    json_decref(whole);
}

bool archive_export(const conversation *source, const char *path, stk_error *err)
{
    buffer text = {0};
    if (ends_with(path, ".json"))
        write_messages(source, &text);
    else if (ends_with(path, CONVERSATION_SUFFIX))
        conversation_serialize(source, &text);
    else
        write_markdown(source, &text);
    bool ok = text.failed ? FAIL_NO_MEMORY(err) : private_file_create(path, text.data, text.length, err);
    buffer_free(&text);
    return ok;
}
