/* A weight times up to 8 input rows, with the norm before and the epilogue after. Bound by reading the
 * weight.
 *
 * One block on each multiprocessor takes tiles of 16 weight rows; in a gated weight, 8 gates and the 8 rows
 * that they gate. One warp streams tiles through a ring, 512 columns to a stage. It starts before the earlier
 * kernels end, and a block takes half of the shared memory, so memory stays busy across kernel boundaries.
 * Eight warps share a stage's columns and multiply on tensor cores, the weight being the 16 x 16 operand. The
 * order of columns within a product is free, so each lane reads 16 consecutive bytes of both operands.
 * A normed input stays in shared memory. Any other comes through the ring, copied by a second warp. */
#include "kernels/cuda/gemv.cuh"

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/pipeline.cuh"

constexpr int TILE_ROWS = 16;
constexpr int STAGE_COLUMNS = 512;
constexpr int CONSUMER_WARPS = 8;
constexpr int CONSUMERS = CONSUMER_WARPS * WARP;
constexpr int THREADS = CONSUMERS + 2 * WARP;
constexpr int ELEMENT_BYTES = 2;
constexpr int ROW_PADDING_BYTES = 64; /* puts two neighbouring rows in different banks */
constexpr int STAGE_ROW_BYTES = STAGE_COLUMNS * ELEMENT_BYTES + ROW_PADDING_BYTES;
static_assert(CONSUMERS == NORM_THREADS);

struct gemv_params {
    epilogue out;
    const char *weight;
    int columns;
    int tile_count;
    int row_count;
    const void *input;
    const int32_t *input_rows;
    norm_weights norm;
    int stage_count;
    int trigger_lead;
    int prefetch_stages;

    /* Shared memory holds the warps' sums for two tiles, then a normed input, then the ring. */
    __host__ __device__ bool resident() const
    {
        return norm.kind != NORM_NONE;
    }
    __host__ __device__ int input_offset() const
    {
        return 2 * CONSUMER_WARPS * row_count * TILE_ROWS * sizeof(float);
    }
    __host__ __device__ int resident_row_bytes() const
    {
        return round_up(columns * ELEMENT_BYTES, 128) + ROW_PADDING_BYTES;
    }
    __host__ __device__ int stage_offset(int stage) const
    {
        int ring = round_up(input_offset() + (resident() ? row_count * resident_row_bytes() : 0), 128);
        return ring + stage * (TILE_ROWS + (resident() ? 0 : row_count)) * STAGE_ROW_BYTES;
    }
    __host__ __device__ int tile_outputs() const
    {
        return out.gated ? TILE_ROWS / 2 : TILE_ROWS;
    }
};

/* Lane i gives the address of row i. */
template <bool BULK>
static __device__ void copy_rows(uint32_t stage, const char *row, int row_count, int bytes, barrier &full,
                                 reuse policy)
{
    int lane = threadIdx.x % WARP;
    if constexpr (BULK) {
        if (lane == 0)
            full.arrive_expecting(row_count * bytes);
        __syncwarp();
        if (lane < row_count)
            copy_bulk(stage + lane * STAGE_ROW_BYTES, row, bytes, full, policy);
    } else {
        for (int i = 0; i < row_count; i++) {
            auto from =
                reinterpret_cast<const char *>(__shfl_sync(ALL_LANES, reinterpret_cast<uintptr_t>(row), i));
            for (int at = lane * 16; at < bytes; at += WARP * 16)
                copy_async(stage + i * STAGE_ROW_BYTES + at, from + at);
        }
        full.arrive_after_copies();
    }
}

/* Rows past the weight's end repeat its last one. */
static __device__ const char *weight_row(const gemv_params &params, int tile)
{
    int row = threadIdx.x % TILE_ROWS;
    int outputs = params.tile_outputs();
    size_t index = min(tile * outputs + (row & (outputs - 1)), params.out.width - 1) +
                   (row >= outputs ? params.out.width : 0);
    return params.weight + index * params.columns * ELEMENT_BYTES;
}

