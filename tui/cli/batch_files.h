/* The two files of `stoker batch`: lines of requests to read, and rows of results that may be there already.
 */
#ifndef STOKER_TUI_CLI_BATCH_FILES_H
#define STOKER_TUI_CLI_BATCH_FILES_H

#include "base/buffer.h"
#include "base/json.h"
#include "tui/cli/id_table.h"

/* Start from {0}, and close them even after a failure. */
typedef struct {
    const char *input_path;
    const char *output_path;
    FILE *input;
    FILE *output;
    uint64_t input_bytes;
    char utf16_mark[2]; /* the input's byte-order mark, or zeros */
    id_table ids;
} batch_files;

typedef struct {
    buffer text;     /* as UTF-8, without its newline */
    uint64_t bytes;  /* in the file; 0 at its end */
    int64_t number;  /* from 1 */
    stk_error fault; /* why the text is not to be used, unless STK_OK */
} batch_line;

/* A row is known by its custom_id or, lacking one, by its line's number. */
typedef struct {
    json_t *custom_id; /* or NULL */
    int64_t line_number;
} row_name;

typedef enum {
    ROW_NEW,
    ROW_WRITTEN, /* by an earlier run */
    ROW_CLAIMED, /* by an earlier line of this run */
} row_state;

/* Notes the rows that the output has, and drops a last one that was cut off. */
bool batch_files_open(batch_files *self, stk_error *err);
bool batch_files_close(batch_files *self, stk_error *err);
bool batch_files_read(batch_files *self, batch_line *line, stk_error *err);
/* Makes the row ROW_CLAIMED, and tells what it was. */
bool batch_files_claim(batch_files *self, row_name name, row_state *before, stk_error *err);
/* `body` is JSON on one line. With any status but 200 it is an error, which the row repeats. */
bool batch_files_write(batch_files *self, row_name name, int status, const char *body, size_t length,
                       stk_error *err);

#endif
