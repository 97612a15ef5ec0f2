/* Makes weights of every kind, and bounds the error of a product with them. Roundings are independent, so
 * their bounds add as squares, and three times the root of that sum is over five deviations. */
#include "tests/unit/ops_reference.h"

#include <math.h>
#include <stdio.h>

#include "base/hash.h"
#include "kernels/codes.h"
#include "tests/unit/check.h"

enum {
    POOL_WINDOWS = 4099,
    CPU_BLOCK_COLUMNS = 32, /* that the CPU rounds to bytes under one scale */
    MIN_TALLIED = 64
};

static bool rounds_to_bfloat16(const ops_rig *rig, const matrix *weight)
{
    bool amx = strcmp(rig->kernels, "amx") == 0;
    if (weight->quantized.codes)
        return amx && !rig->deterministic && weight->type != DTYPE_F32;
    return weight->type == DTYPE_BF16 && (amx || strcmp(rig->kernels, "avx512bf16") == 0);
}

bool test_weight_describe(ops_rig *rig, test_weight *self, matrix weight)
{
    *self = (test_weight){.weight = weight};
    const quantization *quantized = &weight.quantized;
    int length = snprintf(self->name, sizeof self->name, "%s %dx%d%s", dtype_name(weight.type), weight.rows,
                          weight.columns, weight.gated ? " gated" : "");
    if (quantized->codes)
        snprintf(self->name + length, sizeof self->name - length, " as %s, groups of %d%s",
                 codes_name(quantized->codes), quantized->group_columns,
                 quantized->rounds_input ? ", rounds input" : "");
    if (!rig->ops->activation_type(weight.type, &self->activation_type, NULL))
        return false;
    stk_error err;
    if (!rig->ops->check_matrix(&weight, &err)) {
        if (quantized->codes)
            print_message("%s: passed over %s: %s\n", rig->kernels, self->name, err.message);
        return false;
    }
    self->rounding = rounding_error(rounds_to_bfloat16(rig, &weight) ? DTYPE_BF16 : self->activation_type);
    if (quantized->codes) /* the CPU keeps 16 bits of a scale */
        self->rounding = fmax(self->rounding, 0x1p-16);
    return true;
}

