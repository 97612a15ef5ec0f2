/* Shares out products and norms among the threads. A product's task is a block of rows by a run of panels. */
#include "kernels/cpu/device.h"

enum {
    BLOCK_ROWS = 96, /* enough to hide the reading of a panel, and few enough to stay in a core's cache */
    TASKS_PER_THREAD = 16,
    MIN_TASK_WEIGHT_BYTES = 32 << 10,
    NORM_TASK_ROWS = 16
};

typedef struct {
    const kernel_set *kernels;
    product product;
    int block_rows;
    int panel_count;
    int run_panels;
    int run_count;
} linear_job;

static size_t tile_bytes(const device *dev, const matrix *weight)
{
    return (size_t)ROUND_UP(weight->columns, CHUNK_COLUMNS) * dev->kernels->tile_rows * sizeof(float);
}

size_t cpu_linear_scratch_bytes(const device *dev, const matrix *weight, int row_count)
{
    return CEIL_DIV(row_count, dev->kernels->tile_rows) * tile_bytes(dev, weight);
}

static void pack_tile(const void *context, int tile, int thread)
{
    (void)thread;
    const linear_job *job = context;
    int first_row = tile * job->kernels->tile_rows;
    int end = MIN(first_row + job->kernels->tile_rows, job->product.args->row_count);
    for (int row = first_row; row < end; row++)
        job->kernels->pack(&job->product, row);
}

static void multiply_block(const void *context, int task, int thread)
{
    (void)thread;
    const linear_job *job = context;
    int first_row = task / job->run_count * job->block_rows;
    int first_panel = task % job->run_count * job->run_panels;
    job->kernels->multiply(&job->product, first_row,
                           MIN(job->block_rows, job->product.args->row_count - first_row), first_panel,
                           MIN(job->run_panels, job->panel_count - first_panel));
}

void cpu_linear(device *dev, const linear_args *args)
{
    if (args->row_count == 0)
        return;
    const matrix *weight = args->weight;
    linear_job job = {.kernels = dev->kernels, .panel_count = cpu_panel_count(dev, weight)};
    job.product = (product){.args = args,
                            .chunk_count = CEIL_DIV(weight->columns, CHUNK_COLUMNS),
                            .output_width = weight->gated ? weight->rows / 2 : weight->rows,
                            .panel_bytes = cpu_panel_bytes(dev, weight),
                            .tile_bytes = tile_bytes(dev, weight)};
    int tile_rows = dev->kernels->tile_rows;
    thread_pool_run(dev->pool, pack_tile, &job, CEIL_DIV(args->row_count, tile_rows));

    job.block_rows = ROUND_UP(CEIL_DIV(args->row_count, CEIL_DIV(args->row_count, BLOCK_ROWS)), tile_rows);
    int block_count = CEIL_DIV(args->row_count, job.block_rows);
    int wanted_runs = CEIL_DIV(dev->thread_count * TASKS_PER_THREAD, block_count);
    int fewest_panels = (int)CEIL_DIV(MIN_TASK_WEIGHT_BYTES, job.product.panel_bytes);
    job.run_panels = ROUND_UP(MAX(job.panel_count / wanted_runs, fewest_panels), WIDE_PANELS);
    job.run_count = CEIL_DIV(job.panel_count, job.run_panels);
    thread_pool_run(dev->pool, multiply_block, &job, block_count * job.run_count);
}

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
