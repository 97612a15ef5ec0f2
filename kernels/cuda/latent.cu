/* Latent attention in its absorbed form: the kernels that take each head's query into the latent space and
 * its result out of it, and the one that caches the keys. All are bound by latency when decoding. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr int KEY_THREADS = 256;
constexpr int HEAD_WARPS = 4;
constexpr int HEAD_TOKENS = 32;
constexpr int PADDING_BYTES = 16; /* puts neighbouring rows in different banks */

/* Heads that lie `stride` elements apart, in rows of `row_heads`. */
struct head_rows {
    void *data;
    int stride;
    int row_heads;

    template <class T>
    __device__ T *at(int token, int head) const
    {
        return static_cast<T *>(data) + (static_cast<size_t>(token) * row_heads + head) * stride;
    }
};

struct key_params {
    attention_params attention;
    head_rows queries;
    int plain_size;
    const void *latents;
    norm_weights norm;
    const float *rope_table;
};

/* One block for each token. It also rotates the queries' ends into their places. */
template <class T>
static __global__ void __launch_bounds__(KEY_THREADS) key_kernel(const __grid_constant__ key_params params)
{
    __shared__ float warp_sums[KEY_THREADS / WARP];
    const attention_params &attention = params.attention;
    const attention_shape &shape = attention.args.shape;
    int token = blockIdx.x;
    int slot = attention.slots[token];
    T *cached = attention.key_row<T>(max(slot, 0) >> attention.block_shift, 0, slot);
    const T *latent = static_cast<const T *>(params.latents) + static_cast<size_t>(token) * shape.head_size;
    int column = threadIdx.x * 4;
    float4 weights = column < shape.latent_size ? load4(params.norm.weight + column) : splat(0);
    let_next_kernel_start();
    wait_for_earlier_kernels();

    float4 values = column < shape.latent_size ? load4(latent + column) : splat(0);
    int pairs = (shape.head_size - shape.latent_size) / 2;
    const float *rope = params.rope_table + static_cast<size_t>(token) * 2 * pairs;
    for (int i = threadIdx.x; i < (shape.head_count + (slot != NO_INDEX)) * pairs; i += KEY_THREADS) {
        int head = i / pairs;
        int pair = i % pairs;
        bool is_key = head == shape.head_count;
        const T *source =
            is_key ? latent + shape.latent_size : params.queries.at<T>(token, head) + params.plain_size;
        T *target = (is_key ? cached : attention.qkv_head<T>(token, head)) + shape.latent_size;
        float first = __ldcg(source + pair);
        float second = __ldcg(source + pairs + pair);
        float cosine = __ldcg(rope + pair);
        float sine = __ldcg(rope + pairs + pair);
        target[pair] = T(first * cosine - second * sine);
        target[pairs + pair] = T(second * cosine + first * sine);
    }
    float squares = lanes_sum(sum_of(values * values));
    if (threadIdx.x % WARP == 0)
        warp_sums[threadIdx.x / WARP] = squares;
    __syncthreads();
    squares = 0;
    for (float part : warp_sums)
        squares += part;
    if (slot != NO_INDEX && column < shape.latent_size)
        store4(cached + column,
               values * splat(rsqrtf(squares / shape.latent_size + params.norm.epsilon)) * weights);
}

struct head_params {
    tile_layout weight;
    int rows;
    int columns;
    int token_count;
    head_rows input;
    head_rows output;

    __host__ __device__ int row_bytes() const
    {
        return weight.unit_count * unit_columns(CODES_NONE) * 2 + PADDING_BYTES;
    }
};

