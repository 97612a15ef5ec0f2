/* The gated delta op against a plain reference. A state's layout is the back end's own, so what a step saves
 * is checked by the steps that start from it. */
#include <math.h>

#include "tests/unit/check.h"
#include "tests/unit/ops_rig.h"

enum {
    SEQUENCES = 3,
    STATES = 6,
    MAX_ROWS = 256,
    OTHER_LAYER_BYTES = 256
};

typedef struct {
    int row_count;
    int initial_state;
    int saved_early; /* after its first row, or as many more as `early_row` says */
    int saved_last;
    int early_row;
    bool is_spoilt; /* its input is NaN, which must not reach the others */
} delta_sequence;

typedef struct {
    delta_args args;
    int channels;
    size_t state_size; /* in the reference: the heads' [key][value], then each channel's last inputs, newest
                          first */
    const float *convolution;
    const float *decay_logs;
    const float *step_biases;
    norm_weights norm;
    double *states;
} delta_run;

static double silu(double x)
{
    return x / (1 + exp(-x));
}

static double length_of(const double *values, int count)
{
    double squares = 1e-6;
    for (int i = 0; i < count; i++)
        squares += values[i] * values[i];
    return sqrt(squares);
}

static void convolve(const delta_run *run, const float *input, double *memory, double *convolved)
{
    int width = run->args.shape.convolution_width;
    for (int channel = 0; channel < run->channels; channel++, memory += width) {
        memmove(memory + 1, memory, (width - 1) * sizeof *memory);
        memory[0] = input[channel];
        double sum = 0;
        for (int back = 0; back < width; back++)
            sum += memory[back] * run->convolution[channel * width + width - 1 - back];
        convolved[channel] = silu(sum);
    }
}

static void advance_head(const delta_run *run, const float *gates, const double *convolved, int head,
                         double *state, double *output)
{
    const delta_shape *shape = &run->args.shape;
    int keys = shape->key_size;
    int values = shape->value_size;
    const double *query = convolved + head / (shape->value_head_count / shape->key_head_count) * keys;
    const double *key = query + shape->key_head_count * keys;
    const double *value = convolved + 2 * shape->key_head_count * keys + head * values;
    const float *rates = gates + shape->value_head_count * values + head;
    double decay = exp(-exp((double)run->decay_logs[head]) *
                       log1p(exp((double)rates[shape->value_head_count] + run->step_biases[head])));
    double key_length = length_of(key, keys);
    double query_length = length_of(query, keys) * sqrt(keys);
    float read[MAX_DELTA_HEAD_SIZE];
    for (int column = 0; column < values; column++) {
        double change = value[column];
        for (int i = 0; i < keys; i++)
            change -= decay * state[i * values + column] * key[i] / key_length;
        double sum = 0;
        for (int i = 0; i < keys; i++) {
            double *element = &state[i * values + column];
            *element = decay * *element + key[i] / key_length * change / (1 + exp((double)-rates[0]));
            sum += *element * query[i] / query_length;
        }
        read[column] = (float)sum;
    }
    reference_norm(&run->norm, read, values, output);
    for (int column = 0; column < values; column++)
        output[column] *= silu(gates[head * values + column]);
}

static void check_step(ops_rig *rig, delta_run *run, const delta_sequence *sequences)
{
    delta_args args = run->args;
    const delta_shape *shape = &args.shape;
    rig_level level =
        rig_begin(rig, "%d/%d delta heads of %dx%d, a step that begins with %d rows", shape->key_head_count,
                  shape->value_head_count, shape->key_size, shape->value_size, sequences->row_count);
    int32_t starts[SEQUENCES + 1] = {0};
    int32_t initial[SEQUENCES];
    int32_t saved[MAX_ROWS];
    for (int i = 0; i < SEQUENCES; i++) {
        starts[i + 1] = starts[i] + sequences[i].row_count;
        initial[i] = sequences[i].initial_state;
        for (int row = starts[i]; row < starts[i + 1]; row++)
            saved[row] = row + 1 == starts[i + 1]                    ? sequences[i].saved_last
                         : row == starts[i] + sequences[i].early_row ? sequences[i].saved_early
                                                                     : NO_INDEX;
    }
    dtype type = args.input.type;
    size_t rows = (size_t)starts[SEQUENCES];
    size_t output_width = (size_t)shape->value_head_count * shape->value_size;
    size_t input_width = run->channels + output_width + 2 * (size_t)shape->value_head_count;
    float *input = rig_random(rig, rows * input_width, 2, type);
    for (int i = 0; i < SEQUENCES; i++)
        for (size_t j = starts[i] * input_width; sequences[i].is_spoilt && j < starts[i + 1] * input_width;
             j++)
            input[j] = NAN;
    args.token_count = (int)rows;
    args.query_starts = rig_put(rig, starts, sizeof starts);
    args.initial_states = rig_put(rig, initial, sizeof initial);
    args.saved_states = rig_put(rig, saved, rows * sizeof *saved);
    args.input.data = rig_put_floats(rig, input, rows * input_width, type);
    args.output = (activations){rig_filled(rig, rows * output_width * dtype_bytes(type), RIG_POISON), type};
    args.scratch =
        rig_filled(rig, rig->ops->delta_scratch_bytes(rig->dev, shape, args.token_count), RIG_POISON);
    rig->ops->gated_delta(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output.data, rows * output_width, type);

    size_t state_bytes = run->state_size * sizeof(double);
    double *convolved = rig_host(rig, run->channels * sizeof *convolved);
    for (int i = 0; i < SEQUENCES; i++) {
        double *state = rig_host(rig, state_bytes);
        if (initial[i] != NO_INDEX)
            memcpy(state, run->states + initial[i] * run->state_size, state_bytes);
        for (int row = starts[i]; row < starts[i + 1]; row++, input += input_width) {
            convolve(run, input, state + output_width * shape->key_size, convolved);
            for (int head = 0; head < shape->value_head_count; head++, output += shape->value_size) {
                double expected[MAX_DELTA_HEAD_SIZE];
                advance_head(run, input + run->channels, convolved, head,
                             state + head * shape->key_size * shape->value_size, expected);
                for (int j = 0; j < shape->value_size && !sequences[i].is_spoilt; j++)
                    rig_expect_near(rig, output[j], expected[j],
                                    1e-4 + rounding_error(type) * fabs(expected[j]), row,
                                    head * shape->value_size + j);
            }
            if (saved[row] != NO_INDEX)
                memcpy(run->states + saved[row] * run->state_size, state, state_bytes);
        }
    }
    rig_end(rig, level);
}

