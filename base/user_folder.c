/* The XDG base directories. */
#include "base/user_folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static const struct {
    const char *variable;
    const char *fallback;
} FOLDERS[] = {
    [USER_CONFIG] = {"XDG_CONFIG_HOME", "~/.config"},
    [USER_DATA] = {"XDG_DATA_HOME", "~/.local/share"},
    [USER_STATE] = {"XDG_STATE_HOME", "~/.local/state"},
    [USER_CACHE] = {"XDG_CACHE_HOME", "~/.cache"},
};

bool user_path_expand(char out[PATH_MAX], const char *path, stk_error *err)
{
    if (strncmp(path, "~/", 2) != 0)
        return snprintf(out, PATH_MAX, "%s", path) < PATH_MAX || FAIL(err, STK_INVALID, "a path is too long");
    const char *home = getenv("HOME");
    if (!home || !*home)
        return FAIL(err, STK_NOT_FOUND, "cannot find %s: HOME is not set", path);
    return path_join(out, home, path + 2, err);
}

bool user_path(char out[PATH_MAX], user_folder_kind kind, const char *name, stk_error *err)
{
    const char *chosen = getenv(FOLDERS[kind].variable);
    char folder[PATH_MAX];
    return user_path_expand(folder, chosen && *chosen ? chosen : FOLDERS[kind].fallback, err) &&
           path_join(out, folder, name, err);
}
