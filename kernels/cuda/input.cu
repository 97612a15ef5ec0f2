/* Reordering or rounding a product's input. A block takes one row through shared memory. Bound by memory. */
#include "kernels/cuda/input.cuh"

#include <cuda_fp8.h>

#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr int RUN_COLUMNS = 16;

struct input_params {
    activations input;
    const int32_t *input_rows;
    int width;
    norm_weights norm;
    const int32_t *column_order;
    weight_codes codes;
    void *output;
    float *scales;
};

template <class T>
static __device__ float largest_magnitude(const uint4 *chunks, int count)
{
    __shared__ uint32_t warp_largest[NORM_THREADS / WARP];
    /* Magnitudes order as their bits do, with NaN on top. */
    uint32_t largest = 0;
    for (int i = threadIdx.x; i < count; i += NORM_THREADS) {
        uint4 chunk = chunks[i];
        for (uint32_t pair : {chunk.x, chunk.y, chunk.z, chunk.w})
            largest = __vmaxu2(largest, pair & 0x7FFF7FFF);
    }
    largest = __reduce_max_sync(ALL_LANES, max(largest >> 16, largest & 0xFFFF));
    if (threadIdx.x % WARP == 0)
        warp_largest[threadIdx.x / WARP] = largest;
    __syncthreads();
    for (uint32_t other : warp_largest)
        largest = max(largest, other);
    return unpack<T>(largest).x;
}

static __device__ uint32_t encode_pair(weight_codes codes, float first, float second)
{
    if (codes == CODES_FP8)
        return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
    return (__float2int_rn(first) & 0xFF) | (__float2int_rn(second) & 0xFF) << 8;
}

template <class T>
static __device__ void round_row(const input_params &params, const uint4 *chunks)
{
    int runs = ceil_div(params.width, RUN_COLUMNS);
    float scale = largest_magnitude<T>(chunks, 2 * runs) / (params.codes == CODES_FP8 ? 448 : 127);
    float inverse = scale > 1e-30f ? 1 / scale : 0;
    if (threadIdx.x == 0)
        params.scales[blockIdx.x] = scale;
    for (int run = threadIdx.x; run < runs; run += NORM_THREADS) {
        /* A weight's word holds columns 2c, 2c + 8, 2c + 1 and 2c + 9 of 16, so the input's does too. */
        auto encode = [&](uint32_t low_pair, uint32_t high_pair) {
            float2 low = unpack<T>(low_pair);
            float2 high = unpack<T>(high_pair);
            return encode_pair(params.codes, low.x * inverse, high.x * inverse) |
                   encode_pair(params.codes, low.y * inverse, high.y * inverse) << 16;
        };
        uint4 low = chunks[2 * run];
        uint4 high = chunks[2 * run + 1];
        static_cast<uint4 *>(params.output)[static_cast<size_t>(blockIdx.x) * runs + run] = {
            encode(low.x, high.x), encode(low.y, high.y), encode(low.z, high.z), encode(low.w, high.w)};
    }
}

template <class T>
static __global__ void __launch_bounds__(NORM_THREADS) input_kernel(input_params params)
{
    extern __shared__ uint4 chunks[];
    T *elements = reinterpret_cast<T *>(chunks);
    size_t width = params.width;
    let_next_kernel_start();
    if (params.input.type == DTYPE_F32) {
        row_norm norm(params.norm, params.width);
        size_t row = params.input_rows ? params.input_rows[blockIdx.x] : blockIdx.x;
        wait_for_earlier_kernels();
        norm.apply(static_cast<const float *>(params.input.data) + row * width,
                   [&](int column, float4 value) { store4(elements + column, value); });
    } else {
        wait_for_earlier_kernels();
        for (int i = threadIdx.x; i < params.width / 8; i += NORM_THREADS)
            copy_async(shared_address(chunks + i),
                       static_cast<const T *>(params.input.data) + blockIdx.x * width + i * 8);
        commit_copies();
        wait_for_copies<0>();
    }
    if (threadIdx.x == 0)
        chunks[params.width / 8] = {};
    __syncthreads();
    if (!params.column_order) {
        round_row<T>(params, chunks);
        return;
    }
    for (int i = threadIdx.x; i < params.width; i += NORM_THREADS)
        static_cast<T *>(params.output)[blockIdx.x * width + i] = elements[params.column_order[i]];
}

bool rounds_input(const device *dev, const matrix *weight)
{
    const quantization &format = weight->quantized;
    if (!format.rounds_input || weight->column_order)
        return false;
    if (format.codes == CODES_FP8)
        return dev->hopper && format.group_columns % unit_columns(CODES_FP8) == 0;
    return format.codes == CODES_INT8 && format.group_columns == 0;
}

static size_t row_memory_bytes(const matrix *weight, int row_count)
{
    return round_up(static_cast<size_t>(row_count) * weight->columns * dtype_bytes(weight->type), 256);
}

size_t prepared_input_bytes(const matrix *weight, int row_count)
{
    return row_memory_bytes(weight, row_count) + round_up(row_count * sizeof(float), 256);
}

product_input prepare_input(device *dev, const linear_args &args, bool rounds, void *memory)
{
    const matrix *weight = args.weight;
    int row_bytes = weight->columns * dtype_bytes(weight->type);
    if (!rounds && !weight->column_order) {
        if (args.input.type != DTYPE_F32)
            return {args.input.data, row_bytes, nullptr};
        launch_input_norm(dev, &args, memory);
        return {memory, row_bytes, nullptr};
    }
    float *scales = rounds ? reinterpret_cast<float *>(static_cast<char *>(memory) +
                                                       row_memory_bytes(weight, args.row_count))
                           : nullptr;
    input_params params = {args.input,           args.input_rows,         weight->columns, args.norm,
                           weight->column_order, weight->quantized.codes, memory,          scales};
    with_element_type(weight->type, [&](auto element) {
        launch(dev, input_kernel<decltype(element)>,
               {dim3(args.row_count), NORM_THREADS, row_bytes + sizeof(uint4)}, params);
    });
    return {memory, rounds ? round_up(weight->columns, RUN_COLUMNS) : row_bytes, scales};
}