static void check_case(ops_rig *rig, delta_shape shape, dtype type)
{
    static const delta_sequence steps[][SEQUENCES] = {
        {{70, NO_INDEX, 3, 0, 0, false},
         {1, NO_INDEX, NO_INDEX, 1, 0, false},
         {2, NO_INDEX, NO_INDEX, 2, 0, false}},
        {{2, 0, 0, 4, 0, false}, {1, 1, NO_INDEX, 1, 0, false}, {9, 3, 5, 3, 0, false}},
        {{1, 0, NO_INDEX, NO_INDEX, 0, false}, {1, 4, NO_INDEX, 4, 0, false}, {1, 5, NO_INDEX, 5, 0, false}},
        {{4, 1, NO_INDEX, NO_INDEX, 0, false},
         {3, 2, NO_INDEX, NO_INDEX, 0, false},
         {3, 3, NO_INDEX, NO_INDEX, 0, false}},
        {{37, 1, 0, 1, 15, false}, {27, 2, NO_INDEX, 2, 0, false}, {150, 3, 4, 3, 63, false}},
        {{25, 0, NO_INDEX, 0, 0, false},
         {30, 5, NO_INDEX, NO_INDEX, 0, true},
         {41, 4, 4, NO_INDEX, 39, false}},
        {{23, 1, NO_INDEX, 1, 0, false}, {2, 5, NO_INDEX, NO_INDEX, 0, true}, {24, 3, NO_INDEX, 3, 0, false}},
        {{1, 0, NO_INDEX, NO_INDEX, 0, false},
         {2, 2, NO_INDEX, NO_INDEX, 0, false},
         {1, 4, NO_INDEX, NO_INDEX, 0, false}},
    };
    rig_level level = rig_begin(rig, "loading delta heads of %d", shape.key_size);
    size_t heads = (size_t)shape.value_head_count;
    delta_run run = {.channels = delta_channels(&shape)};
    size_t weight_count = (size_t)run.channels * shape.convolution_width;
    run.state_size = heads * shape.key_size * shape.value_size + weight_count;
    run.convolution = rig_random(rig, weight_count, 1, DTYPE_F32);
    float *decay_logs = rig_random(rig, heads, 2, DTYPE_F32);
    decay_logs[0] = -8; /* a head that forgets next to nothing */
    run.decay_logs = decay_logs;
    run.step_biases = rig_random(rig, heads, 3, DTYPE_F32);
    run.states = rig_host(rig, STATES * run.state_size * sizeof *run.states);
    rig_norm norm = rig_put_norm(rig, NORM_RMS, shape.value_size, false);
    run.norm = norm.host;
    size_t stride = delta_state_bytes(&shape) + OTHER_LAYER_BYTES;
    run.args = (delta_args){
        .shape = shape,
        .sequence_count = SEQUENCES,
        .convolution = rig_put_floats(rig, run.convolution, weight_count, DTYPE_F32),
        .decay_logs = rig_put_floats(rig, run.decay_logs, heads, DTYPE_F32),
        .step_biases = rig_put_floats(rig, run.step_biases, heads, DTYPE_F32),
        .norm = norm.device,
        .states = rig_filled(rig, STATES * stride, RIG_POISON),
        .state_stride_bytes = stride,
    };
    require(rig->ops->activation_type(type, &run.args.input.type, NULL), "no %s", dtype_name(type));
    for (size_t step = 0; step < COUNT_OF(steps); step++)
        check_step(rig, &run, steps[step]);
    const unsigned char *states = rig_get(rig, run.args.states, STATES * stride);
    for (size_t state = 1; state <= STATES; state++)
        for (size_t i = state * stride - OTHER_LAYER_BYTES; i < state * stride; i++)
            rig_expect(rig, states[i] == RIG_POISON, "byte %zu is not this layer's to write", i);
    rig_end(rig, level);
}

static void delta_cases(ops_rig *rig)
{
    check_case(rig, (delta_shape){1, 2, 8, 24, 2}, DTYPE_F16);
    check_case(rig, (delta_shape){2, 6, 40, 72, 4}, DTYPE_BF16);
    if (rig->is_gpu)
        check_case(rig, (delta_shape){16, 32, 128, 128, 4}, DTYPE_BF16);
}

static void test_gated_delta(void **state)
{
    (void)state;
    rig_run(delta_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_gated_delta)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
