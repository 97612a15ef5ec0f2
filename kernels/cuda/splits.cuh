/* Merging the results of attention over parts of a sequence's keys. */
#pragma once

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/counters.cuh"

/* Turns logarithms of weights into shares of their sum, and gives the logarithm of that. */
template <int COUNT>
__device__ float share_out(float (&weights)[COUNT])
{
    float highest = -INFINITY;
    for (float weight : weights)
        highest = fmaxf(highest, weight);
    float total = 0;
    for (float &weight : weights)
        total += weight = fast_exp2(weight - (highest == -INFINITY ? 0 : highest));
    for (float &weight : weights)
        weight *= total == 0 ? 0 : __fdividef(1, total);
    return highest + __log2f(total);
}

/* Four columns of a row of the output, from the results of all of the item's splits. */
template <class T, int LOADS = 8>
__device__ void merge_columns(const attention_params &params, const attention_item &item, int kv_head,
                              int row, int column)
{
    const attention_shape &shape = params.args.shape;
    int row_floats = partial_row_floats(shape);
    int split_floats = shape.kv_head_count * NARROW_ROWS * row_floats;
    const float *partial =
        params.partials + item.first_partial * split_floats + (kv_head * NARROW_ROWS + row) * row_floats;
    float4 mean = splat(0);
    float log_weight = -INFINITY;
    for (int first = 0; first < item.split_count; first += LOADS) {
        float4 values[LOADS];
        float weights[LOADS + 1];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            const float *split = partial + min(first + i, item.split_count - 1) * split_floats;
            values[i] = load4(split + column);
            weights[i] = __ldcg(split + value_size(shape));
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            weights[i] = first + i < item.split_count ? weights[i] : -INFINITY;
        weights[LOADS] = log_weight;
        log_weight = share_out(weights);
        mean = mean * splat(weights[LOADS]);
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            mean = mean + values[i] * splat(weights[i]);
    }
    store4(params.output<T>(item, kv_head, row) + column, mean);
}

/* Every thread of a block that has left its split's result calls it. D is the compiled size of a result. */
template <class T, int D, int THREADS>
__device__ void merge_splits(const attention_params &params, const attention_item &item, int kv_head)
{
    const attention_shape &shape = params.args.shape;
    __syncthreads();
    uint32_t *arrivals = params.arrivals + item.first_partial * shape.kv_head_count + kv_head;
    if (!__syncthreads_or(threadIdx.x < WARP && arrives_last(arrivals, item.split_count)))
        return;
    for (int i = threadIdx.x; i < item.row_count * (D / 4); i += THREADS)
        if (int column = i % (D / 4) * 4; column < shape.head_size)
            merge_columns<T>(params, item, kv_head, i / (D / 4), column);
}
