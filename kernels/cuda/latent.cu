/* Latent attention in its absorbed form: the kernel that caches the keys and takes each head's query into the
 * latent space, and the one that takes its result out of it. Both are bound by latency when decoding. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr int WARPS = 4;
constexpr int THREADS = WARPS * WARP;
constexpr int FEW_TOKENS = 16; /* in a block that multiplies */
constexpr int MANY_TOKENS = 32;
constexpr int PADDING_BYTES = 16; /* puts neighbouring rows in different banks */

static_assert(MAX_LATENT_SIZE <= 4 * THREADS);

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

/* A block caches a token's key, and rotates its queries' ends into their places. */
template <class T>
static __device__ void cache_key(const key_params &params, int token)
{
    __shared__ float warp_sums[WARPS];
    const attention_params &attention = params.attention;
    const attention_shape &shape = attention.args.shape;
    int slot = attention.slots[token];
    T *cached = attention.key_row<T>(max(slot, 0) >> attention.block_shift, 0, slot);
    const T *latent = static_cast<const T *>(params.latents) + static_cast<size_t>(token) * shape.head_size;
    int column = threadIdx.x * 4;
    float4 weights = column < shape.latent_size ? load4(params.norm.weight + column) : splat(0);
    wait_for_earlier_kernels();

    float4 values = column < shape.latent_size ? load4(latent + column) : splat(0);
    int pairs = (shape.head_size - shape.latent_size) / 2;
    const float *rope = params.rope_table + static_cast<size_t>(token) * 2 * pairs;
    int count = (shape.head_count + (slot != NO_INDEX)) * pairs;
    constexpr int LOADS = 5;
    for (int first = threadIdx.x; first < count; first += LOADS * THREADS) {
        float4 loaded[LOADS]; /* two elements, the cosine and the sine */
        T *targets[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int head = min(first + i * THREADS, count - 1) / pairs;
            int pair = min(first + i * THREADS, count - 1) % pairs;
            bool is_key = head == shape.head_count;
            const T *source =
                is_key ? latent + shape.latent_size : params.queries.at<T>(token, head) + params.plain_size;
            targets[i] = (is_key ? cached : attention.qkv_head<T>(token, head)) + shape.latent_size + pair;
            loaded[i] = {__ldcg(source + pair), __ldcg(source + pairs + pair), __ldcg(rope + pair),
                         __ldcg(rope + pairs + pair)};
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            auto [low, high, cosine, sine] = loaded[i];
            targets[i][0] = T(low * cosine - high * sine);
            targets[i][pairs] = T(high * cosine + low * sine);
        }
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
    int head_count;
    int token_count;
    head_rows input;
    head_rows output;

    __host__ __device__ int row_bytes() const
    {
        return weight.unit_count * unit_columns(CODES_NONE) * 2 + PADDING_BYTES;
    }

    __host__ __device__ int tile_groups() const
    {
        return ceil_div(weight.tile_count, WARPS);
    }
};

/* A block takes TOKENS of one head into shared memory, and each warp multiplies them by one tile. It reads
 * the tile's first UNITS before the earlier kernels end. */
template <class T, int TOKENS, int UNITS>
static __device__ void multiply_head(const head_params &params, int block)
{
    extern __shared__ __align__(128) char shared[];
    const tile_layout &weight = params.weight;
    int lane = threadIdx.x % WARP;
    int tile = block % params.tile_groups() * WARPS + threadIdx.x / WARP;
    int head = block / params.tile_groups() % params.head_count;
    int first_token = block / params.tile_groups() / params.head_count * TOKENS;
    int token_count = min(TOKENS, params.token_count - first_token);
    uint4 weights[UNITS][4];
    auto read_units = [&](int first) {
#pragma unroll
        for (int i = 0; i < 4 * UNITS; i++)
            weights[i / 4][i % 4] =
                read_run(weight.data + weight.offset(head, min(tile, weight.tile_count - 1),
                                                     min(first + i / 4, weight.unit_count - 1)),
                         i % 4);
    };
    read_units(0);
    wait_for_earlier_kernels();

    for (int token = threadIdx.x / WARP; token < token_count; token += WARPS) {
        const T *row = params.input.at<T>(first_token + token, head);
        for (int column = lane * 8; column < weight.unit_count * unit_columns(CODES_NONE); column += WARP * 8)
            copy_async(shared_address(shared) + token * params.row_bytes() + column * 2, row + column,
                       column < params.columns);
    }
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
    float sums[TOKENS / 8][2][4] = {};
    for (int first = 0; first < weight.unit_count; first += UNITS) {
        if (first > 0)
            read_units(first);
#pragma unroll
        for (int piece = 0; piece < 2 * UNITS; piece++) {
#pragma unroll
            for (int i = 0; i < TOKENS / 8 && first + piece / 2 < weight.unit_count; i++) {
                uint4 values = load_matrices<false>(
                    shared_address(shared) + min(i * 8 + lane % 8, token_count - 1) * params.row_bytes() +
                    (2 * first + piece) * 64 + lane / 8 * 16);
                mma<T>(sums[i][0], weights[piece / 2][piece % 2 * 2], values.x, values.y);
                mma<T>(sums[i][1], weights[piece / 2][piece % 2 * 2 + 1], values.z, values.w);
            }
        }
    }
    int column = tile * TILE_ROWS + lane / 4 * 2;
#pragma unroll
    for (int i = 0; i < TOKENS / 4; i++) {
        int token = i / 2 * 8 + lane % 4 * 2 + i % 2;
        const auto &[even, odd] = sums[i / 2];
        if (token < token_count && column < params.rows)
            store2(params.output.at<T>(first_token + token, head) + column,
                   {even[i % 2] + odd[i % 2], even[2 + i % 2] + odd[2 + i % 2]});
    }
}

struct entry_params {
    key_params keys;
    head_params heads;
};

/* The first blocks take a token's key each. */
template <class T>
static __global__ void __launch_bounds__(THREADS, 6) entry_kernel(const __grid_constant__ entry_params params)
{
    let_next_kernel_start();
    if (blockIdx.x < params.heads.token_count)
        cache_key<T>(params.keys, blockIdx.x);
    else
        multiply_head<T, MANY_TOKENS, 2>(params.heads, blockIdx.x - params.heads.token_count);
}

template <class T, int TOKENS>
static __global__ void __launch_bounds__(THREADS, 3) exit_kernel(const __grid_constant__ head_params params)
{
    let_next_kernel_start();
    multiply_head<T, TOKENS, TOKENS == FEW_TOKENS ? MAX_LATENT_SIZE / unit_columns(CODES_NONE) : 4>(
        params, blockIdx.x);
}

static head_params describe_heads(const matrix *weight, int token_count, head_rows input, head_rows output)
{
    return {tile_layout(*weight), weight->rows, weight->columns, weight->expert_count,
            token_count,          input,        output};
}

static launch_shape shape_for(const head_params &params, int block_tokens)
{
    return {dim3(ceil_div(params.token_count, block_tokens) * params.head_count * params.tile_groups()),
            THREADS, static_cast<size_t>(std::min(params.token_count, block_tokens)) * params.row_bytes()};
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
    entry_params entry = {keys, describe_heads(args->key_up, token_count, queries,
                                               {args->work, shape.head_size, shape.head_count + 2})};
    launch_shape entry_shape = shape_for(entry.heads, MANY_TOKENS);
    entry_shape.grid.x += token_count;
    head_params exit =
        describe_heads(args->value_up, token_count, {inner.output.data, shape.latent_size, shape.head_count},
                       {args->output.data, args->value_up->rows, shape.head_count});
    bool few = shape_for(exit, FEW_TOKENS).grid.x <= 3u * dev->properties.multiProcessorCount;
    with_element_type(type, [&](auto element) {
        using T = decltype(element);
        launch(dev, entry_kernel<T>, entry_shape, entry);
        launch_latent_attention(dev, inner);
        launch(dev, few ? exit_kernel<T, FEW_TOKENS> : exit_kernel<T, MANY_TOKENS>,
               shape_for(exit, few ? FEW_TOKENS : MANY_TOKENS), exit);
    });
}
