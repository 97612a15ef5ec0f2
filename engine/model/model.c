/* A model's life: created, given memory, loaded, freed. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/model/draft_head.h"
#include "engine/model/forward.h"
#include "engine/model/loader.h"
#include "engine/model/op_shapes.h"

static bool check_groups(const model *self, stk_error *err)
{
    const stk_error *cut = &self->weights.cut_group;
    return cut->status == STK_OK || FAIL(err, cut->status, "%s", cut->message);
}

model *model_create(const backend *target, const json_t *config, const model_options *options, stk_error *err)
{
    model *self = calloc(1, sizeof *self);
    if (!self) {
        error_set(err, STK_NO_MEMORY, "out of host memory");
        return NULL;
    }
    self->target = *target;
    self->options = *options;
    bool sized = model_size(self, config, err);
    if (sized && options->folder && !check_groups(self, NULL))
        model_survey(self, options->folder); /* the checkpoint may have that weight plain */
    if (!sized || !check_groups(self, err)) {
        model_free(self);
        return NULL;
    }
    /* The texts are the caller's. */
    self->options = (model_options){.max_sequences = options->max_sequences,
                                    .max_batch_tokens = self->options.max_batch_tokens,
                                    .block_size = options->block_size,
                                    .eager = options->eager};
    return self;
}

const model_info *model_describe(const model *self)
{
    return &self->info;
}

static bool read_tuned_table(model *self, stk_error *err)
{
    experts_args shape;
    if (!self->target.ops->expert_tilings || !model_experts_shape(self, &shape))
        return true;
    device_info card;
    char name[NAME_MAX];
    self->target.ops->describe(self->target.dev, &card);
    expert_table_name(name, shape.up, card.name);
    if (!expert_table_read(&self->tuned, name, err))
        return false;
    if (self->tuned.count == 0)
        log_line(
            LOG_LEVEL_INFO,
            "there is no tuned table %s, so the experts run with defaults; `stoker tune MODEL` writes one",
            name);
    return true;
}

static bool allocate(model *self, region *memory, size_t bytes, stk_error *err)
{
    return self->target.ops->region_reserve(self->target.dev, memory, bytes, err) &&
           self->target.ops->region_resize(self->target.dev, memory, bytes, err);
}

static bool allocate_lasting(model *self, stk_error *err)
{
    const op_table *ops = self->target.ops;
    size_t bytes = model_lay_out_lasting(self, NULL);
    uploader *up =
        allocate(self, &self->lasting_memory, bytes, err) ? ops->uploader_open(self->target.dev, err) : NULL;
    if (!up)
        return false;
    model_lay_out_lasting(self, self->lasting_memory.base);
    for (size_t done = 0; done < bytes; done += UPLOAD_BYTES) {
        size_t count = MIN(bytes - done, UPLOAD_BYTES);
        memset(ops->upload_buffer(up), 0, count);
        ops->upload_bytes(up, self->lasting_memory.base + done, count);
    }
    return ops->uploader_close(up, err);
}

static bool allocate_loads(model *self, stk_error *err)
{
    size_t bytes = expert_load_bytes(self);
    if (bytes == 0)
        return true;
    for (step_slot *slot = self->slots; slot < self->slots + MAX_STEPS_IN_FLIGHT; slot++) {
        slot->expert_loads = self->target.ops->host_allocate(self->target.dev, bytes, err);
        if (!slot->expert_loads)
            return false;
    }
    self->collected_loads = calloc(1, bytes);
    return self->collected_loads || FAIL_NO_MEMORY(err);
}

/* Takes addresses for all that grows later, and no memory. */
static bool reserve_for_steps(model *self, stk_error *err)
{
    const op_table *ops = self->target.ops;
    device *dev = self->target.dev;
    device_info capacity;
    ops->describe(dev, &capacity);
    for (int group = 0; group < self->info.group_count; group++)
        if (!ops->region_reserve(dev, &self->groups[group].blocks, capacity.total_bytes, err))
            return false;
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        self->slots[i].finished = ops->fence_create(dev, err);
        if (!self->slots[i].finished)
            return false;
    }
    /* Only the processor limits a tile, so a tower may need more than was foreseen. */
    bool has_tower = self->design.vision.patch_size > 0;
    step_shape largest = model_largest_step(self);
    largest.adapters = adapters_largest_shape(largest.token_count);
    size_t text_bytes = workspace_lay_out(self, &largest, NULL).bytes;
    size_t workspace_bytes =
        MAX(MAX(self->info.workspace_bytes, text_bytes), has_tower ? capacity.total_bytes : 0);
    if (has_tower && !ops->region_reserve(dev, &self->features, capacity.total_bytes, err))
        return false;
    size_t block_count = (size_t)self->paged_group_count * largest.sequence_count *
                         CEIL_DIV(self->info.max_length, self->options.block_size);
    return ops->region_reserve(dev, &self->input_memory,
                               inputs_lay_out(self, &largest, block_count, NULL).bytes, err) &&
           ops->region_reserve(dev, &self->workspace, workspace_bytes, err);
}

