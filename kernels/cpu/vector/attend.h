/* Attention over a paged cache, with a running softmax. Keys and values are staged as floats, STAGE_POSITIONS
 * at a time and at fixed positions, and both products then run in registers. Prefill is bound by
 * multiply-adds and decode by memory. */
#ifndef STOKER_KERNELS_CPU_VECTOR_ATTEND_H
#define STOKER_KERNELS_CPU_VECTOR_ATTEND_H

#include "kernels/cpu/vector/rows.h"

/* Offsets from the position `base` at which a stage starts. */
typedef struct {
    int start;
    int end;
} span;

/* Those of the staged offsets that a token sees. */
INLINE span seen_span(const attention_tile *tile, int token, int base, span staged)
{
    int position = tile->query_position + token;
    int last = tile->last_visible ? tile->last_visible[token] : position;
    return (span){MAX(first_visible(&tile->args->shape, position) - base, staged.start),
                  MIN(last + 1 - base, staged.end)};
}

/* Converts a row, and starts to fetch the one that lies `ahead` bytes on. */
INLINE void stage_row(dtype type, float *target, const char *source, int width, ptrdiff_t ahead)
{
    size_t bytes = dtype_bytes(type);
    int i = 0;
    for (; i + 2 * LANES <= width; i += 2 * LANES) {
        __builtin_prefetch(source + i * bytes + ahead);
        store(target + i, load_as(type, source + i * bytes));
        store(target + i + LANES, load_as(type, source + (i + LANES) * bytes));
    }
    if (i + LANES <= width) {
        __builtin_prefetch(source + i * bytes + ahead);
        store(target + i, load_as(type, source + i * bytes));
        i += LANES;
    }
    for (; type == DTYPE_F32 && i < width; i++)
        target[i] = ((const float *)source)[i];
    if (i < width)
        dtype_convert(target + i, DTYPE_F32, source + i * bytes, type, (size_t)(width - i));
}

/* Stages the positions from `start` up to `end`, or as many as fit, as offsets from `base`. The other offsets
 * keep what they held: their scores are masked, and their values are not multiplied. */
INLINE void stage_as(dtype type, const attention_tile *tile, int base, int start, int end)
{
    const int block_size = tile->args->shape.block_size;
    const int head_size = tile->args->shape.head_size;
    const int latent_size = tile->args->shape.latent_size;
    const int padded_size = tile->padded_size;
    const size_t bytes = dtype_bytes(type);
    const int stage_end = MIN(end, base + STAGE_POSITIONS);
    for (int position = start; position < stage_end;) {
        int offset = position % block_size;
        int count = MIN(block_size - offset, stage_end - position);
        const char *head = cache_head(tile->args, tile->blocks[position / block_size], tile->kv_head);
        int next_block = tile->blocks[MIN(position + count, end - 1) / block_size];
        ptrdiff_t ahead = cache_head(tile->args, next_block, tile->kv_head) - head;
        float *keys = tile->keys + position - base;
        for (int i = 0; i < head_size; i++)
            stage_row(type, keys + i * STAGE_POSITIONS, head + (i * block_size + offset) * bytes, count,
                      ahead);
        float *values = tile->values + (position - base) * padded_size;
        for (int element = 0; element < latent_size; element++)
            for (int i = 0; i < count; i++)
                values[i * padded_size + element] = keys[element * STAGE_POSITIONS + i];
        for (int i = 0; i < count && !latent_size; i++)
            stage_row(type, values + i * padded_size, head + (block_size + offset + i) * head_size * bytes,
                      head_size, ahead);
        position += count;
    }
}

static void stage(const attention_tile *tile, int base, int start, int end)
{
    switch (tile->args->shape.cache_type) {
    case DTYPE_F32:
        stage_as(DTYPE_F32, tile, base, start, end);
        break;
    case DTYPE_BF16:
        stage_as(DTYPE_BF16, tile, base, start, end);
        break;
    case DTYPE_FP8:
        stage_as(DTYPE_FP8, tile, base, start, end);
        break;
    default:
        stage_as(DTYPE_F16, tile, base, start, end);
        break;
    }
}

/* result = left x right, or result += left x right. Strides are in floats. */
typedef struct {
    const float *left;
    int left_stride;
    const float *right;
    int stride; /* of the right side and of the result */
    int depth;
    bool accumulate;
    float *result;
} small_product;

