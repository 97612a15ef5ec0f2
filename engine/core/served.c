/* A model as the engine serves it. */
#include "engine/core/served.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/array.h"
#include "base/log.h"
#include "base/random.h"
#include "base/sized.h"
#include "base/utf8.h"
#include "engine/core/served_draft.h"
#include "engine/parallel/spread.h"

enum {
    DEFAULT_BLOCK_SIZE = 16,
    MOST_BLOCK_SIZE = 256,
    GPU_SEQUENCES = 1024,
    GPU_BATCH_TOKENS = 8192,
    CPU_SEQUENCES = 64,
    CPU_BATCH_TOKENS = 512,
    MOST_SEQUENCES = 1 << 16,
    MOST_BATCH_TOKENS = 1 << 20,
    SHORT_REQUEST_TOKENS = 1024,
    LARGEST_TILE_TOKENS = 16384 /* of any family, with its published settings */
};

/* The host's memory is not the engine's alone, so there the cache stops at this or at one whole context. */
static const size_t host_cache_bytes = (size_t)2 << 30;

static const size_t text_options[] = {
    offsetof(stk_model_options, source),
    offsetof(stk_model_options, served_name),
    offsetof(stk_model_options, dtype),
    offsetof(stk_model_options, load_format),
    offsetof(stk_model_options, hf_overrides),
    offsetof(stk_model_options, generation_config),
    offsetof(stk_model_options, chat_template),
    offsetof(stk_model_options, tool_call_parser),
    offsetof(stk_model_options, reasoning_parser),
    offsetof(stk_model_options, scheduling_policy),
    offsetof(stk_model_options, quantization),
    offsetof(stk_model_options, kv_cache_dtype),
    offsetof(stk_model_options, runner),
    offsetof(stk_model_options, convert),
    offsetof(stk_model_options, pooler_config),
    offsetof(stk_model_options, speculative_config),
    offsetof(stk_model_options, lora_modules),
};

static const char **text_option(stk_model_options *options, size_t index)
{
    return (const char **)((char *)options + text_options[index]);
}

static stk_model_options *pack_options(pack *room, stk_model_options options)
{
    stk_model_options *copy = pack_take(room, sizeof *copy);
    for (size_t i = 0; i < COUNT_OF(text_options); i++)
        *text_option(&options, i) = pack_string(room, *text_option(&options, i));
    if (copy)
        *copy = options;
    return copy;
}

static bool is_word(const char *option, const char *word)
{
    return option && strcmp(option, word) == 0;
}

static bool check_options(const stk_model_options *options, stk_error *err)
{
    const char *format = options->load_format;
    const char *policy = options->scheduling_policy;
    int block_size = options->block_size;
    if (!options->source || !options->source[0])
        return FAIL(err, STK_INVALID, "name a model: a folder, a Hugging Face id or an alias");
    if (format && !is_word(format, "auto") && !is_word(format, "safetensors") && !is_word(format, "dummy"))
        return FAIL(err, STK_INVALID, "--load-format must be auto, safetensors or dummy, not %s", format);
    if (policy && !is_word(policy, "priority") && !is_word(policy, "fcfs"))
        return FAIL(err, STK_INVALID, "--scheduling-policy must be priority or fcfs, not %s", policy);
    if (block_size < 0 || block_size > MOST_BLOCK_SIZE || (block_size & (block_size - 1)) != 0)
        return FAIL(err, STK_INVALID, "--block-size must be a power of two up to %d, not %d", MOST_BLOCK_SIZE,
                    block_size);
    if (options->max_num_seqs < 0 || options->max_num_seqs > MOST_SEQUENCES)
        return FAIL(err, STK_INVALID, "--max-num-seqs must be from 1 to %d", MOST_SEQUENCES);
    if (options->max_num_batched_tokens < 0 || options->max_num_batched_tokens > MOST_BATCH_TOKENS)
        return FAIL(err, STK_INVALID, "--max-num-batched-tokens must be from 1 to %d", MOST_BATCH_TOKENS);
    if (options->max_model_len < 0)
        return FAIL(err, STK_INVALID, "--max-model-len must be positive");
    block_size = block_size ? block_size : DEFAULT_BLOCK_SIZE;
    if (options->kv_cache_tokens != 0 && options->kv_cache_tokens < block_size)
        return FAIL(err, STK_INVALID, "--kv-cache-tokens must be at least one block of %d tokens",
                    block_size);
    return true;
}

