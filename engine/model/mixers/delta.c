/* A gated delta network, which keeps one state of a fixed size for each sequence in place of a cache. */
#include "engine/model/mixers/mixer.h"

static projection_shape stored_apart(const delta_shape *shape)
{
    int keys = shape->key_head_count * shape->key_size;
    int values = shape->value_head_count * shape->value_size;
    int channels = delta_channels(shape);
    return (projection_shape){
        .pieces = {{ROLE_DELTA_QKV, keys},
                   {ROLE_DELTA_QKV, keys},
                   {ROLE_DELTA_QKV, values},
                   {ROLE_DELTA_Z, values},
                   {ROLE_DELTA_B, shape->value_head_count},
                   {ROLE_DELTA_A, shape->value_head_count}},
        .picks = {{1, channels, 0, 0}, {1, channels, keys, 0}, {1, channels, 2 * keys, 0}},
    };
}

/* One tensor has each key head's query, key, values and z together, and another its b and a. */
static projection_shape stored_by_key_head(const delta_shape *shape)
{
    enum {
        QKVZ_PIECES = 4
    };
    int group_count = shape->key_head_count;
    int sharers = shape->value_head_count / group_count;
    int values = sharers * shape->value_size;
    const int runs[MAX_PIECES] = {shape->key_size, shape->key_size, values, values, sharers, sharers};
    projection_shape input = {0};
    for (int i = 0, first_row = 0; i < MAX_PIECES; first_row += runs[i++]) {
        bool is_qkvz = i < QKVZ_PIECES;
        int group_rows = 2 * (is_qkvz ? shape->key_size + values : sharers);
        if (i == QKVZ_PIECES)
            first_row = 0;
        input.pieces[i].role = is_qkvz ? ROLE_DELTA_QKVZ : ROLE_DELTA_BA;
        input.pieces[i].row_count = group_count * runs[i];
        input.picks[i] = (row_pick){group_count, group_rows, first_row, 0};
    }
    return input;
}

static void add_weights(layout *self, const layer_spec *spec, layer_weights *layer)
{
    const delta_shape *shape = &spec->delta;
    projection_shape input = family_tensor_name(self->family, ROLE_DELTA_QKVZ, 0) ? stored_by_key_head(shape)
                                                                                  : stored_apart(shape);
    input.columns = self->spec->hidden_size;
    input.adapted = ADAPTS_ATTENTION_INPUT;
    int units = shape->key_head_count;
    for (int i = 0; i < MAX_PIECES; i++)
        input.row_units[i] = units;
    layout_projection(self, &layer->qkv, input);
    delta_weights *delta = &layer->delta;
    vector_run keys = {shape->key_head_count * shape->key_size * shape->convolution_width, units};
    vector_run values = {shape->value_head_count * shape->value_size * shape->convolution_width, units};
    vector_run channels[] = {keys, keys, values};
    vector_run heads = {shape->value_head_count, units};
    delta->convolution = layout_runs(self, ROLE_DELTA_CONVOLUTION, channels, COUNT_OF(channels));
    delta->decay_logs = layout_runs(self, ROLE_DELTA_DECAY, &heads, 1);
    delta->step_biases = layout_runs(self, ROLE_DELTA_STEP, &heads, 1);
    /* Its weights are stored as they are, whatever the offset of the other norms'. */
    delta->norm = (norm_weights){.kind = NORM_RMS, .epsilon = self->spec->norm_epsilon};
    delta->norm.weight = layout_vector(self, PART_VECTOR, ROLE_DELTA_NORM, shape->value_size);
    layout_projection(self, &layer->attention_output,
                      (projection_shape){
                          .columns = shape->value_head_count * shape->value_size,
                          .adapted = ADAPTS_ATTENTION_OUTPUT,
                          .pieces = {{ROLE_DELTA_OUTPUT, self->spec->hidden_size}},
                          .column_units = units,
                      });
}

static size_t work_bytes(const stack *self, int index, int token_count)
{
    return self->target->ops->delta_scratch_bytes(self->target->dev, &self->spec->layers[index].delta,
                                                  token_count);
}

static void run(const stack_pass *self, int index)
{
    const backend *target = self->stack->target;
    const layer_weights *layer = &self->stack->weights->layers[index];
    cache_place place = self->stack->places[index];
    const attention_site *site = &self->sites[place.site];

    linear_args input = stack_from_residual(self, layer->attention_norm, &layer->qkv, self->space.expanded);
    target->ops->linear(target->dev, &input);
    target->ops->gated_delta(target->dev, &(delta_args){
                                              .shape = self->stack->spec->layers[index].delta,
                                              .token_count = self->token_count,
                                              .sequence_count = site->batch.sequence_count,
                                              .query_starts = site->batch.query_starts,
                                              .initial_states = self->initial_states,
                                              .saved_states = self->saved_states,
                                              .input = self->space.expanded,
                                              .convolution = layer->delta.convolution,
                                              .decay_logs = layer->delta.decay_logs,
                                              .step_biases = layer->delta.step_biases,
                                              .norm = layer->delta.norm,
                                              .states = site->cache + place.index * site->layer_bytes,
                                              .state_stride_bytes = site->block_stride_bytes,
                                              .output = self->space.attended,
                                              .scratch = self->space.work,
                                          });
}

const mixer delta_mixer = {add_weights, work_bytes, run};