template <bool BULK>
static __device__ void stream_weight(const gemv_params &params, ring_cursor ring, uint32_t shared)
{
    int tile_stages = ceil_div(params.columns, STAGE_COLUMNS);
    int total =
        ceil_div(params.tile_count - static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x)) * tile_stages;
    int issued = 0;
    for (int tile = blockIdx.x; tile < params.tile_count; tile += gridDim.x) {
        const char *row = weight_row(params, tile);
        for (int column = 0; column < params.columns; column += STAGE_COLUMNS, ring.advance(), issued++) {
            if (issued == max(total - 1 - params.trigger_lead, 0))
                let_next_kernel_start();
            if (BULK && issued == params.stage_count && threadIdx.x % WARP < TILE_ROWS) {
                for (int ahead = issued; ahead < min(total, issued + params.prefetch_stages); ahead++) {
                    int at = ahead % tile_stages * STAGE_COLUMNS;
                    prefetch_bulk(weight_row(params, blockIdx.x + ahead / tile_stages * gridDim.x) +
                                      at * ELEMENT_BYTES,
                                  min(params.columns - at, STAGE_COLUMNS) * ELEMENT_BYTES);
                }
            }
            barrier &full = ring.wait_until_empty();
            copy_rows<BULK>(shared + params.stage_offset(ring.stage), row + column * ELEMENT_BYTES, TILE_ROWS,
                            min(params.columns - column, STAGE_COLUMNS) * ELEMENT_BYTES, full, reuse::once);
        }
    }
}

template <bool BULK>
static __device__ void stream_input(const gemv_params &params, ring_cursor ring, uint32_t shared)
{
    const char *row =
        static_cast<const char *>(params.input) + threadIdx.x % WARP * params.columns * ELEMENT_BYTES;
    wait_for_earlier_kernels();
    for (int tile = blockIdx.x; tile < params.tile_count; tile += gridDim.x) {
        for (int column = 0; column < params.columns; column += STAGE_COLUMNS, ring.advance()) {
            barrier &full = ring.wait_until_empty();
            copy_rows<BULK>(shared + params.stage_offset(ring.stage) + TILE_ROWS * STAGE_ROW_BYTES,
                            row + column * ELEMENT_BYTES, params.row_count,
                            min(params.columns - column, STAGE_COLUMNS) * ELEMENT_BYTES, full, reuse::normal);
        }
    }
}

template <class T>
static __device__ void norm_input(const gemv_params &params, char *shared)
{
    row_norm norm(params.norm, params.columns);
    int first = params.input_rows ? params.input_rows[0] : 0;
    wait_for_earlier_kernels();
    for (int i = 0; i < params.row_count; i++) {
        size_t row = i == 0 ? first : params.input_rows ? params.input_rows[i] : i;
        T *normed = reinterpret_cast<T *>(shared + params.input_offset() + i * params.resident_row_bytes());
        norm.apply(static_cast<const float *>(params.input) + row * params.columns,
                   [&](int column, float4 value) { store4(normed + column, value); });
    }
    sync_team<CONSUMERS>();
}

/* This warp's share of one tile's sums, as an mma result: weight rows down, input rows across. */
template <class T>
static __device__ void multiply_tile(const gemv_params &params, ring_cursor &ring, const char *shared,
                                     float (&sums)[4])
{
    constexpr int STEPS = STAGE_COLUMNS / CONSUMER_WARPS / WARP;
    int row = threadIdx.x % WARP / 4;
    int first_column = threadIdx.x / WARP * STEPS * WARP + threadIdx.x % 4 * 8;
    int input_row = min(row, params.row_count - 1);
    const char *resident = shared + params.input_offset() + input_row * params.resident_row_bytes();
    float odd_sums[4] = {};
    for (int column = 0; column < params.columns; column += STAGE_COLUMNS, ring.advance()) {
        const char *stage = shared + params.stage_offset(ring.stage);
        const char *input = params.resident() ? resident + column * ELEMENT_BYTES
                                              : stage + (TILE_ROWS + input_row) * STAGE_ROW_BYTES;
        barrier &empty = ring.wait_until_full();
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            int at = first_column + step * WARP;
            auto read = [&](const char *from) {
                return column + at < params.columns
                           ? *reinterpret_cast<const uint4 *>(from + at * ELEMENT_BYTES)
                           : uint4{};
            };
            uint4 upper = read(stage + row * STAGE_ROW_BYTES);
            uint4 lower = read(stage + (row + 8) * STAGE_ROW_BYTES);
            uint4 values = read(input);
            mma<T>(sums, {upper.x, lower.x, upper.y, lower.y}, values.x, values.y);
            mma<T>(odd_sums, {upper.z, lower.z, upper.w, lower.w}, values.z, values.w);
        }
        __syncwarp();
        if (threadIdx.x % WARP == 0)
            empty.arrive();
    }
    for (int i = 0; i < 4; i++)
        sums[i] += odd_sums[i];
}

