/* Where a user's own files go, by the XDG base directory rules. */
#ifndef STOKER_BASE_USER_FOLDER_H
#define STOKER_BASE_USER_FOLDER_H

#include <limits.h>

#include "base/error.h"

typedef enum {
    USER_CONFIG,
    USER_DATA,
    USER_STATE,
    USER_CACHE,
} user_folder_kind;

/* The path of `name` in one of the folders, such as "stoker/config.json". Creates nothing. */
bool user_path(char out[PATH_MAX], user_folder_kind kind, const char *name, stk_error *err);
/* Copies a path, with the home folder in place of a leading "~/". */
bool user_path_expand(char out[PATH_MAX], const char *path, stk_error *err);

#endif
