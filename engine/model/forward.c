/* Runs a spec's layers over one flat batch of tokens. The residual stream is float32 on every back end. */
#include "engine/model/forward.h"

#include "engine/model/arena.h"

typedef struct {
    const model *model;
    const op_table *ops;
    device *dev;
    const step_inputs *inputs;
    const workspace *space;
    int token_count;
} pass;

static size_t scratch_bytes(const model *self, const projection *used, int row_count)
{
    return self->target.ops->linear_scratch_bytes(self->target.dev, &used->weight, row_count);
}

/* All but the step's memory. */
static experts_args describe_experts(const model *self, int index, int row_count)
{
    const experts_spec *spec = &self->spec.layers[index].experts;
    const layer_weights *layer = &self->weights.layers[index];
    experts_args args = {
        .row_count = row_count,
        .norm = layer->mlp_norm,
        .router = &layer->router.weight,
        .router_bias = layer->router.bias,
        .routing = spec->routing,
        .up = &layer->expert_up.weight,
        .up_bias = layer->expert_up.bias,
        .activation = spec->activation,
        .down = &layer->expert_down.weight,
        .down_bias = layer->expert_down.bias,
        .tiling = expert_table_find(&self->tuned, row_count),
    };
    args.routing.scale *= self->spec.residual_scale;
    return args;
}

bool model_experts_shape(const model *self, experts_args *shape)
{
    for (int i = 0; i < self->spec.layer_count; i++) {
        if (self->spec.layers[i].experts.count) {
            *shape = describe_experts(self, i, 0);
            return true;
        }
    }
    return false;
}

static size_t layer_scratch_bytes(const model *self, int index, int row_count)
{
    size_t most = 0;
    if (self->spec.layers[index].experts.count) {
        experts_args experts = describe_experts(self, index, row_count);
        most = self->target.ops->experts_scratch_bytes(self->target.dev, &experts);
    }
    const layer_weights *layer = &self->weights.layers[index];
    const projection *used[] = {&layer->qkv, &layer->attention_output, &layer->up, &layer->down,
                                &layer->shared_weight};
    for (size_t i = 0; i < COUNT_OF(used); i++) {
        size_t bytes = used[i]->weight.rows ? scratch_bytes(self, used[i], row_count) : 0;
        most = MAX(most, bytes);
    }
    return most;
}

workspace workspace_lay_out(const model *self, const step_shape *shape, char *base)
{
    const model_spec *spec = &self->spec;
    size_t tokens = shape->token_count;
    size_t scratch = scratch_bytes(self, &self->weights.head, shape->output_count);
    int expanded_width = 0;
    int attended_width = 0;
    bool output_norms = false;
    for (int i = 0; i < spec->layer_count; i++) {
        const layer_weights *layer = &self->weights.layers[i];
        size_t bytes = layer_scratch_bytes(self, i, shape->token_count);
        scratch = MAX(scratch, bytes);
        expanded_width = MAX(expanded_width, MAX(layer->qkv.weight.rows, layer->down.weight.columns));
        attended_width = MAX(attended_width, layer->attention_output.weight.columns);
        output_norms |= spec->layers[i].output_norms;
    }

    arena memory = {.base = base};
    dtype type = self->activation_type;
    workspace space = {0};
    space.residual = arena_take(&memory, tokens * spec->hidden_size * sizeof(float));
    space.block_result = arena_take(&memory, output_norms ? tokens * spec->hidden_size * sizeof(float) : 0);
    for (int i = 0; i < spec->rope_count; i++)
        space.rope_tables[i] = arena_take(&memory, tokens * 2 * spec->ropes[i].pair_count * sizeof(float));
    space.expanded = (activations){arena_take(&memory, tokens * expanded_width * dtype_bytes(type)), type};
    space.attended = (activations){arena_take(&memory, tokens * attended_width * dtype_bytes(type)), type};
    space.shared_weights = arena_take(&memory, tokens * sizeof(float));
    space.scratch = arena_take(&memory, scratch);
    space.logits = arena_take(&memory, (size_t)shape->output_count * spec->vocabulary_size * sizeof(float));
    space.bytes = memory.used_bytes;
    return space;
}

/* A projection of the normed residual stream. */
static linear_args from_residual(const pass *self, norm_weights norm, const projection *used,
                                 activations output)
{
    return (linear_args){
        .row_count = self->token_count,
        .input = {self->space->residual, DTYPE_F32},
        .norm = norm,
        .weight = &used->weight,
        .bias = used->bias,
        .scale = 1,
        .output = output,
        .scratch = self->space->scratch,
    };
}

/* A block's last projection, added to the residual stream through `output_norm` if there is one. */
static void into_residual(const pass *self, activations input, const projection *used,
                          const float *row_scales, norm_weights output_norm)
{
    bool direct = output_norm.kind == NORM_NONE;
    self->ops->linear(self->dev,
                      &(linear_args){
                          .row_count = self->token_count,
                          .input = input,
                          .weight = &used->weight,
                          .bias = used->bias,
                          .scale = self->model->spec.residual_scale,
                          .row_scales = row_scales,
                          .accumulate = direct,
                          .output = {direct ? self->space->residual : self->space->block_result, DTYPE_F32},
                          .scratch = self->space->scratch,
                      });
    if (direct)
        return;
    self->ops->norm(self->dev, &(norm_args){
                                   .row_count = self->token_count,
                                   .width = self->model->spec.hidden_size,
                                   .input = self->space->block_result,
                                   .norm = output_norm,
                                   .accumulate = true,
                                   .output = self->space->residual,
                               });
}

