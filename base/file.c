/* Paths and whole files. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"

enum {
    READ_BYTES = 1 << 16
};

bool path_join(char out[PATH_MAX], const char *folder, const char *name, stk_error *err)
{
    if (snprintf(out, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return FAIL(err, STK_INVALID, "the path of %s under %s is too long", name, folder);
    return true;
}

bool path_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_check_plain(const char *path, stk_error *err)
{
    return path_is_file(path) ||
           FAIL(err, STK_NOT_FOUND, path_is_folder(path) ? "%s is a folder" : "there is no file %s", path);
}

bool folder_create(const char *path, mode_t mode, stk_error *err)
{
    char partial[PATH_MAX];
    if (!path_join(partial, path, "", err))
        return false;
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!path_is_folder(partial) && mkdir(partial, mode) != 0) {
            int cause = errno;
            if (!path_is_folder(partial)) /* another process may have made it */
                return FAIL(err, STK_IO, "cannot create the folder %s: %s", partial, strerror(cause));
        }
        *slash = '/';
    }
    return true;
}

static bool read_all(int descriptor, const char *path, size_t max_bytes, buffer *out, stk_error *err)
{
    size_t start = out->length;
    for (;;) {
        if (!buffer_reserve(out, READ_BYTES))
            return FAIL_NO_MEMORY(err);
        ssize_t count = read(descriptor, out->data + out->length, READ_BYTES);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return FAIL(err, STK_IO, "cannot read %s: %s", path, strerror(errno));
        if (count == 0)
            return true;
        out->length += (size_t)count;
        out->data[out->length] = '\0';
        if (out->length - start > max_bytes)
            return FAIL(err, STK_INVALID, "%s is over the limit of %zu bytes", path, max_bytes);
    }
}

bool file_read(const char *path, size_t max_bytes, buffer *out, stk_error *err)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(err, errno == ENOENT ? STK_NOT_FOUND : STK_IO, "cannot open %s: %s", path,
                    strerror(errno));
    bool ok = read_all(descriptor, path, max_bytes, out, err);
    close(descriptor);
    return ok;
}

bool file_read_text(const char *path, size_t max_bytes, buffer *out, stk_error *err)
{
    if (!file_read(path, max_bytes, out, err))
        return false;
    return text_decode(out, err) || FAIL_WITHIN(err, "%s", path);
}

static bool starts_with(const buffer *text, const char *mark)
{
    return text->length >= strlen(mark) && memcmp(text->data, mark, strlen(mark)) == 0;
}

static bool convert_utf16(buffer *text, stk_error *err)
{
    buffer converted = {0};
    size_t room = text->length * 2;
    if (!buffer_reserve(&converted, room))
        return FAIL_NO_MEMORY(err);
    char *source = text->data;
    char *target = converted.data;
    size_t left = text->length;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool ok = (intptr_t)converter != -1;
    if (ok) {
        ok = iconv(converter, &source, &left, &target, &room) != (size_t)-1;
        iconv_close(converter);
    }
    if (!ok) {
        buffer_free(&converted);
        return FAIL(err, STK_INVALID, "cannot be read as UTF-16 at byte %zu; save it as UTF-8",
                    text->length - left);
    }
    *target = '\0';
    converted.length = (size_t)(target - converted.data);
    buffer_free(text);
    *text = converted;
    return true;
}

static bool convert_to_utf8(buffer *text, stk_error *err)
{
    static const char utf8_mark[] = "\xEF\xBB\xBF";
    if (starts_with(text, "\xFF\xFE") || starts_with(text, "\xFE\xFF"))
        return convert_utf16(text, err);
    if (starts_with(text, utf8_mark)) {
        text->length -= strlen(utf8_mark);
        memmove(text->data, text->data + strlen(utf8_mark), text->length + 1);
    }
    size_t valid = utf8_valid_prefix(text->data, text->length);
    if (valid < text->length)
        return FAIL(err, STK_INVALID, "not UTF-8 text at byte %zu; save it as UTF-8", valid);
    return true;
}

bool text_decode(buffer *text, stk_error *err)
{
    if (!convert_to_utf8(text, err))
        return false;
    size_t kept = strcspn(buffer_text(text), "\r");
    for (size_t at = kept; at < text->length; at++) {
        if (text->data[at] != '\r' || text->data[at + 1] != '\n')
            text->data[kept++] = text->data[at];
    }
    buffer_truncate(text, kept);
    return true;
}
