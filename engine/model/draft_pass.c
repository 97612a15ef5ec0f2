/* A draft head's input: each token's embedding, and beside it the hidden row of the position before. */
#include "engine/model/draft_pass.h"

static const model *source_of(const model *self, const step_shape *shape)
{
    return shape->follows_itself ? self : self->base;
}

draft_inputs draft_inputs_lay_out(const step_shape *shape, arena *memory)
{
    draft_inputs inputs;
    inputs.tapped_rows = arena_take_integers(memory, (size_t)MAX_TAPS * shape->token_count);
    inputs.paired_rows = arena_take_integers(memory, (size_t)2 * shape->token_count);
    return inputs;
}

void draft_inputs_fill(const model *self, const step_shape *shape, const draft_inputs *inputs,
                       const step_sequence *sequences, int sequence_count, int32_t *tokens)
{
    static const step_sequence padding = {.token_count = 1};
    const model *source = source_of(self, shape);
    int32_t *tapped = inputs->tapped_rows;
    for (int index = 0; index < shape->sequence_count; index++) {
        const step_sequence *sequence = index < sequence_count ? &sequences[index] : &padding;
        for (int i = 0; i < sequence->token_count; i++)
            for (int tap = 0; tap < source->taps.count; tap++)
                *tapped++ = tap * source->tapped_count + sequence->hidden_row + i;
    }
    for (int i = 0; i < 2 * shape->token_count; i++)
        inputs->paired_rows[i] = i % 2 * shape->token_count + i / 2;
    /* An image's placeholder may have no embedding. */
    for (int i = 0; i < shape->token_count; i++)
        tokens[i] = tokens[i] < self->design.head.token_count ? tokens[i] : 0;
}

draft_space draft_space_lay_out(const model *self, int token_count, arena *memory)
{
    const draft_head_spec *head = &self->design.head;
    size_t pair_bytes = sizeof(float) * 2 * token_count * self->design.text.hidden_size;
    size_t tapped_bytes = sizeof(float) * MAX_TAPS * token_count * head->base_width;
    draft_space space;
    space.tapped = arena_take(memory, head->joins_in_layer ? tapped_bytes : 0);
    space.halves = arena_take(memory, pair_bytes);
    space.joined = arena_take(memory, pair_bytes);
    return space;
}

static void gather_taps(const model *source, const draft_inputs *inputs, int token_count, float *output)
{
    source->target.ops->pool(source->target.dev, &(pool_args){
                                                     .row_count = source->taps.count * token_count,
                                                     .width = source->design.text.hidden_size,
                                                     .input = (const float *)source->tap_memory.base,
                                                     .starts = inputs->tapped_rows,
                                                     .output = output,
                                                 });
}

static void connect(const model *self, const stack_pass *pass, float *input)
{
    linear_args args = stack_from_residual(pass, (norm_weights){0}, &self->weights.connector[0],
                                           (activations){pass->space.residual, DTYPE_F32});
    args.input.data = input;
    self->target.ops->linear(self->target.dev, &args);
}

/* EAGLE-3's residual stream starts as the hidden row alone. */
static void start_residual(const model *self, const stack_pass *pass, const step_shape *shape,
                           const draft_inputs *inputs, const draft_space *space)
{
    gather_taps(source_of(self, shape), inputs, shape->token_count,
                shape->follows_itself ? pass->space.residual : space->tapped);
    if (!shape->follows_itself)
        connect(self, pass, space->tapped);
}

void draft_pass_begin(const model *self, stack_pass *pass, const step_shape *shape, const int32_t *tokens,
                      const draft_inputs *inputs, const draft_space *space)
{
    const backend *target = &self->target;
    const draft_head_spec *head = &self->design.head;
    int width = self->design.text.hidden_size;
    float *hidden = space->halves + (size_t)shape->token_count * width;
    index_range ids = share_of_vocabulary(self->share, self->share->indices[AXIS_TENSOR], head->token_count);
    target->ops->embed(target->dev, &(embed_args){
                                        .token_count = shape->token_count,
                                        .tokens = tokens,
                                        .last_tokens = self->base->last_tokens,
                                        .table = &self->weights.text.embedding,
                                        .scale = self->design.text.embedding_scale,
                                        .output = space->halves,
                                        .ids_before = ids.first,
                                    });
    share_sum(self->share, space->halves, (size_t)shape->token_count * width);
    stack_norm(pass, self->weights.token_norm, space->halves, shape->token_count);
    if (head->joins_in_layer) {
        start_residual(self, pass, shape, inputs, space);
        stack_copy_residual(pass, self->weights.connector_norm, hidden);
    } else {
        gather_taps(source_of(self, shape), inputs, shape->token_count, hidden);
        stack_norm(pass, self->weights.connector_norm, hidden, shape->token_count);
    }
    if (head->norms_residual)
        stack_norm(pass, self->weights.connector_norm, pass->space.residual, shape->token_count);
    target->ops->pool(target->dev, &(pool_args){
                                       .row_count = 2 * shape->token_count,
                                       .width = width,
                                       .input = space->halves,
                                       .starts = inputs->paired_rows,
                                       .output = space->joined,
                                   });
    if (head->joins_in_layer)
        pass->wide_input = space->joined;
    else
        connect(self, pass, space->joined);
    pass->only_caches = shape->output_count == 0;
}
