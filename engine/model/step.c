/* Launches steps and collects them. A step in which every sequence decodes is padded to one of a few sizes,
 * and replays that size's graph. Other steps with a few tokens for each sequence, as in speculation, replay
 * a graph of their exact size once that has recurred. */
#include <assert.h>
#include <string.h>

#include "engine/model/draft_head.h"
#include "engine/model/forward.h"

enum {
    MAX_GRAPH_TOKENS = 256,
    MAX_GRAPH_RUN = 9,         /* of one sequence's tokens */
    USES_BEFORE_RECORDING = 2, /* of an exact size: there are many, and recording costs more than a launch */
    MAX_EXACT_GRAPH = 8,       /* up to here, each number of sequences has its own graph */
    MIN_SHARERS = 48,          /* with fewer, or a shorter prefix, reading it once saves less than it costs */
    MIN_SHARED_POSITIONS = 256,
    MIN_HOST_BYTES = 64 << 10,
    STEPS_PER_LOAD_COPY = 8 /* while steps follow each other without a gap, which a copy would lengthen */
};

/* Whether another sequence reads the block that `writer` fills with the token at `position`. */
static bool is_read_by_another(const model *self, const step_sequence *sequences, int sequence_count,
                               const step_sequence *writer, int position)
{
    int block = position / self->options.block_size;
    for (const step_sequence *reader = sequences; reader < sequences + sequence_count; reader++) {
        for (int group = 0; reader != writer && group < self->paged_group_count; group++) {
            int window = self->info.groups[group].window;
            int distance = reader->computed_count - position;
            if (distance + reader->token_count > 0 && (window == 0 || distance < window) &&
                reader->blocks[group][block] == writer->blocks[group][block])
                return true;
        }
    }
    return false;
}

/* A block is shared only once it is full, and at the same place in a table. */
static bool are_independent(const model *self, const step_sequence *sequences, int sequence_count)
{
    for (const step_sequence *writer = sequences; writer < sequences + sequence_count; writer++) {
        if (writer->token_count > MAX_INDEPENDENT_RUN)
            return false;
        for (int i = 0, position = writer->computed_count; i < writer->token_count; i++, position++)
            if ((position + 1) % self->options.block_size == 0 &&
                is_read_by_another(self, sequences, sequence_count, writer, position))
                return false;
    }
    return true;
}

static bool begin_alike(const step_sequence *left, const step_sequence *right, int group, int block_size)
{
    int count = CEIL_DIV(MIN_SHARED_POSITIONS, block_size);
    return MIN(left->computed_count, right->computed_count) >= count * block_size &&
           memcmp(left->blocks[group], right->blocks[group], count * sizeof(int32_t)) == 0;
}

static bool share_prefixes(const model *self, const step_sequence *sequences, int sequence_count)
{
    for (int group = 0; sequence_count >= MIN_SHARERS && group < self->paged_group_count; group++) {
        if (self->info.groups[group].window)
            continue;
        for (int i = 1, run = 1; i < sequence_count; i++) {
            run =
                begin_alike(&sequences[i - 1], &sequences[i], group, self->options.block_size) ? run + 1 : 1;
            if (run == MIN_SHARERS)
                return true;
        }
    }
    return false;
}

static int padded_count(const model *self, int sequence_count)
{
    int unit = sequence_count <= MAX_EXACT_GRAPH ? 1 : sequence_count <= 64 ? 8 : 16;
    return MIN(ROUND_UP(sequence_count, unit),
               MIN(self->options.max_sequences, self->options.max_batch_tokens));
}

static int round_token_count(const model *self)
{
    int count = 0;
    for (int i = 0; model_pools_experts(self) && i < self->share->counts[AXIS_REPLICA]; i++)
        count += self->share->round_token_counts[i];
    return count;
}

static step_shape measure_step(const model *self, const step_sequence *sequences, int sequence_count)
{
    step_shape shape = {.sequence_count = sequence_count,
                        .follows_itself = sequences[0].follows_itself,
                        .adapters = adapters_measure(sequences, sequence_count),
                        .round_token_count = round_token_count(self)};
    for (int i = 0; i < sequence_count; i++) {
        shape.token_count += sequences[i].token_count;
        shape.output_count += sequences[i].output_count;
        shape.looks_ahead |= inputs_look_ahead(self, &sequences[i]);
    }
    bool decodes = shape.token_count == sequence_count && shape.output_count == sequence_count;
    shape.shares_prefixes = decodes && share_prefixes(self, sequences, sequence_count);
    shape.independent = !shape.shares_prefixes && sequence_count <= MAX_INDEPENDENT_SEQUENCES &&
                        are_independent(self, sequences, sequence_count);
    return shape;
}

