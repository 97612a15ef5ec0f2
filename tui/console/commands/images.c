/* Attaching images to the next message: by /image, or by dropping their files on the terminal. */
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "tui/console/commands/commands.h"
#include "tui/image_file.h"

enum {
    MAX_SEARCHED_BYTES = 64 << 10 /* a longer text is a document, whose paths are its own */
};

#define BLANKS " \t\r\n"

bool images_attach(console *self, const char *path)
{
    message *attached = &self->chat.attached;
    picture_list next = {0};
    if (!attached->is_classified)
        pictures_share(&next, &attached->pictures);
    stk_error err;
    if (!pictures_add_file(&next, path, &err)) {
        pictures_free(&next);
        say(self, BLOCK_ERROR, "%s", err.message);
        return false;
    }
    message_renew(attached);
    pictures_free(&attached->pictures);
    attached->pictures = next;
    return true;
}

void slash_image(console *self, const char *argument)
{
    stk_error err;
    char path[PATH_MAX];
    if (strcmp(argument, "off") == 0) {
        pictures_free(&self->chat.attached.pictures);
        say(self, BLOCK_NOTE, "no image is attached");
    } else if (!path_resolve(path, argument, &err)) {
        say(self, BLOCK_ERROR, "%s", err.message);
    } else if (models_require_images(self)) {
        images_attach(self, path);
    }
}

/* Gives the length of what `text` starts with, if that is the absolute path of an image; otherwise 0. */
static size_t read_dropped(char path[PATH_MAX], const char *text)
{
    size_t length = path_read_word(path, text);
    if (length > 0 && *path == '/' && path_is_file(path) && path_is_image(path))
        return length;
    if (*text != '/')
        return 0;
    /* Some terminals write a name with spaces as it is. */
    length = strcspn(text, "\r\n");
    while (length > 0 && text[length - 1] == ' ')
        length--;
    snprintf(path, PATH_MAX, "%.*s", (int)MIN(length, PATH_MAX - 1), text);
    return path_is_file(path) && path_is_image(path) ? length : 0;
}

bool images_take_paste(console *self, const char *text)
{
    char path[PATH_MAX];
    const char *start = text + strspn(text, BLANKS);
    const char *at = start;
    for (size_t length; *at && (length = read_dropped(path, at)) > 0;)
        at += length + strspn(at + length, BLANKS);
    if (at == start || *at || !models_may_take_images(self))
        return false;
    for (at = start; *at;) {
        size_t length = read_dropped(path, at);
        if (length == 0 || !images_attach(self, path))
            break;
        at += length + strspn(at + length, BLANKS);
    }
    return true;
}

void images_send(console *self, const char *text)
{
    if (strnlen(text, MAX_SEARCHED_BYTES) == MAX_SEARCHED_BYTES || strchr(text, '\n')) {
        chat_send(self, text);
        return;
    }
    buffer rest = {0};
    bool ok = true;
    bool has_dropped = false;
    for (const char *at = text; ok && *at;) {
        char path[PATH_MAX];
        size_t length = read_dropped(path, at);
        bool is_taken = length > 0 && models_may_take_images(self);
        if (is_taken)
            ok = images_attach(self, path);
        else if (length > 0)
            say(self, BLOCK_WARNING, "this model takes no images, so it sees only the path of %s", path);
        has_dropped |= is_taken;
        length = length > 0 ? length : strcspn(at, BLANKS);
        length += strspn(at + length, BLANKS);
        buffer_append(&rest, at, is_taken ? 0 : length);
        at += length;
    }
    while (has_dropped && rest.length > 0 && rest.data[rest.length - 1] == ' ')
        buffer_truncate(&rest, rest.length - 1);
    if (rest.failed)
        say(self, BLOCK_ERROR, "out of memory");
    else if (ok && rest.length > 0)
        chat_send(self, rest.data);
    buffer_free(&rest);
}
