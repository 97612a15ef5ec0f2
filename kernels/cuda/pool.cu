/* Means of runs of rows. A block takes 128 columns of one output row, and its warps take the run's rows in
 * turn. Bound by memory. */
#include "kernels/cuda/entries.cuh"

constexpr int WARPS = 4;
constexpr int LANE_COLUMNS = 4;

static __global__ void __launch_bounds__(WARPS *WARP) pool_kernel(pool_args args)
{
    __shared__ float sums[WARPS][LANE_COLUMNS * WARP];
    size_t width = args.width;
    int count = args.counts ? args.counts[blockIdx.x] : 1;
    int first_column = blockIdx.y * LANE_COLUMNS * WARP;
    const float *input = args.input + args.starts[blockIdx.x] * width + first_column + threadIdx.x % WARP;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    float own[LANE_COLUMNS] = {};
    for (int row = threadIdx.x / WARP; row < count; row += WARPS) {
#pragma unroll
        for (int i = 0; i < LANE_COLUMNS; i++)
            if (first_column + i * WARP + threadIdx.x % WARP < width)
                own[i] += __ldcg(input + row * width + i * WARP);
    }
#pragma unroll
    for (int i = 0; i < LANE_COLUMNS; i++)
        sums[threadIdx.x / WARP][i * WARP + threadIdx.x % WARP] = own[i];
    __syncthreads();
    static_assert(WARPS == LANE_COLUMNS);
    float total = 0;
    for (const auto &part : sums)
        total += part[threadIdx.x];
    if (first_column + threadIdx.x < width)
        args.output[blockIdx.x * width + first_column + threadIdx.x] = total / count;
}

void cuda_pool(device *dev, const pool_args *args)
{
    launch(dev, pool_kernel,
           {dim3(args->row_count, ceil_div(args->width, LANE_COLUMNS * WARP)), WARPS * WARP}, *args);
}
