/* Products with quantised weights at awkward sizes, and the conversions that they rest on. */
#include <math.h>

#include "tests/unit/check.h"
#include "tests/unit/ops_linear_check.h"
#include "tests/unit/ops_reference.h"

static const quantization FORMATS[] = {
    {CODES_FP8, 0, true},     {CODES_FP8, 128, true},  {CODES_FP8, 0, false},   {CODES_FP8, 64, false},
    {CODES_INT8, 0, true},    {CODES_INT8, 0, false},  {CODES_INT8, 32, false}, {CODES_INT8, 128, false},
    {CODES_INT4, 0, false},   {CODES_INT4, 32, false}, {CODES_INT4, 64, false}, {CODES_INT4, 128, false},
    {CODES_INT4, 256, false}, {CODES_FP4, 32, false},
};

static void awkward_cases(ops_rig *rig)
{
    static const int cpu_sizes[][2] = {{6, 1}, {35, 33}, {50, 136}, {66, 608}};
    static const int gpu_sizes[][2] = {{34, 96}, {144, 256}, {138, 576}, {400, 1184}};
    static const int cpu_row_counts[] = {1, 2, 7, 17, 37, 0};
    static const int gpu_row_counts[] = {1, 2, 4, 5, 8, 9, 17, 40, 100, 300, 700, 0};
    for (size_t format = 0; format < COUNT_OF(FORMATS); format++) {
        for (size_t i = 0; i < COUNT_OF(cpu_sizes); i++) {
            const int *size = rig->is_gpu ? gpu_sizes[i] : cpu_sizes[i];
            bool gated = (format + i) % 2;
            matrix weight = {.rows = ROUND_UP(size[0], 1 + gated),
                             .columns = size[1],
                             .type = (format / 2 + i) % 4 ? DTYPE_BF16 : DTYPE_F16,
                             .gated = gated,
                             .quantized = FORMATS[format]};
            bool ran =
                check_linear(rig, (linear_cases){.weight = weight,
                                                 .row_counts = rig->is_gpu ? gpu_row_counts : cpu_row_counts,
                                                 .per_count = 1,
                                                 .variation_count = ALL_VARIATIONS});
            require(ran || (rig->is_gpu && weight.columns % 128 != 0), "a weight was refused");
        }
    }
}

/* As GPTQ's act-order needs. */
static void reordered_cases(ops_rig *rig)
{
    static const quantization formats[] = {
        {CODES_INT4, 32, false}, {CODES_INT4, 128, false}, {CODES_INT8, 128, false}};
    static const int cpu_row_counts[] = {1, 5, 101, 0};
    static const int gpu_row_counts[] = {1, 2, 5, 9, 40, 300, 0};
    for (size_t i = 0; i < 2 * COUNT_OF(formats); i++) {
        matrix weight = {.rows = rig->is_gpu ? 144 : 22,
                         .columns = rig->is_gpu ? 384 : 200,
                         .type = i % 3 ? DTYPE_F16 : DTYPE_BF16,
                         .gated = i % 2,
                         .quantized = formats[i / 2]};
        require(check_linear(rig, (linear_cases){weight, true, rig->is_gpu ? gpu_row_counts : cpu_row_counts,
                                                 2, ALL_VARIATIONS}),
                "a weight was refused");
    }
}

