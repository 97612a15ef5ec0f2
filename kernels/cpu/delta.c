/* The gated delta op, token by token. One round of tasks convolves runs of a sequence's channels, and the
 * next takes a value head of a sequence each. A state is the heads' [key][value], and then each channel's
 * last inputs, oldest first. The scratch is the convolved rows, and then a head's state for each thread. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

enum {
    TASK_CHANNELS = 256,
    MAX_REMEMBERED = MAX_CONVOLUTION_WIDTH - 1
};

typedef struct {
    const kernel_set *kernels;
    const delta_args *args;
    size_t channels;
    size_t row_width;
    size_t head_floats;
} delta_job;

size_t cpu_delta_scratch_bytes(const device *dev, const delta_shape *shape, int token_count)
{
    return sizeof(float) * ((size_t)token_count * delta_channels(shape) +
                            (size_t)dev->thread_count * shape->key_size * shape->value_size);
}

/* The part for a value head, or past the last, for the convolution. */
static float *state_part(const delta_job *job, int32_t state, int head)
{
    return (float *)((char *)job->args->states + state * job->args->state_stride_bytes) +
           head * job->head_floats;
}

static void convolve_channels(const void *context, int task, int thread)
{
    (void)thread;
    const delta_job *job = context;
    const delta_args *args = job->args;
    int run_count = (int)CEIL_DIV(job->channels, TASK_CHANNELS);
    int sequence = task / run_count;
    size_t first = (size_t)(task % run_count) * TASK_CHANNELS;
    int count = (int)MIN(TASK_CHANNELS, job->channels - first);
    int remembered = args->shape.convolution_width - 1;
    size_t memory_bytes = sizeof(float) * count * remembered;
    float memory[TASK_CHANNELS * MAX_REMEMBERED] = {0};
    if (args->initial_states[sequence] != NO_INDEX)
        memcpy(memory,
               state_part(job, args->initial_states[sequence], args->shape.value_head_count) +
                   first * remembered,
               memory_bytes);
    for (int row = args->query_starts[sequence]; row < args->query_starts[sequence + 1]; row++) {
        const float *input = (const float *)args->input.data + row * job->row_width + first;
        float *output = (float *)args->scratch + row * job->channels + first;
        for (int channel = 0; channel < count; channel++) {
            const float *weights = args->convolution + (first + channel) * (remembered + 1);
            float *earlier = memory + channel * remembered;
            float sum = weights[remembered] * input[channel];
            for (int i = 0; i < remembered; i++) {
                sum += weights[i] * earlier[i];
                earlier[i] = i + 1 < remembered ? earlier[i + 1] : input[channel];
            }
            output[channel] = sum;
        }
        job->kernels->gate(output, NULL, count, output);
        if (args->saved_states[row] != NO_INDEX)
            memcpy(state_part(job, args->saved_states[row], args->shape.value_head_count) +
                       first * remembered,
                   memory, memory_bytes);
    }
}

static void scale_to_length(const float *values, int count, float length, float *output)
{
    float squares = 1e-6f;
    for (int i = 0; i < count; i++)
        squares += values[i] * values[i];
    float scale = length / sqrtf(squares);
    for (int i = 0; i < count; i++)
        output[i] = values[i] * scale;
}

static void advance_row(const delta_job *job, int row, int head, float *state)
{
    const delta_args *args = job->args;
    const delta_shape *shape = &args->shape;
    size_t key_width = (size_t)shape->key_head_count * shape->key_size;
    size_t value_width = (size_t)shape->value_head_count * shape->value_size;
    const float *convolved = (const float *)args->scratch + row * job->channels;
    const float *own_query =
        convolved + head / (shape->value_head_count / shape->key_head_count) * shape->key_size;
    float query[MAX_DELTA_HEAD_SIZE];
    float key[MAX_DELTA_HEAD_SIZE];
    scale_to_length(own_query, shape->key_size, 1 / sqrtf((float)shape->key_size), query);
    scale_to_length(own_query + key_width, shape->key_size, 1, key);

    const float *gates = (const float *)args->input.data + row * job->row_width + job->channels;
    float step = gates[value_width + shape->value_head_count + head] + args->step_biases[head];
    step = fmaxf(step, 0) + log1pf(expf(-fabsf(step)));
    delta_token token = {
        .key_size = shape->key_size,
        .value_size = shape->value_size,
        .query = query,
        .key = key,
        .value = convolved + 2 * key_width + head * shape->value_size,
        .decay = expf(-expf(args->decay_logs[head]) * step),
        .strength = 1 / (1 + expf(-gates[value_width + head])),
    };
    float *output = (float *)args->output.data + row * value_width + head * shape->value_size;
    job->kernels->advance_delta(&token, state, output);
    job->kernels->normalize(&args->norm, output, shape->value_size, false, output);
    job->kernels->gate(gates + head * shape->value_size, output, shape->value_size, output);
}

static void advance_head(const void *context, int task, int thread)
{
    const delta_job *job = context;
    const delta_args *args = job->args;
    int sequence = task / args->shape.value_head_count;
    int head = task % args->shape.value_head_count;
    float *state = (float *)args->scratch + args->token_count * job->channels + thread * job->head_floats;
    size_t bytes = job->head_floats * sizeof *state;
    if (args->initial_states[sequence] == NO_INDEX)
        memset(state, 0, bytes);
    else
        memcpy(state, state_part(job, args->initial_states[sequence], head), bytes);
    for (int row = args->query_starts[sequence]; row < args->query_starts[sequence + 1]; row++) {
        advance_row(job, row, head, state);
        if (args->saved_states[row] != NO_INDEX)
            memcpy(state_part(job, args->saved_states[row], head), state, bytes);
    }
}

void cpu_gated_delta(device *dev, const delta_args *args)
{
    const delta_shape *shape = &args->shape;
    delta_job job = {.kernels = dev->kernels,
                     .args = args,
                     .channels = (size_t)delta_channels(shape),
                     .head_floats = (size_t)shape->key_size * shape->value_size};
    job.row_width = job.channels + (size_t)shape->value_head_count * (shape->value_size + 2);
    thread_pool_run(dev->pool, convolve_channels, &job,
                    args->sequence_count * (int)CEIL_DIV(job.channels, TASK_CHANNELS));
    thread_pool_run(dev->pool, advance_head, &job, args->sequence_count * shape->value_head_count);
}
