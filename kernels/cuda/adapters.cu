/* Adapters' products, on tensor cores with a segment's rows as the 16 x 16 operand. Operands come straight
 * from memory, 16 bytes to a lane; a product does not mind the order of its shared dimension, so long as both
 * sides agree. Bound by latency for few rows, and by writing the results for many. */
#include "kernels/cuda/adapters.cuh"

#include "kernels/cuda/entries.cuh"

constexpr int SHRINK_WARPS = 16;
constexpr int SHRINK_RANKS = 16; /* for each block */
constexpr int EXPAND_WARPS = 4;
constexpr int EXPAND_COLUMNS = 64; /* for each warp */
static_assert(SHRINK_RANKS == ADAPTER_RANK_UNIT && SEGMENT_ROWS == 16);

struct adapter_params {
    linear_adapters adapters;
    const void *input;
    int columns;
    int width;
    void *inner;
    activations output;
    bool adds;
    float scale;
    const float *row_scales;
};

/* A block's segment, as one lane sees it. */
struct lane_segment {
    adapter_weights weights = {};
    int rows[2] = {}; /* those past the segment's end repeat its last */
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

/* The warps share out the columns. */
template <class T>
static __global__ void __launch_bounds__(SHRINK_WARPS *WARP) shrink_kernel(adapter_params params)
{
    __shared__ float4 parts[SHRINK_WARPS][2][WARP];
    lane_segment segment(params.adapters);
    int lane = threadIdx.x % WARP;
    int first_rank = blockIdx.y * SHRINK_RANKS;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (first_rank >= segment.weights.rank)
        return;
    size_t columns = params.columns;
    const T *weights = static_cast<const T *>(segment.weights.shrink) + (first_rank + lane / 4) * columns;
    const T *upper = static_cast<const T *>(params.input) + segment.rows[0] * columns;
    const T *lower = static_cast<const T *>(params.input) + segment.rows[1] * columns;
    float sums[2][4] = {};
    constexpr int LOADS = 4;
    for (int first = threadIdx.x / WARP * 32; first < params.columns; first += LOADS * SHRINK_WARPS * 32) {
        uint4 loaded[LOADS][4];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int column = first + i * SHRINK_WARPS * 32 + lane % 4 * 8;
            const T *rows[] = {upper, lower, weights, weights + 8 * columns};
            for (int j = 0; j < 4; j++)
                loaded[i][j] = load8(rows[j], column, params.columns);
        }
#pragma unroll
        for (const auto &four : loaded) {
            for (int tile = 0; tile < 2; tile++) {
                mma<T>(sums[tile], {four[0].x, four[1].x, four[0].y, four[1].y}, four[2 + tile].x,
                       four[2 + tile].y);
                mma<T>(sums[tile], {four[0].z, four[1].z, four[0].w, four[1].w}, four[2 + tile].z,
                       four[2 + tile].w);
            }
        }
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
    for (int half = 0; half < 2; half++) {
        T *inner = static_cast<T *>(params.inner) +
                   static_cast<size_t>(segment.rows[half]) * params.adapters.most_rank;
        if (segment.place(half) < segment.row_count)
            *reinterpret_cast<uint32_t *>(inner + first_rank + tile * 8 + lane % 4 * 2) =
                half ? pack<T>(total.z, total.w) : pack<T>(total.x, total.y);
    }
}

template <class Out>
static __device__ void put_run(Out *output, const float (&values)[8], bool adds)
{
    float4 low = {values[0], values[1], values[2], values[3]};
    float4 high = {values[4], values[5], values[6], values[7]};
    if (adds) {
        low = low + load4(output);
        high = high + load4(output + 4);
    }
    store4(output, low);
    store4(output + 4, high);
}

/* Product j takes column j of each lane's eight, so that a lane ends with 16 neighbouring columns of its two
 * rows. */
template <class T>
static __global__ void __launch_bounds__(EXPAND_WARPS *WARP) expand_kernel(adapter_params params)
{
    lane_segment segment(params.adapters);
    int lane = threadIdx.x % WARP;
    int first_column = (blockIdx.y * EXPAND_WARPS + threadIdx.x / WARP) * EXPAND_COLUMNS;
    size_t width = params.width;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (segment.weights.rank == 0 && params.adds)
        return;
    float sums[8][4] = {};
#pragma unroll 2
    for (int first = 0; first < segment.weights.rank; first += ADAPTER_RANK_UNIT) {
        int rank = first + lane % 4 * 4;
        uint2 inner[2];
        for (int half = 0; half < 2; half++)
            inner[half] = __ldcg(reinterpret_cast<const uint2 *>(
                static_cast<const T *>(params.inner) +
                static_cast<size_t>(segment.rows[half]) * params.adapters.most_rank + rank));
        uint32_t words[4][4];
        for (int i = 0; i < 4; i++) {
            uint4 run = load8(static_cast<const T *>(segment.weights.expand) + (rank + i) * width,
                              first_column + lane / 4 * 8, params.width);
            memcpy(words[i], &run, sizeof run);
        }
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
    launch_shape shape = {dim3(args.adapters.segment_count, args.adapters.most_rank / SHRINK_RANKS),
                          SHRINK_WARPS * WARP};
    with_element_type(args.weight->type, [&](auto element) {
        launch(dev, shrink_kernel<decltype(element)>, shape, describe(args, scratch));
    });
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
