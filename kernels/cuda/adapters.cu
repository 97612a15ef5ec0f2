/* Adapters' products, on tensor cores with a segment's rows as the 16 x 16 operand. Operands come straight
 * from memory, 16 bytes to a lane; a product does not mind the order of its shared dimension, so long as both
 * sides agree. Bound by latency for few rows, so both ask for their weights before the earlier kernels
 * end, and by writing the results for many. */
#include "kernels/cuda/adapters.cuh"

#include "kernels/cuda/entries.cuh"

constexpr int SHRINK_WARPS = 8;
constexpr int SHRINK_RANKS = 16; /* for each block */
constexpr int EXPAND_WARPS = 8;
constexpr int EXPAND_COLUMNS = 64; /* for each warp */
constexpr int STAGED_RANKS = EXPAND_WARPS * WARP / SEGMENT_ROWS * 4;
static_assert(SHRINK_RANKS == ADAPTER_RANK_UNIT && SEGMENT_ROWS == 16);

struct adapter_params {
    linear_adapters adapters;
    const void *input;
    int columns;
    int width;
    float *inner;
    activations output;
    bool adds;
    float scale;
    const float *row_scales;

    __device__ int run_count() const
    {
        return ceil_div(columns, SHRINK_COLUMNS);
    }

    __device__ float *inner_row(size_t row, int run) const
    {
        return inner + (row * run_count() + run) * adapters.most_rank;
    }
};

/* A block's segment, as one lane sees it. */
struct lane_segment {
    adapter_weights weights = {};
    int rows[2] = {};   /* those past the segment's end repeat its last */
    int staged_row = 0; /* the one that this thread of the second product sums */
    int row_count;

    __device__ explicit lane_segment(const linear_adapters &adapters)
    {
        const adapter_segment &segment = adapters.segments[blockIdx.x];
        row_count = segment.row_count;
        if (row_count == 0)
            return;
        if (segment.adapter != NO_INDEX)
            weights = adapters.weights[segment.adapter];
        for (int half = 0; half < 2; half++)
            rows[half] = segment.rows[min(place(half), row_count - 1)];
        staged_row = segment.rows[min(static_cast<int>(threadIdx.x) / (STAGED_RANKS / 4), row_count - 1)];
    }

    static __device__ int place(int half)
    {
        return threadIdx.x % WARP / 4 + 8 * half;
    }
};

template <class T>
static __device__ uint4 load8(const T *row, int column, int end)
{
    return column < end ? __ldcg(reinterpret_cast<const uint4 *>(row + column)) : uint4{};
}

/* A block takes SHRINK_RANKS of one run of columns, and its warps share out the columns. */
template <class T>
static __global__ void __launch_bounds__(SHRINK_WARPS *WARP) shrink_kernel(adapter_params params)
{
    constexpr int LOADS = SHRINK_COLUMNS / (SHRINK_WARPS * 32);
    __shared__ float4 parts[SHRINK_WARPS][2][WARP];
    let_next_kernel_start();
    lane_segment segment(params.adapters);
    int lane = threadIdx.x % WARP;
    int first_rank = blockIdx.y * SHRINK_RANKS;
    int end = first_rank < segment.weights.rank ? params.columns : 0;
    auto load_runs = [&](uint4(&runs)[LOADS], const void *rows, size_t row) {
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            runs[i] = load8(
                static_cast<const T *>(rows) + row * params.columns,
                blockIdx.z * SHRINK_COLUMNS + (threadIdx.x / WARP * LOADS + i) * 32 + lane % 4 * 8, end);
    };
    uint4 weights[2][LOADS];
    uint4 inputs[2][LOADS];
    for (int tile = 0; tile < 2; tile++)
        load_runs(weights[tile], segment.weights.shrink, first_rank + segment.place(tile));
    wait_for_earlier_kernels();
    if (end == 0)
        return;
    for (int half = 0; half < 2; half++)
        load_runs(inputs[half], params.input, segment.rows[half]);
    float sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * LOADS; i++) {
        const uint4 &upper = inputs[0][i / 2];
        const uint4 &lower = inputs[1][i / 2];
        const uint4 &weight = weights[i % 2][i / 2];
        mma<T>(sums[i % 2], {upper.x, lower.x, upper.y, lower.y}, weight.x, weight.y);
        mma<T>(sums[i % 2], {upper.z, lower.z, upper.w, lower.w}, weight.z, weight.w);
    }
    for (int tile = 0; tile < 2; tile++)
        parts[threadIdx.x / WARP][tile][lane] = {sums[tile][0], sums[tile][1], sums[tile][2], sums[tile][3]};
    __syncthreads();
    int tile = threadIdx.x / WARP;
    if (tile >= 2)
        return;
    float4 total = splat(0);
    for (const auto &part : parts)
        total = total + part[tile][lane];
    for (int half = 0; half < 2; half++)
        if (segment.place(half) < segment.row_count)
            *reinterpret_cast<float2 *>(params.inner_row(segment.rows[half], blockIdx.z) + first_rank +
                                        tile * 8 + lane % 4 * 2) =
                half ? float2{total.z, total.w} : float2{total.x, total.y};
}

template <class Out>
static __device__ void put_run(Out *output, const float (&values)[8], bool adds)
{
    float4 low = {values[0], values[1], values[2], values[3]};
    float4 high = {values[4], values[5], values[6], values[7]};
    if (adds) {
        add4(output, low);
        add4(output + 4, high);
    } else {
        store4(output, low);
        store4(output + 4, high);
    }
}

