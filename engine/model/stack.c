/* Runs a spec's layers. The residual stream is float32 on every back end. */
#include "engine/model/stack.h"

#include "engine/model/cross.h"
#include "engine/model/experts.h"
#include "engine/model/mixers/mixer.h"

attention_shape stack_attention_shape(const stack *self, int layer, int block_size, dtype cache_type)
{
    const attention_spec *attention = &self->spec->layers[layer].attention;
    return (attention_shape){
        .head_count = attention->head_count,
        .kv_head_count = attention->kv_head_count,
        .head_size = attention->head_size,
        .block_size = block_size,
        .cache_type = cache_type,
        .latent_size = self->spec->layers[layer].latent.latent_size,
    };
}

size_t attention_block_bytes(const attention_shape *shape)
{
    int row_count = shape->latent_size ? 1 : 2; /* a latent is both key and value */
    return row_count * dtype_bytes(shape->cache_type) * shape->kv_head_count * shape->block_size *
           shape->head_size;
}

experts_args stack_experts(const stack *self, int layer, int row_count)
{
    const experts_spec *spec = &self->spec->layers[layer].experts;
    const layer_weights *weights = &self->weights->layers[layer];
    experts_args args = {
        .row_count = row_count,
        .norm = weights->mlp_norm,
        .router = &weights->router.weight,
        .router_bias = weights->router.bias,
        .routing = spec->routing,
        .weighs_input = spec->weighs_input,
        .first_expert = share_of_experts(self->share, spec->count).first,
        .up = &weights->expert_up.weight,
        .up_bias = weights->expert_up.bias,
        .activation = spec->activation,
        .down = &weights->expert_down.weight,
        .down_bias = weights->expert_down.bias,
        .tiling = expert_table_find(self->tuned, row_count),
    };
    args.routing.choice_bias = weights->choice_bias;
    args.routing.scale *= self->spec->residual_scale;
    return args;
}

size_t stack_scratch_bytes(const stack *self, const projection *used, int row_count)
{
    if (used->weight.rows == 0)
        return 0;
    return self->target->ops->linear_scratch_bytes(self->target->dev, &used->weight, row_count);
}

static size_t layer_scratch_bytes(const stack *self, int index, int row_count)
{
    size_t most = experts_scratch_bytes(self, index, row_count);
    const layer_weights *layer = &self->weights->layers[index];
    const projection *used[] = {&layer->qkv,
                                &layer->attention_gate,
                                &layer->latent.query_down,
                                &layer->latent.latents,
                                &layer->attention_output,
                                &layer->cross.query,
                                &layer->cross.output,
                                &layer->up,
                                &layer->down,
                                &layer->shared_weight};
    for (size_t i = 0; i < COUNT_OF(used); i++) {
        size_t bytes = stack_scratch_bytes(self, used[i], row_count);
        most = MAX(most, bytes);
    }
    return most;
}

stack_space stack_lay_out(const stack *self, int token_count, size_t least_scratch_bytes, arena *memory)
{
    const model_spec *spec = self->spec;
    size_t tokens = token_count;
    size_t scratch = least_scratch_bytes;
    size_t work = 0;
    int expanded_width = 0;
    int attended_width = 0;
    bool has_block_result = !share_is_first(self->share, AXIS_TENSOR);
    index_range own = share_of_layers(self->share, spec->layer_count);
    for (int i = own.first; i < own.first + own.count; i++) {
        const layer_weights *layer = &self->weights->layers[i];
        size_t bytes = layer_scratch_bytes(self, i, token_count);
        scratch = MAX(scratch, bytes);
        bytes = mixer_of(&spec->layers[i])->work_bytes(self, i, token_count);
        work = MAX(work, bytes);
        expanded_width = MAX(expanded_width, MAX(layer->qkv.weight.rows, layer->down.weight.columns));
        attended_width = MAX(attended_width, layer->attention_output.weight.columns);
        has_block_result |= spec->layers[i].output_norms;
    }

    dtype type = self->activation_type;
    stack_space space = {0};
    space.residual = arena_take(memory, tokens * spec->hidden_size * sizeof(float));
    space.block_result =
        arena_take(memory, has_block_result ? tokens * spec->hidden_size * sizeof(float) : 0);
    for (int i = 0; i < spec->rope_count; i++)
        space.rope_tables[i] = arena_take(memory, tokens * 2 * spec->ropes[i].pair_count * sizeof(float));
    space.expanded = (activations){arena_take(memory, tokens * expanded_width * dtype_bytes(type)), type};
    space.attended = (activations){arena_take(memory, tokens * attended_width * dtype_bytes(type)), type};
    space.shared_weights = arena_take(memory, tokens * sizeof(float));
    space.work = arena_take(memory, work);
    space.scratch = arena_take(memory, scratch);
    return space;
}

