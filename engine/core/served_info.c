/* What callers are told of a served model. */
#include "engine/core/served.h"

static const char *task_name(const served_model *self)
{
    static const char *const names[] = {[MODEL_GENERATES] = "generate",
                                        [MODEL_EMBEDS] = "embed",
                                        [MODEL_CLASSIFIES] = "classify",
                                        [MODEL_REWARDS] = "reward"};
    return names[self->info.task];
}

static const char *pooling_name(const model_info *info)
{
    static const char *const names[] = {
        [POOLING_LAST] = "last", [POOLING_FIRST] = "cls", [POOLING_MEAN] = "mean", [POOLING_ALL] = "all"};
    return info->task == MODEL_GENERATES ? "none" : names[info->pooling.kind];
}

static stk_model_info *pack_description(pack *room, const served_model *self, stk_model_state state)
{
    stk_model_info *copy = pack_take(room, sizeof *copy);
    const generation_defaults *defaults = &self->folder.defaults;
    stk_model_info description = {
        .name = pack_string(room, self->options->served_name),
        .folder = pack_string(room, self->location.folder),
        .state = state,
        .family = pack_string(room, self->info.family),
        .task = task_name(self),
        .dtype = dtype_name(self->info.type),
        .quantization = self->info.quantization ? self->info.quantization : "none",
        .parameter_count = self->info.parameter_count,
        .layer_count = self->info.layer_count,
        .vocabulary_size = self->info.vocabulary_size,
        .max_model_len = self->info.max_length,
        .max_num_seqs = self->sizes.max_sequences,
        .max_num_batched_tokens = self->sizes.max_batch_tokens,
        .block_size = self->sizes.block_size,
        .weight_bytes = self->info.weight_bytes,
        .step_read_bytes = self->info.step_read_bytes,
        .kv_bytes_per_token = cache_layout_token_bytes(&self->layout),
        .kv_cache_tokens =
            self->layout.group_count > 0 ? (int64_t)self->layout.limit * self->sizes.block_size : 0,
        .max_request_tokens = served_max_request_tokens(self),
        .needed_bytes = served_needed_bytes(self),
        .budget_bytes = self->budget_bytes,
        .fits = served_needed_bytes(self) <= self->budget_bytes,
        .has_tokenizer = self->tokenizer != NULL,
        .has_chat_template = self->template != NULL,
        .tool_format = reply_format_tools_name(self->format),
        .reasoning_format = reply_format_reasoning_name(self->format),
        .temperature = defaults->temperature,
        .top_p = defaults->top_p,
        .top_k = defaults->top_k,
        .min_p = defaults->min_p,
        .repetition_penalty = defaults->repetition_penalty,
        .max_tokens = defaults->max_tokens,
        .takes_images = self->info.vision.feature_row_bytes > 0,
        .pooling = pooling_name(&self->info),
        .pooled_width = self->info.pooling.width,
        .speculation = speculation_name(&self->speculation),
    };
    if (copy)
        *copy = description;
    return copy;
}

stk_model_info *served_describe(const served_model *self, stk_model_state state, stk_error *err)
{
    pack room = {0};
    pack_description(&room, self, state);
    if (pack_allocate(&room))
        return pack_description(&room, self, state);
    (void)FAIL_NO_MEMORY(err);
    return NULL;
}
