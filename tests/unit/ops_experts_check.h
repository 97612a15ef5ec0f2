/* Holds the experts op against a plain reference, for one layer. */
#ifndef STOKER_TESTS_UNIT_OPS_EXPERTS_CHECK_H
#define STOKER_TESTS_UNIT_OPS_EXPERTS_CHECK_H

#include "tests/unit/ops_rig.h"

typedef struct {
    int expert_count;
    int hidden_size;
    int width;
    routing_rule routing; /* without its bias */
    dtype type;
    quantization quantized;
    norm_kind norm;
    activation_kind activation;
    bool has_choice_bias;
    bool has_biases;
    bool weighs_input;
    bool has_broken_row;         /* one row of the input is NaN, and must harm no other */
    int distinct_rows;           /* the reference works out so many, and a batch repeats them */
    const int *row_counts;       /* ended by 0 */
    const int *tiled_row_counts; /* to run with each of the back end's tilings, ended by 0; or NULL */
    int shared_width;            /* of an expert that every row takes; the back end may refuse it */
    bool weighs_shared;
    int first_held;
    int held_count; /* of the experts whose weights the op is given; 0 is all */
} experts_cases;

/* False if the back end refuses the weights. */
bool check_experts(ops_rig *rig, const experts_cases *cases);

#endif
