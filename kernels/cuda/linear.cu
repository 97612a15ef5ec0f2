/* The linear op. A few rows take one fused kernel. More take a kernel that prepares the input, and then our
 * own product if the weight is tiled, or else cuBLAS and an epilogue kernel. */
#include "kernels/cuda/adapters.cuh"
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/norm.cuh"

constexpr int FINISH_THREADS = 256;
constexpr int FINISH_COLUMNS = 8; /* for each thread */

struct finish_params {
    epilogue out;
    const void *sums;
    int first_row;
};

/* Elementwise, bound by memory. The sums may be the output itself. */
template <class T, class Sum>
static __global__ void finish_kernel(finish_params params)
{
    const epilogue &out = params.out;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    const Sum *sums = static_cast<const Sum *>(params.sums) +
                      static_cast<size_t>(blockIdx.x) * out.width * (out.gated ? 2 : 1);
    int row = params.first_row + blockIdx.x;
    int start = blockIdx.y * FINISH_THREADS * FINISH_COLUMNS;
    int end = min(start + FINISH_THREADS * FINISH_COLUMNS, out.width);
    float factor = out.row_factor(row);
    bool one_by_one = out.width % 4 != 0 || out.output.type == DTYPE_F32;
    auto finish = [&](int column, float first, float second) {
        float2 biases =
            one_by_one ? out.offsets(static_cast<size_t>(row) * out.width, column) : out.biases(column);
        return out.finish(first + biases.x, second + biases.y, factor);
    };
    if (one_by_one) {
        for (int column = start + threadIdx.x; column < end; column += FINISH_THREADS)
            out.store(static_cast<size_t>(row) * out.width + column,
                      finish(column, sums[column], out.gated ? float(sums[out.width + column]) : 0));
        return;
    }
    float4 first[FINISH_COLUMNS / 4];
    float4 second[FINISH_COLUMNS / 4];
#pragma unroll
    for (int i = 0; i < FINISH_COLUMNS / 4; i++) {
        int column = start + (i * FINISH_THREADS + threadIdx.x) * 4;
        first[i] = column < end ? load4(sums + column) : splat(0);
        second[i] = column < end && out.gated ? load4(sums + out.width + column) : splat(0);
        if (out.addends.data && column < end) {
            const T *addends = static_cast<const T *>(out.addends.data) +
                               static_cast<size_t>(row) * out.width * (out.gated ? 2 : 1);
            first[i] = first[i] + load4(addends + column);
            second[i] = second[i] + (out.gated ? load4(addends + out.width + column) : splat(0));
        }
    }
#pragma unroll
    for (int i = 0; i < FINISH_COLUMNS / 4; i++) {
        int column = start + (i * FINISH_THREADS + threadIdx.x) * 4;
        if (column < end)
            store4(static_cast<T *>(out.output.data) + static_cast<size_t>(row) * out.width + column,
                   {finish(column, first[i].x, second[i].x), finish(column + 1, first[i].y, second[i].y),
                    finish(column + 2, first[i].z, second[i].z),
                    finish(column + 3, first[i].w, second[i].w)});
    }
}

/* The same where a common activation gates, and there is nothing else to do. */
template <class T>
static __global__ void gate_kernel(finish_params params)
{
    const epilogue &out = params.out;
    unsigned row_blocks = ceil_div(out.width, FINISH_THREADS * FINISH_COLUMNS);
    int column = (blockIdx.x % row_blocks * FINISH_THREADS + threadIdx.x) * FINISH_COLUMNS;
    size_t row = blockIdx.x / row_blocks;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (column >= out.width)
        return;
    const T *sums = static_cast<const T *>(params.sums) + 2 * row * out.width + column;
    uint4 gates = __ldcs(reinterpret_cast<const uint4 *>(sums));
    uint4 values = __ldcs(reinterpret_cast<const uint4 *>(sums + out.width));
    auto pair = [&](uint32_t gate, uint32_t value) {
        return pack<T>(out.gate(out.swish(unpack<T>(gate).x), unpack<T>(value).x) * out.scale,
                       out.gate(out.swish(unpack<T>(gate).y), unpack<T>(value).y) * out.scale);
    };
    *reinterpret_cast<uint4 *>(static_cast<T *>(out.output.data) + row * out.width + column) = {
        pair(gates.x, values.x), pair(gates.y, values.y), pair(gates.z, values.z), pair(gates.w, values.w)};
}

static bool only_gates(const epilogue &out)
{
    return out.gated && out.slope != 0 && out.is_uncapped() && !out.bias && !out.addends.data &&
           !out.row_scales && out.output.type != DTYPE_F32 && out.width % FINISH_COLUMNS == 0;
}

struct factor_params {
    void *output;
    const void *factors;
    size_t count;
};

template <class T>
static __global__ void factor_kernel(factor_params params)
{
    size_t at = (static_cast<size_t>(blockIdx.x) * FINISH_THREADS + threadIdx.x) * 4;
    T *output = static_cast<T *>(params.output) + at;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (at < params.count)
        store4(output, load4(output) * load4(static_cast<const T *>(params.factors) + at));
}

bool cuda_check_matrix(const matrix *weight, stk_error *err)
{
    if (weight->type == DTYPE_F32)
        return FAIL(err, STK_UNSUPPORTED, "the GPU runs bfloat16 and float16; for float32 use --device cpu");
    if (weight->columns % 8 != 0)
        return FAIL(err, STK_UNSUPPORTED,
                    "the GPU needs widths that are multiples of 8, not %d; use --device cpu",
                    weight->columns);
    int group = weight->quantized.group_columns;
    if (group != PIECE_COLUMNS && group != 2 * PIECE_COLUMNS && group % unit_columns(CODES_INT4) != 0)
        return FAIL(err, STK_UNSUPPORTED,
                    "the GPU needs quantised groups of 32, 64 or a multiple of 128, not %d", group);
    return true;
}

