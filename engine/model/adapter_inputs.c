/* Sorts a step's rows into segments by their LoRAs, and gathers the rows of its virtual tokens. The shape
 * only bounds how the rows divide, so that one graph serves many mixes of adapters. */
#include <string.h>

#include "engine/model/adapter.h"

static int count_virtual(const step_sequence *sequence)
{
    int left = sequence->adapter ? sequence->adapter->info.virtual_token_count - sequence->computed_count : 0;
    return MAX(MIN(left, sequence->token_count), 0);
}

adapter_shape adapters_measure(const step_sequence *sequences, int sequence_count)
{
    adapter_shape shape = {0};
    bool seen[MAX_ADAPTERS] = {0};
    int count = 0;
    for (int i = 0; i < sequence_count; i++) {
        const model_adapter *adapter = sequences[i].adapter;
        shape.virtual_count += count_virtual(&sequences[i]);
        if (!adapter || adapter->place == NO_INDEX || seen[adapter->place])
            continue;
        seen[adapter->place] = true;
        if (++count > shape.lora_count)
            shape.lora_count = MAX(2 * shape.lora_count, 1);
        for (int kind = 0; kind < ADAPTED_KINDS; kind++)
            shape.ranks[kind] = MAX(shape.ranks[kind], adapter->ranks[kind]);
    }
    return shape;
}

adapter_shape adapters_largest_shape(int token_count)
{
    adapter_shape shape = {.lora_count = MAX_ADAPTERS, .virtual_count = token_count};
    for (int kind = ADAPTS_NOTHING + 1; kind < ADAPTED_KINDS; kind++)
        shape.ranks[kind] = MAX_STACKED_RANK;
    return shape;
}

size_t adapters_scratch_bytes(const model *self, const step_shape *shape)
{
    size_t most = 0;
    for (int i = 0; shape->adapters.lora_count && i < self->weights.adaptable_count; i++) {
        const projection *adapted = self->weights.adaptable[i];
        int rank = shape->adapters.ranks[adapted->adapted];
        size_t bytes = rank ? self->target.ops->adapter_scratch_bytes(self->target.dev, &adapted->weight,
                                                                      shape->token_count, rank)
                            : 0;
        most = MAX(most, bytes);
    }
    return most;
}

adapter_inputs adapters_lay_out(const model *self, const step_shape *shape, arena *memory)
{
    adapter_inputs inputs = {0};
    int lora_count = shape->adapters.lora_count;
    if (lora_count) {
        /* Each LoRA, and the base, may leave one segment part full. */
        inputs.segment_count =
            MIN(CEIL_DIV(shape->token_count, SEGMENT_ROWS) + lora_count, shape->token_count);
        inputs.segments = arena_take(memory, inputs.segment_count * sizeof *inputs.segments);
    }
    if (shape->adapters.virtual_count)
        inputs.virtual_rows =
            arena_take(memory, sizeof(float) * shape->adapters.virtual_count * self->design.text.hidden_size);
    return inputs;
}

typedef struct {
    adapter_segment *next;
    adapter_segment *filling[1 + MAX_ADAPTERS]; /* the base's first */
} sorter;

static void sort_rows(sorter *self, int place, int first_row, int end_row)
{
    adapter_segment **filling = &self->filling[place - NO_INDEX];
    for (int row = first_row; row < end_row; row++) {
        if (!*filling || (*filling)->row_count == SEGMENT_ROWS) {
            *filling = self->next++;
            (*filling)->adapter = place;
        }
        (*filling)->rows[(*filling)->row_count++] = row;
    }
}

static void fill_segments(const adapter_inputs *inputs, const step_sequence *sequences, int sequence_count,
                          int token_count)
{
    memset(inputs->segments, 0, inputs->segment_count * sizeof *inputs->segments);
    sorter rows = {.next = inputs->segments};
    int row = 0;
    for (const step_sequence *sequence = sequences; sequence < sequences + sequence_count; sequence++) {
        sort_rows(&rows, sequence->adapter ? sequence->adapter->place : NO_INDEX, row,
                  row + sequence->token_count);
        row += sequence->token_count;
    }
    sort_rows(&rows, NO_INDEX, row, token_count);
}

static void fill_virtual(const model_spec *spec, float *rows, const step_sequence *sequences,
                         int sequence_count, int32_t *tokens)
{
    size_t width = (size_t)spec->hidden_size;
    int used = 0;
    for (const step_sequence *sequence = sequences; sequence < sequences + sequence_count; sequence++) {
        for (int i = 0; i < count_virtual(sequence); i++, used++) {
            memcpy(rows + used * width,
                   sequence->adapter->virtual_rows + (sequence->computed_count + i) * width,
                   width * sizeof *rows);
            tokens[i] = spec->vocabulary_size + used;
        }
        tokens += sequence->token_count;
    }
}

void adapters_fill(const model *self, const step_shape *shape, const adapter_inputs *inputs,
                   const step_sequence *sequences, int sequence_count, int32_t *tokens)
{
    if (inputs->segments)
        fill_segments(inputs, sequences, sequence_count, shape->token_count);
    if (inputs->virtual_rows)
        fill_virtual(&self->design.text, inputs->virtual_rows, sequences, sequence_count, tokens);
}
