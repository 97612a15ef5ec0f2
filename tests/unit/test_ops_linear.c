/* The linear op against a plain reference. */
#include <math.h>

#include "base/hash.h"
#include "tests/unit/check.h"
#include "tests/unit/ops_rig.h"

/* Past this many multiply-adds, only a sample of the outputs is worked out. The rest must be finite. */
static const double REFERENCE_BUDGET = 4e7;

typedef struct {
    norm_kind norm;
    activation_kind activation;
    float scale;
    float soft_cap;
    bool picks_rows;
    bool has_bias;
    bool accumulate;
    bool float_output;
} variation;

static const variation PLAIN_VARIATIONS[] = {
    {.scale = 1},
    {.norm = NORM_RMS, .scale = 1},
    {.scale = 1, .accumulate = true},
    {.norm = NORM_RMS, .picks_rows = true, .scale = 1, .float_output = true},
    {.norm = NORM_RMS, .has_bias = true, .scale = 1},
    {.has_bias = true, .scale = 0.22f, .accumulate = true},
    {.scale = 1, .float_output = true},
    {.norm = NORM_LAYER, .picks_rows = true, .scale = 1.7f, .soft_cap = 2, .float_output = true},
    {.norm = NORM_LAYER, .has_bias = true, .activation = ACTIVATION_GELU_TANH, .scale = 1},
    {.has_bias = true, .activation = ACTIVATION_GELU, .scale = 1},
    {.activation = ACTIVATION_RELU, .scale = 0.5f},
};

static const variation GATED_VARIATIONS[] = {
    {.norm = NORM_RMS, .activation = ACTIVATION_SILU, .scale = 1},
    {.activation = ACTIVATION_SILU, .scale = 1},
    {.norm = NORM_RMS, .activation = ACTIVATION_GELU_TANH, .scale = 1},
    {.norm = NORM_LAYER, .has_bias = true, .activation = ACTIVATION_GELU, .scale = 0.5f},
    {.has_bias = true, .activation = ACTIVATION_RELU, .scale = 1, .soft_cap = 3, .accumulate = true},
};

typedef struct {
    matrix weight;
    const float *values;
    dtype activation_type;
    double rounding; /* of whatever is stored between the steps */
} loaded_weight;

typedef struct {
    double value;
    double error; /* the most that rounding explains */
} estimate;

static double activate(activation_kind kind, double x)
{
    switch (kind) {
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_GELU:
        return 0.5 * x * (1 + erf(x / sqrt(2)));
    case ACTIVATION_GELU_TANH:
        return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case ACTIVATION_RELU:
        return fmax(x, 0);
    default:
        break;
    }
    return x;
}

static estimate dot(const loaded_weight *loaded, const double *input, const float *bias, int row)
{
    const float *weights = loaded->values + (size_t)row * loaded->weight.columns;
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < loaded->weight.columns; i++) {
        double term = input[i] * weights[i];
        sum += term;
        squares += term * term;
    }
    double value = sum + (bias ? bias[row] : 0);
    return (estimate){value, loaded->rounding * (3 * sqrt(squares) + fmax(fabs(sum), fabs(value)))};
}

static estimate reference_output(const loaded_weight *loaded, const variation *how, const double *input,
                                 const float *bias, int column)
{
    const double steepest_activation = 1.13;
    estimate result = dot(loaded, input, bias, column);
    result = (estimate){activate(how->activation, result.value), result.error * steepest_activation};
    if (loaded->weight.gated) {
        estimate factor = dot(loaded, input, bias, loaded->weight.rows / 2 + column);
        result.error = result.error * (fabs(factor.value) + factor.error) + factor.error * fabs(result.value);
        result.value *= factor.value;
    }
    result = (estimate){result.value * how->scale, result.error * how->scale};
    if (how->soft_cap != 0)
        result.value = how->soft_cap * tanh(result.value / how->soft_cap);
    result.error += loaded->rounding * fabs(result.value) + 2e-6;
    return result;
}

