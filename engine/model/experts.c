/* A rank routes every row, and runs those of the chosen experts that it has, or its slice of each. Where
 * replicas pool their experts, it first gathers their rows, and afterwards each gets the sum for its own. */
#include "engine/model/experts.h"

/* The layer's MLP, if the back end runs it as one more expert. */
static shared_expert joining_mlp(const stack *self, int layer, int row_count)
{
    const backend *target = self->target;
    const layer_spec *spec = &self->spec->layers[layer];
    const layer_weights *weights = &self->weights->layers[layer];
    bool alike = spec->mlp.width && spec->experts.count && spec->mlp.gated && !spec->mlp.bias &&
                 spec->mlp.activation == spec->experts.activation && !spec->output_norms;
    if (!alike || !target->ops->takes_shared_expert || share_pools_experts(self->share))
        return (shared_expert){0};
    experts_args experts = stack_experts(self, layer, row_count);
    experts.shared = (shared_expert){&weights->up.weight, &weights->down.weight,
                                     spec->experts.weighs_shared ? &weights->shared_weight.weight : NULL,
                                     self->spec->residual_scale};
    return target->ops->takes_shared_expert(target->dev, &experts) ? experts.shared : (shared_expert){0};
}

static shared_expert shared_in_pass(const stack_pass *self, int layer)
{
    return self->adapters.segment_count ? (shared_expert){0}
                                        : joining_mlp(self->stack, layer, self->token_count);
}

bool experts_include_mlp(const stack_pass *self, int layer)
{
    return shared_in_pass(self, layer).up != NULL;
}

size_t experts_scratch_bytes(const stack *self, int layer, int row_count)
{
    if (self->spec->layers[layer].experts.count == 0)
        return 0;
    experts_args experts = stack_experts(self, layer, row_count);
    experts.shared = joining_mlp(self, layer, 1); /* a pass may narrow to one row */
    return self->target->ops->experts_scratch_bytes(self->target->dev, &experts);
}

size_t experts_pooled_scratch_bytes(const stack *self, int row_count)
{
    size_t most = 0;
    for (int i = 0; row_count > 0 && i < self->spec->layer_count; i++) {
        size_t bytes = experts_scratch_bytes(self, i, row_count);
        most = MAX(most, bytes);
    }
    return most;
}

/* Clears them if there is no source. */
static void copy_rows(const stack_pass *self, float *target, const float *source, int row_count)
{
    const backend *on = self->stack->target;
    size_t bytes = sizeof(float) * self->stack->spec->hidden_size;
    on->ops->move(on->dev, &(move_args){row_count, bytes, source, bytes, target, bytes});
}

static void add_experts(const stack_pass *self, int layer, const float *input, float *output, int row_count)
{
    const backend *target = self->stack->target;
    int sparse_index = 0;
    for (int i = 0; i < layer; i++)
        sparse_index += self->stack->spec->layers[i].experts.count > 0;
    experts_args experts = stack_experts(self->stack, layer, row_count);
    experts.shared = shared_in_pass(self, layer);
    experts.input = input;
    experts.output = output;
    experts.loads = self->expert_loads + sparse_index * self->expert_stride;
    experts.scratch = self->space.scratch;
    target->ops->experts(target->dev, &experts);
}

static void run_pooled(const stack_pass *self, int layer)
{
    const model_share *share = self->stack->share;
    const stack_space *space = &self->space;
    size_t width = (size_t)self->stack->spec->hidden_size;
    size_t counts[MAX_RANKS];
    int row_count = 0;
    int first_own_row = 0;
    for (int i = 0; i < share->counts[AXIS_REPLICA]; i++) {
        first_own_row = i == share->indices[AXIS_REPLICA] ? row_count : first_own_row;
        counts[i] = share->round_token_counts[i] * width;
        row_count += share->round_token_counts[i];
    }
    share->exchange(share->context, AXIS_REPLICA,
                    &(exchange_args){.kind = EXCHANGE_GATHER,
                                     .source = space->residual,
                                     .target = space->pooled_inputs,
                                     .counts = counts});
    copy_rows(self, space->pooled_results, NULL, row_count);
    if (share_is_first(share, AXIS_TENSOR))
        copy_rows(self, space->pooled_results + first_own_row * width, space->residual, self->token_count);
    add_experts(self, layer, space->pooled_inputs, space->pooled_results, row_count);
    share->exchange(share->context, AXIS_REPLICA,
                    &(exchange_args){.kind = EXCHANGE_SCATTER_SUM,
                                     .source = space->pooled_results,
                                     .target = space->residual,
                                     .counts = counts});
}

void experts_run(const stack_pass *self, int layer)
{
    const stack_space *space = &self->space;
    if (share_pools_experts(self->stack->share)) {
        run_pooled(self, layer);
    } else if (share_is_first(self->stack->share, AXIS_TENSOR)) {
        add_experts(self, layer, space->residual, space->residual, self->token_count);
    } else {
        copy_rows(self, space->block_result, space->residual, self->token_count);
        copy_rows(self, space->residual, NULL, self->token_count);
        add_experts(self, layer, space->block_result, space->residual, self->token_count);
    }
}