served_model *served_create(const stk_model_options *given, stk_error *err)
{
    stk_model_options options = STK_MODEL_OPTIONS_INIT;
    if (!sized_copy(&options, given, "STK_MODEL_OPTIONS_INIT", err) || !check_options(&options, err))
        return NULL;
    if (!options.served_name)
        options.served_name = options.source;
    size_t name_length = strlen(options.served_name);
    if (name_length == 0 || utf8_valid_prefix(options.served_name, name_length) < name_length) {
        error_set(err, STK_INVALID, "a model's name must be UTF-8 text; give one with --served-model-name");
        return NULL;
    }
    pack room = {0};
    pack_options(&room, options);
    served_model *self = calloc(1, sizeof *self);
    if (!self || !pack_allocate(&room)) {
        free(self);
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->references = 1;
    self->options = pack_options(&room, options);
    self->dummy = is_word(options.load_format, "dummy");
    self->by_priority = !is_word(options.scheduling_policy, "fcfs");
    self->created_time = time(NULL);
    self->identity = random_bits();
    self->state = STK_MODEL_LOADING;
    prior_cache_init(&self->priors);
    pthread_mutex_init(&self->grammar_lock, NULL);
    if (speculation_read(&self->speculation, options.speculative_config, err) &&
        (!options.lora_modules || adapters_parse(options.lora_modules, &self->adapters, err)))
        return self;
    served_release(self);
    return NULL;
}

served_model *served_retain(served_model *self)
{
    self->references++;
    return self;
}

void served_release(served_model *self)
{
    if (!self || --self->references > 0)
        return;
    for (served_adapter *next; self->adapters; self->adapters = next) {
        next = self->adapters->next;
        adapter_release(self->adapters);
    }
    grammar_vocabulary_free(self->grammar_vocabulary);
    prior_cache_free(&self->priors);
    pthread_mutex_destroy(&self->grammar_lock);
    image_processor_free(self->processor);
    chat_template_free(self->template);
    tokenizer_free(self->tokenizer);
    served_release(self->draft);
    speculation_free(&self->speculation);
    folder_free(&self->folder);
    free((void *)self->info.pooling.labels);
    free(self->published);
    free(self->options);
    free(self);
}

bool served_same_options(const served_model *one, const served_model *other)
{
    stk_model_options *left = one->options;
    stk_model_options *right = other->options;
    for (size_t i = 0; i < COUNT_OF(text_options); i++) {
        const char *text = *text_option(left, i);
        if (text ? !is_word(*text_option(right, i), text) : *text_option(right, i) != NULL)
            return false;
    }
    return left->max_model_len == right->max_model_len && left->max_num_seqs == right->max_num_seqs &&
           left->max_num_batched_tokens == right->max_num_batched_tokens &&
           left->block_size == right->block_size && left->kv_cache_tokens == right->kv_cache_tokens &&
           left->no_prefix_caching == right->no_prefix_caching &&
           left->enforce_eager == right->enforce_eager &&
           left->special_tokens_in_messages == right->special_tokens_in_messages;
}

static model_options choose_sizes(const stk_model_options *options, bool on_host)
{
    int batch_tokens = options->max_num_batched_tokens;
    if (batch_tokens == 0)
        batch_tokens = MAX(on_host ? CPU_BATCH_TOKENS : GPU_BATCH_TOKENS, options->max_num_seqs);
    int sequences = options->max_num_seqs ? options->max_num_seqs : on_host ? CPU_SEQUENCES : GPU_SEQUENCES;
    return (model_options){.dtype = options->dtype,
                           .quantization = options->quantization,
                           .cache_dtype = options->kv_cache_dtype,
                           .max_length = options->max_model_len,
                           .max_sequences = MIN(sequences, batch_tokens),
                           .max_batch_tokens = batch_tokens,
                           .block_size = options->block_size ? options->block_size : DEFAULT_BLOCK_SIZE,
                           .eager = options->enforce_eager,
                           .runner = options->runner,
                           .convert = options->convert,
                           .pooler_config = options->pooler_config};
}

/* A token_lookup. The few configs that name tokens have the tokenizer read early, by the first probe. */
static int32_t find_token(const void *context, const char *token)
{
    served_model *self = (served_model *)context;
    if (!self->tokenizer && self->location.folder[0])
        self->tokenizer = tokenizer_load(self->location.folder, NULL);
    return self->tokenizer ? tokenizer_find(self->tokenizer, token) : NO_TOKEN;
}

/* Keeps what a model that is made only for the purpose says of itself. */
static bool probe(served_model *self, const backend *target, stk_error *err)
{
    model *made = spread_create(target, self->folder.config, &self->sizes, err);
    if (!made)
        return false;
    if (!self->dummy)
        model_survey(made, self->location.folder);
    self->info = *model_describe(made);
    pooling_info *pooling = &self->info.pooling;
    bool ok = true;
    if (pooling->labels) {
        pack room = {0};
        pack_strings(&room, pooling->labels, pooling->width);
        ok = pack_allocate(&room) || FAIL_NO_MEMORY(err);
        pooling->labels = ok ? pack_strings(&room, pooling->labels, pooling->width) : NULL;
    }
    model_free(made);
    if (pooling->whole_prompts)
        self->sizes.max_batch_tokens = MAX(self->sizes.max_batch_tokens, self->info.max_length);
    return ok;
}

static void choose_layout(served_model *self, bool on_host)
{
    size_t bytes = self->budget_bytes - MIN(self->budget_bytes, served_fixed_bytes(self));
    cache_layout *layout = &self->layout;
    model_info cached = self->info;
    for (int group = 0; self->draft && group < self->draft->info.group_count; group++) {
        cached.group_count = self->info.group_count + 1;
        cached.groups[self->info.group_count].block_bytes += self->draft->info.groups[group].block_bytes;
    }
    *layout = cache_layout_choose(&cached, &self->sizes, bytes, self->options->kv_cache_tokens);
    if (on_host && self->options->kv_cache_tokens == 0)
        layout->limit = MAX(cache_layout_size_within(layout, host_cache_bytes),
                            cache_layout_size_for(layout, self->info.max_length));
}

bool served_read_config(served_model *self, const backend *target, size_t budget_bytes,
                        const hub_options *hub, stk_error *err)
{
    const stk_model_options *options = self->options;
    folder_source source = {.shape = self->dummy ? folder_find_shape(options->source) : NULL,
                            .overrides = options->hf_overrides,
                            .generation_config = options->generation_config};
    if (!source.shape) {
        hub_options wanted = *hub;
        wanted.without_weights |= self->dummy;
        if (!hub_resolve(options->source, &wanted, &self->location, err))
            return false;
        source.path = self->location.folder;
    }
    if (!folder_read(&self->folder, &source, err))
        return false;
    bool on_host = strcmp(target->ops->name, "cpu") == 0;
    model_options given = self->sizes;
    self->sizes = choose_sizes(options, on_host);
    self->sizes.head = given.head;
    self->sizes.base = given.base;
    self->sizes.ranks = given.ranks;
    self->sizes.share = given.share;
    self->sizes.folder = self->location.folder[0] ? self->location.folder : NULL;
    self->sizes.find_token = find_token;
    self->sizes.find_context = self;
    self->budget_bytes = budget_bytes;
    if (!probe(self, target, err))
        return false;
    if (!served_read_draft(self, target, hub, err))
        return FAIL_WITHIN(err, "--speculative-config");
    self->sampled_vocabulary_size = self->info.vocabulary_size;
    choose_layout(self, on_host);
    return true;
}

static bool read_template(served_model *self, stk_error *err)
{
    const stk_model_options *options = self->options;
    stk_error *problem = &self->template_problem;
    self->template = chat_template_load(self->location.folder, options->chat_template, problem);
    if (!self->template && options->chat_template)
        return FAIL(err, problem->status, "--chat-template: %s", problem->message);
    if (self->template)
        self->format = reply_format_infer(chat_template_source(self->template, true));
    else if (self->info.task == MODEL_GENERATES)
        log_line(LOG_LEVEL_WARNING, "%s completes text and cannot chat: %s", options->served_name,
                 problem->message);
    if (!reply_format_override(&self->format, options->tool_call_parser, options->reasoning_parser, err))
        return false;
    reply_format_markers(self->format, self->markers);
    return true;
}

static bool read_processor(served_model *self, stk_error *err)
{
    if (self->info.vision.feature_row_bytes == 0)
        return true;
    self->processor = image_processor_load(self->location.folder, self->folder.config, err);
    if (!self->processor)
        return false;
    const char *token = image_processor_token(self->processor);
    self->image_token = tokenizer_find(self->tokenizer, token);
    return self->image_token != NO_TOKEN ||
           FAIL(err, STK_INVALID, "the tokenizer lacks the model's image token %s", token);
}

static bool read_text(served_model *self, stk_error *err)
{
    if (!self->location.folder[0])
        return true;
    stk_error problem;
    if (!self->tokenizer)
        self->tokenizer = tokenizer_load(self->location.folder, &problem);
    if (!self->tokenizer && problem.status != STK_NOT_FOUND)
        return FAIL(err, problem.status, "%s", problem.message);
    if (!self->tokenizer) {
        log_line(LOG_LEVEL_WARNING, "%s takes only token ids as prompts: %s", self->options->served_name,
                 problem.message);
        return true;
    }
    self->sampled_vocabulary_size =
        MIN(self->info.vocabulary_size, tokenizer_vocabulary_size(self->tokenizer));
    return folder_add_end_token(&self->folder, tokenizer_eos_id(self->tokenizer), err) &&
           read_template(self, err) && read_processor(self, err);
}

bool served_read_text(served_model *self, stk_error *err)
{
    return read_text(self, err) && served_check_draft_vocabulary(self, err);
}

int served_feature_rows(const served_model *self)
{
    if (self->info.vision.feature_row_bytes == 0)
        return 0;
    return MAX(2 * self->sizes.max_batch_tokens, MIN(self->info.max_length, LARGEST_TILE_TOKENS));
}

size_t served_fixed_bytes(const served_model *self)
{
    size_t feature_bytes = (size_t)served_feature_rows(self) * self->info.vision.feature_row_bytes;
    size_t draft_bytes = self->draft ? self->draft->info.weight_bytes + self->draft->info.workspace_bytes : 0;
    return self->info.weight_bytes + self->info.workspace_bytes + feature_bytes + draft_bytes +
           self->adapter_bytes;
}

size_t served_needed_bytes(const served_model *self)
{
    int64_t tokens = MIN(SHORT_REQUEST_TOKENS, self->info.max_length);
    if (self->options->kv_cache_tokens > 0)
        tokens = MIN(tokens, self->options->kv_cache_tokens);
    int size = MAX(1, (int)tokens / self->layout.block_size);
    return served_fixed_bytes(self) + cache_layout_bytes(&self->layout, size);
}

int served_max_request_tokens(const served_model *self)
{
    if (self->layout.group_count == 0)
        return self->info.max_length;
    return (int)MIN(self->info.max_length, (int64_t)self->layout.limit * self->layout.block_size);
}
