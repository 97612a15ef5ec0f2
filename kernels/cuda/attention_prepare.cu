/* Norm, rotation and cache write. A block takes up to 48 heads of one token through shared memory. Bound by
 * memory. */
#include "kernels/cuda/head.cuh"

constexpr int THREADS = 256;
constexpr int BLOCK_HEADS = 48;

static __host__ __device__ int untouched_heads(const attention_args &args)
{
    return args.rope_table || args.query_norm.kind != NORM_NONE ? 0 : args.shape.head_count;
}

template <class T, class C>
static __global__ void __launch_bounds__(THREADS) prepare_kernel(attention_params params)
{
    extern __shared__ uint4 chunks[];
    const attention_args &args = params.args;
    const attention_shape &shape = args.shape;
    int token = blockIdx.x;
    int first_head = untouched_heads(args) + blockIdx.y * BLOCK_HEADS;
    int first_value_head = shape.head_count + shape.kv_head_count;
    int head_count = min(BLOCK_HEADS, first_value_head + shape.kv_head_count - first_head);
    int head_chunks = shape.head_size / 8;
    float *rope = reinterpret_cast<float *>(chunks + BLOCK_HEADS * head_chunks);
    uint4 *row = reinterpret_cast<uint4 *>(params.qkv_head<T>(token, first_head));
    int slot = params.slots[token];
    let_next_kernel_start();
    wait_for_earlier_kernels();

    for (int i = threadIdx.x; i < head_count * head_chunks; i += THREADS)
        copy_async(shared_address(chunks + i), row + i);
    commit_copies();
    if (args.rope_table && threadIdx.x < 2 * args.rope_pair_count)
        rope[threadIdx.x] =
            __ldcg(args.rope_table + static_cast<size_t>(token) * 2 * args.rope_pair_count + threadIdx.x);
    wait_for_copies<0>();
    __syncthreads();

    int lane = threadIdx.x % WARP;
    for (int i = threadIdx.x / WARP; i < head_count; i += THREADS / WARP) {
        int head = first_head + i;
        if (head < first_value_head)
            transform_head(reinterpret_cast<T *>(chunks + i * head_chunks), shape.head_size,
                           head < shape.head_count ? args.query_norm : args.key_norm,
                           args.rope_table ? rope : nullptr, args.rope_pair_count);
        __syncwarp();
        const T *elements = reinterpret_cast<const T *>(chunks + i * head_chunks);
        if (head < shape.head_count) {
            if (lane < head_chunks)
                row[i * head_chunks + lane] = chunks[i * head_chunks + lane];
        } else if (slot != NO_INDEX && lane * 16 < shape.head_size * sizeof(C)) {
            bool is_value = head >= first_value_head;
            C *target = params.key_row<C>(slot >> params.block_shift,
                                          head - (is_value ? first_value_head : shape.head_count), slot);
            reinterpret_cast<uint4 *>(target + (is_value ? params.keys_to_values() : 0))[lane] =
                cache_chunk<C>(elements, lane);
        }
    }
}

void launch_attention_prepare(device *dev, const attention_params &params)
{
    const attention_shape &shape = params.args.shape;
    dim3 grid(
        params.args.batch.token_count,
        ceil_div(shape.head_count + 2 * shape.kv_head_count - untouched_heads(params.args), BLOCK_HEADS));
    size_t shared_bytes = shape.head_size * (BLOCK_HEADS * dtype_bytes(params.args.qkv.type) + sizeof(float));
    with_attention_types(params.args, [&](auto element, auto cached) {
        launch(dev, prepare_kernel<decltype(element), decltype(cached)>, {grid, THREADS, shared_bytes},
               params);
    });
}
