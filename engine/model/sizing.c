/* From a config and the user's options to a model's types, cache groups and sizes. */
#include <string.h>

#include "engine/model/draft_head.h"
#include "engine/model/forward.h"
#include "engine/model/tower.h"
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
    if (self->base) {
        *type = self->base->info.type;
    } else if (!name || strcmp(name, "auto") == 0) {
        *type = stored_dtype(config);
        if (!ops->activation_type(*type, &self->text.activation_type, NULL))
            *type = DTYPE_BF16;
    } else if (!parse_dtype(name, type)) {
        return FAIL(err, STK_INVALID, "unknown dtype \"%s\"; use auto, bfloat16, float16 or float32", name);
    }
    return ops->activation_type(*type, &self->text.activation_type, err);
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
           left->head_size == right->head_size && left->window == right->window &&
           left->chunked == right->chunked && left->latent_size == right->latent_size;
}

static bool join_group(model *self, int layer, int group, size_t layer_bytes, stk_error *err)
{
    if (group == MAX_CACHE_GROUPS)
        return FAIL(err, STK_UNSUPPORTED, "the model has more than %d kinds of attention layer",
                    MAX_CACHE_GROUPS);
    cache_group_info *info = &self->info.groups[group];
    self->info.group_count = MAX(self->info.group_count, group + 1);
    self->groups[group].layer_bytes = layer_bytes;
    self->text.places[layer] = (cache_place){group, (int)(info->block_bytes / layer_bytes)};
    index_range own = share_of_layers(self->share, self->design.text.layer_count);
    if (layer >= own.first && layer < own.first + own.count)
        info->block_bytes += layer_bytes;
    return true;
}

static bool place_in_cache(model *self, int layer, stk_error *err)
{
    const attention_spec *attention = &self->design.text.layers[layer].attention;
    attention_shape shape =
        stack_attention_shape(&self->text, layer, self->options.block_size, self->cache_type);
    shape.window = attention->window < self->info.max_length ? attention->window : 0;
    shape.chunked = attention->chunked && shape.window;
    if (shape.latent_size && shape.cache_type == DTYPE_FP8)
        return FAIL(err, STK_UNSUPPORTED, "latent attention has no FP8 cache; leave out --kv-cache-dtype");
    int group = 0;
    while (group < self->info.group_count && !same_shape(&self->groups[group].shape, &shape))
        group++;
    if (!self->target.ops->check_attention(&shape, err) ||
        !join_group(self, layer, group, attention_block_bytes(&shape), err))
        return false;
    self->groups[group].shape = shape;
    self->info.groups[group].window = shape.window;
    return true;
}

static bool place_state(model *self, int layer, stk_error *err)
{
    const delta_shape *shape = &self->text.spec->layers[layer].delta;
    if (shape->value_head_count % 2 != 0 && strcmp(self->target.ops->name, "cpu") != 0)
        return FAIL(err, STK_UNSUPPORTED, "the GPU needs an even linear_num_value_heads; use --device cpu");
    if (!join_group(self, layer, self->paged_group_count, delta_state_bytes(shape), err))
        return false;
    self->info.groups[self->paged_group_count].recurrent = true;
    return true;
}

static bool place_layers(model *self, stk_error *err)
{
    const model_spec *spec = &self->design.text;
    for (int i = 0; i < spec->layer_count; i++)
        if (spec->layers[i].mixer != MIXER_DELTA && !place_in_cache(self, i, err))
            return false;
    self->paged_group_count = self->info.group_count;
    for (int i = 0; i < spec->layer_count; i++)
        if (spec->layers[i].mixer == MIXER_DELTA && !place_state(self, i, err))
            return false;
    return true;
}

static void *take_attention_scratch(const model *self, const attention_shape *shape, arena *memory)
{
    if (shape->head_count == 0)
        return NULL;
    return arena_take(memory, self->target.ops->attention_scratch_bytes(self->target.dev, shape));
}

size_t model_lay_out_lasting(model *self, char *base)
{
    arena memory = {.base = base};
    self->last_tokens = arena_take_integers(&memory, self->options.max_sequences);
    self->expert_loads = arena_take(&memory, expert_load_bytes(self));
    self->adapter_table =
        arena_take(&memory, sizeof(adapter_weights) * self->weights.adaptable_count * MAX_ADAPTERS);
    for (cache_group *group = self->groups; group < self->groups + self->info.group_count; group++)
        group->attention_scratch = take_attention_scratch(self, &group->shape, &memory);
    self->encoder_attention.scratch = take_attention_scratch(self, &self->encoder_attention.shape, &memory);
    self->tower_attention.scratch = take_attention_scratch(self, &self->tower_attention.shape, &memory);
    self->resampler_attention.scratch =
        take_attention_scratch(self, &self->resampler_attention.shape, &memory);
    return memory.used_bytes;
}

