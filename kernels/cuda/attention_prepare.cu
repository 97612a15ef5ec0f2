/* Norm, rotation and cache write. A thread takes the same 8 elements of up to 8 heads of one token, all of
 * one kind, and the threads of a head are neighbours in a warp. Bound by memory. */
#include "kernels/cuda/head.cuh"

constexpr int THREADS = 128;
constexpr int THREAD_HEADS = 8;
constexpr int ELEMENTS = 8;

static __host__ __device__ int query_runs(const attention_args &args)
{
    return args.rope_table || args.query_norm.kind != NORM_NONE
               ? ceil_div(args.shape.head_count, THREAD_HEADS)
               : 0;
}

/* A power of two. */
static __host__ __device__ int head_lanes(const attention_shape &shape)
{
    return shape.head_size <= 64 ? 8 : shape.head_size <= 128 ? 16 : WARP;
}

/* What turns a thread's elements of any head: each becomes (own * x + other * partner) / deviation + shift.
 */
template <class T>
struct head_turn {
    const attention_shape &shape;
    norm_weights norm;
    int pair_count;
    int first; /* element */
    float own[ELEMENTS];
    float other[ELEMENTS];
    float shift[ELEMENTS];

    __device__ int partner_of(int element) const
    {
        return element < pair_count       ? element + pair_count
               : element < 2 * pair_count ? element - pair_count
                                          : element;
    }

