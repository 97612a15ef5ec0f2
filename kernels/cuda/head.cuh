/* The norm and the rotation of one query or key head. */
#pragma once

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
