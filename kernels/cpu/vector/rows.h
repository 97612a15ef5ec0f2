/* Passes over one row: norms, rotation, the two halves of a softmax, and the plain read that measures
 * bandwidth. */
#ifndef STOKER_KERNELS_CPU_VECTOR_ROWS_H
#define STOKER_KERNELS_CPU_VECTOR_ROWS_H

#include "kernels/cpu/vector/arithmetic.h"

typedef struct {
    float mean;
    float inverse_deviation;
} row_moments;

static row_moments measure_row(const norm_weights *norm, const float *input, int width)
{
    row_moments moments = {0, 1};
    if (norm->kind == NORM_NONE)
        return moments;
    if (norm->kind == NORM_LAYER) {
        vector sum = {0};
        for (int i = 0; i < width; i += LANES)
            sum += load_some(input + i, width - i, 0);
        moments.mean = lane_sum(sum) / (float)width;
    }
    vector squares = {0};
    for (int i = 0; i < width; i += LANES) {
        vector centred = load_some(input + i, width - i, moments.mean) - moments.mean;
        squares = multiply_add(centred, centred, squares);
    }
    moments.inverse_deviation = 1 / sqrtf(lane_sum(squares) / (float)width + norm->epsilon);
    return moments;
}

/* The normed row from `start` on, with zeros past its width. */
INLINE vector load_normed(const norm_weights *norm, row_moments moments, const float *input, int start,
                          int width)
{
    int count = width - start;
    if (norm->kind == NORM_NONE)
        return load_some(input + start, count, 0);
    vector value = (load_some(input + start, count, moments.mean) - moments.mean) * moments.inverse_deviation;
    value *= load_some(norm->weight + start, count, 0);
    return norm->bias ? value + load_some(norm->bias + start, count, 0) : value;
}

static void normalize(const norm_weights *norm, const float *input, int width, bool accumulate, float *output)
{
    row_moments moments = measure_row(norm, input, width);
    for (int i = 0; i < width; i += LANES) {
        vector value = load_normed(norm, moments, input, i, width);
        if (accumulate)
            value += load_some(output + i, width - i, 0);
        store_some(output + i, width - i, value);
    }
}

static void rotate(float *head, const float *angles, int pair_count)
{
    for (int i = 0; i < pair_count; i += LANES) {
        int count = pair_count - i;
        vector first = load_some(head + i, count, 0);
        vector second = load_some(head + pair_count + i, count, 0);
        vector cosine = load_some(angles + i, count, 0);
        vector sine = load_some(angles + pair_count + i, count, 0);
        store_some(head + i, count, first * cosine - second * sine);
        store_some(head + pair_count + i, count, second * cosine + first * sine);
    }
}

static void blend(float *target, float target_weight, const float *source, float source_weight, int count)
{
    for (int i = 0; i < count; i += LANES) {
        vector kept = load_some(target + i, count - i, 0) * target_weight;
        store_some(target + i, count - i, kept + load_some(source + i, count - i, 0) * source_weight);
    }
}

static float row_maximum(const float *values, int count)
{
    vector best = splat(-INFINITY);
    lane_mask numbers = ~(lane_mask){0};
    for (int i = 0; i < count; i += LANES) {
        vector value = load_some(values + i, count - i, -INFINITY);
        numbers &= value >= -INFINITY;
        best = larger(value, best);
    }
    for (int i = 0; i < LANES; i++)
        if (!numbers[i])
            return NAN;
    return lane_maximum(best);
}

static double exponentiate(const float *values, int count, float maximum, float scale, float lowest,
                           float *weights)
{
    enum {
        RUN = 512 /* a float sum over a whole vocabulary would lose the small terms */
    };
    double total = 0;
    for (int start = 0; start < count; start += RUN) {
        vector sum = {0};
        for (int i = start; i < MIN(start + RUN, count); i += LANES) {
            vector value = load_some(values + i, count - i, -INFINITY);
            lane_mask kept = (value >= lowest) & (value > -INFINITY);
            vector weight = choose(kept, exponential((value - maximum) * scale), splat(0));
            store_some(weights + i, count - i, weight);
            sum += weight;
        }
        total += lane_sum(sum);
    }
    return total;
}

enum {
    LINE_BYTES = 64,
    PREFETCH_BYTES = 2048 /* in flight, over all the streams that a loop reads */
};

static uint32_t stream(const char *memory, size_t bytes)
{
    enum {
        STREAMS = 4
    };
    size_t part = bytes / STREAMS;
    lane_bits bits = {0};
    for (size_t offset = 0; offset < part; offset += LINE_BYTES) {
        UNROLLED
        for (int i = 0; i < STREAMS; i++) {
            __builtin_prefetch(memory + i * part + offset + PREFETCH_BYTES / STREAMS);
            bits ^= (lane_bits)load(memory + i * part + offset);
        }
    }
    return bits[0] ^ bits[LANES - 1];
}

#endif