template <class T>
static __device__ void consume(const gemv_params &params, ring_cursor ring, char *shared)
{
    if (params.resident())
        norm_input<T>(params, shared);
    else
        wait_for_earlier_kernels();
    int warp_floats = params.row_count * TILE_ROWS;
    int output_row = threadIdx.x / TILE_ROWS;
    int tile_row = threadIdx.x % TILE_ROWS;
    for (int tile = blockIdx.x, side = 0; tile < params.tile_count; tile += gridDim.x, side ^= 1) {
        int column = tile * params.tile_outputs() + tile_row;
        bool stores =
            output_row < params.row_count && tile_row < params.tile_outputs() && column < params.out.width;
        float2 total = stores ? params.out.biases(column) : float2{};
        float sums[4] = {};
        multiply_tile<T>(params, ring, shared, sums);

        float *exchange = reinterpret_cast<float *>(shared) + side * CONSUMER_WARPS * warp_floats;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int input_row = threadIdx.x % 4 * 2 + i % 2;
            if (input_row < params.row_count)
                exchange[threadIdx.x / WARP * warp_floats + input_row * TILE_ROWS + threadIdx.x % WARP / 4 +
                         i / 2 * 8] = sums[i];
        }
        sync_team<CONSUMERS>();
        if (!stores)
            continue;
#pragma unroll
        for (int warp = 0; warp < CONSUMER_WARPS; warp++) {
            total.x += exchange[warp * warp_floats + threadIdx.x];
            total.y += exchange[warp * warp_floats + (threadIdx.x | 8)];
        }
        params.out.store<T>(output_row, column, params.out.finish(total.x, total.y));
    }
}

template <class T, bool BULK>
static __global__ void __maxnreg__(72) gemv_kernel(gemv_params params)
{
    extern __shared__ __align__(128) char shared[];
    __shared__ ring_barriers barriers;
    barriers.init((params.resident() ? 1 : 2) * (BULK ? 1 : WARP), CONSUMER_WARPS);
    ring_cursor ring = {barriers, params.stage_count};
    if (threadIdx.x < CONSUMERS) {
        consume<T>(params, ring, shared);
        return;
    }
    if (threadIdx.x < CONSUMERS + WARP)
        stream_weight<BULK>(params, ring, shared_address(shared));
    else if (!params.resident())
        stream_input<BULK>(params, ring, shared_address(shared));
    if constexpr (!BULK)
        asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Every block repeats the norm, one row after another, so a kernel of its own soon costs less. */
bool gemv_fuses_norm(const linear_args *args)
{
    constexpr int MAX_ELEMENTS = 16384;
    return args->row_count <= tune("T_NORM_ROWS", 2) &&
           args->row_count * args->weight->columns <= MAX_ELEMENTS;
}

void launch_gemv(device *dev, const linear_args *args)
{
    constexpr size_t STATIC_BYTES = 512;
    gemv_params params = {
        .out = epilogue(*args),
        .weight = static_cast<const char *>(args->weight->data),
        .columns = args->weight->columns,
        .row_count = args->row_count,
        .input = args->input.data,
        .input_rows = args->input_rows,
        .norm = args->norm,
        .trigger_lead = tune("T_LEAD", 0),
        .prefetch_stages = args->accumulate && args->weight->columns <= 2 * args->weight->rows
                               ? tune("T_PREFETCH_O", 0)
                               : tune("T_PREFETCH", 0),
    };
    params.tile_count = ceil_div(params.out.width, params.tile_outputs());
    int budget = static_cast<int>(shared_bytes_for(dev, dev->hopper ? 2 : 1) - STATIC_BYTES);
    int stage_bytes = params.stage_offset(1) - params.stage_offset(0);
    params.stage_count =
        std::min((budget - params.stage_offset(0)) / stage_bytes, tune("T_STAGES", MAX_STAGES));
    /* As few blocks as finish in the least number of rounds, so that all end together. */
    int blocks =
        ceil_div(params.tile_count, ceil_div(params.tile_count, dev->properties.multiProcessorCount));
    launch_shape shape = {dim3(blocks), THREADS,
                          static_cast<size_t>(params.stage_offset(params.stage_count))};
    with_element_type(args->weight->type, [&](auto element) {
        using T = decltype(element);
        launch(dev, dev->hopper ? gemv_kernel<T, true> : gemv_kernel<T, false>, shape, params);
    });
}
