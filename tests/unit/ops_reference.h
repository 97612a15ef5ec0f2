/* Weights for tests of the op table, and the plain arithmetic that products with them are held against. */
#ifndef STOKER_TESTS_UNIT_OPS_REFERENCE_H
#define STOKER_TESTS_UNIT_OPS_REFERENCE_H

#include "tests/unit/ops_rig.h"

/* Each row is a window on one random pool, so a weight of any size is quick to make. */
typedef struct {
    matrix weight;
    dtype activation_type;
    double rounding; /* of whatever is stored between the steps */
    uint64_t seed;
    float bound;
    const char *pool;         /* elements, or codes */
    const float *pool_values; /* of a code, before its zero and its scale */
    const int32_t *order;     /* the host's copy of column_order */
    char name[96];
} test_weight;

/* A row on its way into a product. */
typedef struct {
    double *values;
    double *squared_errors; /* that the product's own rounding of each value explains */
    double *inherited;      /* errors that the values come with, or NULL */
} test_input;

typedef struct {
    double value;
    double error; /* the most that rounding explains */
} estimate;

/* Compares many outputs. Each may use all of its tolerance, but together they may not. */
typedef struct {
    double squares;
    int count;
} error_tally;

/* False if the back end refuses the weight. With a quantised weight it prints why. */
bool test_weight_describe(ops_rig *rig, test_weight *self, matrix weight);
/* Rows go out of order, in runs of uneven length. `reordered` gives it a random column_order. */
void test_weight_put(ops_rig *rig, test_weight *self, float bound, bool reordered);
/* What multiplies the input's column order[i], or i. */
double test_weight_value(const test_weight *self, int row, int column);

test_input test_input_allocate(ops_rig *rig, const test_weight *weight);
/* Puts the values in the weight's order, and works out their errors. `exact` is for a row that
 * fill_exact_row() made. */
void test_input_prepare(const ops_rig *rig, const test_weight *weight, test_input *input,
                        const double *values, bool exact);
/* A random row that no back end changes by rounding it to 8 bits for this weight. */
void fill_exact_row(ops_rig *rig, const test_weight *weight, float *row);

/* `bias` is indexed as the rows are, or NULL. */
estimate reference_dot(const test_weight *weight, const test_input *input, const float *bias, int row);
/* One output of a product, through its activation and its gate. `first_row` is the expert's. */
estimate reference_activated(const test_weight *weight, const test_input *input, const float *bias,
                             activation_kind activation, int first_row, int column);

void tally_output(ops_rig *rig, error_tally *tally, double actual, estimate expected, int row, int column);
void tally_check(ops_rig *rig, const error_tally *tally);

#endif