/* A block takes HEAD_TOKENS of one head into shared memory, and each warp multiplies them by one tile. */
template <class T>
static __global__ void __launch_bounds__(HEAD_WARPS *WARP) head_kernel(head_params params)
{
    extern __shared__ __align__(128) char shared[];
    const tile_layout &weight = params.weight;
    int lane = threadIdx.x % WARP;
    int first_token = blockIdx.x * HEAD_TOKENS;
    int token_count = min(HEAD_TOKENS, params.token_count - first_token);
    int head = blockIdx.y;
    int tile = min(static_cast<int>(blockIdx.z * HEAD_WARPS + threadIdx.x / WARP), weight.tile_count - 1);
    const char *units = weight.data + weight.offset(head, tile, 0);
    for (int at = lane * 128; blockIdx.x == 0 && at < weight.unit_count * weight.unit_bytes; at += WARP * 128)
        prefetch_line(units + at);
    let_next_kernel_start();
    wait_for_earlier_kernels();

    int chunks = weight.unit_count * unit_columns(CODES_NONE) / 8;
    for (int i = threadIdx.x; i < token_count * chunks; i += HEAD_WARPS * WARP)
        copy_async(shared_address(shared) + i / chunks * params.row_bytes() + i % chunks * 16,
                   params.input.at<T>(first_token + i / chunks, head) + i % chunks * 8,
                   i % chunks * 8 < params.columns);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
    float sums[HEAD_TOKENS / 8][4] = {};
#pragma unroll 4
    for (int piece = 0; piece < 2 * weight.unit_count; piece++) {
        uint4 first = read_run(units, 2 * piece);
        uint4 second = read_run(units, 2 * piece + 1);
#pragma unroll
        for (int i = 0; i < HEAD_TOKENS / 8; i++) {
            uint4 values = load_matrices<false>(shared_address(shared) +
                                                min(i * 8 + lane % 8, token_count - 1) * params.row_bytes() +
                                                piece * 64 + lane / 8 * 16);
            mma<T>(sums[i], first, values.x, values.y);
            mma<T>(sums[i], second, values.z, values.w);
        }
    }
    int column = (blockIdx.z * HEAD_WARPS + threadIdx.x / WARP) * TILE_ROWS + lane / 4 * 2;
#pragma unroll
    for (int i = 0; i < HEAD_TOKENS / 4; i++) {
        int token = i / 2 * 8 + lane % 4 * 2 + i % 2;
        if (token < token_count && column < params.rows)
            *reinterpret_cast<uint32_t *>(params.output.at<T>(first_token + token, head) + column) =
                pack<T>(sums[i / 2][i % 2], sums[i / 2][2 + i % 2]);
    }
}

static void multiply_heads(device *dev, const matrix *weight, int token_count, head_rows input,
                           head_rows output)
{
    head_params params = {tile_layout(*weight), weight->rows, weight->columns, token_count, input, output};
    launch_shape shape = {dim3(ceil_div(token_count, HEAD_TOKENS), weight->expert_count,
                               ceil_div(params.weight.tile_count, HEAD_WARPS)),
                          HEAD_WARPS * WARP,
                          static_cast<size_t>(std::min(token_count, HEAD_TOKENS)) * params.row_bytes()};
    with_element_type(weight->type,
                      [&](auto element) { launch(dev, head_kernel<decltype(element)>, shape, params); });
}

/* The work is the queries in the latent space, in rows as attention takes them, and then its results. */
static size_t query_bytes(const latent_args *args)
{
    const attention_shape &shape = args->shape;
    return round_up(dtype_bytes(args->key_up->type) * args->batch.token_count * (shape.head_count + 2) *
                        shape.head_size,
                    256);
}

size_t cuda_latent_work_bytes(const device *, const latent_args *args)
{
    return query_bytes(args) + dtype_bytes(args->key_up->type) * args->batch.token_count *
                                   args->shape.head_count * args->shape.latent_size;
}

void cuda_latent_attention(device *dev, const latent_args *args)
{
    const attention_shape &shape = args->shape;
    dtype type = args->key_up->type;
    int token_count = args->batch.token_count;
    attention_args inner = {
        .shape = shape,
        .batch = args->batch,
        .plan = args->plan,
        .qkv = {args->work, type},
        .scale = args->scale,
        .cache = args->cache,
        .block_stride_bytes = args->block_stride_bytes,
        .output = {static_cast<char *>(args->work) + query_bytes(args), type},
        .scratch = args->scratch,
    };
    int plain_size = args->key_up->columns;
    head_rows queries = {args->queries.data, plain_size + shape.head_size - shape.latent_size,
                         shape.head_count};
    key_params keys = {describe_attention(dev, inner),
                       queries,
                       plain_size,
                       args->latents.data,
                       args->latent_norm,
                       args->rope_table};
    with_element_type(type, [&](auto element) {
        launch(dev, key_kernel<decltype(element)>, {dim3(token_count), KEY_THREADS}, keys);
    });
    multiply_heads(dev, args->key_up, token_count, queries,
                   {args->work, shape.head_size, shape.head_count + 2});
    launch_latent_attention(dev, inner);
    multiply_heads(dev, args->value_up, token_count, {inner.output.data, shape.latent_size, shape.head_count},
                   {args->output.data, args->value_up->rows, shape.head_count});
}
