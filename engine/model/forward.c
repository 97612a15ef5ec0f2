/* What comes before and after a language model's layers: the embedding, and the head or the pooler. */
#include "engine/model/forward.h"

#include "engine/model/experts.h"

workspace workspace_lay_out(const model *self, const step_shape *shape, char *base)
{
    const model_spec *spec = &self->design.text;
    arena memory = {.base = base};
    workspace space = {0};
    size_t head_scratch = stack_scratch_bytes(&self->text, &self->weights.head, shape->output_count);
    if (self->base) {
        size_t bytes = stack_scratch_bytes(&self->text, &self->weights.connector[0], shape->token_count);
        head_scratch = MAX(head_scratch, bytes);
        space.draft = draft_space_lay_out(self, shape->token_count, &memory);
    }
    size_t pooled_scratch = experts_pooled_scratch_bytes(&self->text, shape->round_token_count);
    space.layers = stack_lay_out(&self->text, shape->token_count, MAX(head_scratch, pooled_scratch), &memory);
    space.layers.pooled_inputs =
        arena_take(&memory, sizeof(float) * shape->round_token_count * spec->hidden_size);
    space.layers.pooled_results =
        arena_take(&memory, sizeof(float) * shape->round_token_count * spec->hidden_size);
    space.adapter_scratch = arena_take(&memory, adapters_scratch_bytes(self, shape));
    if (spec->bidirectional)
        space.passing_cache = arena_take(
            &memory, whole_cache_bytes(&self->encoder_attention, shape->token_count, shape->sequence_count));
    int width = self->info.task == MODEL_GENERATES ? spec->vocabulary_size : spec->hidden_size;
    size_t output_bytes =
        share_is_last(self->share, AXIS_STAGE) ? sizeof(float) * shape->output_count * width : 0;
    space.outputs = arena_take(&memory, output_bytes);
    if (self->share->counts[AXIS_TENSOR] > 1)
        space.logit_shares = arena_take(&memory, output_bytes);
    space.head =
        dense_lay_out(&self->text, &self->pooler.chain, self->weights.pooler, shape->output_count, &memory);
    space.bytes = memory.used_bytes;
    return space;
}

static void run_embedding(const model *self, const step_inputs *inputs, float *residual)
{
    const model_spec *spec = &self->design.text;
    const stack_weights *weights = &self->weights.text;
    const float *virtual_rows = inputs->adapters.virtual_rows; /* never in a model that takes images */
    const float *features = virtual_rows ? virtual_rows : (const float *)self->features.base;
    index_range ids =
        share_of_vocabulary(self->share, self->share->indices[AXIS_TENSOR], spec->vocabulary_size);
    bool adds_rest = share_is_first(self->share, AXIS_TENSOR); /* since the ranks' rows are summed */
    self->target.ops->embed(
        self->target.dev,
        &(embed_args){
            .token_count = inputs->shape.token_count,
            .tokens = inputs->tokens,
            .last_tokens = self->last_tokens,
            .table = &weights->embedding,
            .scale = spec->embedding_scale,
            .positions = inputs->positions,
            .position_table = adds_rest && spec->learned_position_count ? &weights->positions : NULL,
            .features = adds_rest ? features : NULL,
            .output = residual,
            .ids_before = ids.first,
            .ids_after = spec->vocabulary_size - ids.first - ids.count,
        });
    if (adds_rest && spec->segment_count)
        self->target.ops->embed(self->target.dev, &(embed_args){
                                                      .token_count = inputs->shape.token_count,
                                                      .tokens = inputs->segments,
                                                      .table = &weights->segments,
                                                      .scale = 1,
                                                      .accumulate = true,
                                                      .output = residual,
                                                  });
    share_sum(self->share, residual, (size_t)inputs->shape.token_count * spec->hidden_size);
}

static embed_args fed_rows(const model *self, const step_inputs *inputs, float *residual)
{
    const model_spec *spec = &self->design.text;
    if (spec->fed_layer_count == 0 || !share_is_first(self->share, AXIS_TENSOR))
        return (embed_args){0};
    return (embed_args){
        .token_count = inputs->shape.token_count,
        .tokens = inputs->tokens,
        .last_tokens = self->last_tokens,
        .table = &self->weights.no_tokens,
        .features = (const float *)self->features.base + spec->hidden_size,
        .accumulate = true,
        .output = residual,
        .ids_after = spec->vocabulary_size,
    };
}

/* The residual stream goes from each stage of a pipeline to the next. */
static void cross_stages(const stack_pass *pass, exchange_kind kind)
{
    const model_share *share = pass->stack->share;
    share->exchange(share->context, AXIS_STAGE,
                    &(exchange_args){.kind = kind,
                                     .source = pass->space.residual,
                                     .target = pass->space.residual,
                                     .count = (size_t)pass->token_count * pass->stack->spec->hidden_size});
}

static attention_site cached_site(const model *self, const step_inputs *inputs, int index)
{
    const cache_group *group = &self->groups[index];
    return (attention_site){
        .shape = group->shape,
        .batch = inputs_attention_batch(inputs, index),
        .plan = inputs->plans[index],
        .cache = group->blocks.base,
        .layer_bytes = group->layer_bytes,
        .block_stride_bytes = self->info.groups[index].block_bytes,
        .scratch = group->attention_scratch,
    };
}

