/* Shares out products among the threads. A product's task is a block of rows by a run of panels. */
#include <limits.h>

#include "kernels/cpu/panels.h"

enum {
    BLOCK_ROWS = 96, /* enough to hide the reading of a panel, and few enough to stay in a core's cache */
    /* A matrix unit needs more to hide it, and takes as many as fill half of its core's second cache. */
    UNIT_BLOCK_BYTES = 1 << 20,
    MIN_UNIT_BLOCK_ROWS = 128,
    /* So many rows repay turning a quantised weight into bfloat16 for it. */
    FEWEST_FP8_ROWS = 12,
    FEWEST_INTEGER_ROWS = 32,
    TASKS_PER_THREAD = 16,
    MIN_TASKS_PER_THREAD = 4, /* for a matrix unit, whose blocks are few */
    MIN_TASK_WEIGHT_BYTES = 32 << 10
};

typedef struct {
    const product_kernel *kernel;
    const linear_args *list;
    int count;
    product shape; /* all but the arguments */
    int most_block_rows;
    int panel_count;
    int run_panels;
    int run_count;
    /* How many the earlier products have. */
    int first_tiles[MAX_EXPERTS + 1];
    int first_blocks[MAX_EXPERTS + 1];
} linear_job;

/* How a weight's products are run, and the room that a tile of their input takes. */
typedef struct {
    const product_kernel *kernel;
    size_t tile_bytes;
    int most_block_rows;
} method;

static bool suits_unit(const device *dev, const matrix *weight, int row_count)
{
    if (!weight->quantized.codes)
        return weight->type == DTYPE_BF16;
    int fewest_rows = weight->quantized.codes == CODES_FP8 ? FEWEST_FP8_ROWS : FEWEST_INTEGER_ROWS;
    return weight->type != DTYPE_F32 && !dev->deterministic && row_count >= fewest_rows;
}

static method choose_method(const device *dev, const matrix *weight, int row_count)
{
    const kernel_set *set = dev->kernels;
    weight_codes codes = weight->quantized.codes;
    size_t chunk_count = CEIL_DIV(weight->columns, CHUNK_COLUMNS);
    if (set->unit && suits_unit(dev, weight, row_count)) {
        size_t row_bytes = chunk_count * CHUNK_COLUMNS * sizeof(uint16_t);
        return (method){&set->unit->product, set->unit->product.tile_rows * row_bytes,
                        (int)MIN(MAX(UNIT_BLOCK_BYTES / row_bytes, MIN_UNIT_BLOCK_ROWS), UNIT_BLOCK_ROWS)};
    }
    if (codes == CODES_NONE || codes == CODES_FP8)
        return (method){&set->floats, set->floats.tile_rows * chunk_count * CHUNK_COLUMNS * sizeof(float),
                        BLOCK_ROWS};
    size_t chunk_bytes = rounded_chunk_bytes(set->widens_bytes && codes == CODES_INT8);
    return (method){&set->integers, set->integers.tile_rows * chunk_count * chunk_bytes, BLOCK_ROWS};
}

static size_t packed_bytes(method chosen, int row_count)
{
    return CEIL_DIV(row_count, chosen.kernel->tile_rows) * chosen.tile_bytes;
}

/* Among several products, one of any size may be run by either method. */
size_t cpu_linear_scratch_bytes(const device *dev, const matrix *weight, int row_count)
{
    return MAX(packed_bytes(choose_method(dev, weight, 1), row_count),
               packed_bytes(choose_method(dev, weight, INT_MAX), row_count));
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
        job->kernel->pack(&own, row);
}

static int block_rows(const linear_job *job, int row_count)
{
    return ROUND_UP(CEIL_DIV(row_count, CEIL_DIV(row_count, job->most_block_rows)), job->shape.tile_rows);
}

static void multiply_block(const void *context, int task, int thread)
{
    (void)thread;
    const linear_job *job = context;
    int block = task / job->run_count;
    product own = find_product(job, job->first_blocks, &block);
    int rows = block_rows(job, own.args->row_count);
    int first_panel = task % job->run_count * job->run_panels;
    job->kernel->multiply(&own, block * rows, MIN(rows, own.args->row_count - block * rows), first_panel,
                          MIN(job->run_panels, job->panel_count - first_panel));
}

static int choose_run_panels(const device *dev, const linear_job *job)
{
    int block_count = job->first_blocks[job->count];
    int usual = job->panel_count / CEIL_DIV(dev->thread_count * TASKS_PER_THREAD, block_count);
    int fewest = (int)CEIL_DIV(MIN_TASK_WEIGHT_BYTES, job->shape.panel_bytes);
    int panels = ROUND_UP(MAX(usual, fewest), WIDE_PANELS);
    if (!dev->kernels->unit || job->kernel != &dev->kernels->unit->product)
        return panels;
    /* Rows that do not stay in the cache are read again by each task. */
    if (job->first_tiles[job->count] / block_count * job->shape.tile_bytes >= UNIT_BLOCK_BYTES)
        panels = MAX(panels, BAND_PANELS);
    int most = job->panel_count / CEIL_DIV(dev->thread_count * MIN_TASKS_PER_THREAD, block_count);
    return MIN(panels, MAX(most, fewest));
}

void cpu_run_products(device *dev, const linear_args *list, int count, bool scales_sums)
{
    const matrix *weight = list->weight;
    int row_count = 0;
    for (int i = 0; i < count; i++)
        row_count += list[i].row_count;
    const method chosen = choose_method(dev, weight, row_count / count);
    linear_job job; /* its long arrays are filled only as far as they are used */
    job.kernel = chosen.kernel;
    job.most_block_rows = chosen.most_block_rows;
    job.list = list;
    job.count = count;
    job.panel_count = panel_count(dev, weight);
    job.shape = (product){.chunk_count = CEIL_DIV(weight->columns, CHUNK_COLUMNS),
                          .group_chunks = group_chunks(weight),
                          .tile_rows = chosen.kernel->tile_rows,
                          .output_width = weight->gated ? weight->rows / 2 : weight->rows,
                          .panel_bytes = panel_bytes(dev, weight),
                          .tile_bytes = chosen.tile_bytes,
                          .scales_sums = scales_sums};
    job.first_tiles[0] = job.first_blocks[0] = 0;
    for (int i = 0; i < count; i++) {
        int rows = list[i].row_count;
        job.first_tiles[i + 1] = job.first_tiles[i] + CEIL_DIV(rows, job.shape.tile_rows);
        job.first_blocks[i + 1] = job.first_blocks[i] + CEIL_DIV(rows, block_rows(&job, rows));
    }
    thread_pool_run(dev->pool, pack_tile, &job, job.first_tiles[count]);

    job.run_panels = choose_run_panels(dev, &job);
    job.run_count = CEIL_DIV(job.panel_count, job.run_panels);
    thread_pool_run(dev->pool, multiply_block, &job, job.first_blocks[count] * job.run_count);
}

static void apply_factors(const linear_args *args)
{
    float *output = args->output.data;
    const float *factors = args->factors;
    size_t width = args->weight->gated ? args->weight->rows / 2 : args->weight->rows;
    for (size_t i = 0; i < args->row_count * width; i++)
        output[i] *= factors[i];
}

void cpu_linear(device *dev, const linear_args *args)
{
    if (args->row_count == 0)
        return;
    if (args->adapters.segment_count > 0)
        cpu_run_adapters(dev, args);
    cpu_run_products(dev, args, 1, false);
    if (args->factors)
        apply_factors(args);
}
