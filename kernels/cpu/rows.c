/* The small ops on whole rows: norms, pooling and moving. */
#include <string.h>

#include "kernels/cpu/device.h"

enum {
    NORM_TASK_ROWS = 16
};

typedef struct {
    const kernel_set *kernels;
    const norm_args *args;
} norm_job;

static void norm_rows(const void *context, int task, int thread)
{
    (void)thread;
    const norm_job *job = context;
    const norm_args *args = job->args;
    for (int row = task * NORM_TASK_ROWS; row < MIN((task + 1) * NORM_TASK_ROWS, args->row_count); row++) {
        size_t offset = (size_t)row * args->width;
        job->kernels->normalize(&args->norm, args->input + offset, args->width, args->accumulate,
                                args->output + offset);
    }
}

void cpu_norm(device *dev, const norm_args *args)
{
    thread_pool_run(dev->pool, norm_rows, &(norm_job){dev->kernels, args},
                    CEIL_DIV(args->row_count, NORM_TASK_ROWS));
}

typedef struct {
    const kernel_set *kernels;
    const pool_args *args;
} pool_job;

static void pool_row(const void *context, int row, int thread)
{
    (void)thread;
    const pool_job *job = context;
    const pool_args *args = job->args;
    int count = args->counts ? args->counts[row] : 1;
    const float *input = args->input + (size_t)args->starts[row] * args->width;
    float *output = args->output + (size_t)row * args->width;
    memset(output, 0, (size_t)args->width * sizeof *output);
    for (int i = 0; i < count; i++)
        job->kernels->blend(output, 1, input + (size_t)i * args->width, 1 / (float)count, args->width);
}

void cpu_pool(device *dev, const pool_args *args)
{
    thread_pool_run(dev->pool, pool_row, &(pool_job){dev->kernels, args}, args->row_count);
}

void cpu_move(device *dev, const move_args *args)
{
    (void)dev;
    for (size_t row = 0; row < (size_t)args->row_count; row++) {
        char *target = (char *)args->target + row * args->target_stride_bytes;
        if (args->source)
            memcpy(target, (const char *)args->source + row * args->source_stride_bytes, args->row_bytes);
        else
            memset(target, 0, args->row_bytes);
    }
}
