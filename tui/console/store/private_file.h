/* Files that only their owner can read, and that only grow. */
#ifndef STOKER_TUI_CONSOLE_STORE_PRIVATE_FILE_H
#define STOKER_TUI_CONSOLE_STORE_PRIVATE_FILE_H

#include "base/json.h"
#include "base/user_folder.h"

/* Opens for appending, and creates the file and its folders if need be. Gives a descriptor, or -1. */
int private_file_open(user_folder_kind kind, const char *name, stk_error *err);
bool private_file_write(int descriptor, const char *bytes, size_t length, stk_error *err);
/* Adds one line of JSON in one write, on a fresh line if the last was torn. Takes the reference, which may be
 * NULL for want of memory. */
bool private_file_append(int descriptor, json_t *value, stk_error *err);
/* Writes a new file, and never replaces one. */
bool private_file_create(const char *path, const char *bytes, size_t length, stk_error *err);

#endif
