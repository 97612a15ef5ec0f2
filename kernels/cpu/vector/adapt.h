/* The two thin products of an adapter, for one segment. A few rows are bound by memory, so each half is read
 * once, a band of ranks at a time, while the next band is fetched. */
#ifndef STOKER_KERNELS_CPU_VECTOR_ADAPT_H
#define STOKER_KERNELS_CPU_VECTOR_ADAPT_H

#include "kernels/cpu/vector/arithmetic.h"

/* No size here changes the order of a sum. */
enum {
    SHRUNK_TOGETHER = 2, /* rows */
    EXPANDED_TOGETHER = 4,
    SHRINK_BAND = LANES / 2,
    EXPAND_BAND = LANES,
    LONE_EXPAND_BAND = LANES / 2 /* for one row, since more streams than that evict one another */
};

/* `count` ranks of a half, each of `width` elements. */
typedef struct {
    dtype type;
    int count;
    int width;
    const char *elements;
} band;

INLINE size_t element_bytes(dtype type)
{
    return type == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
}

INLINE band band_of(dtype type, const void *half, int first, int count, int width)
{
    return (band){type, count, width, (const char *)half + (size_t)first * width * element_bytes(type)};
}

/* Zeros stand for columns past the width. */
INLINE vector load_band(band from, int rank, int column)
{
    const char *start = from.elements + ((size_t)rank * from.width + column) * element_bytes(from.type);
    if (from.width - column >= LANES)
        return load_as(from.type, start);
    float lanes[LANES] = {0};
    dtype_convert(lanes, DTYPE_F32, start, from.type, (size_t)(from.width - column));
    return load(lanes);
}

/* Fetches what follows the band, in the order of its addresses and as fast as the band's columns are read. */
INLINE void prefetch_after(band from, int column)
{
    size_t column_bytes = from.count * element_bytes(from.type);
    UNROLLED
    for (size_t at = 0; at < LANES * column_bytes; at += 64)
        __builtin_prefetch(from.elements + ((size_t)from.width + column) * column_bytes + at);
}

INLINE void shrink_rows(band from, int row_count, const float *inputs, float *inner, size_t rank)
{
    vector sums[SHRUNK_TOGETHER][SHRINK_BAND] = {0};
    for (int column = 0; column < from.width; column += LANES) {
        prefetch_after(from, column);
        vector values[SHRUNK_TOGETHER];
        UNROLLED
        for (int row = 0; row < row_count; row++)
            values[row] = load_some(inputs + (size_t)row * from.width + column, from.width - column, 0);
        UNROLLED
        for (int i = 0; i < SHRINK_BAND; i++) {
            vector weights = load_band(from, i, column);
            UNROLLED
            for (int row = 0; row < row_count; row++)
                sums[row][i] = multiply_add(weights, values[row], sums[row][i]);
        }
    }
    UNROLLED
    for (int row = 0; row < row_count; row++) {
        UNROLLED
        for (int i = 0; i < SHRINK_BAND; i++)
            inner[row * rank + i] = lane_sum(sums[row][i]);
    }
}

/* Adds a band's products to one vector of each row. A row's sum is one chain, so several go side by side. */
INLINE void expand_columns(const vector *weights, int band_size, int row_count, const float *inner,
                           size_t rank, float *const *rows, int column, int width, bool accumulate)
{
    vector sums[EXPANDED_TOGETHER];
    UNROLLED
    for (int row = 0; row < row_count; row++)
        sums[row] = accumulate ? load_some(rows[row] + column, width - column, 0) : splat(0);
    UNROLLED
    for (int i = 0; i < band_size; i++) {
        UNROLLED
        for (int row = 0; row < row_count; row++)
            sums[row] = multiply_add(weights[i], splat(inner[row * rank + i]), sums[row]);
    }
    UNROLLED
    for (int row = 0; row < row_count; row++)
        store_some(rows[row] + column, width - column, sums[row]);
}

INLINE void expand_rows(dtype type, int band_size, int row_count, const adapter_weights *adapter, int width,
                        const int32_t *rows, const float *inner, float *addends)
{
    size_t rank = (size_t)adapter->rank;
    float *targets[SEGMENT_ROWS];
    for (int row = 0; row < row_count; row++)
        targets[row] = addends + (size_t)rows[row] * width;
    for (int first = 0; first < adapter->rank; first += band_size) {
        band from = band_of(type, adapter->expand, first, band_size, width);
        for (int column = 0; column < width; column += LANES) {
            prefetch_after(from, column);
            vector weights[EXPAND_BAND];
            UNROLLED
            for (int i = 0; i < band_size; i++)
                weights[i] = load_band(from, i, column);
            int row = 0;
            for (; row + EXPANDED_TOGETHER <= row_count; row += EXPANDED_TOGETHER)
                expand_columns(weights, band_size, EXPANDED_TOGETHER, inner + row * rank + first, rank,
                               targets + row, column, width, first > 0);
            for (; row < row_count; row++)
                expand_columns(weights, band_size, 1, inner + row * rank + first, rank, targets + row, column,
                               width, first > 0);
        }
    }
}

INLINE void adapt_as(dtype type, const matrix *weight, const adapter_weights *adapter,
                     const adapter_segment *segment, const float *inputs, float *inner, float *addends)
{
    size_t rank = (size_t)adapter->rank;
    size_t columns = (size_t)weight->columns;
    for (int first = 0; first < adapter->rank; first += SHRINK_BAND) {
        band from = band_of(type, adapter->shrink, first, SHRINK_BAND, weight->columns);
        int row = 0;
        for (; row + SHRUNK_TOGETHER <= segment->row_count; row += SHRUNK_TOGETHER)
            shrink_rows(from, SHRUNK_TOGETHER, inputs + row * columns, inner + row * rank + first, rank);
        for (; row < segment->row_count; row++)
            shrink_rows(from, 1, inputs + row * columns, inner + row * rank + first, rank);
    }
    if (segment->row_count == 1)
        expand_rows(type, LONE_EXPAND_BAND, 1, adapter, weight->rows, segment->rows, inner, addends);
    else
        expand_rows(type, EXPAND_BAND, segment->row_count, adapter, weight->rows, segment->rows, inner,
                    addends);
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
