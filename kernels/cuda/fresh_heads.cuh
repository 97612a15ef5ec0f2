/* Norming and rotating one token's heads of one key head in shared memory, for the kernel that attends with
 * them. Nothing hides the time that it takes, so all threads share each phase. */
#pragma once

#include "kernels/cuda/attention.cuh"

template <class T, int D>
struct fresh_heads {
    T heads[NARROW_ROWS + 2][D + 8]; /* the queries, the key and the value */
    float2 norms[NARROW_ROWS + 1];   /* each one's mean, and the reciprocal of its deviation */
};

/* Two elements of every head that are rotated together. Past the rotated ones, neighbours go together. */
struct element_pair {
    int first;
    int second;
    float4 norms[2]; /* of a query and of the key: both weights, then both biases */
    float cosine = 1;
    float sine = 0;

    /* Reads only weights. */
    __device__ void describe(const attention_args &args, int index)
    {
        int turned = args.rope_table ? args.rope_pair_count : 0;
        first = index < turned ? index : 2 * index;
        second = index < turned ? index + turned : first + 1;
        for (int is_key = 0; is_key < 2; is_key++) {
            const norm_weights &norm = is_key ? args.key_norm : args.query_norm;
            bool weighs = norm.kind != NORM_NONE && second < args.shape.head_size;
            bool shifts = weighs && norm.bias;
            norms[is_key] = {weighs ? norm.weight[first] : 1, weighs ? norm.weight[second] : 1,
                             shifts ? norm.bias[first] : 0, shifts ? norm.bias[second] : 0};
        }
    }

    __device__ void read_angle(const attention_args &args, int token, int index)
    {
        if (!args.rope_table || index >= args.rope_pair_count)
            return;
        const float *angle = args.rope_table + token * 2 * args.rope_pair_count + index;
        cosine = __ldcg(angle);
        sine = __ldcg(angle + args.rope_pair_count);
    }

    template <class T>
    __device__ void turn(T *head, float2 norm, float4 weights) const
    {
        float low = (float(head[first]) - norm.x) * norm.y * weights.x + weights.z;
        float high = (float(head[second]) - norm.x) * norm.y * weights.y + weights.w;
        head[first] = T(low * cosine - high * sine);
        head[second] = T(high * cosine + low * sine);
    }
};

/* Eight neighbouring lanes take a head, which is padded with zeros. */
template <class T, int D>
__device__ float2 measure_head(const T *head, int size, const norm_weights &norm)
{
    float sum = 0;
    float4 squares = splat(0);
    float4 values[D / 32];
#pragma unroll
    for (int i = 0; i < D / 32; i++) {
        uint2 bits = reinterpret_cast<const uint2 *>(head)[i * 8 + threadIdx.x % 8];
        values[i] = {unpack<T>(bits.x).x, unpack<T>(bits.x).y, unpack<T>(bits.y).x, unpack<T>(bits.y).y};
        sum += sum_of(values[i]);
    }
    sum = lanes_sum<8>(sum);
    float mean = norm.kind == NORM_LAYER ? __fdividef(sum, size) : 0;
#pragma unroll
    for (int i = 0; i < D / 32; i++) {
        float4 centred = values[i] + splat((i * 8 + threadIdx.x % 8) * 4 < size ? -mean : 0);
        squares = squares + centred * centred;
    }
    float scale = rsqrtf(__fdividef(lanes_sum<8>(sum_of(squares)), size) + norm.epsilon);
    return {mean, norm.kind == NORM_NONE ? 1 : scale};
}

/* Every thread of the block calls it. It waits for the earlier kernels. */
template <int THREADS, class T, int D>
__device__ void prepare_heads(const attention_params &params, int token, int kv_head,
                              fresh_heads<T, D> &fresh)
{
    constexpr int CHUNKS = D / 8;
    constexpr int PAIRS = ceil_div(D / 2, THREADS);
    const attention_args &args = params.args;
    const attention_shape &shape = args.shape;
    int group = params.group;
    element_pair pairs[PAIRS];
#pragma unroll
    for (int i = 0; i < PAIRS; i++)
        pairs[i].describe(args, i * THREADS + threadIdx.x);
    int column = threadIdx.x % CHUNKS * 8;
    const T *row = params.qkv_head<T>(token, 0) + column;
    wait_for_earlier_kernels();

    for (int index = threadIdx.x / CHUNKS; index < group + 2; index += THREADS / CHUNKS) {
        int head = index < group ? kv_head * group + index
                                 : shape.head_count + (index - group) * shape.kv_head_count + kv_head;
        copy_async(shared_address(&fresh.heads[index][column]), row + head * shape.head_size,
                   column < shape.head_size);
    }
    commit_copies();
#pragma unroll
    for (int i = 0; i < PAIRS; i++)
        pairs[i].read_angle(args, token, i * THREADS + threadIdx.x);
    wait_for_copies<0>();
    __syncthreads();

    bool norms = args.query_norm.kind != NORM_NONE || args.key_norm.kind != NORM_NONE;
    for (int first = threadIdx.x / WARP * 4; norms && first <= group; first += THREADS / 8) {
        int index = min(first + static_cast<int>(threadIdx.x % WARP / 8), group);
        fresh.norms[index] = measure_head<T, D>(fresh.heads[index], shape.head_size,
                                                index < group ? args.query_norm : args.key_norm);
    }
    if (norms)
        __syncthreads();
    if (PAIRS * THREADS <= D / 2 || threadIdx.x < D / 2) {
#pragma unroll 3
        for (int index = 0; index <= group; index++)
#pragma unroll
            for (const element_pair &pair : pairs)
                pair.turn(fresh.heads[index], norms ? fresh.norms[index] : float2{0, 1},
                          index < group ? pair.norms[0] : pair.norms[1]);
    }
    __syncthreads();
}
