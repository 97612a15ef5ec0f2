/* Reads adapter_config.json and adapter_model.safetensors, with PEFT's meanings. */
#include "engine/weights/peft.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "engine/text/pattern.h"
#include "kernels/dtype.h"

#define CONFIG_FILE "adapter_config.json"
#define WEIGHTS_FILE "adapter_model.safetensors"
#define ANOTHER_BASE "it is an adapter for another base model"

enum {
    NAME_BYTES = 320,
    DEFAULT_RANK = 8,
    DEFAULT_ALPHA = 8
};

/* As Python's truth has it. */
static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

static bool check_lora(const json_t *config, stk_error *err)
{
    static const struct {
        const char *key;
        const char *meaning;
    } refused[] = {
        {"use_dora", "DoRA"},
        {"modules_to_save", "replacing whole modules"},
        {"lora_bias", "a bias in the adapter"},
        {"layer_replication", "repeating layers"},
        {"trainable_token_indices", "training tokens' embeddings"},
        {"target_parameters", "adapting experts or other bare parameters"},
        {"alora_invocation_tokens", "activated LoRA"},
        {"use_qalora", "QA-LoRA"},
        {"use_bdlora", "block-diagonal LoRA"},
        {"arrow_config", "routing among adapters"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (is_set(json_member(config, refused[i].key)))
            return FAIL(err, STK_UNSUPPORTED,
                        CONFIG_FILE " sets %s, and %s is not supported; merge the adapter into its base",
                        refused[i].key, refused[i].meaning);
    const char *bias = json_string_value(json_member(config, "bias"));
    if (bias && strcmp(bias, "none") != 0)
        return FAIL(err, STK_UNSUPPORTED,
                    CONFIG_FILE
                    " sets bias to \"%s\", and changing the base's biases is not supported; merge "
                    "the adapter into its base",
                    bias);
    static const char *const base_changers[] = {"pissa*", "olora", "corda", "loftq", "lora_ga"};
    const char *start = json_string_value(json_member(config, "init_lora_weights"));
    for (size_t i = 0; start && i < COUNT_OF(base_changers); i++)
        if (fnmatch(base_changers[i], start, FNM_CASEFOLD) == 0)
            return FAIL(err, STK_UNSUPPORTED,
                        CONFIG_FILE " sets init_lora_weights to \"%s\", which changes the base's weights; "
                                    "convert the adapter to a plain LoRA, or merge it",
                        start);
    return true;
}

static bool open_tensors(peft_folder *self, const char *folder, stk_error *err)
{
    char weights[PATH_MAX];
    char pickle[PATH_MAX];
    if (!path_join(weights, folder, WEIGHTS_FILE, err) ||
        !path_join(pickle, folder, "adapter_model.bin", err))
        return false;
    if (!path_is_file(weights) && path_is_file(pickle))
        return FAIL(
            err, STK_UNSUPPORTED,
            "%s has only pickle weights (adapter_model.bin), which can run code and are never loaded; "
            "convert them to safetensors",
            folder);
    self->stored = checkpoint_open_file(folder, WEIGHTS_FILE, err);
    if (!self->stored)
        return false;
    return checkpoint_next_unused(self->stored, &(size_t){0}) ||
           FAIL(err, STK_INVALID, "%s has no tensors", weights);
}

bool peft_open(peft_folder *self, const char *folder, stk_error *err)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, CONFIG_FILE, err))
        return false;
    if (!path_is_file(path))
        return FAIL(err, STK_NOT_FOUND, "%s is not a PEFT adapter's folder: it has no " CONFIG_FILE, folder);
    self->config = json_read_object(path, err);
    if (!self->config)
        return false;
    const char *kind = json_string_value(json_member(self->config, "peft_type"));
    if (!kind)
        return FAIL(err, STK_INVALID, CONFIG_FILE " has no peft_type");
    self->tunes_prompt = strcmp(kind, "PROMPT_TUNING") == 0;
    if (!self->tunes_prompt && strcmp(kind, "LORA") != 0)
        return FAIL(err, STK_UNSUPPORTED,
                    "adapters of the peft_type \"%s\" are not supported; LORA and PROMPT_TUNING are", kind);
    return check_lora(self->config, err) && open_tensors(self, folder, err);
}