/* Every rank gets all of the logits, and so draws the same tokens for its next step. */
static void join_logits(const model *self, const workspace *space, int row_count)
{
    const model_share *share = self->share;
    int width = self->info.vocabulary_size;
    size_t counts[MAX_RANKS];
    for (int i = 0; i < share->counts[AXIS_TENSOR]; i++)
        counts[i] = (size_t)row_count * share_of_vocabulary(share, i, width).count;
    share->exchange(share->context, AXIS_TENSOR,
                    &(exchange_args){.kind = EXCHANGE_GATHER,
                                     .source = space->outputs,
                                     .target = space->logit_shares,
                                     .counts = counts});
    for (int i = 0; i < share->counts[AXIS_TENSOR]; i++) {
        index_range ids = share_of_vocabulary(share, i, width);
        self->target.ops->move(self->target.dev,
                               &(move_args){
                                   .row_count = row_count,
                                   .row_bytes = ids.count * sizeof(float),
                                   .source = space->logit_shares + (size_t)row_count * ids.first,
                                   .source_stride_bytes = ids.count * sizeof(float),
                                   .target = space->outputs + ids.first,
                                   .target_stride_bytes = width * sizeof(float),
                               });
    }
}

static float *run_head(const model *self, const step_inputs *inputs, const workspace *space)
{
    self->target.ops->linear(self->target.dev, &(linear_args){
                                                   .row_count = inputs->shape.output_count,
                                                   .input = {space->layers.residual, DTYPE_F32},
                                                   .input_rows = inputs->output_rows,
                                                   .norm = self->weights.text.final_norm,
                                                   .weight = &self->weights.head.weight,
                                                   .scale = self->design.text.logit_scale,
                                                   .soft_cap = self->design.text.logit_soft_cap,
                                                   .output = {space->outputs, DTYPE_F32},
                                                   .scratch = space->layers.scratch,
                                               });
    if (space->logit_shares)
        join_logits(self, space, inputs->shape.output_count);
    return space->outputs;
}

static float *run_pooler(const model *self, stack_pass *pass, const step_inputs *inputs,
                         const workspace *space)
{
    norm_weights norm = self->weights.text.final_norm;
    pool_args pool = {
        .row_count = inputs->shape.output_count,
        .width = self->design.text.hidden_size,
        .input = space->layers.residual,
        .starts = inputs->output_rows,
        .counts = inputs->averaged_counts,
        .output = space->outputs,
    };
    /* The adapters' segments number all of the step's rows, and other replicas expect them all. */
    if (self->pooler.kind == POOLING_MEAN || pass->adapters.segment_count || model_pools_experts(self)) {
        stack_run(pass);
        stack_norm(pass, norm, space->layers.residual, pass->token_count);
        self->target.ops->pool(self->target.dev, &pool);
    } else {
        pass->picked = pool;
        stack_run(pass);
        stack_norm(pass, norm, space->outputs, pool.row_count);
    }
    return dense_run(&self->target, &space->head, (norm_weights){0}, space->outputs);
}

float *forward(const model *self, const step_inputs *inputs, const workspace *space)
{
    stack_pass pass = {
        .stack = &self->text,
        .space = space->layers,
        .token_count = inputs->shape.token_count,
        .positions = inputs->positions,
        .temperatures = inputs->temperatures,
        .initial_states = inputs->initial_states,
        .saved_states = inputs->saved_states,
        .expert_loads = self->expert_loads,
        .expert_stride = self->info.expert_count,
        .adapters = {.segment_count = inputs->adapters.segment_count,
                     .segments = inputs->adapters.segments,
                     .weights = self->adapter_table,
                     .scratch = space->adapter_scratch},
        .adapter_ranks = inputs->shape.adapters.ranks,
        .fed = fed_rows(self, inputs, space->layers.residual),
        .taps = self->taps,
        .tapped = (float *)self->tap_memory.base,
    };
    for (int group = 0; group < self->info.group_count; group++)
        pass.sites[group] = cached_site(self, inputs, group);
    if (self->design.text.bidirectional)
        pass.sites[0] = whole_site(&self->encoder_attention, &inputs->whole, space->passing_cache);
    if (self->base)
        draft_pass_begin(self, &pass, &inputs->shape, inputs->tokens, &inputs->draft, &space->draft);
    else if (share_is_first(self->share, AXIS_STAGE))
        run_embedding(self, inputs, space->layers.residual);
    else
        cross_stages(&pass, EXCHANGE_TAKE_OVER);
    bool is_last = share_is_last(self->share, AXIS_STAGE);
    bool has_outputs = is_last && inputs->shape.output_count > 0;
    if (has_outputs && self->info.task != MODEL_GENERATES)
        return run_pooler(self, &pass, inputs, space);
    stack_run(&pass);
    if (!is_last)
        cross_stages(&pass, EXCHANGE_PASS_ON);
    return has_outputs ? run_head(self, inputs, space) : NULL;
}

void forward_for_others(const model *self, const workspace *space)
{
    stack_pass pass = {.stack = &self->text,
                       .space = space->layers,
                       .expert_loads = self->expert_loads,
                       .expert_stride = self->info.expert_count};
    index_range own = share_of_layers(self->share, self->info.layer_count);
    for (int i = own.first; i < own.first + own.count; i++)
        if (self->design.text.layers[i].experts.count)
            experts_run(&pass, i);
}
