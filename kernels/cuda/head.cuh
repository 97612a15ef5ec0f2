/* One head on its way to attention: its norm, its rotation, and its form in the cache. */
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/attention.cuh"

/* One warp changes a head in shared memory. `rope` is the token's row of the table, or null. */
template <class T>
__device__ void transform_head(T *head, int size, const norm_weights &norm, const float *rope, int pair_count)
{
    int lane = threadIdx.x % WARP;
    float mean = 0;
    float scale = 1;
    if (norm.kind == NORM_LAYER) {
        for (int i = lane; i < size; i += WARP)
            mean += float(head[i]);
        mean = lanes_sum(mean) / size;
    }
    if (norm.kind != NORM_NONE) {
        float squares = 0;
        for (int i = lane; i < size; i += WARP)
            squares += (float(head[i]) - mean) * (float(head[i]) - mean);
        scale = rsqrtf(lanes_sum(squares) / size + norm.epsilon);
        __syncwarp();
    }
    auto normed = [&](int i) {
        if (norm.kind == NORM_NONE)
            return float(head[i]);
        return (float(head[i]) - mean) * scale * norm.weight[i] + (norm.bias ? norm.bias[i] : 0);
    };
    int pairs = rope ? pair_count : 0;
    for (int i = lane; i < pairs; i += WARP) {
        float first = normed(i);
        float second = normed(pairs + i);
        head[i] = T(first * rope[i] - second * rope[pairs + i]);
        head[pairs + i] = T(second * rope[i] + first * rope[pairs + i]);
    }
    for (int i = 2 * pairs + lane; i < size; i += WARP)
        head[i] = T(normed(i));
}

/* 16 bytes of a head's row in a cache of type C. FP8 codes are ordered so that the even and the odd bytes of
 * what a warp loads are tensor-core operands as they stand. */
template <class C, class T>
__device__ uint4 cache_chunk(const T *head, int chunk)
{
    if constexpr (std::is_same_v<C, fp8>) {
        uint32_t words[4] = {};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const T *low = head + chunk * 16 + i;
            words[i / 2] |=
                __nv_cvt_float2_to_fp8x2({float(low[0]), float(low[8])}, __NV_SATFINITE, __NV_E4M3)
                << i % 2 * 16;
        }
        return {words[0], words[1], words[2], words[3]};
    } else {
        return reinterpret_cast<const uint4 *>(head)[chunk];
    }
}
