/* Norming and rotating an item's queries and its sequence's new keys in shared memory, for the kernel that
 * attends with them. Nothing hides the time that it takes, so all threads share each phase. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* For a sequence with up to RUN tokens in the step. */
template <class T, int D, int RUN>
struct fresh_heads {
    T heads[NARROW_ROWS + 2 * RUN][D + 8]; /* the item's queries, then keys, then values */
    float2 norms[NARROW_ROWS + RUN];       /* each one's mean, and the reciprocal of its deviation */

    /* The tokens whose keys and values are there, from the sequence's first. */
    static __device__ int token_count(const attention_params &params, const attention_item &item)
    {
        return RUN == 1
                   ? 1
                   : max(params.token_of(item, item.row_count - 1) + 1, item.key_end - item.first_position);
    }
};

/* Two elements of every head that are rotated together. Past the rotated ones, neighbours go together. */
struct element_pair {
    int first;
    int second;
    float4 norms[2]; /* of a query and of the key: both weights, then both biases */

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

    /* The cosine and the sine. */
    static __device__ float2 read_angle(const attention_args &args, int token, int index)
    {
        if (!args.rope_table || index >= args.rope_pair_count)
            return {1, 0};
        const float *angle = args.rope_table + token * 2 * args.rope_pair_count + index;
        return {__ldcg(angle), __ldcg(angle + args.rope_pair_count)};
    }

    template <class T>
    __device__ void turn(T *head, float2 norm, float4 weights, float2 angle) const
    {
        float low = (float(head[first]) - norm.x) * norm.y * weights.x + weights.z;
        float high = (float(head[second]) - norm.x) * norm.y * weights.y + weights.w;
        head[first] = T(low * angle.x - high * angle.y);
        head[second] = T(high * angle.x + low * angle.y);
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
template <int THREADS, class T, int D, int RUN>
__device__ void prepare_heads(const attention_params &params, const attention_item &item, int kv_head,
                              fresh_heads<T, D, RUN> &fresh)
{
    constexpr int CHUNKS = D / 8;
    constexpr int PAIRS = D / 2;
    constexpr int TEAMS = THREADS / PAIRS; /* which take the tokens in turn */
    constexpr int TURNS = ceil_div(RUN, TEAMS);
    const attention_args &args = params.args;
    const attention_shape &shape = args.shape;
    int rows = item.row_count;
    int tokens = fresh.token_count(params, item);
    element_pair pair;
    pair.describe(args, threadIdx.x % PAIRS);
    int column = threadIdx.x % CHUNKS * 8;
    auto source = [&](int index) {
        bool is_value = index >= rows + tokens;
        int token = RUN == 1       ? 0
                    : index < rows ? params.token_of(item, index)
                                   : index - rows - is_value * tokens;
        int query_head = RUN == 1 ? kv_head * rows + index : params.head_of(item, kv_head, index);
        return params.qkv_head<T>(item.first_token + token,
                                  index < rows ? query_head
                                               : shape.head_count + is_value * shape.kv_head_count + kv_head);
    };
    wait_for_earlier_kernels();

    for (int index = threadIdx.x / CHUNKS; index < rows + 2 * tokens; index += THREADS / CHUNKS)
        copy_async(shared_address(&fresh.heads[index][column]), source(index) + column,
                   column < shape.head_size);
    commit_copies();
    float2 angles[TURNS];
#pragma unroll
    for (int i = 0; i < TURNS; i++)
        angles[i] = pair.read_angle(
            args, item.first_token + min(i * TEAMS + static_cast<int>(threadIdx.x / PAIRS), tokens - 1),
            threadIdx.x % PAIRS);
    wait_for_copies<0>();
    __syncthreads();

    bool norms = args.query_norm.kind != NORM_NONE || args.key_norm.kind != NORM_NONE;
    for (int first = threadIdx.x / WARP * 4; norms && first < rows + tokens; first += THREADS / 8) {
        int index = min(first + static_cast<int>(threadIdx.x % WARP / 8), rows + tokens - 1);
        fresh.norms[index] = measure_head<T, D>(fresh.heads[index], shape.head_size,
                                                index < rows ? args.query_norm : args.key_norm);
    }
    if (norms)
        __syncthreads();
#pragma unroll 1
    for (int token = threadIdx.x / PAIRS; token < tokens; token += TEAMS) {
        int start = RUN == 1 ? 0 : max(token * params.group - item.first_row, 0);
        int end = RUN == 1 ? rows : max(min((token + 1) * params.group - item.first_row, rows), start);
        /* The key comes after the token's queries. */
#pragma unroll 3
        for (int i = start; i <= end; i++) {
            int index = i < end ? i : rows + token;
            pair.turn(fresh.heads[index], norms ? fresh.norms[index] : float2{0, 1},
                      i < end ? pair.norms[0] : pair.norms[1], angles[0]);
        }
#pragma unroll
        for (int i = 0; i + 1 < TURNS; i++)
            angles[i] = angles[i + 1];
    }
    __syncthreads();
}