/* Reads the weight back through an identity matrix. */
static void check_random_rows(ops_rig *rig, quantization format)
{
    enum {
        ROWS = 48,
        COLUMNS = 256,
        COUNT = ROWS * COLUMNS
    };
    test_weight random;
    require(test_weight_describe(
                rig, &random,
                (matrix){.rows = ROWS, .columns = COLUMNS, .type = DTYPE_BF16, .quantized = format}),
            "a weight was refused");
    rig_level level = rig_begin(rig, "random rows of %s", random.name);
    stk_error err;
    random.weight.data = rig_filled(rig, rig->ops->matrix_bytes(rig->dev, &random.weight), RIG_POISON);
    uploader *up = rig->ops->uploader_open(rig->dev, &err);
    require(up, "%s", err.message);
    rig->ops->upload_random(up, &random.weight, 20, ROWS - 20, 9, 0.5f);
    rig->ops->upload_random(up, &random.weight, 0, 20, 9, 0.5f);
    require(rig->ops->uploader_close(up, &err), "%s", err.message);

    float *identity = rig_host(rig, COLUMNS * sizeof *identity * COLUMNS);
    for (int i = 0; i < COLUMNS; i++)
        identity[i * COLUMNS + i] = 1;
    linear_args args = {
        .row_count = COLUMNS,
        .input = {rig_put_floats(rig, identity, COLUMNS * COLUMNS, random.activation_type),
                  random.activation_type},
        .weight = &random.weight,
        .scale = 1,
        .output = {rig_filled(rig, COUNT * sizeof(float), RIG_POISON), DTYPE_F32},
        .scratch =
            rig_filled(rig, rig->ops->linear_scratch_bytes(rig->dev, &random.weight, COLUMNS), RIG_POISON),
    };
    rig->ops->linear(rig->dev, &args);
    const float *values = rig_get_floats(rig, args.output.data, COUNT, DTYPE_F32);
    double mean = 0;
    double variance = 0;
    int repeats = 0;
    for (int i = 0; i < COUNT; i++) {
        mean += values[i] / (double)COUNT;
        variance += values[i] * values[i] / (double)COUNT;
        repeats += values[i] == values[(i + 20) % COUNT];
    }
    /* Sixteen codes have no middle, and a power of two only comes near the bound. */
    rig_expect_near(rig, mean, 0, 0.045, 0, 0);
    rig_expect_near(rig, log2(12 * variance), 0, format.codes == CODES_FP4 ? 2.5 : 0.4, 0, 0);
    rig_expect(rig, repeats < COUNT / 8, "%d values repeat those of an earlier row", repeats);
    rig_end(rig, level);
}

static void random_cases(ops_rig *rig)
{
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (i == 0 || FORMATS[i].codes != FORMATS[i - 1].codes)
            check_random_rows(rig, FORMATS[i]);
}

/* The largest codes by the largest inputs, which is where a narrow sum would overflow. */
static void check_extremes(ops_rig *rig, quantization format)
{
    enum {
        ROWS = 16,
        COLUMNS = 512,
        INPUTS = 6
    };
    static const uint8_t codes[] = {
        [CODES_FP8] = 0x7E, [CODES_INT8] = 255, [CODES_INT4] = 15, [CODES_FP4] = 7};
    static const int values[] = {[CODES_FP8] = 448, [CODES_INT8] = 127, [CODES_INT4] = 15, [CODES_FP4] = 6};
    test_weight full;
    matrix shape = {.rows = ROWS, .columns = COLUMNS, .type = DTYPE_BF16, .quantized = format};
    require(test_weight_describe(rig, &full, shape), "a weight was refused");
    rig_level level = rig_begin(rig, "the largest codes of %s", full.name);
    stk_error err;
    full.weight.data = rig_filled(rig, rig->ops->matrix_bytes(rig->dev, &shape), RIG_POISON);
    uploader *up = rig->ops->uploader_open(rig->dev, &err);
    require(up, "%s", err.message);
    coded_rows rows = matrix_coded_rows(&shape, rig->ops->upload_buffer(up), ROWS);
    for (int i = 0; i < ROWS * matrix_group_count(&shape); i++) {
        rows.scales[i] = 1;
        rows.zeros[i] = format.codes == CODES_INT8 ? 128 : 0;
    }
    memset(rows.codes, codes[format.codes], ROWS * COLUMNS);
    rig->ops->upload_rows(up, &full.weight, 0, ROWS);
    require(rig->ops->uploader_close(up, &err), "%s", err.message);

    float input[INPUTS * COLUMNS];
    for (int i = 0; i < INPUTS * COLUMNS; i++)
        input[i] = i / COLUMNS % 2 ? -1 : 1;
    linear_args args = {
        .row_count = INPUTS,
        .input = {rig_put_floats(rig, input, COUNT_OF(input), full.activation_type), full.activation_type},
        .weight = &full.weight,
        .scale = 1,
        .output = {rig_filled(rig, sizeof(float) * INPUTS * ROWS, RIG_POISON), DTYPE_F32},
        .scratch = rig_filled(rig, rig->ops->linear_scratch_bytes(rig->dev, &shape, INPUTS), RIG_POISON),
    };
    rig->ops->linear(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output.data, INPUTS * ROWS, DTYPE_F32);
    double sum = (double)COLUMNS * values[format.codes];
    for (int i = 0; i < INPUTS * ROWS; i++)
        rig_expect_near(rig, output[i], i / ROWS % 2 ? -sum : sum, 2 * full.rounding * sum, i / ROWS,
                        i % ROWS);
    rig_end(rig, level);
}

