/* Each sequence starts a block, and the blocks are used in order. */
#include "engine/model/whole_attention.h"

bool whole_attention_open(whole_attention *self, const stack *owner, int block_size, dtype type,
                          stk_error *err)
{
    *self = (whole_attention){owner->target, stack_attention_shape(owner, 0, block_size, type), NULL};
    return owner->target->ops->check_attention(&self->shape, err);
}

static size_t most_blocks(const whole_attention *self, int token_count, int sequence_count)
{
    return (size_t)token_count / self->shape.block_size + sequence_count;
}

size_t whole_cache_bytes(const whole_attention *self, int token_count, int sequence_count)
{
    return most_blocks(self, token_count, sequence_count) * attention_block_bytes(&self->shape);
}

whole_batch whole_lay_out(const whole_attention *self, int token_count, int sequence_count, arena *memory)
{
    const backend *target = self->target;
    whole_batch batch = {.token_count = token_count, .sequence_count = sequence_count};
    batch.query_starts = arena_take_integers(memory, sequence_count + 1);
    batch.context_lengths = arena_take_integers(memory, sequence_count);
    batch.table_starts = arena_take_integers(memory, sequence_count);
    batch.blocks = arena_take_integers(memory, most_blocks(self, token_count, sequence_count));
    batch.last_visible = arena_take_integers(memory, token_count);
    batch.plan = arena_take(
        memory, target->ops->attention_plan_bytes(target->dev, &self->shape, token_count, sequence_count));
    return batch;
}

static attention_batch as_attention_batch(const whole_batch *batch)
{
    return (attention_batch){
        .token_count = batch->token_count,
        .sequence_count = batch->sequence_count,
        .query_starts = batch->query_starts,
        .context_lengths = batch->context_lengths,
        .table_starts = batch->table_starts,
        .blocks = batch->blocks,
        .last_visible = batch->last_visible,
    };
}

void whole_fill(const whole_attention *self, const whole_batch *batch)
{
    int block_count = 0;
    for (int i = 0; i < batch->sequence_count; i++) {
        int length = batch->query_starts[i + 1] - batch->query_starts[i];
        batch->context_lengths[i] = length;
        batch->table_starts[i] = block_count;
        block_count += CEIL_DIV(length, self->shape.block_size);
        for (int row = batch->query_starts[i]; row < batch->query_starts[i + 1]; row++)
            batch->last_visible[row] = length - 1;
    }
    for (int i = 0; i < block_count; i++)
        batch->blocks[i] = i;
    attention_batch arrays = as_attention_batch(batch);
    self->target->ops->attention_plan(self->target->dev, &self->shape, &arrays, batch->plan);
}

attention_site whole_site(const whole_attention *self, const whole_batch *batch, char *cache)
{
    return (attention_site){
        .shape = self->shape,
        .batch = as_attention_batch(batch),
        .plan = batch->plan,
        .cache = cache,
        .block_stride_bytes = attention_block_bytes(&self->shape),
        .scratch = self->scratch,
    };
}