void peft_close(peft_folder *self)
{
    json_decref(self->config);
    checkpoint_close(self->stored);
}

/* A key is a regular expression for the last parts of a module's name. */
static bool match_key(const char *key, const char *name, bool *matches, stk_error *err)
{
    buffer regex = {0};
    buffer_printf(&regex, "^(.*\\.)?(%s)$", key);
    pattern *compiled = regex.failed ? NULL : pattern_from_regex(buffer_text(&regex), err);
    bool valid = regex.failed ? FAIL_NO_MEMORY(err) : compiled != NULL;
    pattern_search search = {0};
    *matches = valid && pattern_find(compiled, &search, name, strlen(name), 0, &(text_span){0});
    valid = valid && pattern_search_finish(&search, err);
    pattern_free(compiled);
    buffer_free(&regex);
    return valid;
}

/* The first of the patterns that matches the module overrides `key`. `value` holds the default. */
static bool read_setting(const peft_folder *self, const char *key, const char *patterns_key, const char *name,
                         double *value, stk_error *err)
{
    json_t *patterns = json_member(self->config, patterns_key);
    const json_t *chosen = json_member(self->config, key);
    if (patterns && !json_is_object(patterns))
        return FAIL(err, STK_INVALID, CONFIG_FILE ": %s must be an object", patterns_key);
    bool matches = false;
    for (void *at = json_object_iter(patterns); at && !matches; at = json_object_iter_next(patterns, at)) {
        if (!match_key(json_object_iter_key(at), name, &matches, err))
            return FAIL_WITHIN(err, CONFIG_FILE ": %s", patterns_key);
        if (matches)
            chosen = json_object_iter_value(at);
    }
    if (chosen && !(json_is_number(chosen) && fabs(json_number_value(chosen)) < 1e30))
        return FAIL(err, STK_INVALID, CONFIG_FILE ": %s must give a finite number",
                    matches ? patterns_key : key);
    if (chosen)
        *value = json_number_value(chosen);
    return true;
}

static const stored_tensor *take_factor(peft_folder *self, const char *name, char letter)
{
    char full[NAME_BYTES];
    snprintf(full, sizeof full, "base_model.model.%s.lora_%c.weight", name, letter);
    return checkpoint_take(self->stored, full);
}

static bool check_factors(const lora_module *found, const char *name, int rows, int columns, stk_error *err)
{
    if (!found->shrink || !found->expand)
        return FAIL(err, STK_INVALID, "the adapter lacks lora_%c for %s", found->shrink ? 'B' : 'A', name);
    const int64_t *shrink = found->shrink->shape;
    const int64_t *expand = found->expand->shape;
    if (found->shrink->rank != 2 || found->expand->rank != 2 || shrink[0] != expand[1])
        return FAIL(err, STK_INVALID, "lora_A and lora_B for %s are not matrices of one rank", name);
    if (expand[0] != rows || shrink[1] != columns)
        return FAIL(err, STK_INVALID,
                    ANOTHER_BASE ": its %s is %" PRId64 " x %" PRId64 ", and this model's is %d x %d", name,
                    expand[0], shrink[1], rows, columns);
    if (shrink[0] < 1 || shrink[0] > MAX_LORA_RANK)
        return FAIL(err, STK_UNSUPPORTED, "the rank of %s is %" PRId64 ", and must be from 1 to %d", name,
                    shrink[0], MAX_LORA_RANK);
    return true;
}

bool peft_find_module(peft_folder *self, const char *name, int rows, int columns, lora_module *found,
                      stk_error *err)
{
    *found = (lora_module){.shrink = take_factor(self, name, 'A'), .expand = take_factor(self, name, 'B')};
    if (!found->shrink && !found->expand)
        return true;
    double rank = DEFAULT_RANK;
    double alpha = DEFAULT_ALPHA;
    if (!check_factors(found, name, rows, columns, err) ||
        !read_setting(self, "r", "rank_pattern", name, &rank, err) ||
        !read_setting(self, "lora_alpha", "alpha_pattern", name, &alpha, err))
        return false;
    found->rank = (int)found->shrink->shape[0];
    if (rank != found->rank)
        return FAIL(err, STK_INVALID, CONFIG_FILE " gives %s the rank %g, and its tensors have %d", name,
                    rank, found->rank);
    found->scale = (float)(alpha / (is_set(json_member(self->config, "use_rslora")) ? sqrt(rank) : rank));
    return true;
}