static void extreme_cases(ops_rig *rig)
{
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        check_extremes(rig, FORMATS[i]);
}

static void embed_cases(ops_rig *rig)
{
    static const int32_t tokens[] = {0, 36, 9};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        test_weight table;
        matrix weight = {.rows = 37, .columns = 200, .type = DTYPE_BF16, .quantized = FORMATS[i]};
        require(test_weight_describe(rig, &table, weight), "a table was refused");
        rig_level level = rig_begin(rig, "embed %s", table.name);
        test_weight_put(rig, &table, 1, false);
        size_t count = COUNT_OF(tokens) * weight.columns;
        embed_args args = {.token_count = COUNT_OF(tokens),
                           .tokens = rig_put(rig, tokens, sizeof tokens),
                           .table = &table.weight,
                           .scale = 3,
                           .output = rig_filled(rig, count * sizeof(float), RIG_POISON)};
        rig->ops->embed(rig->dev, &args);
        const float *output = rig_get_floats(rig, args.output, count, DTYPE_F32);
        for (int at = 0; at < (int)count; at++) {
            double expected = 3 * test_weight_value(&table, tokens[at / weight.columns], at % weight.columns);
            rig_expect_near(rig, output[at], expected, 1.1 * table.rounding * fabs(expected),
                            at / weight.columns, at % weight.columns);
        }
        rig_end(rig, level);
    }
}

static void test_embedding_reads_codes(void **state)
{
    (void)state;
    if (rig_tests_gpu())
        skip_because("only the CPU has quantised tables");
    rig_run(embed_cases);
}

static int to_fp8(float value)
{
    /* Enough to take both the vector path and the scalar one. */
    float values[17];
    uint8_t codes[COUNT_OF(values)];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = value;
    dtype_convert(codes, DTYPE_FP8, values, DTYPE_F32, COUNT_OF(values));
    assert_int_equal(codes[0], codes[COUNT_OF(values) - 1]);
    return codes[0];
}

static void test_fp8_rounds_to_nearest_even_and_saturates(void **state)
{
    (void)state;
    uint8_t codes[128];
    float values[128];
    for (int i = 0; i < 128; i++)
        codes[i] = (uint8_t)i;
    dtype_convert(values, DTYPE_F32, codes, DTYPE_FP8, 128);
    assert_true(values[1] == 0x1p-9f && values[8] == 0x1p-6f && values[0x38] == 1 && values[0x7E] == 448);
    assert_true(isnan(values[0x7F]));
    for (int code = 0; code < 0x7E; code++) {
        float middle = (values[code] + values[code + 1]) / 2;
        assert_int_equal(to_fp8(values[code]), code);
        assert_int_equal(to_fp8(-values[code + 1]), 0x81 + code);
        assert_int_equal(to_fp8(nextafterf(middle, 0)), code);
        assert_int_equal(to_fp8(middle), code + code % 2);
        assert_int_equal(to_fp8(nextafterf(middle, 1000)), code + 1);
    }
    assert_int_equal(to_fp8(470), 0x7E);
    assert_int_equal(to_fp8(-INFINITY), 0xFE);
    assert_int_equal(to_fp8(NAN), 0x7F);
}

static void test_awkward_sizes(void **state)
{
    (void)state;
    rig_run(awkward_cases);
}

static void test_column_order(void **state)
{
    (void)state;
    rig_run(reordered_cases);
}

static void test_sums_do_not_overflow(void **state)
{
    (void)state;
    rig_run(extreme_cases);
}

static void test_random_rows(void **state)
{
    (void)state;
    rig_run(random_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_awkward_sizes),
        cmocka_unit_test(test_column_order),
        cmocka_unit_test(test_sums_do_not_overflow),
        cmocka_unit_test(test_random_rows),
        cmocka_unit_test(test_embedding_reads_codes),
        cmocka_unit_test(test_fp8_rounds_to_nearest_even_and_saturates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
