/* As warp_attention, for up to SLIM_ROWS query rows. The keys and values are the first operands, so there are
 * half as many products, sums and exponentials. A lane has rows 2 * (lane % 4) and the next, and of each 8
 * keys or columns number lane / 4. */
#pragma once

#include "kernels/cuda/flash.cuh"

constexpr int SLIM_ROWS = 8;

template <class T, class C, int D>
struct slim_attention {
    using tile = cache_tile<C, D>;
    static constexpr int ROWS = SLIM_ROWS;
    static constexpr bool WIDENS = std::is_same_v<C, fp8>;
    /* FP8 codes stay FP8_REBIAS times too small. The other operands are raised so that no sum is subnormal.
     */
    static constexpr float RAISE = WIDENS && std::is_same_v<T, bf16> ? 0x1p60f : 1;
    static constexpr float RESTORE = WIDENS ? FP8_REBIAS<T> / RAISE : 1;
    /* In base 2. A score may pass the row's highest by so much before the sums are rescaled. */
    static constexpr float SLACK = 4;

    softmax_rows softmax;
    uint2 queries[D / 16];
    float sums[D / 16][4] = {};

    __device__ slim_attention(const attention_params &params, const attention_item &item, int kv_head,
                              bool takes_sink)
        : softmax(params, item, kv_head, threadIdx.x % 4 * 2, 1, takes_sink, threadIdx.x % WARP < 4)
    {
    }

    static __device__ uint32_t raised(uint32_t pair)
    {
        return RAISE == 1 ? pair : multiply_pairs<T>(pair, pack<T>(RAISE, RAISE));
    }

    __device__ void load_queries(const attention_params &params, const attention_item &item, int kv_head)
    {
        int row = threadIdx.x % WARP / 4;
        const T *query = row < item.row_count ? params.query<T>(item, kv_head, row) : nullptr;
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            queries[i] = {raised(read_query_pair(params, query, i * 16)),
                          raised(read_query_pair(params, query, i * 16 + 8))};
    }

    template <int PITCH>
    __device__ void take_queries(const T (*rows)[PITCH], int row_count)
    {
        uint32_t query = shared_address(rows[min(static_cast<int>(threadIdx.x % 8), row_count - 1)]);
#pragma unroll
        for (int i = 0; i < D / 32; i++) {
            uint4 pairs = load_matrices<false>(query + i * 64 + threadIdx.x % WARP / 8 * 16);
            queries[2 * i] = {raised(pairs.x), raised(pairs.y)};
            queries[2 * i + 1] = {raised(pairs.z), raised(pairs.w)};
        }
    }

    static __device__ uint32_t even(uint32_t codes)
    {
        return shift_fp8<T>(codes, false);
    }

    static __device__ uint32_t odd(uint32_t codes)
    {
        return shift_fp8<T>(codes, true);
    }

    __device__ void find_scores(uint32_t keys_tile, float (&scores)[4]) const
    {
        int lane = threadIdx.x % WARP;
        float parts[2][4] = {};
        auto add = [&](int step, uint4 keys) {
            mma<T>(parts[step % 2], keys, queries[step].x, queries[step].y);
        };
#pragma unroll
        for (int i = 0; i < tile::CHUNKS / 2; i++) {
            uint4 keys = load_matrices<false>(keys_tile + tile::offset(lane % 16, 2 * i + lane / 16));
            if constexpr (WIDENS) {
                add(2 * i, {even(keys.x), even(keys.y), odd(keys.x), odd(keys.y)});
                add(2 * i + 1, {even(keys.z), even(keys.w), odd(keys.z), odd(keys.w)});
            } else {
                add(i, keys);
            }
        }
        for (int i = 0; i < 4; i++)
            scores[i] = (parts[0][i] + parts[1][i]) * RESTORE;
    }

    /* Turns the scores of the keys from `key` on into weights. */
    __device__ void weigh(float (&scores)[4], int key)
    {
        float tops[2];
        for (int i = 0; softmax.cap_scale != 0 && i < 4; i++)
            scores[i] = fast_tanh(scores[i] * softmax.cap_scale);
        for (int i = 0; i < 4; i++) {
            bool seen = softmax.sees(i % 2, key + i / 2 * 8 + threadIdx.x % WARP / 4);
            scores[i] = seen ? scores[i] * softmax.scale[i % 2] : -INFINITY;
        }
        for (int half = 0; half < 2; half++)
            tops[half] = fmaxf(scores[half], scores[2 + half]);
        if (__any_sync(ALL_LANES,
                       tops[0] > softmax.highest[0] + SLACK || tops[1] > softmax.highest[1] + SLACK)) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float rescale = softmax.raise_highest(half, lanes_max<WARP, 4>(tops[half]));
                softmax.total[half] *= rescale;
#pragma unroll
                for (int i = 0; i < D / 8; i++)
                    sums[i / 2][i % 2 * 2 + half] *= rescale;
            }
        }
        for (int i = 0; i < 4; i++)
            softmax.total[i % 2] += scores[i] = fast_exp2(scores[i] - softmax.shift(i % 2));
    }

    /* One tile, which starts at position `key`. */
    __device__ void attend(uint32_t keys_tile, int key)
    {
        int lane = threadIdx.x % WARP;
        float scores[4];
        find_scores(keys_tile, scores);
        weigh(scores, key);
        uint32_t early = transpose_matrix(raised(pack<T>(scores[0], scores[1])));
        uint32_t late = transpose_matrix(raised(pack<T>(scores[2], scores[3])));
#pragma unroll
        for (int i = 0; i < tile::CHUNKS / 2; i++) {
            uint4 values = load_matrices<true>(keys_tile + tile::VALUES_OFFSET +
                                               tile::offset(lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
            if constexpr (WIDENS) {
                mma<T>(sums[2 * i], {even(values.x), odd(values.x), even(values.z), odd(values.z)}, early,
                       late);
                mma<T>(sums[2 * i + 1], {even(values.y), odd(values.y), even(values.w), odd(values.w)}, early,
                       late);
            } else {
                mma<T>(sums[i], values, early, late);
            }
        }
    }

    template <int PITCH>
    __device__ void leave_results(float (*results)[PITCH], int row_count) const
    {
        int column = threadIdx.x % WARP / 4;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = threadIdx.x % 4 * 2 + half;
            float normaliser = normaliser_of(lanes_sum<WARP, 4>(softmax.total[half]));
            if (row >= row_count)
                continue;
#pragma unroll
            for (int i = 0; i < D / 8; i++)
                results[row][i * 8 + column] = sums[i / 2][i % 2 * 2 + half] * (normaliser * RESTORE);
            if (column == 0)
                results[row][D] = softmax.log_weight(half, normaliser);
        }
    }
};
