/* Merging the results of attention over parts of a sequence's keys. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* A weighted mean of results, each of which comes with the logarithm of its weight. */
struct merged_result {
    float4 sum = splat(0);
    float highest = -INFINITY;
    float total = 0;

    __device__ void add(float4 value, float log_weight)
    {
        float top = fmaxf(highest, log_weight);
        float shift = top == -INFINITY ? 0 : top;
        float old_weight = fast_exp2(highest - shift);
        float weight = fast_exp2(log_weight - shift);
        sum = sum * splat(old_weight) + value * splat(weight);
        total = total * old_weight + weight;
        highest = top;
    }

    __device__ float4 mean() const
    {
        return sum * splat(total == 0 ? 0 : 1 / total);
    }
};

/* Every thread of a block that has left its split's result calls it. D is the compiled size of a result. */
template <class T, int D, int THREADS>
__device__ void merge_splits(const attention_params &params, const attention_item &item, int kv_head)
{
    __shared__ bool is_last;
    const attention_shape &shape = params.args.shape;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        uint32_t *arrivals = params.arrivals + item.first_partial * shape.kv_head_count + kv_head;
        is_last = atomicInc(arrivals, item.split_count - 1) == item.split_count - 1;
        __threadfence();
    }
    __syncthreads();
    if (!is_last)
        return;
    int row_floats = partial_row_floats(shape);
    int split_floats = shape.kv_head_count * NARROW_ROWS * row_floats;
    for (int i = threadIdx.x; i < item.row_count * (D / 4); i += THREADS) {
        int row = i / (D / 4);
        int column = i % (D / 4) * 4;
        if (column >= value_size(shape))
            continue;
        const float *partial =
            params.partials + item.first_partial * split_floats + (kv_head * NARROW_ROWS + row) * row_floats;
        merged_result merged;
        for (int first = 0; first < item.split_count; first += 8) {
            float4 values[8];
            float log_weights[8];
#pragma unroll
            for (int j = 0; j < 8; j++) {
                bool exists = first + j < item.split_count;
                values[j] = exists ? load4(partial + (first + j) * split_floats + column) : splat(0);
                log_weights[j] =
                    exists ? __ldcg(partial + (first + j) * split_floats + value_size(shape)) : -INFINITY;
            }
#pragma unroll
            for (int j = 0; j < 8; j++)
                merged.add(values[j], log_weights[j]);
        }
        store4(params.output<T>(item, kv_head, row) + column, merged.mean());
    }
}