step_shape model_largest_step(const model *self)
{
    return (step_shape){
        .token_count = self->options.max_batch_tokens,
        .sequence_count = self->options.max_sequences,
        .output_count = self->info.max_output_rows,
        .looks_ahead = self->info.vision.attends_both_ways,
        .round_token_count = model_pools_experts(self)
                                 ? self->options.max_batch_tokens * self->share->counts[AXIS_REPLICA]
                                 : 0,
    };
}

bool model_measure(model *self, stk_error *err)
{
    if (!weights_lay_out(&self->weights, &self->plan, NULL, err))
        return false;
    model_info *info = &self->info;
    info->parameter_count = self->weights.parameter_count;
    info->weight_bytes = self->weights.bytes;
    info->step_read_bytes = self->weights.step_read_bytes;
    step_shape largest = model_largest_step(self);
    size_t text_bytes = workspace_lay_out(self, &largest, NULL).bytes;
    size_t tower_bytes = self->design.vision.patch_size ? tower_workspace_bytes(self) : 0;
    info->workspace_bytes = MAX(text_bytes, tower_bytes) + inputs_lay_out(self, &largest, 0, NULL).bytes +
                            model_lay_out_lasting(self, NULL);
    if (self->base)
        draft_head_measure(self);
    return true;
}

static bool choose_limits(model *self, stk_error *err)
{
    model_options *options = &self->options;
    model_info *info = &self->info;
    int most = self->design.text.max_length;
    if (options->max_length > most)
        return FAIL(err, STK_INVALID, "--max-model-len %d is more than the model's %d positions",
                    options->max_length, most);
    int usual = self->pooler.max_length ? MIN(self->pooler.max_length, most) : most;
    info->max_length = options->max_length ? options->max_length : usual;
    if (self->design.text.bidirectional)
        options->max_batch_tokens = MAX(options->max_batch_tokens, info->max_length);
    info->max_output_rows = MAX(options->max_sequences, MIN_OUTPUT_ROWS);
    if (self->pooler.kind == POOLING_ALL)
        info->max_output_rows = MAX(info->max_output_rows, options->max_batch_tokens);
    return true;
}

static bool take_share(model *self, stk_error *err)
{
    int stage_count = self->share->counts[AXIS_STAGE];
    self->own_spec = self->design.text;
    if (stage_count > self->own_spec.layer_count)
        return FAIL(err, STK_INVALID, "--pipeline-parallel-size %d is more than the model's %d layers",
                    stage_count, self->own_spec.layer_count);
    return share_narrow_spec(self->share, &self->own_spec, err);
}

static bool size_text(model *self, stk_error *err)
{
    const model_spec *spec = &self->design.text;
    model_info *info = &self->info;
    info->layer_count = spec->layer_count;
    info->vocabulary_size = spec->vocabulary_size;
    for (int i = 0; i < spec->layer_count; i++) {
        info->sparse_layer_count += spec->layers[i].experts.count > 0;
        info->expert_count = MAX(info->expert_count, spec->layers[i].experts.count);
    }
    if (!spec->bidirectional)
        return place_layers(self, err);
    return whole_attention_open(&self->encoder_attention, &self->text, self->options.block_size, info->type,
                                err);
}

static bool choose_task(model *self, const json_t *config, stk_error *err)
{
    const pooler_spec *pooler = &self->pooler;
    if (!self->base && !pooler_describe(&self->pooler, config, &self->design.text, &self->options, err))
        return false;
    self->info.task = pooler->task;
    self->info.pooling = (pooling_info){
        .kind = pooler->kind,
        .activation = pooler->activation,
        .width = pooler->width,
        .labels = (const char *const *)pooler->labels,
        .whole_prompts = self->design.text.bidirectional,
    };
    return true;
}

static bool plan_weights(model *self, const json_t *config, stk_error *err)
{
    self->plan = (weights_plan){.target = &self->target,
                                .design = &self->design,
                                .pooler = &self->pooler,
                                .share = self->share,
                                .type = self->info.type};
    self->plan.base = self->base ? &self->base->weights : NULL;
    if (!scheme_choose(config, self->options.quantization, &self->plan.scheme, err))
        return false;
    self->info.quantization = codes_name(self->plan.scheme.layers.codes);
    return true;
}

bool model_size(model *self, const json_t *config, stk_error *err)
{
    const model_options *options = &self->options;
    self->base = options->base;
    if (!(self->base ? draft_head_describe(self, config, err)
                     : family_describe(config, options->max_length, &self->design, err)))
        return false;
    self->info.family = self->design.family->model_type;
    self->text.target = &self->target;
    self->share = options->share ? options->share : &whole_share;
    self->text.spec = &self->own_spec;
    self->text.share = self->share;
    self->text.weights = &self->weights.text;
    self->text.tuned = &self->tuned;
    return choose_dtype(self, config, options->dtype, err) &&
           choose_cache_type(self, options->cache_dtype, err) && choose_task(self, config, err) &&
           choose_limits(self, err) && take_share(self, err) && size_text(self, err) &&
           (!self->design.vision.patch_size || tower_size(self, err)) && plan_weights(self, config, err) &&
           model_measure(self, err);
}