    /* `missing` stands for all of a null row. */
    template <class Index>
    __device__ void read(const float *row, float missing, Index index, float (&values)[ELEMENTS]) const
    {
        if (row && pair_count % ELEMENTS == 0 && reinterpret_cast<uintptr_t>(row) % sizeof(float4) == 0) {
            float4 low = load4(row + index(first));
            float4 high = load4(row + index(first) + 4);
            const float all[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            for (int i = 0; i < ELEMENTS; i++)
                values[i] = all[i];
            return;
        }
        for (int i = 0; i < ELEMENTS; i++)
            values[i] = row ? __ldcg(row + index(first + i)) : missing;
    }

    /* `rope` is the token's row of the table, or null. */
    __device__ void prepare(const float *rope)
    {
        auto pair = [&](int element) {
            return element < 2 * pair_count ? min(element, partner_of(element)) : 0;
        };
        read(rope, 1, pair, own);
        read(rope ? rope + pair_count : nullptr, 0, pair, other);
        for (int i = 0; i < ELEMENTS; i++) {
            own[i] = first + i < 2 * pair_count ? own[i] : 1;
            other[i] *= first + i < pair_count ? -1 : first + i < 2 * pair_count ? 1 : 0;
            shift[i] = 0;
        }
        if (norm.kind == NORM_NONE)
            return;
        auto fold = [&](auto index, float(&factors)[ELEMENTS]) {
            float values[ELEMENTS];
            read(norm.bias, 0, index, values);
            for (int i = 0; i < ELEMENTS; i++)
                shift[i] += values[i] * factors[i];
            read(norm.weight, 1, index, values);
            for (int i = 0; i < ELEMENTS; i++)
                factors[i] *= values[i];
        };
        fold([](int element) { return element; }, own);
        fold([&](int element) { return partner_of(element); }, other);
    }

    __device__ float head_mean(float part) const
    {
        for (int distance = head_lanes(shape) / 2; distance > 0; distance /= 2)
            part += __shfl_xor_sync(ALL_LANES, part, distance);
        return part / shape.head_size;
    }

    static __device__ void widen(uint4 chunk, float (&values)[ELEMENTS])
    {
        const uint32_t words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
        for (int i = 0; i < ELEMENTS; i++)
            values[i] = i % 2 ? unpack<T>(words[i / 2]).y : unpack<T>(words[i / 2]).x;
    }

    /* All lanes of a warp call it. Those past the head's end do not count. */
    __device__ uint4 apply(uint4 chunk, const T *head, bool counts) const
    {
        float values[ELEMENTS];
        float partners[ELEMENTS];
        widen(chunk, values);
        if (pair_count % ELEMENTS == 0) {
            widen(shuffle_chunk(chunk, threadIdx.x % WARP + (partner_of(first) - first) / ELEMENTS),
                  partners);
        } else {
            for (int i = 0; i < ELEMENTS; i++)
                partners[i] = __ldcg(head + partner_of(first + i));
            __syncwarp();
        }
        float mean = 0;
        float scale = 1;
        if (norm.kind == NORM_LAYER) {
            for (float value : values)
                mean += value;
            mean = head_mean(counts ? mean : 0);
        }
        if (norm.kind != NORM_NONE) {
            float squares = 0;
            for (float value : values)
                squares += (value - mean) * (value - mean);
            scale = rsqrtf(head_mean(counts ? squares : 0) + norm.epsilon);
        }
        for (int i = 0; i < ELEMENTS; i++)
            values[i] =
                fmaf(fmaf(own[i], values[i] - mean, other[i] * (partners[i] - mean)), scale, shift[i]);
        return {pack<T>(values[0], values[1]), pack<T>(values[2], values[3]), pack<T>(values[4], values[5]),
                pack<T>(values[6], values[7])};
    }
};

/* All lanes of a warp call it. */
template <class T, class C>
static __device__ void write_cache(C *target, uint4 chunk, bool stores)
{
    if constexpr (std::is_same_v<C, fp8>) {
        const uint4 both[] = {chunk, shuffle_chunk(chunk, threadIdx.x % WARP + 1)};
        T elements[2 * ELEMENTS];
        memcpy(elements, both, sizeof both);
        chunk = cache_chunk<C>(elements, 0);
        stores &= threadIdx.x % 2 == 0;
    }
    if (stores)
        *reinterpret_cast<uint4 *>(target) = chunk;
}

template <class T, class C>
static __global__ void __launch_bounds__(THREADS)
    prepare_kernel(const __grid_constant__ attention_params params)
{
    const attention_args &args = params.args;
    const attention_shape &shape = args.shape;
    int lanes = head_lanes(shape);
    int run = blockIdx.y - query_runs(args);
    bool is_query = run < 0;
    int token = (blockIdx.x * THREADS + threadIdx.x) / lanes;
    if (token >= args.batch.token_count)
        token = NO_INDEX;
    else if (is_query && params.wide_turns_queries)
        token = token < args.batch.sequence_count * NARROW_ROWS ? params.narrow_tokens[token] : NO_INDEX;
    if (__all_sync(ALL_LANES, token == NO_INDEX))
        return;
    int first = threadIdx.x % lanes * ELEMENTS;
    bool counts = token != NO_INDEX && first < shape.head_size;
    token = max(token, 0);
    first = min(first, shape.head_size - ELEMENTS);

    int kv_runs = ceil_div(shape.kv_head_count, THREAD_HEADS);
    bool is_value = run >= kv_runs;
    int first_head = (is_query ? blockIdx.y : run % kv_runs) * THREAD_HEADS;
    int head_count = (is_query ? shape.head_count : shape.kv_head_count) - first_head;
    T *heads = params.qkv_head<T>(
        token, first_head + (is_query ? 0 : shape.head_count + is_value * shape.kv_head_count));
    int slot = params.slots[token];
    let_next_kernel_start();
    wait_for_earlier_kernels();

    uint4 chunks[THREAD_HEADS];
#pragma unroll
    for (int i = 0; i < THREAD_HEADS; i++)
        if (i < head_count)
            chunks[i] = __ldcg(reinterpret_cast<const uint4 *>(heads + i * shape.head_size + first));
    head_turn<T> turn = {shape, is_query ? args.query_norm : args.key_norm,
                         args.rope_table ? args.rope_pair_count : 0, first};
    bool turns = !is_value && (args.rope_table || turn.norm.kind != NORM_NONE);
    if (turns)
        turn.prepare(args.rope_table ? args.rope_table + static_cast<size_t>(token) * 2 * args.rope_pair_count
                                     : nullptr);
#pragma unroll
    for (int i = 0; i < THREAD_HEADS; i++) {
        if (i >= head_count)
            break;
        T *head = heads + i * shape.head_size;
        uint4 chunk = turns ? turn.apply(chunks[i], head, counts) : chunks[i];
        if (!is_query)
            write_cache<T>(params.key_row<C>(slot >> params.block_shift, first_head + i, slot) +
                               is_value * params.keys_to_values() + first,
                           chunk, counts && slot != NO_INDEX);
        else if (counts)
            *reinterpret_cast<uint4 *>(head + first) = chunk;
    }
}

void launch_attention_prepare(device *dev, const attention_params &params)
{
    const attention_args &args = params.args;
    dim3 grid(ceil_div(args.batch.token_count * head_lanes(args.shape), THREADS),
              query_runs(args) + 2 * ceil_div(args.shape.kv_head_count, THREAD_HEADS));
    with_attention_types(args, [&](auto element, auto cached) {
        launch(dev, prepare_kernel<decltype(element), decltype(cached)>, {grid, THREADS}, params);
    });
}