/* The whole block sums STAGED_RANKS of the segment's inner rows, in the order of their runs. */
template <class T>
static __device__ void stage_inner(const adapter_params &params, const lane_segment &segment, int first_rank,
                                   T (&staged)[SEGMENT_ROWS][STAGED_RANKS + 16])
{
    constexpr int LOADS = 8;
    int place = threadIdx.x / (STAGED_RANKS / 4);
    int rank = threadIdx.x % (STAGED_RANKS / 4) * 4;
    bool exists = place < segment.row_count && first_rank + rank < segment.weights.rank;
    float4 total = splat(0);
    for (int first = 0; exists && first < params.run_count(); first += LOADS) {
        float4 parts[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            parts[i] = first + i < params.run_count()
                           ? load4(params.inner_row(segment.staged_row, first + i) + first_rank + rank)
                           : splat(0);
        for (float4 part : parts)
            total = total + part;
    }
    __syncthreads();
    store4(&staged[place][rank], total);
    __syncthreads();
}

/* Product j takes column j of each lane's eight, so that a lane ends with 16 neighbouring columns of its two
 * rows. */
template <class T>
static __global__ void __launch_bounds__(EXPAND_WARPS *WARP, 3) expand_kernel(adapter_params params)
{
    __shared__ __align__(8) T staged[SEGMENT_ROWS][STAGED_RANKS + 16];
    let_next_kernel_start();
    lane_segment segment(params.adapters);
    int lane = threadIdx.x % WARP;
    int first_column = (blockIdx.y * EXPAND_WARPS + threadIdx.x / WARP) * EXPAND_COLUMNS;
    size_t width = params.width;
    const T *weights = static_cast<const T *>(segment.weights.expand);
    for (int rank = lane; rank < segment.weights.rank && first_column < params.width; rank += WARP)
        prefetch_line(weights + rank * width + first_column);
    wait_for_earlier_kernels();
    if (segment.row_count == 0 || (segment.weights.rank == 0 && params.adds))
        return;
    float sums[8][4] = {};
    for (int first = 0; first < segment.weights.rank; first += ADAPTER_RANK_UNIT) {
        int rank = first + lane % 4 * 4;
        uint32_t words[4][4];
        for (int i = 0; i < 4; i++) {
            uint4 run = load8(weights + (rank + i) * width, first_column + lane / 4 * 8, params.width);
            memcpy(words[i], &run, sizeof run);
        }
        if (first % STAGED_RANKS == 0)
            stage_inner(params, segment, first, staged);
        uint2 inner[2];
        for (int half = 0; half < 2; half++)
            inner[half] = *reinterpret_cast<const uint2 *>(&staged[segment.place(half)][rank % STAGED_RANKS]);
#pragma unroll
        for (int j = 0; j < 8; j++) {
            uint32_t pick = j % 2 ? 0x7632 : 0x5410;
            mma<T>(sums[j], {inner[0].x, inner[1].x, inner[0].y, inner[1].y},
                   __byte_perm(words[0][j / 2], words[1][j / 2], pick),
                   __byte_perm(words[2][j / 2], words[3][j / 2], pick));
        }
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int column = first_column + lane % 4 * 16 + i % 2 * 8;
        if (segment.place(i / 2) >= segment.row_count || column >= params.width)
            continue;
        int row = segment.rows[i / 2];
        float factor = params.row_scales ? params.scale * __ldcg(params.row_scales + row) : params.scale;
        float values[8];
        for (int j = 0; j < 8; j++)
            values[j] = sums[j][i] * factor;
        if (params.output.type == DTYPE_F32)
            put_run(static_cast<float *>(params.output.data) + row * width + column, values, params.adds);
        else
            put_run(static_cast<T *>(params.output.data) + row * width + column, values, params.adds);
    }
}

size_t cuda_adapter_scratch_bytes(const device *, const matrix *weight, int row_count, int most_rank)
{
    return adapter_scratch(weight, row_count, most_rank, nullptr).bytes;
}

static adapter_params describe(const linear_args &args, const adapter_scratch &scratch)
{
    return {args.adapters,
            args.input.data,
            args.weight->columns,
            args.weight->rows,
            scratch.inner,
            {scratch.addends, args.weight->type},
            false,
            1,
            nullptr};
}

void launch_shrink(device *dev, const linear_args &args, const adapter_scratch &scratch)
{
    launch_shape shape = {dim3(args.adapters.segment_count, args.adapters.most_rank / SHRINK_RANKS,
                               ceil_div(args.weight->columns, SHRINK_COLUMNS)),
                          SHRINK_WARPS * WARP};
    adapter_params params = describe(args, scratch);
    with_element_type(args.weight->type,
                      [&](auto element) { launch(dev, shrink_kernel<decltype(element)>, shape, params); });
}

void launch_expand(device *dev, const linear_args &args, const adapter_scratch &scratch, bool adds_to_output)
{
    adapter_params params = describe(args, scratch);
    if (adds_to_output) {
        params.output = args.output;
        params.adds = true;
        params.scale = args.scale;
        params.row_scales = args.row_scales;
    }
    launch_shape shape = {
        dim3(args.adapters.segment_count, ceil_div(params.width, EXPAND_WARPS * EXPAND_COLUMNS)),
        EXPAND_WARPS * WARP};
    with_element_type(args.weight->type,
                      [&](auto element) { launch(dev, expand_kernel<decltype(element)>, shape, params); });
}
