/* Flattens a step's sequences into the arrays that the ops read. */
#include "engine/model/inputs.h"

#include <string.h>

#include "engine/model/arena.h"

typedef struct {
    int first;
    int count;
} block_range;

static block_range needed_blocks(const attention_shape *shape, const step_sequence *sequence)
{
    int first_seen = shape->window ? MAX(0, sequence->computed_count - shape->window + 1) : 0;
    int first = first_seen / shape->block_size;
    return (block_range){
        first, CEIL_DIV(sequence->computed_count + sequence->token_count, shape->block_size) - first};
}

size_t inputs_count_blocks(const model *self, const step_sequence *sequences, int sequence_count)
{
    size_t count = 0;
    for (int group = 0; group < self->info.group_count; group++)
        for (int i = 0; i < sequence_count; i++)
            count += needed_blocks(&self->groups[group].shape, &sequences[i]).count;
    return count;
}

static int32_t *take_integers(arena *memory, size_t count)
{
    return arena_take(memory, count * sizeof(int32_t));
}

step_inputs inputs_lay_out(const model *self, const step_shape *shape, size_t block_count, char *base)
{
    arena memory = {.base = base};
    step_inputs inputs = {.shape = *shape};
    inputs.tokens = take_integers(&memory, shape->token_count);
    inputs.positions = take_integers(&memory, shape->token_count);
    inputs.output_rows = take_integers(&memory, shape->output_count);
    inputs.query_starts = take_integers(&memory, shape->sequence_count + 1);
    inputs.context_lengths = take_integers(&memory, shape->sequence_count);
    for (int group = 0; group < self->info.group_count; group++) {
        inputs.table_starts[group] = take_integers(&memory, shape->sequence_count);
        size_t plan_bytes = self->target.ops->attention_plan_bytes(
            self->target.dev, &self->groups[group].shape, shape->token_count, shape->sequence_count);
        inputs.plans[group] = arena_take(&memory, plan_bytes);
    }
    inputs.blocks = take_integers(&memory, block_count);
    inputs.bytes = memory.used_bytes;
    return inputs;
}

static void fill_rows(const step_inputs *inputs, const step_sequence *sequences, int sequence_count)
{
    static const int32_t padding_token = 0;
    static const step_sequence padding = {.tokens = &padding_token, .token_count = 1, .output_count = 1};
    int row = 0;
    int output = 0;
    for (int i = 0; i < inputs->shape.sequence_count; i++) {
        const step_sequence *sequence = i < sequence_count ? &sequences[i] : &padding;
        inputs->query_starts[i] = row;
        inputs->context_lengths[i] =
            i < sequence_count ? sequence->computed_count + sequence->token_count : 0;
        for (int j = 0; j < sequence->token_count; j++, row++) {
            inputs->tokens[row] = sequence->tokens[j];
            inputs->positions[row] = sequence->computed_count + j;
        }
        for (int j = sequence->output_count; j > 0; j--)
            inputs->output_rows[output++] = row - j;
    }
    inputs->query_starts[inputs->shape.sequence_count] = row;
}

void inputs_fill(const model *self, const step_inputs *inputs, const step_sequence *sequences,
                 int sequence_count)
{
    fill_rows(inputs, sequences, sequence_count);
    int used = 0;
    for (int group = 0; group < self->info.group_count; group++) {
        const attention_shape *shape = &self->groups[group].shape;
        for (int i = 0; i < sequence_count; i++) {
            /* A table starts before its first entry, by the blocks that have left the window. */
            block_range range = needed_blocks(shape, &sequences[i]);
            inputs->table_starts[group][i] = used - range.first;
            memcpy(inputs->blocks + used, sequences[i].blocks[group] + range.first,
                   range.count * sizeof(int32_t));
            used += range.count;
        }
        for (int i = sequence_count; i < inputs->shape.sequence_count; i++)
            inputs->table_starts[group][i] = 0;
        attention_batch batch = inputs_attention_batch(inputs, group);
        self->target.ops->attention_plan(self->target.dev, shape, &batch, inputs->plans[group]);
    }
}

attention_batch inputs_attention_batch(const step_inputs *inputs, int group)
{
    return (attention_batch){
        .token_count = inputs->shape.token_count,
        .sequence_count = inputs->shape.sequence_count,
        .query_starts = inputs->query_starts,
        .context_lengths = inputs->context_lengths,
        .table_starts = inputs->table_starts[group],
        .blocks = inputs->blocks,
        .independent = inputs->shape.independent,
    };
}