bool peft_targets_all_layers(const peft_folder *self)
{
    const json_t *targets = json_member(self->config, "target_modules");
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));
        if (!target || strpbrk(target, "0123456789"))
            return false;
    }
    return json_is_array(targets) && !json_member(self->config, "layers_to_transform") &&
           !json_member(self->config, "exclude_modules");
}

const stored_tensor *peft_find_prompt(peft_folder *self, int width, stk_error *err)
{
    const stored_tensor *tensor = checkpoint_take(self->stored, "prompt_embeddings");
    json_int_t count = json_integer_value(json_member(self->config, "num_virtual_tokens"));
    if (!tensor)
        error_set(err, STK_INVALID, "the adapter lacks the tensor prompt_embeddings");
    else if (tensor->rank != 2 || count < 1 || tensor->shape[0] != count)
        error_set(err, STK_INVALID, "prompt_embeddings must have a row for each of num_virtual_tokens");
    else if (tensor->shape[1] != width)
        error_set(err, STK_INVALID, ANOTHER_BASE ": its embeddings are %" PRId64 " wide, and this model's %d",
                  tensor->shape[1], width);
    else
        return tensor;
    return NULL;
}

bool peft_check_all_used(const peft_folder *self, stk_error *err)
{
    static const struct {
        const char *pattern;
        const char *subject;
    } known[] = {
        {"*vis[iu]*", "a vision tower"},
        {"*projector*", "a vision tower"},
        {"*connector*", "a vision tower"},
        {"*embed*", "embeddings"},
        {"*lm_head*", "the output matrix"},
        {"*.experts.*", "experts"},
        {"*.gate.*", "a router"},
        {"*.router.*", "a router"},
        {"*_expert_gate.*", "a router"},
        {"*.kv_b_proj.*", "the keys and values that latent attention never forms"},
        {"*.conv1d.*", "a convolution"},
        {"*.pooler.*", "a pooler"},
    };
    const stored_tensor *tensor = checkpoint_next_unused(self->stored, &(size_t){0});
    for (size_t i = 0; tensor && i < COUNT_OF(known); i++)
        if (fnmatch(known[i].pattern, tensor->name, 0) == 0)
            return FAIL(err, STK_UNSUPPORTED,
                        "the adapter has the tensor %s, and adapting %s is not supported; merge the adapter "
                        "into its base",
                        tensor->name, known[i].subject);
    return !tensor ||
           FAIL(err, STK_INVALID,
                ANOTHER_BASE ": it has the tensor %s, which fits none of this model's attention and "
                             "MLP projections",
                tensor->name);
}

static bool read_values(const stored_tensor *tensor, dtype type, float *values, stk_error *err)
{
    size_t count = tensor->bytes / dtype_bytes(type);
    void *stored = malloc(tensor->bytes);
    bool read = stored ? safetensors_read(tensor, 0, tensor->bytes, stored, err) : FAIL_NO_MEMORY(err);
    if (read)
        dtype_convert(values, DTYPE_F32, stored, type, count);
    free(stored);
    for (size_t i = 0; read && i < count; i++)
        if (!isfinite(values[i]))
            return FAIL(err, STK_INVALID, "the tensor %s has a value that is infinite or not a number",
                        tensor->name);
    return read;
}

float *peft_read_matrix(const stored_tensor *tensor, stk_error *err)
{
    static const char *const names[] = {[DTYPE_F32] = "F32", [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(tensor->type, names[i]) != 0)
            continue;
        float *values = malloc(tensor->bytes / dtype_bytes((dtype)i) * sizeof *values);
        if (values ? read_values(tensor, (dtype)i, values, err) : FAIL_NO_MEMORY(err))
            return values;
        free(values);
        return NULL;
    }
    error_set(err, STK_UNSUPPORTED, "the tensor %s is of type %s, and must be BF16, F16 or F32", tensor->name,
              tensor->type);
    return NULL;
}