/* From the formats' definitions: a sign, then the exponent's bits, then the mantissa's. */
static float small_float(int code, int exponent_bits, int mantissa_bits)
{
    int mantissa = code & ((1 << mantissa_bits) - 1);
    int exponent = code >> mantissa_bits & ((1 << exponent_bits) - 1);
    int bias = (1 << (exponent_bits - 1)) - 1;
    float magnitude = ldexpf((float)(exponent ? (1 << mantissa_bits) + mantissa : mantissa),
                             MAX(exponent, 1) - bias - mantissa_bits);
    return code >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

/* Any but the two NaNs. Most are large, as in a real weight. */
static uint8_t draw_fp8(ops_rig *rig)
{
    uint32_t magnitude = rig_draw(rig, 4) ? 0x60 + rig_draw(rig, 0x1F) : rig_draw(rig, 0x7F);
    return (uint8_t)(magnitude | rig_draw(rig, 2) << 7);
}

static void fill_pool(ops_rig *rig, test_weight *self)
{
    size_t count = (size_t)self->weight.columns + POOL_WINDOWS;
    weight_codes kind = self->weight.quantized.codes;
    float *values = rig_random(rig, count, self->bound, self->weight.type);
    uint8_t *pool = rig_host(rig, count * sizeof(float));
    self->pool = (const char *)pool;
    self->pool_values = values;
    if (kind == CODES_NONE)
        dtype_convert(pool, self->weight.type, values, DTYPE_F32, count);
    for (size_t i = 0; kind != CODES_NONE && i < count; i++) {
        pool[i] = kind == CODES_FP8 ? draw_fp8(rig) : (uint8_t)rig_draw(rig, kind == CODES_INT8 ? 256 : 16);
        values[i] = kind == CODES_FP8   ? small_float(pool[i], 4, 3)
                    : kind == CODES_FP4 ? small_float(pool[i], 2, 1)
                                        : (float)pool[i];
    }
}

static size_t window_of(const test_weight *self, int row)
{
    return hash_mix(self->seed, (uint64_t)row) % POOL_WINDOWS;
}

/* Zeros are mostly near the middle of the codes, and now and then anywhere. */
static void describe_group(const test_weight *self, int row, int group, float *scale, uint8_t *zero)
{
    static const float reach[] = {[CODES_FP8] = 280, [CODES_INT8] = 128, [CODES_INT4] = 8, [CODES_FP4] = 6};
    const quantization *quantized = &self->weight.quantized;
    *scale = 1;
    *zero = 0;
    if (quantized->codes == CODES_NONE)
        return;
    uint64_t bits = hash_mix(self->seed + 1, (uint64_t)row << 20 | (uint64_t)group);
    *scale = self->bound / reach[quantized->codes] * (0.5f + (float)(bits >> 44) * 0x1p-20f);
    if (quantized->codes == CODES_FP4)
        *scale = ldexpf(1, ilogbf(*scale * 1.4f));
    if (quantized->codes != CODES_INT8 && quantized->codes != CODES_INT4)
        return;
    int middle = (int)reach[quantized->codes];
    int anywhere = (int)(bits >> 8 & 0xFF) % (2 * middle);
    *zero = (uint8_t)(quantized->rounds_input ? middle
                      : bits % 8 == 0         ? anywhere
                                              : middle - 2 + anywhere % 4);
}

static void fill_rows(const test_weight *self, void *buffer, int first_row, int row_count)
{
    const matrix *weight = &self->weight;
    size_t columns = (size_t)weight->columns;
    size_t bytes = weight->quantized.codes ? 1 : dtype_bytes(weight->type);
    coded_rows rows = {.codes = buffer};
    if (weight->quantized.codes)
        rows = matrix_coded_rows(weight, buffer, row_count);
    for (int row = 0; row < row_count; row++) {
        memcpy(rows.codes + row * columns * bytes, self->pool + window_of(self, first_row + row) * bytes,
               columns * bytes);
        for (int group = 0; rows.scales && group < matrix_group_count(weight); group++)
            describe_group(self, first_row + row, group, rows.scales++, rows.zeros++);
    }
}

void test_weight_put(ops_rig *rig, test_weight *self, float bound, bool reordered)
{
    matrix *weight = &self->weight;
    self->seed = rig_draw(rig, UINT32_MAX);
    self->bound = bound;
    fill_pool(rig, self);
    if (reordered) {
        int32_t *order = rig_host(rig, weight->columns * sizeof *order);
        for (int i = 0; i < weight->columns; i++) {
            uint32_t other = rig_draw(rig, (uint32_t)i + 1);
            order[i] = order[other];
            order[other] = i;
        }
        self->order = order;
        weight->column_order = rig_put(rig, order, weight->columns * sizeof *order);
    }
    stk_error err;
    weight->data = rig_filled(rig, rig->ops->matrix_bytes(rig->dev, weight), RIG_POISON);
    uploader *up = rig->ops->uploader_open(rig->dev, &err);
    require(up, "%s", err.message);
    int most_rows = (int)MIN(UPLOAD_BYTES / matrix_upload_row_bytes(weight), (size_t)weight->rows / 2 + 1);
    for (int end = weight->rows * MAX(weight->expert_count, 1); end > 0;) {
        int left_in_expert = (end - 1) % weight->rows + 1;
        int count = 1 + (int)rig_draw(rig, (uint32_t)most_rows);
        count = MIN(count, left_in_expert);
        end -= count;
        fill_rows(self, rig->ops->upload_buffer(up), end, count);
        rig->ops->upload_rows(up, weight, end, count);
    }
    require(rig->ops->uploader_close(up, &err), "%s", err.message);
}

static int group_columns(const matrix *weight)
{
    return weight->quantized.group_columns ? weight->quantized.group_columns : weight->columns;
}

double test_weight_value(const test_weight *self, int row, int column)
{
    float scale;
    uint8_t zero;
    describe_group(self, row, column / group_columns(&self->weight), &scale, &zero);
    return (double)scale * (self->pool_values[window_of(self, row) + column] - zero);
}

test_input test_input_allocate(ops_rig *rig, const test_weight *weight)
{
    double *values = rig_host(rig, 2 * sizeof *values * weight->weight.columns);
    return (test_input){.values = values, .squared_errors = values + weight->weight.columns};
}

void test_input_prepare(const ops_rig *rig, const test_weight *weight, test_input *input,
                        const double *values, bool exact)
{
    const quantization *quantized = &weight->weight.quantized;
    int columns = weight->weight.columns;
    bool to_fp8 = quantized->codes == CODES_FP8;
    bool rounded = !exact && (rig->is_gpu ? quantized->rounds_input : quantized->codes && !to_fp8);
    /* The input is stored, and so is a dequantised weight. */
    double stored = (quantized->codes ? 2 : 1) * weight->rounding * weight->rounding;
    int block = rig->is_gpu ? columns : CPU_BLOCK_COLUMNS;
    for (int start = 0; start < columns; start += block) {
        int end = MIN(start + block, columns);
        double largest = 0;
        for (int i = start; i < end; i++) {
            input->values[i] = values[weight->order ? weight->order[i] : i];
            largest = MAX(largest, fabs(input->values[i]));
        }
        for (int i = start; i < end; i++) {
            /* A float's error reaches its bound only at the foot of a binade, and an integer's anywhere. */
            double bound = to_fp8 ? 0x1p-4 * fabs(input->values[i]) + 0x1p-10 * largest / 448
                                  : M_SQRT2 * 0.5 * largest / 127;
            input->squared_errors[i] =
                stored * input->values[i] * input->values[i] + (rounded ? bound * bound : 0);
        }
    }
}

void fill_exact_row(ops_rig *rig, const test_weight *weight, float *row)
{
    bool to_fp8 = weight->weight.quantized.codes == CODES_FP8;
    float scale = ldexpf(to_fp8 ? 0x1p-8f : 0x1p-7f, (int)rig_draw(rig, 3));
    float magnitudes[128];
    for (int i = 0; i < 128; i++)
        magnitudes[i] = to_fp8 ? small_float(0x40 + i % 0x3F, 4, 3) : (float)i;
    uint64_t seed = rig_draw(rig, UINT32_MAX);
    for (int i = 0; i < weight->weight.columns; i++) {
        uint64_t bits = hash_mix(seed, (uint64_t)i);
        float code = magnitudes[bits % 128];
        if (i % CPU_BLOCK_COLUMNS == 0)
            code = to_fp8 ? 448 : 127;
        row[weight->order ? weight->order[i] : i] = code * scale * (float)(1 - (int)(bits >> 7 & 2));
    }
}

estimate reference_dot(const test_weight *weight, const test_input *input, const float *bias, int row)
{
    const float *window = weight->pool_values + window_of(weight, row);
    int columns = weight->weight.columns;
    int size = group_columns(&weight->weight);
    double sum = 0;
    double squares = 0;
    double inherited = 0;
    for (int start = 0; start < columns; start += size) {
        float scale;
        uint8_t zero;
        describe_group(weight, row, start / size, &scale, &zero);
        double group_sum = 0;
        for (int i = start; i < MIN(start + size, columns); i++) {
            double factor = (double)scale * (window[i] - zero);
            group_sum += factor * input->values[i];
            squares += factor * factor * input->squared_errors[i];
            if (input->inherited)
                inherited += factor * factor * input->inherited[i] * input->inherited[i];
        }
        sum += group_sum;
        if (weight->weight.quantized.codes) /* its scale is rounded */
            squares += group_sum * group_sum * weight->rounding * weight->rounding;
    }
    double value = sum + (bias ? bias[row] : 0);
    return (estimate){value, sqrt(9 * squares + inherited) + weight->rounding * fmax(fabs(sum), fabs(value))};
}

static double activate(activation_kind kind, double x)
{
    switch (kind) {
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_GELU:
        return 0.5 * x * (1 + erf(x / sqrt(2)));
    case ACTIVATION_GELU_TANH:
        return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case ACTIVATION_GELU_QUICK:
        return x / (1 + exp(-1.702 * x));
    case ACTIVATION_TANH:
        return tanh(x);
    case ACTIVATION_RELU:
        return fmax(x, 0);
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case ACTIVATION_CLAMPED:
        return fmin(x, 7) / (1 + exp(-1.702 * fmin(x, 7)));
    default:
        break;
    }
    return x;
}

estimate reference_activated(const test_weight *weight, const test_input *input, const float *bias,
                             activation_kind activation, int first_row, int column)
{
    const double steepest_activation = 1.13;
    estimate result = reference_dot(weight, input, bias, first_row + column);
    result = (estimate){activate(activation, result.value), result.error * steepest_activation};
    if (!weight->weight.gated)
        return result;
    estimate factor = reference_dot(weight, input, bias, first_row + weight->weight.rows / 2 + column);
    if (activation == ACTIVATION_CLAMPED)
        factor.value = fmax(fmin(factor.value, 7), -7) + 1;
    result.error = result.error * (fabs(factor.value) + factor.error) + factor.error * fabs(result.value);
    result.value *= factor.value;
    return result;
}

void tally_output(ops_rig *rig, error_tally *tally, double actual, estimate expected, int row, int column)
{
    rig_expect_near(rig, actual, expected.value, expected.error, row, column);
    double share = (actual - expected.value) / expected.error;
    tally->squares += share * share;
    tally->count++;
}

void tally_check(ops_rig *rig, const error_tally *tally)
{
    /* Errors that are even over their bounds would use 1 / (3 * sqrt(3)) of the tolerance. */
    double share = sqrt(tally->squares / MAX(tally->count, 1));
    rig_expect(rig, tally->count < MIN_TALLIED || share < 0.25,
               "the outputs use %.2f of their tolerance in the mean square, which is more than rounding does",
               share);
}
