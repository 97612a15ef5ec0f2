/* A model's life: sized from its config, given memory, loaded, freed. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/model/arena.h"
#include "engine/model/forward.h"
#include "engine/model/loader.h"
#include "kernels/codes.h"

enum {
    MIN_OUTPUT_ROWS = 128 /* so that scoring a prompt does not crawl when few sequences are allowed */
};

static bool parse_dtype(const char *name, dtype *type)
{
    static const struct {
        const char *name;
        dtype type;
    } known[] = {{"bfloat16", DTYPE_BF16},
                 {"float16", DTYPE_F16},
                 {"half", DTYPE_F16},
                 {"float32", DTYPE_F32},
                 {"float", DTYPE_F32}};
    for (size_t i = 0; name && i < COUNT_OF(known); i++) {
        if (strcmp(name, known[i].name) == 0) {
            *type = known[i].type;
            return true;
        }
    }
    return false;
}

static dtype stored_dtype(const json_t *config)
{
    const json_t *places[] = {config, json_member(config, "text_config")};
    /* Nobody quantises some weights and keeps the rest in 32 bits. */
    dtype type = json_member(config, "quantization_config") ? DTYPE_BF16 : DTYPE_F32;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (parse_dtype(json_string_value(json_member(places[i], "dtype")), &type) ||
            parse_dtype(json_string_value(json_member(places[i], "torch_dtype")), &type))
            break;
    return type;
}

/* Auto is the checkpoint's type, or bfloat16 where the back end lacks that. */
static bool choose_dtype(model *self, const json_t *config, const char *name, stk_error *err)
{
    const op_table *ops = self->target.ops;
    dtype *type = &self->info.type;
    if (!name || strcmp(name, "auto") == 0) {
        *type = stored_dtype(config);
        if (!ops->activation_type(*type, &self->activation_type, NULL))
            *type = DTYPE_BF16;
    } else if (!parse_dtype(name, type)) {
        return FAIL(err, STK_INVALID, "unknown dtype \"%s\"; use auto, bfloat16, float16 or float32", name);
    }
    return ops->activation_type(*type, &self->activation_type, err);
}

static bool choose_cache_type(model *self, const char *name, stk_error *err)
{
    self->cache_type = self->info.type;
    if (!name || strcmp(name, "auto") == 0)
        return true;
    if (strcmp(name, "fp8") != 0 && strcmp(name, "fp8_e4m3") != 0)
        return FAIL(err, STK_INVALID, "--kv-cache-dtype must be auto or fp8, not \"%s\"", name);
    self->cache_type = DTYPE_FP8;
    return true;
}

static bool same_shape(const attention_shape *left, const attention_shape *right)
{
    return left->head_count == right->head_count && left->kv_head_count == right->kv_head_count &&
           left->head_size == right->head_size && left->window == right->window;
}

static bool place_in_cache(model *self, int layer, stk_error *err)
{
    const attention_spec *attention = &self->spec.layers[layer].attention;
    attention_shape shape = {
        .head_count = attention->head_count,
        .kv_head_count = attention->kv_head_count,
        .head_size = attention->head_size,
        .window = attention->window < self->info.max_length ? attention->window : 0,
        .block_size = self->options.block_size,
        .cache_type = self->cache_type,
    };
    int group = 0;
    while (group < self->info.group_count && !same_shape(&self->groups[group].shape, &shape))
        group++;
    if (group == MAX_CACHE_GROUPS)
        return FAIL(err, STK_UNSUPPORTED, "the model has more than %d kinds of attention layer",
                    MAX_CACHE_GROUPS);
    if (!self->target.ops->check_attention(&shape, err))
        return false;
    self->info.group_count = MAX(self->info.group_count, group + 1);
    size_t layer_bytes =
        2 * dtype_bytes(shape.cache_type) * shape.kv_head_count * shape.block_size * shape.head_size;
    self->groups[group] = (cache_group){.shape = shape, .layer_bytes = layer_bytes};
    cache_group_info *info = &self->info.groups[group];
    self->cache_places[layer] = (cache_place){group, (int)(info->block_bytes / layer_bytes)};
    info->window = shape.window;
    info->block_bytes += layer_bytes;
    return true;
}