/* The entry whose graph the step replays, or NULL. It may pad the shape. */
static graph_entry *choose_graph(model *self, const step_sequence *sequences, step_shape *shape)
{
    if (!self->target.ops->graph_begin || self->options.eager || self->info.task != MODEL_GENERATES ||
        shape->token_count > MAX_GRAPH_TOKENS || shape->round_token_count || self->share->waits_in_exchanges)
        return NULL;
    /* NCCL wants both ends of a send recorded together, and an adapter's ranks may differ between stages. */
    if (shape->adapters.lora_count > 0 && self->share->counts[AXIS_STAGE] > 1)
        return NULL;
    for (int i = 0; i < shape->sequence_count; i++)
        if (sequences[i].token_count > MAX_GRAPH_RUN)
            return NULL;
    bool decodes =
        shape->token_count == shape->sequence_count && shape->output_count == shape->sequence_count;
    if (decodes)
        shape->token_count = shape->sequence_count = shape->output_count =
            padded_count(self, shape->sequence_count);
    graph_entry *entry = graph_table_use(&self->graphs, &self->target, shape);
    return decodes || entry->use_count > USES_BEFORE_RECORDING ? entry : NULL;
}

bool model_grow_region(model *self, region *memory, size_t bytes, stk_error *err)
{
    if (bytes > memory->reserved_bytes)
        return FAIL(err, STK_NO_MEMORY, "a step needs %zu bytes, which is more than the device has", bytes);
    return bytes <= memory->committed_bytes ||
           self->target.ops->region_resize(self->target.dev, memory, bytes, err);
}

bool model_grow_host_buffer(model *self, host_buffer *memory, size_t bytes, stk_error *err)
{
    if (memory->data && bytes <= memory->capacity)
        return true;
    self->target.ops->host_free(self->target.dev, memory->data);
    memory->capacity = MAX(2 * bytes, MIN_HOST_BYTES);
    memory->data = self->target.ops->host_allocate(self->target.dev, memory->capacity, err);
    return memory->data != NULL;
}

/* What has been queued still reads the slot, which the next step will fill. Gives false. */
static bool abandon_step(model *self)
{
    fence *finished = launching_slot(self)->finished;
    self->target.ops->fence_record(self->target.dev, finished);
    self->target.ops->fence_wait(self->target.dev, finished, NULL);
    return false;
}

static bool replay(model *self, graph_entry *entry, const step_inputs *inputs, const workspace *space,
                   stk_error *err)
{
    const backend *target = &self->target;
    if (!entry->recorded) {
        target->ops->graph_begin(target->dev);
        forward(self, inputs, space);
        entry->recorded = target->ops->graph_end(target->dev, err);
    }
    if (!entry->recorded)
        return abandon_step(self);
    target->ops->graph_launch(target->dev, entry->recorded);
    return true;
}

static bool lend_experts(model *self, stk_error *err)
{
    step_shape shape = {.token_count = 1, .sequence_count = 1, .round_token_count = round_token_count(self)};
    workspace space = workspace_lay_out(self, &shape, self->workspace.base);
    launching_slot(self)->pooled_count = 0;
    if (!model_grow_region(self, &self->workspace, space.bytes, err))
        return abandon_step(self);
    forward_for_others(self, &space);
    return true;
}

bool model_forward(model *self, const step_sequence *sequences, int sequence_count, stk_error *err)
{
    if (self->delegate)
        return self->delegate->forward(self->spread, sequences, sequence_count, err);
    assert(self->launched_count - self->collected_count < MAX_STEPS_IN_FLIGHT);
    if (sequence_count == 0)
        return lend_experts(self, err);
    const backend *target = &self->target;
    step_slot *slot = launching_slot(self);
    step_shape shape = measure_step(self, sequences, sequence_count);
    graph_entry *entry = choose_graph(self, sequences, &shape);
    size_t block_count = inputs_count_blocks(self, sequences, sequence_count);
    step_inputs inputs = inputs_lay_out(self, &shape, block_count, self->input_memory.base);
    workspace space = workspace_lay_out(self, &shape, self->workspace.base);
    bool pools = self->info.task != MODEL_GENERATES && share_is_last(self->share, AXIS_STAGE);
    slot->pooled_count = pools ? shape.output_count : 0;
    size_t pooled_bytes = sizeof(float) * slot->pooled_count * self->pooler.computed_width;
    if (!model_grow_host_buffer(self, &slot->inputs, inputs.bytes, err) ||
        (pooled_bytes && !model_grow_host_buffer(self, &slot->pooled, pooled_bytes, err)) ||
        !model_grow_region(self, &self->input_memory, inputs.bytes, err) ||
        !model_grow_region(self, &self->workspace, space.bytes, err) ||
        !model_grow_region(self, &self->tap_memory, tap_bytes(self, &self->taps, shape.token_count), err))
        return abandon_step(self);

    step_inputs staged = inputs_lay_out(self, &shape, block_count, slot->inputs.data);
    inputs_fill(self, &staged, sequences, sequence_count);
    target->ops->copy_to_device(target->dev, self->input_memory.base, slot->inputs.data, inputs.bytes);
    self->logits = space.outputs;
    self->tapped_count = shape.token_count;
    if (entry)
        return replay(self, entry, &inputs, &space, err);
    const float *outputs = forward(self, &inputs, &space);
    if (pooled_bytes)
        target->ops->copy_to_host(target->dev, slot->pooled.data, outputs, pooled_bytes);
    return true;
}

