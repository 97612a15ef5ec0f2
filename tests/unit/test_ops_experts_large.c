/* The experts op at the shapes of real models. */
#include "tests/unit/check.h"
#include "tests/unit/ops_experts_check.h"

static void real_cases(ops_rig *rig)
{
    static const int row_counts[] = {1, 2, 4, 5, 8, 9, 17, 40, 100, 300, 700, 0};
    static const int tiled_row_counts[] = {100, 0};
    static const experts_cases layers[] = {
        {128, 2048, 768, {.chosen_count = 8}, .tiled_row_counts = tiled_row_counts},
        {128,
         2048,
         768,
         {.chosen_count = 8},
         .quantized = {CODES_FP8, 128, true},
         .tiled_row_counts = tiled_row_counts},
        {512, 2048, 512, {.chosen_count = 10}, .quantized = {CODES_INT4, 128, false}},
        {32, 2880, 2880, {.chosen_count = 4}, .quantized = {CODES_FP4, 32, false}, .has_biases = true},
    };
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        experts_cases cases = layers[i];
        cases.routing.renormalize = true;
        cases.routing.scale = 1;
        cases.type = DTYPE_BF16;
        cases.norm = NORM_RMS;
        cases.activation = cases.has_biases ? ACTIVATION_CLAMPED : ACTIVATION_SILU;
        cases.distinct_rows = cases.has_biases ? 5 : 12;
        cases.row_counts = row_counts;
        require(check_experts(rig, &cases), "layer %zu was refused", i);
    }
}

static void test_real_shapes(void **state)
{
    (void)state;
    rig_run_on_gpu(real_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_real_shapes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
