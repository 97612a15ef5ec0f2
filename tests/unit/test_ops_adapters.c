/* The linear op with adapters, against a plain reference in which they are a bias of each row's own. */
#include <math.h>

#include "tests/unit/check.h"
#include "tests/unit/ops_reference.h"

enum {
    ADAPTERS = 4,
    MOST_RANK = 48
};

static const int RANKS[ADAPTERS] = {16, 0, MOST_RANK, 32};

typedef struct {
    test_weight base;
    const float *shrinks[ADAPTERS];
    const float *expands[ADAPTERS];
    const adapter_weights *on_device;
} adapted_weight;

static int adapter_of(int row)
{
    return row % 7 == 3 ? NO_INDEX : (row + row / 5) % ADAPTERS;
}

static void put_adapters(ops_rig *rig, adapted_weight *self)
{
    const matrix *weight = &self->base.weight;
    adapter_weights table[ADAPTERS] = {0};
    for (int i = 0; i < ADAPTERS; i++) {
        size_t rank = (size_t)RANKS[i];
        if (rank == 0)
            continue;
        self->shrinks[i] =
            rig_random(rig, rank * weight->columns, sqrtf(3.0f / (float)weight->columns), weight->type);
        self->expands[i] = rig_random(rig, rank * weight->rows, sqrtf(3.0f / (float)rank), weight->type);
        table[i] = (adapter_weights){
            rig_put_floats(rig, self->shrinks[i], rank * weight->columns, weight->type),
            rig_put_floats(rig, self->expands[i], rank * weight->rows, weight->type), RANKS[i]};
    }
    self->on_device = rig_put(rig, table, sizeof table);
}

/* Some segments stay unused. */
static linear_adapters put_segments(ops_rig *rig, const adapted_weight *self, int row_count)
{
    int capacity = row_count / SEGMENT_ROWS + ADAPTERS + 2;
    adapter_segment *segments = rig_host(rig, capacity * sizeof *segments);
    adapter_segment *open = segments;
    for (int adapter = NO_INDEX; adapter < ADAPTERS; adapter++, open++) {
        for (int row = 0; row < row_count; row++) {
            if (adapter_of(row) != adapter)
                continue;
            open += open->row_count == SEGMENT_ROWS;
            open->adapter = adapter;
            open->rows[open->row_count++] = row;
        }
    }
    size_t bytes = rig->ops->adapter_scratch_bytes(rig->dev, &self->base.weight, row_count, MOST_RANK);
    return (linear_adapters){capacity, rig_put(rig, segments, capacity * sizeof *segments), self->on_device,
                             MOST_RANK, rig_filled(rig, bytes, RIG_POISON)};
}

static void work_out_addends(const adapted_weight *self, int adapter, const double *input, float *addends)
{
    const matrix *weight = &self->base.weight;
    memset(addends, 0, weight->rows * sizeof *addends);
    for (int rank = 0; adapter != NO_INDEX && rank < RANKS[adapter]; rank++) {
        double inner = 0;
        for (int i = 0; i < weight->columns; i++)
            inner += input[i] * self->shrinks[adapter][rank * weight->columns + i];
        for (int i = 0; i < weight->rows; i++)
            addends[i] += (float)(inner * self->expands[adapter][rank * weight->rows + i]);
    }
}

static void check_product(ops_rig *rig, const adapted_weight *self, int row_count, norm_kind kind,
                          activation_kind activation)
{
    const test_weight *base = &self->base;
    const matrix *weight = &base->weight;
    rig_level level = rig_begin(rig, "%s with adapters, %d rows, norm %d, activation %d", base->name,
                                row_count, kind, activation);
    size_t columns = (size_t)weight->columns;
    size_t width = weight->gated ? weight->rows / 2 : weight->rows;
    bool accumulate = kind == NORM_NONE;
    dtype input_type = kind == NORM_NONE ? base->activation_type : DTYPE_F32;
    dtype output_type = accumulate ? DTYPE_F32 : base->activation_type;
    const float *input = rig_random(rig, row_count * columns, 1.5f, input_type);
    const float *before = rig_random(rig, row_count * width, 1, output_type);
    rig_norm norm = rig_put_norm(rig, kind, weight->columns, false);
    linear_args args = {
        .row_count = row_count,
        .input = {rig_put_floats(rig, input, row_count * columns, input_type), input_type},
        .norm = norm.device,
        .weight = weight,
        .activation = activation,
        .scale = 0.5f,
        .accumulate = accumulate,
        .output = {rig_put_floats(rig, before, row_count * width, output_type), output_type},
        .scratch = rig_filled(rig, rig->ops->linear_scratch_bytes(rig->dev, weight, row_count), RIG_POISON),
        .adapters = put_segments(rig, self, row_count),
    };
    rig->ops->linear(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output.data, row_count * width, output_type);

    double *normed = rig_host(rig, columns * sizeof *normed);
    float *addends = rig_host(rig, weight->rows * sizeof *addends);
    test_input prepared = test_input_allocate(rig, base);
    error_tally tally = {0};
    for (int row = 0; row < row_count; row++) {
        reference_norm(&norm.host, input + row * columns, weight->columns, normed);
        test_input_prepare(rig, base, &prepared, normed, false);
        work_out_addends(self, adapter_of(row), normed, addends);
        for (size_t column = 0, at = row * width; column < width; column++, at++) {
            estimate sum = reference_activated(base, &prepared, addends, activation, 0, (int)column);
            /* The adapter's product is as large as the weight's, and is rounded twice where that is rounded
             * once. */
            estimate expected = {0.5 * sum.value + (accumulate ? before[at] : 0),
                                 0.5 * (2 * sum.error + base->rounding * fabs(sum.value)) + 2e-6};
            tally_output(rig, &tally, output[at], expected, row, (int)column);
        }
    }
    tally_check(rig, &tally);
    rig_end(rig, level);
}

static void adapter_cases(ops_rig *rig)
{
    static const int row_counts[] = {1, 7, 90};
    static const matrix weights[] = {
        {.rows = 72, .columns = 136, .type = DTYPE_BF16},
        {.rows = 2 * 168, .columns = 2056, .type = DTYPE_BF16, .gated = true},
        {.rows = 2 * 40, .columns = 64, .type = DTYPE_F16, .gated = true},
        {.rows = 35, .columns = 33, .type = DTYPE_F32},
        {.rows = 2 * 72,
         .columns = 256,
         .type = DTYPE_BF16,
         .gated = true,
         .quantized = {CODES_INT4, 32, false}},
        {.rows = 144, .columns = 256, .type = DTYPE_BF16, .quantized = {CODES_FP8, 0, true}},
    };
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        adapted_weight adapted = {0};
        if (!test_weight_describe(rig, &adapted.base, weights[i]))
            continue;
        rig_level level = rig_begin(rig, "loading %s", adapted.base.name);
        test_weight_put(rig, &adapted.base, sqrtf(3.0f / (float)weights[i].columns),
                        weights[i].quantized.codes == CODES_INT4);
        put_adapters(rig, &adapted);
        for (size_t j = 0; j < COUNT_OF(row_counts); j++) {
            check_product(rig, &adapted, row_counts[j], NORM_RMS, ACTIVATION_SILU);
            if (weights[i].gated)
                continue;
            check_product(rig, &adapted, row_counts[j], NORM_RMS, ACTIVATION_NONE);
            check_product(rig, &adapted, row_counts[j], NORM_NONE, ACTIVATION_NONE);
        }
        rig_end(rig, level);
    }
}

static void test_adapters(void **state)
{
    (void)state;
    rig_run(adapter_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_adapters)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
