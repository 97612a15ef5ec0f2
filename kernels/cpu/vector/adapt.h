/* The two thin products of an adapter, for one segment. Bound by loads, since the weights are not
 * interleaved. */
#ifndef STOKER_KERNELS_CPU_VECTOR_ADAPT_H
#define STOKER_KERNELS_CPU_VECTOR_ADAPT_H

#include "kernels/cpu/vector/arithmetic.h"

enum {
    ADAPTED_TOGETHER = 8, /* ranks going down, and rows going up */
    MOST_PREFETCHED_BYTES = 256 << 10
};

/* Up to `count` elements from `index` on, and zeros after them. */
INLINE vector load_elements(dtype type, const void *elements, size_t index, int count)
{
    const char *start =
        (const char *)elements + index * (type == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t));
    if (count >= LANES)
        return load_as(type, start);
    float lanes[LANES] = {0};
    dtype_convert(lanes, DTYPE_F32, start, type, (size_t)count);
    return load(lanes);
}

INLINE void shrink_row(dtype type, const adapter_weights *adapter, const float *input, int columns,
                       float *inner)
{
    for (int first = 0; first < adapter->rank; first += ADAPTED_TOGETHER) {
        vector sums[ADAPTED_TOGETHER] = {0};
        for (int column = 0; column < columns; column += LANES) {
            vector values = load_some(input + column, columns - column, 0);
            UNROLLED
            for (int i = 0; i < ADAPTED_TOGETHER; i++)
                sums[i] =
                    multiply_add(load_elements(type, adapter->shrink, (size_t)(first + i) * columns + column,
                                               columns - column),
                                 values, sums[i]);
        }
        UNROLLED
        for (int i = 0; i < ADAPTED_TOGETHER; i++)
            inner[first + i] = lane_sum(sums[i]);
    }
}

/* For up to `together` of the segment's rows, from `first` on. */
INLINE void expand_rows(dtype type, int together, int first, const matrix *weight,
                        const adapter_weights *adapter, const adapter_segment *segment, const float *inner,
                        float *addends)
{
    size_t rank = (size_t)adapter->rank;
    for (int column = 0; column < weight->rows; column += LANES) {
        vector sums[ADAPTED_TOGETHER] = {0};
        for (size_t step = 0; step < rank; step++) {
            vector values =
                load_elements(type, adapter->expand, step * weight->rows + column, weight->rows - column);
            UNROLLED
            for (int i = 0; i < together; i++)
                sums[i] = multiply_add(values, splat(inner[(first + i) * rank + step]), sums[i]);
        }
        UNROLLED
        for (int i = 0; i < together; i++)
            if (first + i < segment->row_count)
                store_some(addends + (size_t)segment->rows[first + i] * weight->rows + column,
                           weight->rows - column, sums[i]);
    }
}

/* Many short rows, read side by side, are more than the processor's own prefetching follows. */
INLINE void prefetch_half(const void *elements, size_t bytes)
{
    for (size_t at = 0; bytes <= MOST_PREFETCHED_BYTES && at < bytes; at += 64)
        __builtin_prefetch((const char *)elements + at, 0, 2);
}

INLINE void adapt_as(dtype type, const matrix *weight, const adapter_weights *adapter,
                     const adapter_segment *segment, const float *inputs, float *inner, float *addends)
{
    size_t rank = (size_t)adapter->rank;
    prefetch_half(adapter->shrink, rank * weight->columns * dtype_bytes(type));
    prefetch_half(adapter->expand, rank * weight->rows * dtype_bytes(type));
    memset(inner, 0, SEGMENT_ROWS * rank * sizeof *inner);
    for (int row = 0; row < segment->row_count; row++)
        shrink_row(type, adapter, inputs + (size_t)row * weight->columns, weight->columns,
                   inner + row * rank);
    for (int first = 0; first < segment->row_count; first += ADAPTED_TOGETHER) {
        if (segment->row_count - first == 1)
            expand_rows(type, 1, first, weight, adapter, segment, inner, addends);
        else
            expand_rows(type, ADAPTED_TOGETHER, first, weight, adapter, segment, inner, addends);
    }
}

static void adapt(const matrix *weight, const adapter_weights *adapter, const adapter_segment *segment,
                  const float *inputs, float *inner, float *addends)
{
    if (weight->type == DTYPE_F32)
        adapt_as(DTYPE_F32, weight, adapter, segment, inputs, inner, addends);
    else if (weight->type == DTYPE_BF16)
        adapt_as(DTYPE_BF16, weight, adapter, segment, inputs, inner, addends);
    else
        adapt_as(DTYPE_F16, weight, adapter, segment, inputs, inner, addends);
}

#endif