/* Returns a hash of the first row of the output. */
static uint64_t check_product(ops_rig *rig, const loaded_weight *loaded, int row_count, const variation *how)
{
    const matrix *weight = &loaded->weight;
    rig_level level = rig_begin(
        rig,
        "%s %dx%d%s, %d rows, norm %d, picked %d, bias %d, activation %d, scale %g, cap %g, add %d, f32 %d",
        dtype_name(weight->type), weight->rows, weight->columns, weight->gated ? " gated" : "", row_count,
        how->norm, how->picks_rows, how->has_bias, how->activation, how->scale, how->soft_cap,
        how->accumulate, how->float_output);
    size_t columns = (size_t)weight->columns;
    int width = weight->gated ? weight->rows / 2 : weight->rows;
    size_t output_count = (size_t)row_count * width;
    int input_count = how->picks_rows ? row_count + 3 : row_count;
    dtype input_type = how->norm == NORM_NONE ? loaded->activation_type : DTYPE_F32;
    dtype output_type = how->accumulate || how->float_output ? DTYPE_F32 : loaded->activation_type;

    float *input = rig_random(rig, input_count * columns, 2, input_type);
    for (size_t i = 0; how->norm != NORM_NONE && i < input_count * columns; i++)
        input[i] = (input[i] + 0.5f) * (float)(1 + i / columns % 3);
    int32_t *rows = rig_host(rig, (size_t)row_count * sizeof *rows);
    for (int i = 0; i < row_count; i++)
        rows[i] = how->picks_rows ? (int32_t)rig_draw(rig, (uint32_t)input_count) : i;
    rig_norm norm = rig_put_norm(rig, how->norm, weight->columns, how->norm == NORM_LAYER);
    const float *bias = how->has_bias ? rig_random(rig, (size_t)weight->rows, 1, DTYPE_F32) : NULL;
    const float *before = how->accumulate ? rig_random(rig, output_count, 1, DTYPE_F32) : NULL;

    linear_args args = {
        .row_count = row_count,
        .input = {rig_put_floats(rig, input, input_count * columns, input_type), input_type},
        .input_rows = how->picks_rows ? rig_put(rig, rows, (size_t)row_count * sizeof *rows) : NULL,
        .norm = norm.device,
        .weight = weight,
        .bias = bias ? rig_put(rig, bias, (size_t)weight->rows * sizeof *bias) : NULL,
        .activation = how->activation,
        .scale = how->scale,
        .soft_cap = how->soft_cap,
        .accumulate = how->accumulate,
        .output = {rig_filled(rig, output_count * dtype_bytes(output_type), RIG_POISON), output_type},
        .scratch = rig_filled(rig, rig->ops->linear_scratch_bytes(rig->dev, weight, row_count), RIG_POISON),
    };
    if (before)
        rig_write(rig, args.output.data, before, output_count * sizeof *before);
    rig->ops->linear(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output.data, output_count, output_type);

    uint64_t stride = (uint64_t)ceil((double)row_count * weight->rows * weight->columns / REFERENCE_BUDGET);
    double *normed = rig_host(rig, columns * sizeof *normed);
    for (int row = 0; row < row_count; row++) {
        reference_norm(&norm.host, input + rows[row] * columns, weight->columns, normed);
        for (int column = 0; column < width; column++) {
            size_t at = (size_t)row * width + column;
            estimate expected = {0, 1e4};
            if (hash_mix(0, at) % stride == 0 || column == width - 1)
                expected = reference_output(loaded, how, normed, bias, column);
            rig_expect_near(rig, output[at], expected.value + (before ? before[at] : 0), expected.error, row,
                            column);
        }
    }
    uint64_t hash = hash_floats(output, (size_t)width);
    rig_end(rig, level);
    return hash;
}

static void check_batch_invariance(ops_rig *rig, const loaded_weight *loaded, const variation *how)
{
    uint64_t draws = rig->draws;
    uint64_t alone = check_product(rig, loaded, 1, how);
    rig->draws = draws;
    rig_expect(rig, check_product(rig, loaded, 11, how) == alone, "the first row differs from itself alone");
}

/* Runs each row count with `per_count` variations, taking them in turn from the first `variation_count`. */
static void check_weight(ops_rig *rig, matrix weight, const int *row_counts, int per_count,
                         int variation_count)
{
    loaded_weight loaded = {.weight = weight};
    if (!rig->ops->activation_type(weight.type, &loaded.activation_type, NULL) ||
        !rig->ops->check_matrix(&weight, NULL))
        return;
    bool rounds_input = weight.type == DTYPE_BF16 && strcmp(rig->kernels, "avx512bf16") == 0;
    loaded.rounding = rounding_error(rounds_input ? DTYPE_BF16 : loaded.activation_type);
    rig_level level =
        rig_begin(rig, "loading %s %dx%d", dtype_name(weight.type), weight.rows, weight.columns);
    loaded.values = rig_put_matrix(rig, &loaded.weight, sqrtf(3.0f / (float)weight.columns));
    const variation *variations = weight.gated ? GATED_VARIATIONS : PLAIN_VARIATIONS;
    int available = weight.gated ? COUNT_OF(GATED_VARIATIONS) : COUNT_OF(PLAIN_VARIATIONS);
    available = MIN(available, variation_count);
    int turn = (int)rig_draw(rig, (uint32_t)available);
    for (; *row_counts; row_counts++)
        for (int i = 0; i < MIN(per_count, available); i++)
            check_product(rig, &loaded, *row_counts, &variations[turn++ % available]);
    if (!rig->is_gpu)
        check_batch_invariance(rig, &loaded, &variations[0]);
    rig_end(rig, level);
}

static void awkward_cases(ops_rig *rig)
{
    static const int sizes[][2] = {{2, 1}, {6, 8}, {35, 33}, {50, 72}, {66, 31}, {97, 136}, {144, 64}};
    static const int row_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 33, 0};
    static const int long_row_counts[] = {1, 2, 101, 0};
    int per_count = rig->is_gpu ? INT32_MAX : 1;
    for (dtype type = DTYPE_F32; type <= DTYPE_F16; type++) {
        for (int gated = 0; gated < 2; gated++) {
            for (size_t i = 0; i < COUNT_OF(sizes); i++) {
                matrix weight = {.rows = ROUND_UP(sizes[i][0], 1 + gated),
                                 .columns = sizes[i][1],
                                 .type = type,
                                 .gated = gated};
                check_weight(rig, weight, row_counts, per_count, INT32_MAX);
            }
            check_weight(rig, (matrix){.rows = 138, .columns = 520, .type = type, .gated = gated},
                         long_row_counts, per_count, INT32_MAX);
        }
    }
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
        check_weight(rig, weights[i], row_counts, variation_count, variation_count);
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
    if (!rig_tests_gpu())
        skip_because("real shapes run with STOKER_TEST_DEVICE=cuda");
    rig_run(real_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_awkward_sizes),
                                       cmocka_unit_test(test_real_shapes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
