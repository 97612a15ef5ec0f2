/* Attention over a cache of keys and values. */
#include "engine/model/mixers/mixer.h"

static void add_inputs(layout *self, const attention_spec *spec, layer_weights *layer)
{
    int size = spec->head_size;
    int query_width = spec->head_count * size;
    int kv_width = spec->kv_head_count * size;
    int paired_count = spec->pairs_neighbours ? size : 0;
    projection_shape qkv = {
        .columns = spec->input_width ? spec->input_width : self->spec->hidden_size,
        .bias = spec->qkv_bias,
        .adapted = ADAPTS_ATTENTION_INPUT,
        .fused = ROLE_QKV,
        .pieces = {{ROLE_QUERY, query_width}, {ROLE_KEY, kv_width}, {ROLE_VALUE, kv_width}},
        .row_units = {spec->head_count, spec->kv_head_count, spec->kv_head_count},
    };
    if (spec->gated || paired_count)
        qkv.picks[0] = (row_pick){spec->head_count, spec->gated ? 2 * size : size, 0, paired_count};
    if (paired_count)
        qkv.picks[1] = (row_pick){spec->kv_head_count, size, 0, paired_count};
    layout_projection(self, &layer->qkv, qkv);
    if (spec->gated)
        layout_projection(self, &layer->attention_gate,
                          (projection_shape){
                              .columns = qkv.columns,
                              .bias = spec->qkv_bias,
                              .adapted = ADAPTS_ATTENTION_SIDE,
                              .pieces = {{ROLE_QUERY, query_width}},
                              .picks = {{spec->head_count, 2 * size, size, 0}},
                              .row_units = {spec->head_count},
                          });
}

static void add_weights(layout *self, const layer_spec *whole, layer_weights *layer)
{
    const attention_spec *spec = &whole->attention;
    add_inputs(self, spec, layer);
    if (spec->sinks)
        layer->sinks = layout_runs(self, ROLE_SINKS, &(vector_run){spec->head_count, spec->head_count}, 1);
    if (spec->bare_head_norms) {
        layer->query_norm = layout_bare_norm(self, spec->head_size);
        layer->key_norm = layer->query_norm;
    } else if (spec->head_norms) {
        layer->query_norm = layout_norm(self, ROLE_QUERY_NORM, spec->head_size);
        layer->key_norm = layout_norm(self, ROLE_KEY_NORM, spec->head_size);
    }
    layout_projection(self, &layer->attention_output,
                      (projection_shape){
                          .columns = spec->head_count * spec->head_size,
                          .bias = spec->output_bias,
                          .adapted = ADAPTS_ATTENTION_OUTPUT,
                          .pieces = {{ROLE_ATTENTION_OUTPUT, self->spec->hidden_size}},
                          .column_units = spec->head_count,
                      });
}

/* For results that wait for their gates. */
static size_t work_bytes(const stack *self, int index, int token_count)
{
    return dtype_bytes(self->activation_type) * token_count *
           self->weights->layers[index].attention_gate.weight.rows;
}

static void run_gate(const stack_pass *self, const layer_weights *layer)
{
    const backend *target = self->stack->target;
    linear_args gate =
        stack_from_residual(self, layer->attention_norm, &layer->attention_gate, self->space.attended);
    gate.activation = ACTIVATION_SIGMOID;
    gate.factors = self->space.work;
    target->ops->linear(target->dev, &gate);
}

static void run(const stack_pass *self, int index)
{
    const backend *target = self->stack->target;
    const attention_spec *spec = &self->stack->spec->layers[index].attention;
    const layer_weights *layer = &self->stack->weights->layers[index];
    cache_place place = self->stack->places[index];
    const attention_site *site = &self->sites[place.site];
    bool rotates = spec->rope != NO_INDEX;

    linear_args qkv = stack_from_residual(self, layer->attention_norm, &layer->qkv, self->space.expanded);
    qkv.clip = spec->clip;
    if (spec->input_width)
        qkv.input.data = self->wide_input;
    target->ops->linear(target->dev, &qkv);
    target->ops->attention(
        target->dev,
        &(attention_args){
            .shape = site->shape,
            .batch = site->batch,
            .plan = site->plan,
            .qkv = self->space.expanded,
            .query_norm = layer->query_norm,
            .key_norm = layer->key_norm,
            .rope_table = rotates ? self->space.rope_tables[spec->rope] : NULL,
            .rope_pair_count = rotates ? self->stack->spec->ropes[spec->rope].pair_count : 0,
            .scale = spec->scale,
            .query_scales = spec->tempered ? self->temperatures : NULL,
            .soft_cap = spec->soft_cap,
            .sinks = layer->sinks,
            .cache = site->cache + place.index * site->layer_bytes,
            .block_stride_bytes = site->block_stride_bytes,
            .output = {spec->gated ? self->space.work : self->space.attended.data, self->space.attended.type},
            .scratch = site->scratch,
        });
    if (spec->gated)
        run_gate(self, layer);
}

const mixer attention_mixer = {add_weights, work_bytes, run};