/* What keeps its contents from step to step. With a NULL base it only finds the size. */
static size_t lay_out_lasting(model *self, char *base)
{
    arena memory = {.base = base};
    self->last_tokens = arena_take(&memory, self->options.max_sequences * sizeof(int32_t));
    self->expert_loads = arena_take(&memory, expert_load_bytes(self));
    for (cache_group *group = self->groups; group < self->groups + self->info.group_count; group++)
        group->attention_scratch =
            arena_take(&memory, self->target.ops->attention_scratch_bytes(self->target.dev, &group->shape));
    return memory.used_bytes;
}

static step_shape largest_step(const model *self)
{
    return (step_shape){
        .token_count = self->options.max_batch_tokens,
        .sequence_count = self->options.max_sequences,
        .output_count = self->info.max_output_rows,
    };
}

static bool measure(model *self, stk_error *err)
{
    if (!weights_lay_out(&self->weights, &self->plan, NULL, err))
        return false;
    model_info *info = &self->info;
    info->parameter_count = self->weights.parameter_count;
    info->weight_bytes = self->weights.bytes;
    info->step_read_bytes = self->weights.step_read_bytes;
    step_shape largest = largest_step(self);
    info->workspace_bytes = workspace_lay_out(self, &largest, NULL).bytes +
                            inputs_lay_out(self, &largest, 0, NULL).bytes + lay_out_lasting(self, NULL);
    return true;
}

static bool describe(model *self, const json_t *config, stk_error *err)
{
    const model_options *options = &self->options;
    const model_family *family = family_describe(config, options->max_length, &self->spec, err);
    if (!family || !choose_dtype(self, config, options->dtype, err) ||
        !choose_cache_type(self, options->cache_dtype, err))
        return false;
    if (options->max_length > self->spec.max_length)
        return FAIL(err, STK_INVALID, "--max-model-len %d is more than the model's %d positions",
                    options->max_length, self->spec.max_length);
    model_info *info = &self->info;
    info->family = family->model_type;
    info->layer_count = self->spec.layer_count;
    info->vocabulary_size = self->spec.vocabulary_size;
    info->max_length = options->max_length ? options->max_length : self->spec.max_length;
    info->max_output_rows = MAX(options->max_sequences, MIN_OUTPUT_ROWS);
    for (int i = 0; i < self->spec.layer_count; i++) {
        if (!place_in_cache(self, i, err))
            return false;
        self->sparse_indices[i] = info->sparse_layer_count;
        info->sparse_layer_count += self->spec.layers[i].experts.count > 0;
        info->expert_count = MAX(info->expert_count, self->spec.layers[i].experts.count);
    }

    self->plan =
        (weights_plan){.target = &self->target, .family = family, .spec = &self->spec, .type = info->type};
    if (!scheme_choose(config, options->quantization, &self->plan.scheme, err))
        return false;
    if (strcmp(self->target.ops->name, "cpu") != 0) /* elsewhere, embed reads only plain tables */
        self->plan.scheme.tables = (quantization){0};
    info->quantization = codes_name(self->plan.scheme.layers.codes);
    return measure(self, err);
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
    if (!describe(self, config, err)) {
        model_free(self);
        return NULL;
    }
    self->options.dtype = self->options.quantization = self->options.cache_dtype = NULL; /* the caller's */
    return self;
}

const model_info *model_describe(const model *self)
{
    return &self->info;
}

