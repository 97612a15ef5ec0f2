/* Norming and rotating queries that are tensor-core operands already, which spares them a trip through
 * memory. A lane has two rows, 8 apart, and of each 8 elements two. An element's partner, half a head away,
 * is in the same lane. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* With two heads or more to a token, an item's angles take no more room than its queries. */
inline bool can_turn_queries(const attention_args &args)
{
    const norm_weights &norm = args.query_norm;
    return args.rope_table && 2 * args.rope_pair_count == args.shape.head_size &&
           args.shape.head_count >= 2 * args.shape.kv_head_count &&
           (norm.kind == NORM_NONE || (norm.kind == NORM_RMS && !norm.bias));
}

/* In shared memory each token of the item has its cosines and then its sines, swizzled in runs of 8. */
template <int D>
__device__ inline int angle_offset(int token, int run)
{
    return (token * D + (run ^ (token & 3)) * 8) * sizeof(float);
}

template <int D, int THREADS>
__device__ inline void copy_angles(const attention_params &params, const attention_item &item, uint32_t to)
{
    constexpr int CHUNKS = D / 4;
    int first = params.token_of(item, 0);
    int count = params.token_of(item, item.row_count - 1) + 1 - first;
    int chunk = threadIdx.x % CHUNKS;
    const float *from =
        params.args.rope_table + static_cast<size_t>(item.first_token + first) * D + chunk * 4;
    for (int token = threadIdx.x % THREADS / CHUNKS; token < count; token += THREADS / CHUNKS)
        copy_async(to + angle_offset<D>(token, chunk / 2) + chunk % 2 * 16, from + token * D);
}

/* `row` is the first of the lane's two in the item. The angles and the norm's weights are in shared memory.
 */
template <class T, int D>
__device__ inline void turn_queries(const attention_params &params, const attention_item &item, int row,
                                    const char *angles, const float *norm_weight, uint4 (&queries)[D / 16])
{
    constexpr int RUNS = D / 8; /* of 8 elements */
    const norm_weights &norm = params.args.query_norm;
    auto pair_in = [&](int half, int run) -> uint32_t & {
        uint4 &operand = queries[run / 2];
        return run % 2 ? (half ? operand.w : operand.z) : (half ? operand.y : operand.x);
    };
    auto read = [](const void *run) {
        return static_cast<const float2 *>(run)[threadIdx.x % 4];
    };
    int tokens[2];
    for (int half = 0; half < 2; half++)
        tokens[half] =
            params.token_of(item, min(row + 8 * half, item.row_count - 1)) - params.token_of(item, 0);
    auto rotate = [&](auto element_pair) {
#pragma unroll
        for (int i = 0; i < RUNS; i++) {
            int half = i % 2;
            int run = i / 2;
            float2 first = element_pair(half, run);
            float2 second = element_pair(half, run + RUNS / 2);
            float2 cosine = read(angles + angle_offset<D>(tokens[half], run));
            float2 sine = read(angles + angle_offset<D>(tokens[half], run + RUNS / 2));
            pair_in(half, run) = pack<T>(fmaf(first.x, cosine.x, -second.x * sine.x),
                                         fmaf(first.y, cosine.y, -second.y * sine.y));
            pair_in(half, run + RUNS / 2) = pack<T>(fmaf(second.x, cosine.x, first.x * sine.x),
                                                    fmaf(second.y, cosine.y, first.y * sine.y));
        }
    };
    if (norm.kind == NORM_NONE) {
        rotate([&](int half, int run) { return unpack<T>(pair_in(half, run)); });
        return;
    }
    float2 weights[RUNS];
    float scales[2] = {};
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
        weights[run] = read(norm_weight + run * 8);
        for (int half = 0; half < 2; half++) {
            float2 pair = unpack<T>(pair_in(half, run));
            scales[half] = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, scales[half]));
        }
    }
    for (float &scale : scales)
        scale = rsqrtf(lanes_sum<4>(scale) / D + norm.epsilon);
    rotate([&](int half, int run) {
        float2 pair = unpack<T>(pair_in(half, run));
        return float2{pair.x * scales[half] * weights[run].x, pair.y * scales[half] * weights[run].y};
    });
}
