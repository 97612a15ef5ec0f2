/* The two ends that every kind of product shares: reading a row of its input, and what follows the sums. */
#ifndef STOKER_KERNELS_CPU_VECTOR_ENDS_H
#define STOKER_KERNELS_CPU_VECTOR_ENDS_H

#include "kernels/cpu/vector/rows.h"

typedef struct {
    const float *values;
    int width;
    const int32_t *order;
    norm_weights norm;
    row_moments moments;
} input_row;

INLINE input_row open_input(const linear_args *args, int row)
{
    int width = args->weight->columns;
    size_t source_row = args->input_rows ? (size_t)args->input_rows[row] : (size_t)row;
    const float *values = (const float *)args->input.data + source_row * width;
    return (input_row){values, width, args->weight->column_order, args->norm,
                       measure_row(&args->norm, values, width)};
}

static vector load_reordered(const input_row *input, int start)
{
    float lanes[LANES] = {0};
    for (int i = 0; i < MIN(LANES, input->width - start); i++) {
        int column = input->order[start + i];
        lanes[i] = (input->values[column] - input->moments.mean) * input->moments.inverse_deviation;
        if (input->norm.kind != NORM_NONE)
            lanes[i] =
                lanes[i] * input->norm.weight[column] + (input->norm.bias ? input->norm.bias[column] : 0);
    }
    return load(lanes);
}

/* What the weight's columns from `start` on multiply, with zeros past the last. */
INLINE vector load_input(const input_row *input, int start)
{
    if (start >= input->width)
        return splat(0);
    return input->order ? load_reordered(input, start)
                        : load_normed(&input->norm, input->moments, input->values, start, input->width);
}

/* The tile of the scratch that holds a row. */
INLINE void *tile_of(const product *job, int row)
{
    return (char *)job->args->scratch + row / job->tile_rows * job->tile_bytes;
}

INLINE const char *panel_at(const product *job, int panel)
{
    return (const char *)job->args->weight->data + panel * job->panel_bytes;
}

/* Everything after the product, for one vector of outputs in each row. `sums` has two vectors a row. */
static void finish(const product *job, const vector *sums, int first_row, int row_count, int column)
{
    const linear_args *args = job->args;
    int count = job->output_width - column;
    if (count <= 0)
        return;
    bool gated = args->weight->gated;
    vector bias = args->bias ? load_some(args->bias + column, count, 0) : splat(0);
    vector gated_bias =
        args->bias && gated ? load_some(args->bias + job->output_width + column, count, 0) : splat(0);
    float *output = (float *)args->output.data + (size_t)first_row * job->output_width + column;
    for (int row = 0; row < row_count; row++, sums += 2, output += job->output_width) {
        float row_scale = args->row_scales ? args->row_scales[first_row + row] : 1;
        float sum_scale = job->scales_sums ? row_scale : 1;
        const float *addends = args->adapters.segment_count
                                   ? (const float *)args->adapters.scratch +
                                         (size_t)(first_row + row) * args->weight->rows + column
                                   : NULL;
        vector value = sums[0] * sum_scale + (addends ? bias + load_some(addends, count, 0) : bias);
        value = activate(args->activation, value);
        if (gated) {
            vector factor = sums[1] * sum_scale + gated_bias;
            if (addends)
                factor += load_some(addends + job->output_width, count, 0);
            value *= args->activation == ACTIVATION_CLAMPED ? clip(factor, CLAMPED_LIMIT) + 1 : factor;
        }
        value *= job->scales_sums ? args->scale : args->scale * row_scale;
        if (args->soft_cap != 0)
            value = soft_cap(value, args->soft_cap);
        if (args->clip != 0)
            value = clip(value, args->clip);
        if (args->accumulate)
            value += load_some(output, count, 0);
        store_some(output, count, value);
    }
}

INLINE void finish_panel(const product *job, const vector *sums, int first_row, int row_count, int panel)
{
    if (job->args->weight->gated) {
        finish(job, sums, first_row, row_count, panel * LANES);
    } else {
        finish(job, sums, first_row, row_count, 2 * panel * LANES);
        finish(job, sums + 1, first_row, row_count, (2 * panel + 1) * LANES);
    }
}

#endif
