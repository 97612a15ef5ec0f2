/* Products in floating point. A tile of TILE_ROWS input rows by one panel stays in registers from the first
 * column to the last, so every output is summed in one order whatever the batch. Many rows are bound by
 * multiply-adds. A few are bound by memory, and take WIDE_PANELS panels at once to keep enough sums in
 * flight. */
#ifndef STOKER_KERNELS_CPU_VECTOR_PRODUCT_H
#define STOKER_KERNELS_CPU_VECTOR_PRODUCT_H

#include "kernels/cpu/vector/ends.h"

enum {
    WIDE_ROWS = 2,
    TILE_SUMS = 2 * MAX(TILE_ROWS, WIDE_ROWS *WIDE_PANELS),
    CHUNK_FLOATS = TILE_ROWS * CHUNK_COLUMNS
};

/* What the panels hold. */
INLINE dtype element_type(const matrix *weight)
{
    return weight->quantized.codes == CODES_FP8 ? DTYPE_FP8 : weight->type;
}

static void pack(const product *job, int row)
{
    const input_row input = open_input(job->args, row);
    float *chunk = (float *)tile_of(job, row) + row % TILE_ROWS * CHUNK_COLUMNS;
    for (int start = 0; start < input.width; start += CHUNK_COLUMNS, chunk += CHUNK_FLOATS) {
        for (int i = 0; i < CHUNK_COLUMNS; i += LANES) {
            vector value = load_input(&input, start + i);
#ifdef HAS_BFLOAT16_DOT
            if (element_type(job->args->weight) == DTYPE_BF16) {
                store_bfloat16(chunk + i / 2, value);
                continue;
            }
#endif
            store(chunk + i, value);
        }
    }
}

/* One column of a pair, for the two vectors of a panel's rows. */
INLINE vector load_column(dtype type, const char *pair, int column, int half)
{
    if (type == DTYPE_FP8)
        return load_small_fp8(pair + (2 * column + half) * LANES);
    if (type != DTYPE_BF16)
        return load_as(type, pair + (2 * column + half) * LANES * dtype_bytes(type));
    lane_bits bits = (lane_bits)load(pair + half * sizeof(vector));
    return (vector)(column == 0 ? bits << 16 : bits & 0xFFFF0000);
}

/* A multiply-add that stays in its place and in its register. Left to itself the compiler reorders these, and
 * with every register in use it then spills sums. */
