/* Reads rows of a stored matrix, as numbers or as codes. One for each thread. */
#ifndef STOKER_ENGINE_WEIGHTS_ROW_READER_H
#define STOKER_ENGINE_WEIGHTS_ROW_READER_H

#include "engine/weights/stored_matrix.h"

typedef struct {
    char *data;
    size_t capacity;
} reader_buffer;

/* Starts as zeros. */
typedef struct {
    const stored_matrix *source;
    int first_row;
    reader_buffer values;
    reader_buffer scales;
    reader_buffer zeros;
    reader_buffer mask;
    reader_buffer strips; /* of a transposed plane */
    reader_buffer row;
} row_reader;

void row_reader_free(row_reader *self);
/* Reads from the file what these rows need. The next two then take any of them. */
bool row_reader_load(row_reader *self, const stored_matrix *source, int first_row, int row_count,
                     stk_error *err);
/* One row of a quantised matrix, with its columns in the matrix's order. */
void row_reader_codes(row_reader *self, int row, coded_rows out);
/* One row of any matrix, with its columns where they belong. */
void row_reader_numbers(row_reader *self, int row, dtype type, void *out);

#endif
