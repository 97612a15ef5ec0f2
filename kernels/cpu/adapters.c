/* Works out what adapters add to a product's sums. The scratch holds those addends, and then each thread's
 * rows. */
#include <string.h>

#include "kernels/cpu/device.h"

typedef struct {
    const kernel_set *kernels;
    const linear_args *args;
} adapter_job;

static size_t thread_floats(const matrix *weight, int most_rank)
{
    return SEGMENT_ROWS * ((size_t)weight->columns + most_rank);
}

size_t cpu_adapter_scratch_bytes(const device *dev, const matrix *weight, int row_count, int most_rank)
{
    return ((size_t)row_count * weight->rows + dev->thread_count * thread_floats(weight, most_rank)) *
           sizeof(float);
}

static void adapt_segment(const void *context, int task, int thread)
{
    const adapter_job *job = context;
    const linear_args *args = job->args;
    const matrix *weight = args->weight;
    const adapter_segment *segment = &args->adapters.segments[task];
    float *addends = args->adapters.scratch;
    if (segment->row_count == 0 || segment->adapter == NO_INDEX ||
        args->adapters.weights[segment->adapter].rank == 0) {
        for (int i = 0; i < segment->row_count; i++)
            memset(addends + (size_t)segment->rows[i] * weight->rows, 0, weight->rows * sizeof *addends);
        return;
    }
    size_t columns = (size_t)weight->columns;
    float *inputs = addends + (size_t)args->row_count * weight->rows +
                    thread * thread_floats(weight, args->adapters.most_rank);
    for (int i = 0; i < segment->row_count; i++) {
        int row = args->input_rows ? args->input_rows[segment->rows[i]] : segment->rows[i];
        job->kernels->normalize(&args->norm, (const float *)args->input.data + row * columns, weight->columns,
                                false, inputs + i * columns);
    }
    job->kernels->adapt(weight, &args->adapters.weights[segment->adapter], segment, inputs,
                        inputs + SEGMENT_ROWS * columns, addends);
}

void cpu_run_adapters(device *dev, const linear_args *args)
{
    thread_pool_run(dev->pool, adapt_segment, &(adapter_job){dev->kernels, args},
                    args->adapters.segment_count);
}