static void run_attention(const pass *self, int index)
{
    const attention_spec *spec = &self->model->spec.layers[index].attention;
    const layer_weights *layer = &self->model->weights.layers[index];
    cache_place place = self->model->cache_places[index];
    const cache_group *group = &self->model->groups[place.group];
    bool rotates = spec->rope != NO_INDEX;

    linear_args qkv = from_residual(self, layer->attention_norm, &layer->qkv, self->space->expanded);
    qkv.clip = spec->clip;
    self->ops->linear(self->dev, &qkv);
    self->ops->attention(self->dev,
                         &(attention_args){
                             .shape = group->shape,
                             .batch = inputs_attention_batch(self->inputs, place.group),
                             .plan = self->inputs->plans[place.group],
                             .qkv = self->space->expanded,
                             .query_norm = layer->query_norm,
                             .key_norm = layer->key_norm,
                             .rope_table = rotates ? self->space->rope_tables[spec->rope] : NULL,
                             .rope_pair_count = rotates ? self->model->spec.ropes[spec->rope].pair_count : 0,
                             .scale = spec->scale,
                             .soft_cap = spec->soft_cap,
                             .sinks = layer->sinks,
                             .cache = group->blocks.base + place.index * group->layer_bytes,
                             .block_stride_bytes = self->model->info.groups[place.group].block_bytes,
                             .output = self->space->attended,
                             .scratch = group->attention_scratch,
                         });
    into_residual(self, self->space->attended, &layer->attention_output, NULL, layer->attention_output_norm);
}

static void run_experts(const pass *self, int index)
{
    experts_args experts = describe_experts(self->model, index, self->token_count);
    experts.input = self->space->residual;
    experts.output = self->space->residual;
    experts.loads =
        self->model->expert_loads + self->model->sparse_indices[index] * self->model->info.expert_count;
    experts.scratch = self->space->scratch;
    self->ops->experts(self->dev, &experts);
}

/* The MLP, the experts, or both. All of them read the residual stream before any adds to it. */
static void run_feed_forward(const pass *self, int index)
{
    const layer_spec *spec = &self->model->spec.layers[index];
    const layer_weights *layer = &self->model->weights.layers[index];
    if (spec->mlp.width) {
        linear_args up = from_residual(self, layer->mlp_norm, &layer->up, self->space->expanded);
        up.activation = spec->mlp.activation;
        self->ops->linear(self->dev, &up);
    }
    float *row_scales = spec->experts.weighs_shared ? self->space->shared_weights : NULL;
    if (row_scales) {
        linear_args weigh =
            from_residual(self, layer->mlp_norm, &layer->shared_weight, (activations){row_scales, DTYPE_F32});
        weigh.activation = ACTIVATION_SIGMOID;
        self->ops->linear(self->dev, &weigh);
    }
    if (spec->experts.count)
        run_experts(self, index);
    if (spec->mlp.width)
        into_residual(self, self->space->expanded, &layer->down, row_scales, layer->mlp_output_norm);
}

static void run_embedding(const pass *self)
{
    const model_spec *spec = &self->model->spec;
    const model_weights *weights = &self->model->weights;
    self->ops->embed(self->dev,
                     &(embed_args){
                         .token_count = self->token_count,
                         .tokens = self->inputs->tokens,
                         .last_tokens = self->model->last_tokens,
                         .table = &weights->embedding,
                         .scale = spec->embedding_scale,
                         .positions = self->inputs->positions,
                         .position_table = spec->learned_position_count ? &weights->positions : NULL,
                         .output = self->space->residual,
                     });
    for (int i = 0; i < spec->rope_count; i++)
        self->ops->rope_table(self->dev, &(rope_table_args){
                                             .token_count = self->token_count,
                                             .pair_count = spec->ropes[i].pair_count,
                                             .positions = self->inputs->positions,
                                             .frequencies = weights->rope_frequencies[i],
                                             .scale = spec->ropes[i].scale,
                                             .output = self->space->rope_tables[i],
                                         });
}

static void run_head(const pass *self)
{
    const model_weights *weights = &self->model->weights;
    activations logits = {self->space->logits, DTYPE_F32};
    linear_args head = from_residual(self, weights->final_norm, &weights->head, logits);
    head.row_count = self->inputs->shape.output_count;
    head.input_rows = self->inputs->output_rows;
    head.scale = self->model->spec.logit_scale;
    head.soft_cap = self->model->spec.logit_soft_cap;
    self->ops->linear(self->dev, &head);
}

void forward(const model *self, const step_inputs *inputs, const workspace *space)
{
    const pass run = {self, self->target.ops, self->target.dev, inputs, space, inputs->shape.token_count};
    run_embedding(&run);
    for (int i = 0; i < self->spec.layer_count; i++) {
        run_attention(&run, i);
        run_feed_forward(&run, i);
    }
    if (inputs->shape.output_count > 0)
        run_head(&run);
}
