/* Weights, plain and quantised, and the form in which their rows are handed to a back end. */
#ifndef STOKER_KERNELS_MATRIX_H
#define STOKER_KERNELS_MATRIX_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/dtype.h"

typedef enum {
    CODES_NONE, /* elements of the matrix's type */
    CODES_FP8,  /* scale * E4M3 */
    CODES_INT8, /* scale * (code - zero), both from 0 to 255 */
    CODES_INT4, /* the same, from 0 to 15 */
    CODES_FP4,  /* scale * E2M1, in groups of 32, each scale a power of two */
} weight_codes;

typedef struct {
    weight_codes codes;
    int group_columns; /* that share a scale and a zero: 32, 64 or a multiple of 128; 0 is the whole row */
    /* The back end may round each row of the input to the same 8-bit codes, under one scale. For CODES_INT8
     * this needs whole-row groups and zeros of 128. */
    bool rounds_input;
} quantization;

/* A weight of rows x columns, one row for each output. Its layout in `data` is the back end's own. */
typedef struct {
    int rows;
    int columns;
    dtype type; /* of the elements, or of the model if they are quantised */
    bool gated; /* the first half of the rows is a gate, which multiplies the second half once activated */
    void *data; /* matrix_bytes() of them, aligned to 256 */
    int expert_count; /* so many weights of this shape, whose rows are numbered through; 0 for a single one */
    quantization quantized;
    const int32_t
        *column_order; /* column i multiplies the input's column_order[i]; or NULL. Not for experts */
} matrix;

/* A run of quantised rows in an upload buffer. The last group of a row may be short. */
typedef struct {
    float *scales;  /* [row][group] */
    uint8_t *zeros; /* [row][group]; 0 for floating-point codes */
    uint8_t *codes; /* [row][column], one in each byte */
} coded_rows;

static inline int matrix_group_count(const matrix *weight)
{
    int size = weight->quantized.group_columns;
    return size ? (weight->columns + size - 1) / size : 1;
}

/* What one row takes of an upload buffer. */
static inline size_t matrix_upload_row_bytes(const matrix *weight)
{
    if (weight->quantized.codes == CODES_NONE)
        return weight->columns * dtype_bytes(weight->type);
    return matrix_group_count(weight) * (sizeof(float) + 1) + weight->columns;
}

static inline coded_rows matrix_coded_rows(const matrix *weight, void *memory, int row_count)
{
    size_t groups = (size_t)row_count * matrix_group_count(weight);
    uint8_t *zeros = (uint8_t *)memory + groups * sizeof(float);
    coded_rows rows = {(float *)memory, zeros, zeros + groups};
    return rows;
}

#endif
