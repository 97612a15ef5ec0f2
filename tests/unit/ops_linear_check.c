/* Runs a weight with variations of the linear op's other arguments. */
#include "tests/unit/ops_linear_check.h"

#include <math.h>

#include "base/hash.h"
#include "tests/unit/check.h"
#include "tests/unit/ops_reference.h"

/* Past this many multiply-adds, only a sample of the outputs is worked out. The rest must be finite. */
static const double REFERENCE_BUDGET = 4e7;

typedef struct {
    norm_kind norm;
    activation_kind activation;
    float scale;
    float soft_cap;
    float clip;
    bool scales_rows;
    bool has_factors; /* where the width allows them */
    bool picks_rows;
    bool has_bias;
    bool accumulate;
    bool float_input;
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
    {.norm = NORM_LAYER, .scale = 1, .clip = 0.75f},
    {.scale = 0.5f, .scales_rows = true, .accumulate = true},
    {.norm = NORM_RMS, .activation = ACTIVATION_SIGMOID, .scale = 1, .float_output = true},
    {.norm = NORM_RMS, .activation = ACTIVATION_SIGMOID, .scale = 1, .has_factors = true},
    {.float_input = true, .has_bias = true, .activation = ACTIVATION_GELU_QUICK, .scale = 1},
    {.float_input = true,
     .picks_rows = true,
     .activation = ACTIVATION_TANH,
     .scale = 1,
     .float_output = true},
};

static const variation GATED_VARIATIONS[] = {
    {.norm = NORM_RMS, .activation = ACTIVATION_SILU, .scale = 1},
    {.activation = ACTIVATION_SILU, .scale = 1},
    {.norm = NORM_RMS, .activation = ACTIVATION_GELU_TANH, .scale = 1},
    {.norm = NORM_LAYER, .has_bias = true, .activation = ACTIVATION_GELU, .scale = 0.5f},
    {.has_bias = true, .activation = ACTIVATION_RELU, .scale = 1, .soft_cap = 3, .accumulate = true},
    {.norm = NORM_RMS, .has_bias = true, .activation = ACTIVATION_CLAMPED, .scale = 1},
    {.activation = ACTIVATION_SILU, .scale = 1, .scales_rows = true, .clip = 0.5f},
};

static estimate reference_output(const test_weight *loaded, const variation *how, const test_input *input,
                                 const float *bias, float row_scale, int column)
{
    estimate result = reference_activated(loaded, input, bias, how->activation, 0, column);
    double scale = (double)how->scale * row_scale;
    result = (estimate){result.value * scale, result.error * fabs(scale)};
    if (how->soft_cap != 0)
        result.value = how->soft_cap * tanh(result.value / how->soft_cap);
    if (how->clip != 0)
        result.value = fmax(fmin(result.value, how->clip), -how->clip);
    result.error += loaded->rounding * fabs(result.value) + 2e-6;
    return result;
}

