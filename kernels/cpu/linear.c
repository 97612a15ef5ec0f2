/* Shares out products among the threads. A product's task is a block of rows by a run of panels. */
#include "kernels/cpu/panels.h"

enum {
    BLOCK_ROWS = 96, /* enough to hide the reading of a panel, and few enough to stay in a core's cache */
    TASKS_PER_THREAD = 16,
    MIN_TASK_WEIGHT_BYTES = 32 << 10
};

typedef struct {
    void (*pack)(const product *job, int row);
    void (*multiply)(const product *job, int first_row, int row_count, int first_panel, int panel_count);
    const linear_args *list;
    int count;
    product shape; /* all but the arguments */
    int panel_count;
    int run_panels;
    int run_count;
    /* How many the earlier products have. */
    int first_tiles[MAX_EXPERTS + 1];
    int first_blocks[MAX_EXPERTS + 1];
} linear_job;

static bool rounds_input(const matrix *weight)
{
    return weight->quantized.codes != CODES_NONE && weight->quantized.codes != CODES_FP8;
}

static int tile_rows(const device *dev, const matrix *weight)
{
    return rounds_input(weight) ? dev->kernels->rounded_tile_rows : dev->kernels->tile_rows;
}

static size_t tile_bytes(const device *dev, const matrix *weight)
{
    bool widened = dev->kernels->widens_bytes && weight->quantized.codes == CODES_INT8;
    size_t chunk_bytes = rounds_input(weight) ? rounded_chunk_bytes(widened) : CHUNK_COLUMNS * sizeof(float);
    return CEIL_DIV(weight->columns, CHUNK_COLUMNS) * chunk_bytes * tile_rows(dev, weight);
}

size_t cpu_linear_scratch_bytes(const device *dev, const matrix *weight, int row_count)
{
    return CEIL_DIV(row_count, tile_rows(dev, weight)) * tile_bytes(dev, weight);
}

/* The product that owns a tile or a block, whose number then counts from that product's first. */
static product find_product(const linear_job *job, const int *firsts, int *number)
{
    int low = 0;
    for (int high = job->count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(firsts[middle] <= *number ? &low : &high) = middle;
    }
    *number -= firsts[low];
    product found = job->shape;
    found.args = &job->list[low];
    return found;
}

static void pack_tile(const void *context, int tile, int thread)
{
    (void)thread;
    const linear_job *job = context;
    product own = find_product(job, job->first_tiles, &tile);
    for (int row = tile * own.tile_rows; row < MIN((tile + 1) * own.tile_rows, own.args->row_count); row++)
        job->pack(&own, row);
}

static int block_rows(const product *shape, int row_count)
{
    return ROUND_UP(CEIL_DIV(row_count, CEIL_DIV(row_count, BLOCK_ROWS)), shape->tile_rows);
}

static void multiply_block(const void *context, int task, int thread)
{
    (void)thread;
    const linear_job *job = context;
    int block = task / job->run_count;
    product own = find_product(job, job->first_blocks, &block);
    int rows = block_rows(&own, own.args->row_count);
    int first_panel = task % job->run_count * job->run_panels;
    job->multiply(&own, block * rows, MIN(rows, own.args->row_count - block * rows), first_panel,
                  MIN(job->run_panels, job->panel_count - first_panel));
}

void cpu_run_products(device *dev, const linear_args *list, int count, bool scales_sums)
{
    const matrix *weight = list->weight;
    linear_job job; /* its long arrays are filled only as far as they are used */
    job.pack = rounds_input(weight) ? dev->kernels->pack_rounded : dev->kernels->pack;
    job.multiply = rounds_input(weight) ? dev->kernels->multiply_rounded : dev->kernels->multiply;
    job.list = list;
    job.count = count;
    job.panel_count = panel_count(dev, weight);
    job.shape = (product){.chunk_count = CEIL_DIV(weight->columns, CHUNK_COLUMNS),
                          .group_chunks = group_chunks(weight),
                          .tile_rows = tile_rows(dev, weight),
                          .output_width = weight->gated ? weight->rows / 2 : weight->rows,
                          .panel_bytes = panel_bytes(dev, weight),
                          .tile_bytes = tile_bytes(dev, weight),
                          .scales_sums = scales_sums};
    job.first_tiles[0] = job.first_blocks[0] = 0;
    for (int i = 0; i < count; i++) {
        int rows = list[i].row_count;
        job.first_tiles[i + 1] = job.first_tiles[i] + CEIL_DIV(rows, job.shape.tile_rows);
        job.first_blocks[i + 1] = job.first_blocks[i] + CEIL_DIV(rows, block_rows(&job.shape, rows));
    }
    thread_pool_run(dev->pool, pack_tile, &job, job.first_tiles[count]);

    int block_count = job.first_blocks[count];
    int wanted_runs = CEIL_DIV(dev->thread_count * TASKS_PER_THREAD, block_count);
    int fewest_panels = (int)CEIL_DIV(MIN_TASK_WEIGHT_BYTES, job.shape.panel_bytes);
    job.run_panels = ROUND_UP(MAX(job.panel_count / wanted_runs, fewest_panels), WIDE_PANELS);
    job.run_count = CEIL_DIV(job.panel_count, job.run_panels);
    thread_pool_run(dev->pool, multiply_block, &job, block_count * job.run_count);
}

void cpu_linear(device *dev, const linear_args *args)
{
    if (args->row_count == 0)
        return;
    if (args->adapters.segment_count > 0)
        cpu_run_adapters(dev, args);
    cpu_run_products(dev, args, 1, false);
}
