/* Flattens a step's sequences into the arrays that the ops read. */
#include "engine/model/inputs.h"

#include <math.h>
#include <string.h>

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
    for (int group = 0; group < self->paged_group_count; group++)
        for (int i = 0; i < sequence_count; i++)
            count += needed_blocks(&self->groups[group].shape, &sequences[i]).count;
    return count;
}

bool inputs_look_ahead(const model *self, const step_sequence *sequence)
{
    for (int i = 0; self->info.vision.attends_both_ways && i < sequence->image_count; i++) {
        const image_span *span = &sequence->images[i];
        if (span->start < sequence->computed_count + sequence->token_count &&
            span->start + span->token_count - 1 > sequence->computed_count)
            return true;
    }
    return false;
}

step_inputs inputs_lay_out(const model *self, const step_shape *shape, size_t block_count, char *base)
{
    const model_spec *spec = &self->design.text;
    arena memory = {.base = base};
    step_inputs inputs = {.shape = *shape};
    inputs.tokens = arena_take_integers(&memory, shape->token_count);
    inputs.positions = arena_take_integers(&memory, (size_t)spec->axis_count * shape->token_count);
    if (spec->segment_count)
        inputs.segments = arena_take_integers(&memory, shape->token_count);
    if (shape->looks_ahead)
        inputs.last_visible = arena_take_integers(&memory, shape->token_count);
    if (spec->temperature_period)
        inputs.temperatures = arena_take(&memory, shape->token_count * sizeof(float));
    if (self->info.group_count > self->paged_group_count) {
        inputs.initial_states = arena_take_integers(&memory, shape->sequence_count);
        inputs.saved_states = arena_take_integers(&memory, shape->token_count);
    }
    if (self->pooler.kind == POOLING_MEAN)
        inputs.averaged_counts = arena_take_integers(&memory, shape->output_count);
    if (spec->bidirectional)
        inputs.whole =
            whole_lay_out(&self->encoder_attention, shape->token_count, shape->sequence_count, &memory);
    inputs.adapters = adapters_lay_out(self, shape, &memory);
    if (self->base)
        inputs.draft = draft_inputs_lay_out(shape, &memory);
    inputs.output_rows = arena_take_integers(&memory, shape->output_count);
    inputs.query_starts = arena_take_integers(&memory, shape->sequence_count + 1);
    inputs.context_lengths = arena_take_integers(&memory, shape->sequence_count);
    for (int group = 0; group < self->paged_group_count; group++) {
        inputs.table_starts[group] = arena_take_integers(&memory, shape->sequence_count);
        size_t plan_bytes = self->target.ops->attention_plan_bytes(
            self->target.dev, &self->groups[group].shape, shape->token_count, shape->sequence_count);
        inputs.plans[group] = arena_take(&memory, plan_bytes);
    }
    inputs.blocks = arena_take_integers(&memory, block_count);
    inputs.bytes = memory.used_bytes;
    return inputs;
}

static float temperature_at(const model_spec *spec, int position)
{
    int periods = (position + 1) / spec->temperature_period;
    return 1 + spec->temperature_scale * log1pf((float)periods);
}

/* In this and the next four, the sequence's tokens are the step's rows from `first_row` on. */
static void fill_text(const model_spec *spec, const step_inputs *inputs, const step_sequence *sequence,
                      int first_row)
{
    int uncounted = spec->uncounted_token;
    int counted = spec->first_position + sequence->computed_count;
    for (int i = 0, row = first_row; i < sequence->token_count; i++, row++) {
        int position = sequence->computed_count + i;
        inputs->tokens[row] = sequence->tokens[i];
        inputs->positions[row] =
            uncounted != NO_INDEX && sequence->tokens[i] == uncounted ? uncounted : counted++;
        if (inputs->segments)
            inputs->segments[row] =
                spec->segment_count > 1 && sequence->second_segment && position >= sequence->second_segment;
        if (inputs->last_visible)
            inputs->last_visible[row] = position;
        if (inputs->temperatures)
            inputs->temperatures[row] = temperature_at(spec, position);
    }
}

static void fill_images(const model *self, const step_inputs *inputs, const step_sequence *sequence,
                        int first_row)
{
    int step_end = sequence->computed_count + sequence->token_count;
    for (int i = 0; i < sequence->image_count; i++) {
        const image_span *span = &sequence->images[i];
        int end = MIN(span->start + span->token_count, step_end);
        for (int position = MAX(span->start, sequence->computed_count); position < end; position++) {
            int row = first_row + position - sequence->computed_count;
            inputs->tokens[row] = self->design.text.vocabulary_size +
                                  (span->first_row + position - span->start) * feature_row_count(self);
            if (inputs->last_visible)
                inputs->last_visible[row] = end - 1;
        }
    }
}