/* Gives each matrix the format that the checkpoint has it in. The plan borrows from `found` until
 * close_checkpoint(). */
static bool open_checkpoint(model *self, binding *found, const char *folder, stk_error *err)
{
    if (!pooler_check_tokens(&self->pooler, err) ||
        !binding_open(found, &self->weights, &self->plan, folder, err))
        return false;
    self->plan.formats = found->formats;
    return !found->formats || model_measure(self, err);
}

static void close_checkpoint(model *self, binding *found)
{
    self->plan.formats = NULL;
    binding_close(found);
}

void model_survey(model *self, const char *folder)
{
    binding found = {0};
    if (self->delegate)
        self->delegate->survey(self->spread, folder);
    else if (self->plan.scheme.method != METHOD_NONE)
        open_checkpoint(self, &found, folder, &(stk_error){0});
    close_checkpoint(self, &found);
}

bool model_load(model *self, const char *folder, model_progress *progress, void *context, stk_error *err)
{
    if (self->delegate)
        return self->delegate->load(self->spread, folder, progress, context, err);
    binding found = {0};
    bool bound = !folder || open_checkpoint(self, &found, folder, err);
    if (self->base)
        bound = bound && draft_head_attach(self, found.stored, err);
    else if (folder && bound)
        binding_report(&found);
    bool loaded = bound && read_tuned_table(self, err) &&
                  allocate(self, &self->weight_memory, self->weights.bytes, err) &&
                  weights_lay_out(&self->weights, &self->plan, self->weight_memory.base, err) &&
                  check_groups(self, err) &&
                  load_weights(&self->weights, &self->plan, found.sources, progress, context, err);
    close_checkpoint(self, &found);
    return loaded && allocate_lasting(self, err) && allocate_loads(self, err) && reserve_for_steps(self, err);
}

bool model_resize_cache(model *self, int group, int block_count, stk_error *err)
{
    if (self->delegate)
        return self->delegate->resize_cache(self->spread, group, block_count, err);
    region *blocks = &self->groups[group].blocks;
    size_t bytes = block_count * self->info.groups[group].block_bytes;
    if (bytes > blocks->reserved_bytes)
        return FAIL(err, STK_NO_MEMORY, "a cache of %d blocks is larger than the device's memory",
                    block_count);
    return self->target.ops->region_resize(self->target.dev, blocks, bytes, err);
}

void *model_cache_block(const model *self, int group, int32_t block)
{
    return self->groups[group].blocks.base + block * self->info.groups[group].block_bytes;
}

bool model_resize_features(model *self, int row_count, stk_error *err)
{
    if (self->delegate)
        return self->delegate->resize_features(self->spread, row_count, err);
    size_t bytes = row_count * self->info.vision.feature_row_bytes;
    if (bytes > self->features.reserved_bytes)
        return FAIL(err, STK_NO_MEMORY, "%d tokens of images are more than the device's memory holds",
                    row_count);
    return bytes == self->features.committed_bytes ||
           self->target.ops->region_resize(self->target.dev, &self->features, bytes, err);
}

size_t model_workspace_bytes(const model *self)
{
    if (self->delegate)
        return self->delegate->workspace_bytes(self->spread);
    return self->lasting_memory.committed_bytes + self->input_memory.committed_bytes +
           self->workspace.committed_bytes + self->tap_memory.committed_bytes;
}

const uint32_t *model_expert_loads(const model *self)
{
    return self->delegate ? self->delegate->expert_loads(self->spread) : self->collected_loads;
}

void model_free(model *self)
{
    if (!self)
        return;
    if (self->delegate) {
        self->delegate->free(self->spread);
        return;
    }
    const op_table *ops = self->target.ops;
    device *dev = self->target.dev;
    graph_table_free(&self->graphs, &self->target);
    for (step_slot *slot = self->slots; slot < self->slots + MAX_STEPS_IN_FLIGHT; slot++) {
        ops->host_free(dev, slot->patches.data);
        ops->host_free(dev, slot->inputs.data);
        ops->host_free(dev, slot->pooled.data);
        ops->host_free(dev, slot->sampling.data);
        ops->host_free(dev, slot->expert_loads);
        ops->fence_free(dev, slot->finished);
    }
    for (int group = 0; group < self->info.group_count; group++)
        ops->region_release(dev, &self->groups[group].blocks);
    ops->region_release(dev, &self->tap_memory);
    ops->region_release(dev, &self->features);
    ops->region_release(dev, &self->workspace);
    ops->region_release(dev, &self->input_memory);
    ops->region_release(dev, &self->lasting_memory);
    ops->region_release(dev, &self->weight_memory);
    weights_free(&self->weights);
    draft_vocabulary_free(&self->vocabulary);
    pooler_free(&self->pooler);
    free(self->collected_loads);
    free(self);
}