void stack_norm(const stack_pass *self, norm_weights norm, float *rows, int row_count)
{
    const backend *target = self->stack->target;
    if (norm.kind != NORM_NONE)
        target->ops->norm(target->dev, &(norm_args){
                                           .row_count = row_count,
                                           .width = self->stack->spec->hidden_size,
                                           .input = rows,
                                           .norm = norm,
                                           .output = rows,
                                       });
}

void stack_copy_residual(const stack_pass *self, norm_weights norm, float *output)
{
    const backend *target = self->stack->target;
    target->ops->norm(target->dev, &(norm_args){
                                       .row_count = self->token_count,
                                       .width = self->stack->spec->hidden_size,
                                       .input = self->space.residual,
                                       .norm = norm,
                                       .output = output,
                                   });
}

static void tap_before(const stack_pass *self, int layer)
{
    size_t tap_size = (size_t)self->token_count * self->stack->spec->hidden_size;
    for (int i = 0; i < self->taps.count; i++)
        if (self->taps.layers[i] == layer)
            stack_copy_residual(self,
                                self->taps.normed ? self->stack->weights->final_norm : (norm_weights){0},
                                self->tapped + i * tap_size);
}

static linear_adapters adapters_of(const stack_pass *self, const projection *used)
{
    linear_adapters adapters = self->adapters;
    if (adapters.segment_count == 0 || self->adapter_ranks[used->adapted] == 0)
        return (linear_adapters){0};
    adapters.weights += (size_t)used->adapted_index * MAX_ADAPTERS;
    adapters.most_rank = self->adapter_ranks[used->adapted];
    return adapters;
}

linear_args stack_from_residual(const stack_pass *self, norm_weights norm, const projection *used,
                                activations output)
{
    return (linear_args){
        .row_count = self->token_count,
        .input = {self->space.residual, DTYPE_F32},
        .norm = self->stack->spec->post_norms ? (norm_weights){0} : norm,
        .weight = &used->weight,
        .bias = used->bias,
        .scale = 1,
        .output = output,
        .scratch = self->space.scratch,
        .adapters = adapters_of(self, used),
    };
}

static void sum_ranks(const stack_pass *self, float *rows)
{
    share_sum(self->stack->share, rows, (size_t)self->token_count * self->stack->spec->hidden_size);
}

typedef struct {
    activations input;
    const projection *used;
    const float *row_scales;
    norm_weights output_norm;
    bool after_experts;
} block_end;

/* A block's last projection, added to the residual stream through `output_norm` if there is one. Among ranks,
 * the first adds to the stream and the others write over theirs, so that the sum of all is the new stream. */
static void into_residual(const stack_pass *self, block_end end)
{
    const backend *target = self->stack->target;
    const projection *used = end.used;
    bool direct = end.output_norm.kind == NORM_NONE;
    float *output = direct ? self->space.residual : self->space.block_result;
    target->ops->linear(
        target->dev,
        &(linear_args){
            .row_count = self->token_count,
            .input = end.input,
            .weight = &used->weight,
            .bias = used->bias,
            .scale = self->stack->spec->residual_scale,
            .row_scales = end.row_scales,
            .accumulate = direct && (end.after_experts || share_is_first(self->stack->share, AXIS_TENSOR)),
            .output = {output, DTYPE_F32},
            .scratch = self->space.scratch,
            .adapters = adapters_of(self, used),
        });
    sum_ranks(self, output);
    if (direct)
        return;
    target->ops->norm(target->dev, &(norm_args){
                                       .row_count = self->token_count,
                                       .width = self->stack->spec->hidden_size,
                                       .input = self->space.block_result,
                                       .norm = end.output_norm,
                                       .accumulate = true,
                                       .output = self->space.residual,
                                   });
}

/* Only the first rank has the rows, so they join the stream before the ranks' streams are summed. */
static void add_fed_rows(const stack_pass *self, int index)
{
    if (!self->fed.features || index >= self->stack->spec->fed_layer_count)
        return;
    embed_args fed = self->fed;
    fed.features += (size_t)index * self->stack->spec->hidden_size;
    self->stack->target->ops->embed(self->stack->target->dev, &fed);
}