INLINE vector add_product(vector a, vector b, vector sum)
{
#if defined(__FMA__) && LANES > 4
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

/* Panels that are taken several at a time are read only once, so they need not displace anything in the
 * caches. */
INLINE void prefetch_weights(const char *reading, int panel_count)
{
    if (panel_count == 1)
        __builtin_prefetch(reading + PREFETCH_BYTES);
    else
        __builtin_prefetch(reading + PREFETCH_BYTES / panel_count, 0, 0);
}

/* Adds the products of columns 2 * `index` and 2 * `index` + 1 of a chunk. */
INLINE void add_pair(dtype type, int row_count, const char *pair, const float *chunk, int index, vector *sums)
{
#ifdef HAS_BFLOAT16_DOT
    if (type == DTYPE_BF16) {
        vector first = load(pair);
        vector second = load(pair + sizeof(vector));
        UNROLLED
        for (int row = 0; row < row_count; row++) {
            uint32_t input;
            memcpy(&input, chunk + row * CHUNK_COLUMNS + index, sizeof input);
            sums[2 * row] = dot_pairs(first, input, sums[2 * row]);
            sums[2 * row + 1] = dot_pairs(second, input, sums[2 * row + 1]);
        }
        return;
    }
#endif
    UNROLLED
    for (int column = 0; column < 2; column++) {
        vector first = load_column(type, pair, column, 0);
        vector second = load_column(type, pair, column, 1);
        UNROLLED
        for (int row = 0; row < row_count; row++) {
            vector input = splat(chunk[row * CHUNK_COLUMNS + 2 * index + column]);
            sums[2 * row] = add_product(first, input, sums[2 * row]);
            sums[2 * row + 1] = add_product(second, input, sums[2 * row + 1]);
        }
    }
}

INLINE void add_chunks(dtype type, int row_count, int panel_count, size_t panel_bytes, int chunk_count,
                       const float *chunk, const char *pair, vector *sums)
{
    const size_t pair_bytes = 4 * LANES * dtype_bytes(type);
    UNROLLED
    for (int i = 0; i < 2 * row_count * panel_count; i++)
        sums[i] = splat(0);
    for (int left = chunk_count; left > 0; left--, chunk += CHUNK_FLOATS) {
        for (int index = 0; index < CHUNK_COLUMNS / 2; index++, pair += pair_bytes) {
            UNROLLED
            for (int panel = 0; panel < panel_count; panel++) {
                UNROLLED
                for (size_t line = 0; line < pair_bytes; line += LINE_BYTES)
                    prefetch_weights(pair + panel * panel_bytes + line, panel_count);
                add_pair(type, row_count, pair + panel * panel_bytes, chunk, index,
                         sums + 2 * row_count * panel);
            }
        }
    }
}

/* Leaves the sums in `results` as [panel][row][half]. */
INLINE void sum_tile(dtype type, int row_count, int panel_count, const product *job, const float *chunk,
                     const char *pair, vector *results)
{
    vector sums[TILE_SUMS];
    if (type != DTYPE_FP8) {
        add_chunks(type, row_count, panel_count, job->panel_bytes, job->chunk_count, chunk, pair, sums);
        UNROLLED
        for (int i = 0; i < 2 * row_count * panel_count; i++)
            results[i] = sums[i];
        return;
    }
    memset(results, 0, 2 * sizeof(vector) * row_count * panel_count);
    for (int left = job->chunk_count; left > 0; left -= job->group_chunks) {
        int count = MIN(left, job->group_chunks);
        const char *scales = pair;
        pair += 2 * sizeof(vector);
        add_chunks(type, row_count, panel_count, job->panel_bytes, count, chunk, pair, sums);
        UNROLLED
        for (int i = 0; i < 2 * row_count * panel_count; i++) {
            vector scale = load(scales + i / (2 * row_count) * job->panel_bytes + i % 2 * sizeof(vector));
            results[i] = multiply_add(sums[i], scale * FP8_WIDENING, results[i]);
        }
        chunk += count * CHUNK_FLOATS;
        pair += count * CHUNK_COLUMNS * 2 * LANES;
    }
}

/* Calls sum_tile with constants. Rows past `row_count` in the scratch are never read. */
INLINE void sum_tile_of_type(dtype type, int row_count, int panel_count, const product *job,
                             const float *chunk, const char *pair, vector *results)
{
#define TILE(rows, panels)                                                                                   \
    if ((rows) <= TILE_ROWS && row_count == (rows) && panel_count == (panels))                               \
    sum_tile(type, MIN(rows, TILE_ROWS), panels, job, chunk, pair, results)
    TILE(1, WIDE_PANELS);
    TILE(2, WIDE_PANELS);
    TILE(1, 1);
    TILE(2, 1);
    TILE(3, 1);
    TILE(4, 1);
    TILE(5, 1);
    TILE(6, 1);
    TILE(7, 1);
    TILE(8, 1);
#undef TILE
}

static void multiply_tile(const product *job, int first_row, int row_count, int first_panel, int panel_count)
{
    const matrix *weight = job->args->weight;
    const float *chunk = tile_of(job, first_row);
    const char *pair = panel_at(job, first_panel);
    vector results[TILE_SUMS];
    switch (element_type(weight)) {
    case DTYPE_F32:
        sum_tile_of_type(DTYPE_F32, row_count, panel_count, job, chunk, pair, results);
        break;
    case DTYPE_BF16:
        sum_tile_of_type(DTYPE_BF16, row_count, panel_count, job, chunk, pair, results);
        break;
    case DTYPE_FP8:
        sum_tile_of_type(DTYPE_FP8, row_count, panel_count, job, chunk, pair, results);
        break;
    default:
        sum_tile_of_type(DTYPE_F16, row_count, panel_count, job, chunk, pair, results);
        break;
    }
    for (int i = 0; i < panel_count; i++)
        finish_panel(job, results + 2 * row_count * i, first_row, row_count, first_panel + i);
}

static void multiply(const product *job, int first_row, int row_count, int first_panel, int panel_count)
{
    int panel = first_panel;
    int end = first_panel + panel_count;
    for (; row_count <= WIDE_ROWS && panel + WIDE_PANELS <= end; panel += WIDE_PANELS)
        multiply_tile(job, first_row, row_count, panel, WIDE_PANELS);
    for (; panel < end; panel++)
        for (int row = 0; row < row_count; row += TILE_ROWS)
            multiply_tile(job, first_row + row, MIN(TILE_ROWS, row_count - row), panel, 1);
}

#endif
