/* Flash attention for one warp: 16 query rows against tiles of the cache in shared memory. D is the compiled
 * head size; a smaller head is padded with zeros. */
#pragma once

#include "kernels/cuda/softmax.cuh"

/* KEY_TILE keys and then their values. A row's 16-byte chunks are swizzled, to spare the banks. */
template <class T, int D>
struct cache_tile {
    static constexpr int CHUNKS = D / 8;
    static constexpr int VALUES_OFFSET = KEY_TILE * D * sizeof(T);
    static constexpr int BYTES = 2 * VALUES_OFFSET;

    static __device__ int offset(int row, int chunk)
    {
        return (row * CHUNKS + (chunk ^ (row & 7))) * 16;
    }

    /* Starts copying, with THREADS threads. Rows from `row_count` on are zeros, and are not read. */
    template <int THREADS>
    static __device__ void fetch(const attention_params &params, uint32_t tile, const T *keys, int row_count)
    {
        int size = params.args.shape.head_size;
        int chunk = threadIdx.x % CHUNKS;
#pragma unroll
        for (int first = 0; first < KEY_TILE; first += THREADS / CHUNKS) {
            int row = first + threadIdx.x % THREADS / CHUNKS;
            bool valid = row < row_count && chunk * 8 < size;
            const T *key = keys + row * size + chunk * 8;
            copy_async(tile + offset(row, chunk), key, valid);
            copy_async(tile + VALUES_OFFSET + offset(row, chunk), key + params.keys_to_values(), valid);
        }
    }
};

template <class T, int D>
struct warp_attention {
    using tile = cache_tile<T, D>;

    running_softmax softmax;
    uint4 queries[D / 16];
    float sums[D / 8][4] = {};

    /* Takes this lane's two rows; null for one that does not exist. */
    __device__ void load_queries(const T *upper, const T *lower, int head_size)
    {
        auto read = [&](const T *row, int column) {
            column += threadIdx.x % 4 * 2;
            return row && column < head_size ? *reinterpret_cast<const uint32_t *>(row + column) : 0;
        };
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            queries[i] = {read(upper, i * 16), read(lower, i * 16), read(upper, i * 16 + 8),
                          read(lower, i * 16 + 8)};
    }

    /* TILES consecutive tiles, which start at position `key`. */
    template <int TILES>
    __device__ void attend(uint32_t tiles, int key)
    {
        int lane = threadIdx.x % WARP;
        float scores[2 * TILES][4] = {};
#pragma unroll
        for (int i = 0; i < D / 16; i++) {
#pragma unroll
            for (int t = 0; t < TILES; t++) {
                uint4 keys = load_matrices<false>(
                    tiles + t * tile::BYTES + tile::offset(lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
                mma<T>(scores[2 * t], queries[i], keys.x, keys.y);
                mma<T>(scores[2 * t + 1], queries[i], keys.z, keys.w);
            }
        }
        float rescale[2];
        softmax.update(scores, key, rescale);
        rescale_rows(sums, rescale);
#pragma unroll
        for (int t = 0; t < TILES; t++) {
            uint4 weights = weights_operand<T>(scores[2 * t], scores[2 * t + 1]);
#pragma unroll
            for (int i = 0; i < D / 16; i++) {
                uint4 values = load_matrices<true>(tiles + t * tile::BYTES + tile::VALUES_OFFSET +
                                                   tile::offset(lane % 16, 2 * i + lane / 16));
                mma<T>(sums[2 * i], weights, values.x, values.y);
                mma<T>(sums[2 * i + 1], weights, values.z, values.w);
            }
        }
    }
};
