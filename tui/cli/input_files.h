/* The files that a command's arguments stand for. Start from {0}. */
#ifndef STOKER_TUI_CLI_INPUT_FILES_H
#define STOKER_TUI_CLI_INPUT_FILES_H

#include <stddef.h>

#include "base/error.h"

typedef struct {
    char *path;
    bool is_image;
    int listing_error; /* the errno of a folder that could not be read, or 0 */
} input_file;

typedef struct {
    input_file *items;
    size_t capacity;
    size_t count;
    size_t passed_over_count; /* files that lay among images */
} input_files;

/* Adds a file, whether or not it exists; or else what is under a folder, in order of name and without hidden
 * names: its images if it has any, and otherwise all its files. */
bool input_files_add(input_files *self, const char *path, stk_error *err);
void input_files_free(input_files *self);

#endif