/* Returns a hash of the first row of the output. */
static uint64_t check_product(ops_rig *rig, const test_weight *loaded, int row_count, const variation *how)
{
    const matrix *weight = &loaded->weight;
    rig_level level =
        rig_begin(rig,
                  "%s%s, %d rows, norm %d, picked %d, bias %d, activation %d, scale %g, row scales %d, "
                  "cap %g, clip %g, add %d, f32 %d",
                  loaded->name, loaded->order ? ", reordered" : "", row_count, how->norm, how->picks_rows,
                  how->has_bias, how->activation, how->scale, how->scales_rows, how->soft_cap, how->clip,
                  how->accumulate, how->float_output);
    size_t columns = (size_t)weight->columns;
    int width = weight->gated ? weight->rows / 2 : weight->rows;
    size_t output_count = (size_t)row_count * width;
    int input_count = how->picks_rows ? row_count + 3 : row_count;
    dtype input_type = how->norm == NORM_NONE && !how->float_input ? loaded->activation_type : DTYPE_F32;
    dtype output_type = how->accumulate || how->float_output ? DTYPE_F32 : loaded->activation_type;

    float *input = rig_random(rig, input_count * columns, 2, input_type);
    for (size_t i = 0; how->norm != NORM_NONE && i < input_count * columns; i++)
        input[i] = (input[i] + 0.5f) * (float)(1 + i / columns % 3);
    /* With no norm, the error of rounding a row to 8 bits can be kept from hiding any other. */
    bool exact = weight->quantized.codes && how->norm == NORM_NONE;
    for (int row = 0; exact && row < input_count; row++)
        fill_exact_row(rig, loaded, input + row * columns);
    int32_t *rows = rig_host(rig, (size_t)row_count * sizeof *rows);
    for (int i = 0; i < row_count; i++)
        rows[i] = how->picks_rows ? (int32_t)rig_draw(rig, (uint32_t)input_count) : i;
    rig_norm norm = rig_put_norm(rig, how->norm, weight->columns, how->norm == NORM_LAYER);
    float bias_bound = how->activation == ACTIVATION_CLAMPED ? 2 * CLAMPED_LIMIT : 1;
    const float *bias = how->has_bias ? rig_random(rig, (size_t)weight->rows, bias_bound, DTYPE_F32) : NULL;
    const float *row_scales = how->scales_rows ? rig_random(rig, (size_t)row_count, 2, DTYPE_F32) : NULL;
    const float *factors =
        how->has_factors && width % 8 == 0 ? rig_random(rig, output_count, 2, output_type) : NULL;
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
        .row_scales = row_scales ? rig_put(rig, row_scales, (size_t)row_count * sizeof *row_scales) : NULL,
        .clip = how->clip,
        .soft_cap = how->soft_cap,
        .factors = factors ? rig_put_floats(rig, factors, output_count, output_type) : NULL,
        .accumulate = how->accumulate,
        .output = {rig_filled(rig, output_count * dtype_bytes(output_type), RIG_POISON), output_type},
        .scratch = rig_filled(rig, rig->ops->linear_scratch_bytes(rig->dev, weight, row_count), RIG_POISON),
    };
    if (before)
        rig_write(rig, args.output.data, before, output_count * sizeof *before);
    rig->ops->linear(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output.data, output_count, output_type);

    double budget = weight->quantized.codes ? REFERENCE_BUDGET / 4 : REFERENCE_BUDGET;
    uint64_t stride = (uint64_t)ceil((double)row_count * weight->rows * weight->columns / budget);
    double *normed = rig_host(rig, columns * sizeof *normed);
    test_input prepared = test_input_allocate(rig, loaded);
    error_tally tally = {0};
    for (int row = 0; row < row_count; row++) {
        reference_norm(&norm.host, input + rows[row] * columns, weight->columns, normed);
        test_input_prepare(rig, loaded, &prepared, normed, exact);
        int next = (int)(hash_mix(0, (uint64_t)row) % stride);
        for (int column = 0; column < width; column++) {
            size_t at = (size_t)row * width + column;
            if (column < next && column < width - 1) {
                rig_expect_near(rig, output[at], 0, 1e4, row, column);
                continue;
            }
            next += 1 + (int)(hash_mix(0, at) % (2 * stride - 1));
            estimate expected =
                reference_output(loaded, how, &prepared, bias, row_scales ? row_scales[row] : 1, column);
            if (factors) {
                double error = expected.error + loaded->rounding * fabs(expected.value);
                expected = (estimate){expected.value * factors[at], error * fabsf(factors[at])};
            }
            expected.value += before ? before[at] : 0;
            tally_output(rig, &tally, output[at], expected, row, column);
        }
    }
    tally_check(rig, &tally);
    uint64_t hash = hash_floats(output, (size_t)width);
    rig_end(rig, level);
    return hash;
}

static void check_batch_invariance(ops_rig *rig, const test_weight *loaded, const variation *how)
{
    uint64_t draws = rig->draws;
    uint64_t alone = check_product(rig, loaded, 1, how);
    rig->draws = draws;
    rig_expect(rig, check_product(rig, loaded, rig->is_gpu ? 301 : 35, how) == alone,
               "the first row differs from itself alone");
}

bool check_linear(ops_rig *rig, linear_cases cases)
{
    test_weight loaded;
    if (!test_weight_describe(rig, &loaded, cases.weight))
        return false;
    rig_level level = rig_begin(rig, "loading %s", loaded.name);
    test_weight_put(rig, &loaded, sqrtf(3.0f / (float)cases.weight.columns), cases.reordered);
    const variation *variations = cases.weight.gated ? GATED_VARIATIONS : PLAIN_VARIATIONS;
    int available = cases.weight.gated ? COUNT_OF(GATED_VARIATIONS) : COUNT_OF(PLAIN_VARIATIONS);
    available = MIN(available, cases.variation_count);
    int turn = (int)rig_draw(rig, (uint32_t)available);
    for (const int *row_count = cases.row_counts; *row_count; row_count++)
        for (int i = 0; i < MIN(cases.per_count, available); i++)
            check_product(rig, &loaded, *row_count, &variations[turn++ % available]);
    if (rig->deterministic)
        check_batch_invariance(rig, &loaded, &variations[0]);
    rig_end(rig, level);
    return true;
}