INLINE void small_tile(const small_product *job, int first_row, int row_count, int column)
{
    const float *left = job->left + first_row * job->left_stride;
    const float *right = job->right + column;
    float *result = job->result + first_row * job->stride + column;
    vector sums[TILE_ROWS][2];
    UNROLLED
    for (int row = 0; row < row_count; row++) {
        sums[row][0] = job->accumulate ? load(result + row * job->stride) : splat(0);
        sums[row][1] = job->accumulate ? load(result + row * job->stride + LANES) : splat(0);
    }
    for (int i = 0; i < job->depth; i++, right += job->stride) {
        vector first = load(right);
        vector second = load(right + LANES);
        UNROLLED
        for (int row = 0; row < row_count; row++) {
            vector factor = splat(left[(ptrdiff_t)row * job->left_stride + i]);
            sums[row][0] = multiply_add(first, factor, sums[row][0]);
            sums[row][1] = multiply_add(second, factor, sums[row][1]);
        }
    }
    UNROLLED
    for (int row = 0; row < row_count; row++) {
        store(result + row * job->stride, sums[row][0]);
        store(result + row * job->stride + LANES, sums[row][1]);
    }
}

/* Covers the columns from `start` up to `end`, rounded outward to pairs of vectors. */
static void multiply_small(small_product job, int row_count, int start, int end)
{
    for (int column = start - start % (2 * LANES); column < end; column += 2 * LANES) {
        int row = 0;
        for (; row + TILE_ROWS <= row_count; row += TILE_ROWS)
            small_tile(&job, row, TILE_ROWS, column);
        for (; row + 4 <= row_count; row += 4)
            small_tile(&job, row, 4, column);
        if (row_count - row == 3)
            small_tile(&job, row, 3, column);
        else if (row_count - row == 2)
            small_tile(&job, row, 2, column);
        else if (row_count - row == 1)
            small_tile(&job, row, 1, column);
    }
}

/* Turns a row's scores into weights, of which only the offsets from `start` up to `end` are not 0. */
static void weigh_row(const attention_tile *tile, int row, int start, int end, const softmax_state *state)
{
    float *scores = tile->scores + row * STAGE_POSITIONS;
    if (start >= end) {
        memset(scores, 0, STAGE_POSITIONS * sizeof *scores);
        return;
    }
    float cap = tile->args->soft_cap;
    float scale = tile->args->scale * (tile->query_scales ? tile->query_scales[row / tile->group_size] : 1);
    for (int i = 0; i < STAGE_POSITIONS; i += LANES) {
        vector score = load(scores + i) * scale;
        store(scores + i, cap != 0 ? soft_cap(score, cap) : score);
    }
    for (int i = 0; i < start; i++)
        scores[i] = -INFINITY;
    for (int i = end; i < STAGE_POSITIONS; i++)
        scores[i] = -INFINITY;

    float old_maximum = state->maxima[row];
    vector best = splat(old_maximum);
    for (int i = 0; i < STAGE_POSITIONS; i += LANES)
        best = larger(load(scores + i), best);
    float maximum = lane_maximum(best);
    vector sum = {0};
    for (int i = 0; i < STAGE_POSITIONS; i += LANES) {
        vector weight = exponential(load(scores + i) - maximum);
        store(scores + i, weight);
        sum += weight;
    }
    if (maximum > old_maximum) {
        vector shrink = exponential(splat(old_maximum - maximum));
        float *values = state->values + row * tile->padded_size;
        for (int i = 0; i < tile->padded_size; i += LANES)
            store(values + i, load(values + i) * shrink);
        state->sums[row] *= shrink[0];
        state->maxima[row] = maximum;
    }
    state->sums[row] += lane_sum(sum);
}

static void attend(const attention_tile *tile, int start, int end, const softmax_state *state)
{
    const attention_shape *shape = &tile->args->shape;
    for (int base = start - start % STAGE_POSITIONS; base < end; base += STAGE_POSITIONS) {
        int first = MAX(start - base, 0);
        int last = MIN(end - base, STAGE_POSITIONS);
        stage(tile, base, base + first, end);
        small_product scoring = {.left = tile->queries,
                                 .left_stride = tile->padded_size,
                                 .right = tile->keys,
                                 .stride = STAGE_POSITIONS,
                                 .depth = shape->head_size,
                                 .result = tile->scores};
        multiply_small(scoring, tile->row_count, first, last);
        for (int row = 0; row < tile->row_count; row++) {
            span seen = seen_span(tile, row / tile->group_size, base, (span){first, last});
            weigh_row(tile, row, seen.start, seen.end, state);
        }
        small_product mixing = {.left = tile->scores + first,
                                .left_stride = STAGE_POSITIONS,
                                .right = tile->values + first * tile->padded_size,
                                .stride = tile->padded_size,
                                .depth = last - first,
                                .accumulate = true,
                                .result = state->values};
        multiply_small(mixing, tile->row_count, 0, value_size(shape));
    }
}

#endif