/* The scratch holds the prepared input, then sums that wait for their epilogue. */
static dtype waiting_type(const matrix *weight)
{
    return weight->gated ? weight->type : DTYPE_F32;
}

/* Sums without a gate wait in the scratch only to be added to the output, which is rare, so they get less
 * room. */
static int waiting_rows(const matrix *weight, int row_count)
{
    constexpr int UNIT = 64; /* keeps each run of rows aligned */
    constexpr size_t ROOM_BYTES = 64 << 20;
    int fitting = static_cast<int>(ROOM_BYTES / sizeof(float) / weight->rows / UNIT * UNIT);
    return weight->gated ? row_count : std::min(row_count, std::max(fitting, UNIT));
}

size_t cuda_linear_scratch_bytes(const device *dev, const matrix *weight, int row_count)
{
    size_t waiting =
        row_count <= GEMV_MAX_ROWS || is_tiled(dev, weight) ? 0 : waiting_rows(weight, row_count);
    return prepared_input_bytes(weight, row_count) +
           waiting * weight->rows * dtype_bytes(waiting_type(weight));
}

static void multiply_and_finish(device *dev, const linear_args &args, int first_row, int row_count,
                                activations sums)
{
    const matrix *weight = args.weight;
    const char *input = static_cast<const char *>(args.input.data) +
                        static_cast<size_t>(first_row) * weight->columns * dtype_bytes(weight->type);
    blas_multiply(dev, {row_count, input, weight, 1, false, sums});
    finish_params params = {epilogue(args), sums.data, first_row};
    launch_shape shape = {dim3(row_count, ceil_div(params.out.width, FINISH_THREADS * FINISH_COLUMNS)),
                          FINISH_THREADS};
    with_element_type(weight->type, [&](auto element) {
        using T = decltype(element);
        if (only_gates(params.out))
            launch(dev, gate_kernel<T>, {dim3(shape.grid.x * shape.grid.y), FINISH_THREADS}, params);
        else
            launch(dev, sums.type == DTYPE_F32 ? finish_kernel<T, float> : finish_kernel<T, T>, shape,
                   params);
    });
}

/* Whether the output is a multiple of the sums and the bias. */
static bool ends_plainly(const linear_args &args)
{
    return args.activation == ACTIVATION_NONE && !args.weight->gated && args.soft_cap == 0 && args.clip == 0;
}

static void multiply_by_blas(device *dev, const linear_args &args)
{
    const matrix *weight = args.weight;
    if (ends_plainly(args) && !args.bias && !args.row_scales) {
        blas_multiply(dev,
                      {args.row_count, args.input.data, weight, args.scale, args.accumulate, args.output});
    } else if (!weight->gated && !args.accumulate) {
        multiply_and_finish(dev, args, 0, args.row_count, args.output);
    } else {
        activations sums = {static_cast<char *>(args.scratch) + prepared_input_bytes(weight, args.row_count),
                            waiting_type(weight)};
        int run = waiting_rows(weight, args.row_count);
        for (int first = 0; first < args.row_count; first += run)
            multiply_and_finish(dev, args, first, std::min(run, args.row_count - first), sums);
    }
}

static void apply_factors(device *dev, const linear_args &args)
{
    factor_params params = {args.output.data, args.factors,
                            static_cast<size_t>(args.row_count) * output_width(*args.weight)};
    with_element_type(args.output.type, [&](auto element) {
        launch(dev, factor_kernel<decltype(element)>,
               {dim3(ceil_div(params.count / 4, FINISH_THREADS)), FINISH_THREADS}, params);
    });
}

static void multiply(device *dev, linear_args args)
{
    bool few = !dev->deterministic && args.row_count <= GEMV_MAX_ROWS;
    if (few && args.norm.kind != NORM_NONE && !args.weight->column_order && gemv_fuses_norm(&args)) {
        launch_gemv(dev, &args);
        return;
    }
    product_input input = prepare_input(dev, args, !few && rounds_input(dev, args.weight), args.scratch);
    args.input = {const_cast<void *>(input.data), args.weight->type};
    args.input_rows = nullptr;
    args.norm.kind = NORM_NONE;
    if (few)
        launch_gemv(dev, &args);
    else if (is_tiled(dev, args.weight))
        launch_dense_gemm(dev, args, input);
    else
        multiply_by_blas(dev, args);
    if (!few && args.factors)
        apply_factors(dev, args);
}

void cuda_linear(device *dev, const linear_args *given)
{
    linear_args args = *given;
    if (args.adapters.segment_count == 0) {
        multiply(dev, args);
        return;
    }
    adapter_scratch scratch(args.weight, args.row_count, args.adapters.most_rank, args.adapters.scratch);
    if (args.input.type == DTYPE_F32) {
        launch_input_norm(dev, &args, scratch.input);
        args.input = {scratch.input, args.weight->type};
        args.input_rows = nullptr;
        args.norm.kind = NORM_NONE;
    }
    launch_shrink(dev, args, scratch);
    if (ends_plainly(args)) {
        linear_args base = args;
        base.adapters = {};
        multiply(dev, base);
        launch_expand(dev, args, scratch, true);
    } else {
        launch_expand(dev, args, scratch, false);
        multiply(dev, args);
    }
}
