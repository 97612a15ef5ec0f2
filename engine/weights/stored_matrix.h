/* One matrix of a checkpoint, in any of the published formats: the tensors that it is made of, and how its
 * rows lie in each. */
#ifndef STOKER_ENGINE_WEIGHTS_STORED_MATRIX_H
#define STOKER_ENGINE_WEIGHTS_STORED_MATRIX_H

#include "engine/weights/checkpoint.h"
#include "engine/weights/scheme.h"

typedef enum {
    ELEMENTS_FLOAT,    /* of the plane's type */
    ELEMENTS_EXPONENT, /* E8M0 */
    ELEMENTS_SIGNED,   /* bytes, which are codes less 128 */
    ELEMENTS_PACKED,   /* a row's codes, from the low bits up */
    ELEMENTS_BANDED, /* each 32-bit unit has one column's codes for consecutive rows, from the low bits up */
    ELEMENTS_AWQ,    /* the same with the even rows first */
} element_kind;

/* A tensor, or one expert's share of it, as lines of equal units. */
typedef struct {
    const stored_tensor *tensor; /* or NULL */
    element_kind elements;
    dtype type;
    int slab; /* so many planes come before this one in the tensor */
    int line_count;
    int line_rows; /* of the matrix, that one line serves */
    int unit_count;
    int first_unit; /* of a stored line, once the matrix is narrowed */
    int stored_unit_count;
    int unit_bytes;
    bool transposed; /* the tensor has the first unit of every line, then the second */
} stored_plane;

typedef struct {
    int columns;
    quantization quantized;
    stored_plane values;
    stored_plane scales;
    stored_plane zeros; /* without them, integer codes are centred */
    stored_plane mask;  /* a bit for each column, set for the half that `values` has */
    int zero_offset;
    int32_t *order; /* the columns sorted by group, where they are not so already */
} stored_matrix;

typedef struct {
    const char *module; /* its name, without ".weight" */
    bool is_bias;       /* look for the module's bias, as a matrix of one column */
    int rows;
    int columns;
    int slab; /* which of `slab_count` matrices that the tensors stack */
    int slab_count;
    bool transposed; /* if it is stored plain */
} matrix_query;

/* Takes the matrix's tensors and checks their shapes. If there are none, it succeeds and leaves
 * `values.tensor` NULL. */
bool stored_matrix_find(stored_matrix *self, checkpoint *stored, const weight_scheme *scheme,
                        const matrix_query *query, stk_error *err);
/* Makes it a run of its columns, of which no others are then read. False, with no change, if that would cut a
 * group or its columns are reordered. */
bool stored_matrix_narrow(stored_matrix *self, int first_column, int column_count);
void stored_matrix_free(stored_matrix *self);
/* Whether a tensor that no matrix took is one that the scheme's tools write and a model runs without. */
bool stored_tensor_is_spare(const stored_tensor *tensor, const weight_scheme *scheme);

#endif
