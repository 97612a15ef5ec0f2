/* Creates and appends to the user's private files. */
#include "tui/console/store/private_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"

bool private_file_write(int descriptor, const char *bytes, size_t length, stk_error *err)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = write(descriptor, bytes + done, length - done);
        if (count < 0 && errno != EINTR)
            return FAIL(err, STK_IO, "%s", strerror(errno));
        done += (size_t)MAX(count, 0);
    }
    return true;
}

int private_file_open(user_folder_kind kind, const char *name, stk_error *err)
{
    char path[PATH_MAX];
    if (!user_path(path, kind, name, err))
        return -1;
    char *slash = strrchr(path, '/');
    *slash = '\0';
    if (!folder_create(path, 0700, err))
        return -1;
    *slash = '/';
    int descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (descriptor < 0)
        error_set(err, STK_IO, "cannot open %s: %s", path, strerror(errno));
    return descriptor;
}

bool private_file_append(int descriptor, json_t *value, stk_error *err)
{
    char *text = json_text(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
    json_decref(value);
    if (!text)
        return FAIL_NO_MEMORY(err);
    char last = '\n';
    off_t size = lseek(descriptor, 0, SEEK_END);
    bool is_torn = size > 0 && pread(descriptor, &last, 1, size - 1) == 1 && last != '\n';
    buffer line = {0};
    buffer_printf(&line, "%s%s\n", is_torn ? "\n" : "", text);
    bool ok = line.failed ? FAIL_NO_MEMORY(err) : private_file_write(descriptor, line.data, line.length, err);
    buffer_free(&line);
    free(text);
    return ok;
}

bool private_file_create(const char *path, const char *bytes, size_t length, stk_error *err)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0 && errno == EEXIST)
        return FAIL(err, STK_INVALID, "%s already exists; choose another name", path);
    if (descriptor < 0)
        return FAIL(err, STK_IO, "cannot create %s: %s", path, strerror(errno));
    bool ok = private_file_write(descriptor, bytes, length, err);
    ok = (close(descriptor) == 0 || FAIL(err, STK_IO, "%s", strerror(errno))) && ok;
    if (!ok)
        unlink(path);
    return ok || FAIL_WITHIN(err, "cannot write %s", path);
}
