/* The commands that read and write files. */
#include <string.h>
#include <time.h>

#include "base/array.h"
#include "base/file.h"
#include "base/user_folder.h"
#include "tui/console/commands/commands.h"
#include "tui/console/store/archive.h"
#include "tui/image_file.h"

enum {
    MAX_ATTACHMENT_BYTES = 8 << 20,
    SHORTEST_FENCE = 3
};

static bool read_attachment(const char *path, buffer *text, stk_error *err)
{
    if (!file_check_plain(path, err) || !file_read_text(path, MAX_ATTACHMENT_BYTES, text, err))
        return false;
    return strlen(buffer_text(text)) == text->length || FAIL(err, STK_INVALID, "%s is not text", path);
}

/* The fence is longer than any run of backticks in the file. */
static void wrap_attachment(buffer *out, const char *name, const buffer *text)
{
    size_t fence_length = SHORTEST_FENCE;
    for (const char *at = buffer_text(text); (at = strchr(at, '`')); at += strspn(at, "`"))
        fence_length = MAX(fence_length, strspn(at, "`") + 1);
    buffer fence = {0};
    while (fence.length < fence_length && !fence.failed)
        buffer_append_byte(&fence, '`');
    bool ends_line = text->length == 0 || text->data[text->length - 1] == '\n';
    buffer_printf(out, "%s:\n%s\n%s%s%s\n\n", name, buffer_text(&fence), buffer_text(text),
                  ends_line ? "" : "\n", buffer_text(&fence));
    buffer_free(&fence);
}

void slash_file(console *self, const char *argument)
{
    message *attached = &self->chat.attached;
    if (strcmp(argument, "off") == 0) {
        message_clear(attached);
        say(self, BLOCK_NOTE, "nothing is attached");
        return;
    }
    stk_error err;
    char path[PATH_MAX];
    buffer text = {0};
    buffer wrapped = {0};
    bool is_resolved = path_resolve(path, argument, &err);
    if (is_resolved && path_is_image(path)) {
        slash_image(self, argument);
    } else if (!is_resolved || !read_attachment(path, &text, &err)) {
        say(self, BLOCK_ERROR, "%s", err.message);
    } else if (!self->models.current || self->models.load || prompt_may_fit(self, path, text.length)) {
        char name[LABEL_BYTES];
        label_set(name, strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
        wrap_attachment(&wrapped, name, &text);
        message_renew(attached);
        message_add_files(attached, buffer_text(&wrapped), wrapped.length, name);
        if (wrapped.failed || attached->content.failed)
            say(self, BLOCK_ERROR, "out of memory");
        else
            say(self, BLOCK_NOTE, "%s (%s) goes with the next message", name, format_bytes(text.length).text);
    }
    buffer_free(&text);
    buffer_free(&wrapped);
}

void slash_new(console *self, const char *argument)
{
    (void)argument;
    conversation next = {0};
    conversation_set_system(&next, buffer_text(&self->talk.system));
    bool was_saved = self->talk.has_file;
    conversations_replace(self, &next);
    say(self, BLOCK_NOTE, "a new conversation%s", was_saved ? "; /resume has the last one" : "");
}

static bool is_name(const char *argument)
{
    return !strchr(argument, '/') && !strstr(argument, ".json") && !strstr(argument, ".md");
}

static void load_by_name(console *self, const char *title)
{
    stk_error err;
    archive saved = {0};
    bool is_read = archive_read(&saved, &err);
    int index = 0;
    while (index < saved.count &&
           !(saved.entries[index].has_given_title && strcmp(saved.entries[index].title, title) == 0))
        index++;
    if (index < saved.count)
        conversations_resume(self, saved.entries[index].name);
    else if (is_read)
        say(self, BLOCK_ERROR, "no conversation is named \"%s\"; /resume lists them", title);
    else
        say(self, BLOCK_ERROR, "%s", err.message);
    archive_free(&saved);
}

void slash_load(console *self, const char *argument)
{
    if (is_name(argument) && !path_is_file(argument)) {
        load_by_name(self, argument);
        return;
    }
    stk_error err;
    char path[PATH_MAX];
    conversation next = {0};
    int damaged_count;
    if (!path_resolve(path, argument, &err) || !file_check_plain(path, &err) ||
        !conversation_read(&next, path, &damaged_count, &err)) {
        say(self, BLOCK_ERROR, "%s", err.message);
        return;
    }
    conversations_replace(self, &next);
    conversations_report(self, "loaded", damaged_count);
}

void slash_export(console *self, const char *argument)
{
    if (self->talk.count == 0) {
        say(self, BLOCK_ERROR, "the conversation is empty");
        return;
    }
    char dated[64];
    struct tm now;
    strftime(dated, sizeof dated, "stoker-%Y%m%d-%H%M%S.md", localtime_r(&(time_t){time(NULL)}, &now));
    stk_error err;
    char path[PATH_MAX];
    if (path_resolve(path, *argument ? argument : dated, &err) && archive_export(&self->talk, path, &err))
        say(self, BLOCK_NOTE, "wrote %s", path);
    else
        say(self, BLOCK_ERROR, "%s", err.message);
}

void slash_save(console *self, const char *argument)
{
    if (!is_name(argument) || self->talk.count == 0) {
        /* What /save writes, /load must be able to read. */
        char path[PATH_MAX];
        bool has_format = strcasestr(argument, ".json") || strcasestr(argument, ".md");
        snprintf(path, sizeof path, "%s%s", argument, has_format ? "" : CONVERSATION_SUFFIX);
        slash_export(self, path);
        return;
    }
    conversation_set_title(&self->talk, *argument ? argument : self->talk.title);
    char folder[PATH_MAX];
    if (!self->talk.has_file || !user_path(folder, USER_DATA, CONVERSATION_FOLDER, NULL))
        say(self, BLOCK_ERROR, "the conversation cannot be saved; /export can write it elsewhere");
    else if (*argument)
        say(self, BLOCK_NOTE, "saved as \"%s\"; /load and /resume find it", self->talk.title);
    else
        say(self, BLOCK_NOTE, "each turn is saved as it happens, in %s/%s", folder, self->talk.name);
}