/* Text advances along all three axes at once. A tile stands still in time and spreads along the other two,
 * and the text after it goes on from its longer side. */
static void fill_axes(const vision_spec *vision, const step_inputs *inputs, const step_sequence *sequence,
                      int first_row)
{
    int token_pixels = vision->patch_size * vision->merge_side;
    int32_t *times = inputs->positions + first_row;
    int32_t *rows = times + inputs->shape.token_count;
    int32_t *columns = rows + inputs->shape.token_count;
    int passed = 0; /* tiles */
    int shift = 0;
    for (int i = 0; i < sequence->token_count; i++) {
        int position = sequence->computed_count + i;
        const image_span *span = NULL;
        for (; passed < sequence->image_count; passed++) {
            span = &sequence->images[passed];
            if (position < span->start + span->token_count)
                break;
            shift += MAX(span->width, span->height) / token_pixels - span->token_count;
        }
        times[i] = rows[i] = columns[i] = position + shift;
        if (passed < sequence->image_count && position >= span->start) {
            int width = MAX(span->width / token_pixels, 1);
            times[i] = span->start + shift;
            rows[i] = times[i] + (position - span->start) / width;
            columns[i] = times[i] + (position - span->start) % width;
        }
    }
}

static void fill_states(const step_inputs *inputs, const step_sequence *sequence, int first_row, int index)
{
    inputs->initial_states[index] = sequence->computed_count ? sequence->initial_state : NO_INDEX;
    for (int i = 0; i < sequence->token_count; i++)
        inputs->saved_states[first_row + i] = NO_INDEX;
    for (int i = 0; i < sequence->save_count; i++)
        inputs->saved_states[first_row + sequence->saves[i].count - 1] = sequence->saves[i].state;
}

static void fill_outputs(pooling_kind kind, const step_inputs *inputs, const step_sequence *sequence,
                         int first_row, int first_output)
{
    bool from_start = kind == POOLING_FIRST || kind == POOLING_MEAN;
    int start = from_start ? first_row : first_row + sequence->token_count - sequence->output_count;
    for (int i = 0; i < sequence->output_count; i++) {
        inputs->output_rows[first_output + i] = start + i;
        if (inputs->averaged_counts)
            inputs->averaged_counts[first_output + i] = sequence->token_count;
    }
}

static void fill_rows(const model *self, const step_inputs *inputs, const step_sequence *sequences,
                      int sequence_count)
{
    static const int32_t padding_token = 0;
    static const step_sequence padding = {.tokens = &padding_token, .token_count = 1, .output_count = 1};
    const model_spec *spec = &self->design.text;
    int row = 0;
    int output = 0;
    for (int i = 0; i < inputs->shape.sequence_count; i++) {
        const step_sequence *sequence = i < sequence_count ? &sequences[i] : &padding;
        inputs->query_starts[i] = row;
        inputs->context_lengths[i] =
            i < sequence_count ? sequence->computed_count + sequence->token_count : 0;
        fill_text(spec, inputs, sequence, row);
        fill_images(self, inputs, sequence, row);
        if (spec->axis_count > 1)
            fill_axes(&self->design.vision, inputs, sequence, row);
        if (inputs->saved_states)
            fill_states(inputs, sequence, row, i);
        fill_outputs(self->pooler.kind, inputs, sequence, row, output);
        row += sequence->token_count;
        output += sequence->output_count;
    }
    inputs->query_starts[inputs->shape.sequence_count] = row;
}

void inputs_fill(const model *self, const step_inputs *inputs, const step_sequence *sequences,
                 int sequence_count)
{
    fill_rows(self, inputs, sequences, sequence_count);
    adapters_fill(self, &inputs->shape, &inputs->adapters, sequences, sequence_count, inputs->tokens);
    if (self->base)
        draft_inputs_fill(self, &inputs->shape, &inputs->draft, sequences, sequence_count, inputs->tokens);
    if (self->design.text.bidirectional) {
        memcpy(inputs->whole.query_starts, inputs->query_starts, (sequence_count + 1) * sizeof(int32_t));
        whole_fill(&self->encoder_attention, &inputs->whole);
    }
    int used = 0;
    for (int group = 0; group < self->paged_group_count; group++) {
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
        .last_visible = inputs->last_visible,
        .independent = inputs->shape.independent,
        .shares_prefixes = inputs->shape.shares_prefixes,
    };
}
