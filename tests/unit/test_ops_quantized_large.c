/* Products with quantised weights at the shapes of real models. */
#include "tests/unit/check.h"
#include "tests/unit/ops_linear_check.h"

static void real_cases(ops_rig *rig)
{
    static const matrix weights[] = {
        {.rows = 2 * 14336, .columns = 4096, .gated = true, .quantized = {CODES_FP8, 0, true}},
        {.rows = 4096, .columns = 14336, .quantized = {CODES_FP8, 0, true}},
        {.rows = 5120, .columns = 2048, .quantized = {CODES_FP8, 128, true}},
        {.rows = 6144, .columns = 4096, .quantized = {CODES_INT8, 0, true}},
        {.rows = 896, .columns = 4864, .quantized = {CODES_INT8, 128, false}},
        {.rows = 2 * 14336, .columns = 4096, .gated = true, .quantized = {CODES_INT4, 128, false}},
        {.rows = 4096, .columns = 14336, .quantized = {CODES_INT4, 64, false}},
        {.rows = 2880, .columns = 2880, .quantized = {CODES_FP4, 32, false}},
    };
    static const int row_counts[] = {1, 2, 4, 5, 8, 9, 17, 40, 100, 300, 370, 440, 700, 0};
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        matrix weight = weights[i];
        weight.type = DTYPE_BF16;
        require(check_linear(rig, (linear_cases){weight, false, row_counts, 1, weight.gated ? 2 : 3}),
                "a weight was refused");
    }
    /* Enough rows for blocks to come in pairs, where their number is even. */
    static const int many_rows[] = {2100, 0};
    static const matrix paired[] = {
        {.rows = 4000, .columns = 1024, .type = DTYPE_BF16, .quantized = {CODES_FP8, 0, true}},
        {.rows = 8192, .columns = 512, .type = DTYPE_BF16, .gated = true, .quantized = {CODES_FP8, 0, true}},
        {.rows = 4096, .columns = 1024, .type = DTYPE_BF16, .quantized = {CODES_INT8, 0, true}},
    };
    for (size_t i = 0; i < COUNT_OF(paired); i++)
        require(check_linear(rig, (linear_cases){paired[i], false, many_rows, 4, 4}), "a weight was refused");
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