attention_shape model_attention_shape(const model *self)
{
    return self->groups[0].shape;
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
    size_t bytes = lay_out_lasting(self, NULL);
    uploader *up =
        allocate(self, &self->lasting_memory, bytes, err) ? ops->uploader_open(self->target.dev, err) : NULL;
    if (!up)
        return false;
    lay_out_lasting(self, self->lasting_memory.base);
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
    step_shape largest = largest_step(self);
    size_t block_count = (size_t)self->info.group_count * largest.sequence_count *
                         CEIL_DIV(self->info.max_length, self->options.block_size);
    return ops->region_reserve(dev, &self->input_memory,
                               inputs_lay_out(self, &largest, block_count, NULL).bytes, err) &&
           ops->region_reserve(dev, &self->workspace, self->info.workspace_bytes, err);
}

/* Gives each matrix the format that the checkpoint has it in. The plan borrows from `found` until
 * close_checkpoint(). */
static bool open_checkpoint(model *self, binding *found, const char *folder, stk_error *err)
{
    if (!binding_open(found, &self->weights, &self->plan, folder, err))
        return false;
    self->plan.formats = found->formats;
    return !found->formats || measure(self, err);
}

static void close_checkpoint(model *self, binding *found)
{
    self->plan.formats = NULL;
    binding_close(found);
}

void model_survey(model *self, const char *folder)
{
    binding found = {0};
    if (self->plan.scheme.method != METHOD_NONE)
        open_checkpoint(self, &found, folder, &(stk_error){0});
    close_checkpoint(self, &found);
}

bool model_load(model *self, const char *folder, model_progress *progress, void *context, stk_error *err)
{
    binding found = {0};
    bool bound = !folder || open_checkpoint(self, &found, folder, err);
    if (folder && bound)
        binding_report(&found);
    bool loaded = bound && read_tuned_table(self, err) &&
                  allocate(self, &self->weight_memory, self->weights.bytes, err) &&
                  weights_lay_out(&self->weights, &self->plan, self->weight_memory.base, err) &&
                  load_weights(&self->weights, &self->plan, found.sources, progress, context, err);
    close_checkpoint(self, &found);
    return loaded && allocate_lasting(self, err) && allocate_loads(self, err) && reserve_for_steps(self, err);
}

bool model_resize_cache(model *self, int group, int block_count, stk_error *err)
{
    region *blocks = &self->groups[group].blocks;
    size_t bytes = block_count * self->info.groups[group].block_bytes;
    if (bytes > blocks->reserved_bytes)
        return FAIL(err, STK_NO_MEMORY, "a cache of %d blocks is larger than the device's memory",
                    block_count);
    return self->target.ops->region_resize(self->target.dev, blocks, bytes, err);
}

size_t model_workspace_bytes(const model *self)
{
    return self->lasting_memory.committed_bytes + self->input_memory.committed_bytes +
           self->workspace.committed_bytes;
}

const uint32_t *model_expert_loads(const model *self)
{
    return self->collected_loads;
}

void model_free(model *self)
{
    if (!self)
        return;
    const op_table *ops = self->target.ops;
    device *dev = self->target.dev;
    for (size_t i = 0; i < COUNT_OF(self->graphs); i++)
        if (self->graphs[i])
            ops->graph_free(dev, self->graphs[i]);
    for (step_slot *slot = self->slots; slot < self->slots + MAX_STEPS_IN_FLIGHT; slot++) {
        ops->host_free(dev, slot->inputs.data);
        ops->host_free(dev, slot->sampling.data);
        ops->host_free(dev, slot->expert_loads);
        ops->fence_free(dev, slot->finished);
    }
    for (int group = 0; group < self->info.group_count; group++)
        ops->region_release(dev, &self->groups[group].blocks);
    ops->region_release(dev, &self->workspace);
    ops->region_release(dev, &self->input_memory);
    ops->region_release(dev, &self->lasting_memory);
    ops->region_release(dev, &self->weight_memory);
    weights_free(&self->weights);
    free(self->collected_loads);
    free(self);
}
