/* The linear op with plain weights, against a plain reference. */
#include "tests/unit/check.h"
#include "tests/unit/ops_linear_check.h"

static void awkward_cases(ops_rig *rig)
{
    static const int sizes[][2] = {{2, 1},   {1, 64},  {6, 8},    {35, 33},
                                   {50, 72}, {66, 31}, {97, 136}, {144, 64}};
    static const int row_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 33, 0};
    static const int long_row_counts[] = {1, 2, 101, 0};
    static const int several_blocks[] = {512, 531, 0};
    int per_count = rig->is_gpu ? ALL_VARIATIONS : 1;
    for (dtype type = DTYPE_F32; type <= DTYPE_F16; type++) {
        for (int gated = 0; gated < 2; gated++) {
            for (size_t i = 0; i < COUNT_OF(sizes); i++) {
                matrix weight = {.rows = ROUND_UP(sizes[i][0], 1 + gated),
                                 .columns = sizes[i][1],
                                 .type = type,
                                 .gated = gated};
                check_linear(rig, (linear_cases){weight, false, row_counts, per_count, ALL_VARIATIONS});
            }
            matrix longer = {.rows = 138, .columns = 520, .type = type, .gated = gated};
            check_linear(rig, (linear_cases){longer, false, long_row_counts, per_count, ALL_VARIATIONS});
            matrix narrow = {.rows = 40, .columns = 40, .type = type, .gated = gated};
            check_linear(rig, (linear_cases){narrow, false, several_blocks, 1, ALL_VARIATIONS});
        }
    }
    /* On the CPU's matrix unit, a task of several bands and slabs. */
    matrix tall = {.rows = 300 * 32 + 6, .columns = 584, .type = DTYPE_BF16};
    if (strcmp(rig->kernels, "amx") == 0)
        check_linear(rig, (linear_cases){tall, false, (const int[]){3, 400, 0}, 1, ALL_VARIATIONS});
}

static void real_cases(ops_rig *rig)
{
    static const matrix weights[] = {
        {.rows = 2 * 14336, .columns = 4096, .type = DTYPE_BF16, .gated = true},
        {.rows = 4096, .columns = 14336, .type = DTYPE_BF16, .gated = false},
        {.rows = 6144, .columns = 4096, .type = DTYPE_BF16, .gated = false},
        {.rows = 2 * 4864, .columns = 896, .type = DTYPE_F16, .gated = true},
        {.rows = 896, .columns = 4864, .type = DTYPE_F16, .gated = false},
        {.rows = 151936, .columns = 896, .type = DTYPE_BF16, .gated = false},
        {.rows = 50257, .columns = 768, .type = DTYPE_F16, .gated = false},
        {.rows = 576, .columns = 1536, .type = DTYPE_BF16, .gated = false},
    };
    static const int row_counts[] = {1, 2, 3, 8, 17, 64, 300, 0};
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        int variation_count = weights[i].gated ? 2 : 4;
        check_linear(rig, (linear_cases){weights[i], false, row_counts, variation_count, variation_count});
    }
}

static void test_awkward_sizes(void **state)
{
    (void)state;
    rig_run(awkward_cases);
}

static void test_real_shapes(void **state)
{
    (void)state;
    rig_run_on_gpu(real_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_awkward_sizes),
                                       cmocka_unit_test(test_real_shapes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
