/* Flash attention for one warp: 16 query rows against tiles of the cache in shared memory. T is the type of
 * the activations and C that of the cache. D is the compiled head size; a smaller head is padded with zeros.
 */
#pragma once

#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/tiles.cuh"

/* KEY_TILE keys and then their values. A row's 16-byte chunks are swizzled, to spare the banks. */
template <class C, int D>
struct cache_tile {
    static constexpr int CHUNK_ELEMENTS = 16 / sizeof(C);
    static constexpr int CHUNKS = D / CHUNK_ELEMENTS;
    static constexpr int VALUES_OFFSET = KEY_TILE * D * sizeof(C);
    static constexpr int BYTES = 2 * VALUES_OFFSET;

    static __device__ int offset(int row, int chunk)
    {
        return (row * CHUNKS + (chunk ^ (CHUNKS >= 8 ? row & 7 : row / 2 & 3))) * 16;
    }

    /* Starts copying, with THREADS threads. Rows from `row_count` on are zeros, and are not read. */
    template <int THREADS>
    static __device__ void fetch(const attention_params &params, uint32_t tile, const C *keys, int row_count,
                                 reuse policy)
    {
        int size = params.args.shape.head_size;
        int chunk = threadIdx.x % CHUNKS;
#pragma unroll
        for (int first = 0; first < KEY_TILE; first += THREADS / CHUNKS) {
            int row = first + threadIdx.x % THREADS / CHUNKS;
            bool valid = row < row_count && chunk * CHUNK_ELEMENTS < size;
            const C *key = keys + row * size + chunk * CHUNK_ELEMENTS;
            copy_async(tile + offset(row, chunk), key, valid, policy);
            copy_async(tile + VALUES_OFFSET + offset(row, chunk), key + params.keys_to_values(), valid,
                       policy);
        }
    }
};

/* The lane's pair of the 8 elements from `column`; zeros if the query is null. */
template <class T>
__device__ uint32_t read_query_pair(const attention_params &params, const T *query, int column)
{
    column += threadIdx.x % 4 * 2;
    return query && column < params.args.shape.head_size ? *reinterpret_cast<const uint32_t *>(query + column)
                                                         : 0;
}

template <class T, class C, int D>
struct warp_attention {
    using tile = cache_tile<C, D>;
    static constexpr int ROWS = 16;
    static constexpr bool WIDENS = std::is_same_v<C, fp8>;

    running_softmax softmax;
    uint4 queries[D / 16];
    float sums[D / 8][4] = {};

    /* The warp's rows are those of the item from `first_row`. */
    __device__ warp_attention(const attention_params &params, const attention_item &item, int kv_head,
                              bool takes_sink, int first_row = 0)
        : softmax(params, item, kv_head, first_row + threadIdx.x % WARP / 4, takes_sink)
    {
    }

    __device__ void load_queries(const attention_params &params, const attention_item &item, int kv_head,
                                 int first_row = 0)
    {
        int row = first_row + threadIdx.x % WARP / 4;
        const T *upper = row < item.row_count ? params.query<T>(item, kv_head, row) : nullptr;
        const T *lower = row + 8 < item.row_count ? params.query<T>(item, kv_head, row + 8) : nullptr;
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            queries[i] = {read_query_pair(params, upper, i * 16), read_query_pair(params, lower, i * 16),
                          read_query_pair(params, upper, i * 16 + 8),
                          read_query_pair(params, lower, i * 16 + 8)};
    }

    /* The same from shared memory. */
    template <int PITCH>
    __device__ void take_queries(const T (*rows)[PITCH], int row_count)
    {
        uint32_t query = shared_address(rows[min(static_cast<int>(threadIdx.x % 16), row_count - 1)]);
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            queries[i] = load_matrices<false>(query + i * 32 + threadIdx.x % WARP / 16 * 16);
    }

    static __device__ uint32_t even(uint32_t codes)
    {
        return widen_fp8<T>(codes, false, pack<T>(FP8_REBIAS<T>, FP8_REBIAS<T>));
    }

    static __device__ uint32_t odd(uint32_t codes)
    {
        return widen_fp8<T>(codes, true, pack<T>(FP8_REBIAS<T>, FP8_REBIAS<T>));
    }

    /* Both take chunks 2i and 2i + 1 of a tile's rows. */
    __device__ void add_scores(uint32_t keys_tile, int i, float (&left)[4], float (&right)[4]) const
    {
        int lane = threadIdx.x % WARP;
        uint4 keys =
            load_matrices<false>(keys_tile + tile::offset(lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
        if constexpr (WIDENS) {
            mma<T>(left, queries[2 * i], even(keys.x), odd(keys.x));
            mma<T>(right, queries[2 * i], even(keys.z), odd(keys.z));
            mma<T>(left, queries[2 * i + 1], even(keys.y), odd(keys.y));
            mma<T>(right, queries[2 * i + 1], even(keys.w), odd(keys.w));
        } else {
            mma<T>(left, queries[i], keys.x, keys.y);
            mma<T>(right, queries[i], keys.z, keys.w);
        }
    }

    __device__ void add_values(uint32_t values_tile, int i, uint4 weights)
    {
        int lane = threadIdx.x % WARP;
        uint4 values = load_matrices<true>(values_tile + tile::offset(lane % 16, 2 * i + lane / 16));
        if constexpr (WIDENS) {
            mma<T>(sums[4 * i], weights, even(values.x), even(values.y));
            mma<T>(sums[4 * i + 1], weights, odd(values.x), odd(values.y));
            mma<T>(sums[4 * i + 2], weights, even(values.z), even(values.w));
            mma<T>(sums[4 * i + 3], weights, odd(values.z), odd(values.w));
        } else {
            mma<T>(sums[2 * i], weights, values.x, values.y);
            mma<T>(sums[2 * i + 1], weights, values.z, values.w);
        }
    }

    /* TILES consecutive tiles, which start at position `key`. */
    template <int TILES = 1>
    __device__ void attend(uint32_t tiles, int key)
    {
        float scores[2 * TILES][4] = {};
#pragma unroll
        for (int i = 0; i < tile::CHUNKS / 2; i++) {
#pragma unroll
            for (int t = 0; t < TILES; t++)
                add_scores(tiles + t * tile::BYTES, i, scores[2 * t], scores[2 * t + 1]);
        }
        float rescale[2];
        softmax.update(scores, key, rescale);
        rescale_rows(sums, rescale);
#pragma unroll
        for (int t = 0; t < TILES; t++) {
            uint4 weights = weights_operand<T>(scores[2 * t], scores[2 * t + 1]);
#pragma unroll
            for (int i = 0; i < tile::CHUNKS / 2; i++)
                add_values(tiles + t * tile::BYTES + tile::VALUES_OFFSET, i, weights);
        }
    }

    /* In shared memory: each row's mean, and after it the logarithm of its weight. */
    template <int PITCH>
    __device__ void leave_results(float (*results)[PITCH], int row_count) const
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = threadIdx.x % WARP / 4 + 8 * half;
            float normaliser = softmax.normaliser(half);
            if (row >= row_count)
                continue;
#pragma unroll
            for (int i = 0; i < D / 8; i++)
                store2(&results[row][i * 8 + threadIdx.x % 4 * 2],
                       {sums[i][2 * half] * normaliser, sums[i][2 * half + 1] * normaliser});
            if (threadIdx.x % 4 == 0)
                results[row][D] = softmax.log_weight(half, normaliser);
        }
    }
};