/* The MLP, the experts, or both. All of them read the residual stream before any adds to it. */
static void run_feed_forward(const stack_pass *self, int index)
{
    const backend *target = self->stack->target;
    const layer_spec *spec = &self->stack->spec->layers[index];
    const layer_weights *layer = &self->stack->weights->layers[index];
    bool runs_mlp = spec->mlp.width && !experts_include_mlp(self, index);
    if (runs_mlp) {
        linear_args up = stack_from_residual(self, layer->mlp_norm, &layer->up, self->space.expanded);
        up.activation = spec->mlp.activation;
        target->ops->linear(target->dev, &up);
    }
    float *row_scales = runs_mlp && spec->experts.weighs_shared ? self->space.shared_weights : NULL;
    if (row_scales) {
        linear_args weigh = stack_from_residual(self, layer->mlp_norm, &layer->shared_weight,
                                                (activations){row_scales, DTYPE_F32});
        weigh.activation = ACTIVATION_SIGMOID;
        target->ops->linear(target->dev, &weigh);
    }
    if (spec->experts.count)
        experts_run(self, index);
    add_fed_rows(self, index);
    if (runs_mlp)
        into_residual(self, (block_end){self->space.expanded, &layer->down, row_scales,
                                        layer->mlp_output_norm, spec->experts.count > 0});
    else
        sum_ranks(self, self->space.residual);
}

static void run_cross_attention(const stack_pass *self, int index)
{
    const cross_weights *weights = &self->stack->weights->layers[index].cross;
    cross_run(self, index);
    into_residual(self, (block_end){.input = self->space.attended, .used = &weights->output});
    if (self->stack->spec->post_norms)
        stack_norm(self, weights->norm, self->space.residual, self->token_count);
}

static void finish_layer(const stack_pass *self, int index)
{
    run_feed_forward(self, index);
    if (self->stack->spec->post_norms)
        stack_norm(self, self->stack->weights->layers[index].mlp_norm, self->space.residual,
                   self->token_count);
}

/* After the last attention no row reads another, so the rows that are not wanted stop there. */
static void finish_picked(const stack_pass *self, int index)
{
    const backend *target = self->stack->target;
    target->ops->pool(target->dev, &self->picked);
    stack_pass rest = *self;
    rest.space.residual = self->picked.output;
    rest.token_count = self->picked.row_count;
    finish_layer(&rest, index);
}

static void fill_rope_tables(const stack_pass *self)
{
    const backend *target = self->stack->target;
    const model_spec *spec = self->stack->spec;
    const rope_spec *on_device = self->stack->weights->ropes;
    for (int i = 0; i < spec->rope_count; i++)
        target->ops->rope_table(target->dev, &(rope_table_args){
                                                 .token_count = self->token_count,
                                                 .pair_count = spec->ropes[i].pair_count,
                                                 .positions = self->positions,
                                                 .pair_axes = spec->axis_count > 1 ? on_device[i].axes : NULL,
                                                 .frequencies = on_device[i].frequencies,
                                                 .scale = spec->ropes[i].scale,
                                                 .output = self->space.rope_tables[i],
                                             });
}

void stack_run(const stack_pass *self)
{
    const model_spec *spec = self->stack->spec;
    const stack_weights *weights = self->stack->weights;
    index_range own = share_of_layers(self->stack->share, spec->layer_count);
    if (own.first == 0)
        stack_norm(self, weights->embedding_norm, self->space.residual, self->token_count);
    fill_rope_tables(self);
    for (int i = own.first; i < own.first + own.count; i++) {
        const layer_weights *layer = &weights->layers[i];
        tap_before(self, i);
        mixer_of(&spec->layers[i])->run(self, i);
        if (self->only_caches && i == spec->layer_count - 1)
            return;
        into_residual(self, (block_end){.input = self->space.attended,
                                        .used = &layer->attention_output,
                                        .output_norm = layer->attention_output_norm});
        if (spec->post_norms)
            stack_norm(self, layer->attention_norm, self->space.residual, self->token_count);
        if (spec->layers[i].cross_width)
            run_cross_attention(self, i);
        if (i == spec->layer_count - 1 && self->picked.row_count)
            finish_picked(self, i);
        else
            finish_layer(self, i);
    }
    tap_before(self, spec->layer_count);
}
