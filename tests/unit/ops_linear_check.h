/* Holds the linear op against a plain reference, for one weight. */
#ifndef STOKER_TESTS_UNIT_OPS_LINEAR_CHECK_H
#define STOKER_TESTS_UNIT_OPS_LINEAR_CHECK_H

#include "tests/unit/ops_rig.h"

enum {
    ALL_VARIATIONS = 1000
};

typedef struct {
    matrix weight;
    bool reordered;        /* it gets a column_order */
    const int *row_counts; /* ended by 0 */
    int per_count;         /* variations of the other arguments to run for each */
    int variation_count;   /* they are taken in turn from so many, the commonest first */
} linear_cases;

/* False if the back end refuses the weight. */
bool check_linear(ops_rig *rig, linear_cases cases);

#endif
