/* Multi-head latent attention. Keys and values are never formed: the projection that would make them from a
 * latent is cut into each head's two halves, of which one is applied to the queries and one to the results.
 */
#include "engine/model/mixers/mixer.h"

typedef struct {
    activations latents;
    float *low_queries;
    void *op_work;
} latent_space;

static norm_weights add_norm(layout *self, const latent_spec *spec, weight_role role, int width)
{
    norm_weights norm = layout_norm(self, role, width);
    norm.epsilon = spec->norm_epsilon;
    return norm;
}

static void add_queries(layout *self, const layer_spec *whole, layer_weights *layer)
{
    const attention_spec *attention = &whole->attention;
    const latent_spec *spec = &whole->latent;
    int rotated_size = attention->head_size - spec->latent_size;
    int size = spec->plain_size + rotated_size;
    projection_shape queries = {
        .columns = spec->query_rank ? spec->query_rank : self->spec->hidden_size,
        .adapted = ADAPTS_ATTENTION_INPUT,
        .pieces = {{spec->query_rank ? ROLE_QUERY_UP : ROLE_QUERY, attention->head_count * size}},
        .row_units = {attention->head_count},
    };
    if (attention->pairs_neighbours)
        queries.picks[0] = (row_pick){attention->head_count, size, 0, rotated_size};
    layout_projection(self, &layer->qkv, queries);
    if (spec->query_rank == 0)
        return;
    layout_projection(self, &layer->latent.query_down,
                      (projection_shape){
                          .columns = self->spec->hidden_size,
                          .bias = attention->qkv_bias,
                          .adapted = ADAPTS_QUERY_DOWN,
                          .pieces = {{ROLE_QUERY_DOWN, spec->query_rank}},
                      });
    layer->latent.query_down_norm = add_norm(self, spec, ROLE_QUERY_DOWN_NORM, spec->query_rank);
}

static void add_weights(layout *self, const layer_spec *whole, layer_weights *layer)
{
    const attention_spec *attention = &whole->attention;
    const latent_spec *spec = &whole->latent;
    latent_weights *latent = &layer->latent;
    add_queries(self, whole, layer);
    int paired_count = attention->pairs_neighbours ? attention->head_size - spec->latent_size : 0;
    layout_projection(self, &latent->latents,
                      (projection_shape){
                          .columns = self->spec->hidden_size,
                          .bias = attention->qkv_bias,
                          .adapted = ADAPTS_ATTENTION_SIDE,
                          .pieces = {{ROLE_LATENTS, attention->head_size}},
                          .picks = {{1, attention->head_size, 0, paired_count}},
                      });
    latent->norm = add_norm(self, spec, ROLE_LATENT_NORM, spec->latent_size);
    row_pick keys = {attention->head_count, spec->plain_size + spec->value_size, 0, 0};
    row_pick values = {keys.group_count, keys.group_rows, spec->plain_size, 0};
    latent->key_up = (matrix){.rows = spec->latent_size, .columns = spec->plain_size};
    latent->value_up = (matrix){.rows = spec->value_size, .columns = spec->latent_size};
    layout_heads(self, &latent->key_up, ROLE_LATENT_UP, keys, true);
    layout_heads(self, &latent->value_up, ROLE_LATENT_UP, values, false);
    layout_projection(self, &layer->attention_output,
                      (projection_shape){
                          .columns = attention->head_count * spec->value_size,
                          .bias = attention->output_bias,
                          .adapted = ADAPTS_ATTENTION_OUTPUT,
                          .pieces = {{ROLE_ATTENTION_OUTPUT, self->spec->hidden_size}},
                          .column_units = attention->head_count,
                      });
}

static latent_space lay_out(const stack *self, int index, int token_count, arena *memory)
{
    const latent_weights *latent = &self->weights->layers[index].latent;
    latent_args sizes = {
        .shape = stack_attention_shape(self, index, 1, latent->key_up.type),
        .batch = {.token_count = token_count},
        .key_up = &latent->key_up,
        .value_up = &latent->value_up,
    };
    dtype type = self->activation_type;
    latent_space space = {.latents.type = type};
    space.latents.data = arena_take(memory, dtype_bytes(type) * token_count * sizes.shape.head_size);
    space.low_queries = arena_take(memory, sizeof(float) * token_count * latent->query_down.weight.rows);
    space.op_work = arena_take(memory, self->target->ops->latent_work_bytes(self->target->dev, &sizes));
    return space;
}

static size_t work_bytes(const stack *self, int index, int token_count)
{
    arena memory = {0};
    lay_out(self, index, token_count, &memory);
    return memory.used_bytes;
}

static void project_queries(const stack_pass *self, const layer_weights *layer, float *low_queries)
{
    const backend *target = self->stack->target;
    linear_args queries = stack_from_residual(self, layer->attention_norm, &layer->qkv, self->space.expanded);
    if (layer->latent.query_down.weight.rows) {
        queries.input.data = low_queries;
        queries.norm = layer->latent.query_down_norm;
        linear_args down =
            stack_from_residual(self, layer->attention_norm, &layer->latent.query_down, queries.input);
        target->ops->linear(target->dev, &down);
    }
    target->ops->linear(target->dev, &queries);
}

static void run(const stack_pass *self, int index)
{
    const backend *target = self->stack->target;
    const attention_spec *spec = &self->stack->spec->layers[index].attention;
    const layer_weights *layer = &self->stack->weights->layers[index];
    cache_place place = self->stack->places[index];
    const attention_site *site = &self->sites[place.site];
    latent_space space = lay_out(self->stack, index, self->token_count, &(arena){.base = self->space.work});

    project_queries(self, layer, space.low_queries);
    linear_args latents =
        stack_from_residual(self, layer->attention_norm, &layer->latent.latents, space.latents);
    target->ops->linear(target->dev, &latents);
    target->ops->latent_attention(target->dev, &(latent_args){
                                                   .shape = site->shape,
                                                   .batch = site->batch,
                                                   .plan = site->plan,
                                                   .queries = self->space.expanded,
                                                   .latents = space.latents,
                                                   .latent_norm = layer->latent.norm,
                                                   .rope_table = self->space.rope_tables[spec->rope],
                                                   .scale = spec->scale,
                                                   .key_up = &layer->latent.key_up,
                                                   .value_up = &layer->latent.value_up,
                                                   .cache = site->cache + place.index * site->layer_bytes,
                                                   .block_stride_bytes = site->block_stride_bytes,
                                                   .output = self->space.attended,
                                                   .scratch = site->scratch,
                                                   .work = space.op_work,
                                               });
}

const mixer latent_mixer = {add_weights, work_bytes, run};
