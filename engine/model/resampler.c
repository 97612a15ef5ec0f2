/* An encoder whose every sequence is the learned queries, with cross attention to the tower's rows. */
#include "engine/model/resampler.h"

#include "engine/model/cross.h"

bool resampler_size(model *self, stk_error *err)
{
    self->resampler.target = &self->target;
    self->resampler.spec = &self->design.vision.resampler;
    self->resampler.share = &whole_share;
    self->resampler.weights = &self->weights.resampler;
    self->resampler.activation_type = self->text.activation_type;
    return whole_attention_open(&self->resampler_attention, &self->resampler, self->options.block_size,
                                self->info.type, err);
}

resampler_inputs resampler_lay_out_inputs(const model *self, int tile_count, int patch_count, arena *memory)
{
    int row_count = tile_count * self->resampler.spec->vocabulary_size;
    resampler_inputs inputs;
    inputs.queries = arena_take_integers(memory, row_count);
    inputs.rows = whole_lay_out(&self->resampler_attention, row_count, tile_count, memory);
    inputs.patches = whole_lay_out(&self->resampler_attention, patch_count, tile_count, memory);
    return inputs;
}

resampler_space resampler_lay_out_space(const model *self, const resampler_inputs *inputs, arena *memory)
{
    int patch_count = inputs->patches.token_count;
    resampler_space space;
    space.layers = stack_lay_out(&self->resampler, inputs->rows.token_count,
                                 cross_scratch_bytes(&self->resampler, patch_count), memory);
    space.cache = arena_take(
        memory, whole_cache_bytes(&self->resampler_attention, patch_count, inputs->patches.sequence_count));
    space.work = arena_take(memory, cross_work_bytes(&self->resampler, patch_count));
    return space;
}

static void fill_evenly(const model *self, const whole_batch *batch)
{
    for (int i = 0; i <= batch->sequence_count; i++)
        batch->query_starts[i] = i * (batch->token_count / batch->sequence_count);
    whole_fill(&self->resampler_attention, batch);
}

void resampler_fill(const model *self, const resampler_inputs *inputs)
{
    for (int i = 0; i < inputs->rows.token_count; i++)
        inputs->queries[i] = i % self->resampler.spec->vocabulary_size;
    fill_evenly(self, &inputs->rows);
    fill_evenly(self, &inputs->patches);
}

float *resampler_run(const model *self, const resampler_inputs *inputs, const resampler_space *space,
                     float *patches)
{
    stack_pass pass = {
        .stack = &self->resampler,
        .space = space->layers,
        .token_count = inputs->rows.token_count,
        .sites = {whole_site(&self->resampler_attention, &inputs->rows, space->cache)},
        .cross = {patches, whole_site(&self->resampler_attention, &inputs->patches, space->cache),
                  space->work},
    };
    self->target.ops->embed(self->target.dev, &(embed_args){
                                                  .token_count = pass.token_count,
                                                  .tokens = inputs->queries,
                                                  .table = &self->weights.resampler.embedding,
                                                  .scale = 1,
                                                  .output = space->layers.residual,
                                              });
    stack_run(&pass);
    return space->layers.residual;
}