static void *stage(arena *memory, const void *items, size_t bytes)
{
    void *copy = arena_take(memory, bytes);
    return copy && bytes ? memcpy(copy, items, bytes) : copy;
}

/* With a NULL base it only finds the size. */
static sample_args stage_sampling(const model *self, const step_sampling *sampling, arena *memory)
{
    size_t mask_bytes = CEIL_DIV(sampling->vocabulary_size, 32) * sizeof(uint32_t);
    sample_args args = {
        .row_count = sampling->row_count,
        .vocabulary_size = sampling->vocabulary_size,
        .logit_count = self->info.vocabulary_size,
        .logits = self->logits,
        .last_tokens = self->last_tokens,
    };
    args.rows = stage(memory, sampling->rows, sampling->row_count * sizeof *args.rows);
    args.edits = stage(memory, sampling->edits, sampling->edit_count * sizeof *args.edits);
    args.masks = stage(memory, sampling->masks, sampling->mask_count * mask_bytes);
    args.results = arena_take(memory, sampling->row_count * sizeof *args.results);
    return args;
}

bool model_sample(model *self, const step_sampling *sampling, stk_error *err)
{
    if (self->delegate)
        return self->delegate->sample(self->spread, sampling, err);
    const backend *target = &self->target;
    step_slot *slot = launching_slot(self);
    arena memory = {0};
    stage_sampling(self, sampling, &memory);
    if (!model_grow_host_buffer(self, &slot->sampling, memory.used_bytes, err))
        return abandon_step(self);
    sample_args args = stage_sampling(self, sampling, &(arena){.base = slot->sampling.data});
    draft_vocabulary_enter(&self->vocabulary, sampling, &args);
    if (args.row_count > 0)
        target->ops->sample(target->dev, &args);
    slot->results = args.results;
    slot->result_count = args.row_count;
    slot->copies_loads = slot->expert_loads && (self->launched_count == self->collected_count ||
                                                self->launched_count % STEPS_PER_LOAD_COPY == 0);
    if (slot->copies_loads)
        target->ops->copy_to_host(target->dev, slot->expert_loads, self->expert_loads,
                                  expert_load_bytes(self));
    target->ops->fence_record(target->dev, slot->finished);
    self->launched_count++;
    return true;
}

bool model_step_finished(model *self)
{
    if (self->delegate)
        return self->delegate->step_finished(self->spread);
    step_slot *slot = &self->slots[self->collected_count % MAX_STEPS_IN_FLIGHT];
    return self->target.ops->fence_reached(self->target.dev, slot->finished);
}

bool model_collect(model *self, const sample_result **results, stk_error *err)
{
    if (self->delegate)
        return self->delegate->collect(self->spread, results, err);
    assert(self->collected_count < self->launched_count);
    step_slot *slot = &self->slots[self->collected_count++ % MAX_STEPS_IN_FLIGHT];
    *results = slot->results;
    if (!self->target.ops->fence_wait(self->target.dev, slot->finished, err))
        return false;
    if (slot->copies_loads)
        memcpy(self->collected_loads, slot->expert_loads, expert_load_bytes(self));
    draft_vocabulary_leave(&self->vocabulary, slot->results, slot->result_count);
    pooler_finish(&self->pooler, (float *)slot->pooled.data, slot->pooled_count);
    return true;
}

const float *model_pooled_rows(const model *self)
{
    if (self->delegate)
        return self->delegate->pooled_rows(self->spread);
    return (const float *)self->slots[(self->collected_count - 1) % MAX_STEPS_IN_FLIGHT].pooled.data;
}
