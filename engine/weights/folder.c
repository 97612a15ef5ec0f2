/* Reads config.json and generation_config.json. */
#include "engine/weights/folder.h"

#include <stdio.h>
#include <string.h>

#include "base/embedded.h"
#include "base/file.h"

static const char generation_file[] = "generation_config.json";

const char *folder_find_shape(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "configs/shapes/%s.json", name);
    return embedded_find(path);
}

static json_t *read_config(const folder_source *source, stk_error *err)
{
    if (!source->path)
        return json_parse(source->shape, strlen(source->shape), err);
    char path[PATH_MAX];
    if (!path_join(path, source->path, "config.json", err))
        return NULL;
    if (!path_is_file(path)) {
        error_set(err, STK_NOT_FOUND,
                  "%s has no config.json; name a Hugging Face model folder, with config.json and safetensors",
                  source->path);
        return NULL;
    }
    return json_read_object(path, err);
}

static bool names_nested_config(const char *key)
{
    static const char ending[] = "_config";
    size_t length = strlen(key);
    return length >= strlen(ending) && strcmp(key + length - strlen(ending), ending) == 0;
}

/* A nested config such as text_config is updated key by key. Any other value is replaced whole. */
static bool merge(json_t *config, json_t *overrides)
{
    const char *key;
    json_t *value;
    json_object_foreach (overrides, key, value) {
        json_t *present = json_object_get(config, key);
        bool nested = names_nested_config(key) && json_is_object(present) && json_is_object(value);
        if ((nested ? json_object_update(present, value) : json_object_set(config, key, value)) != 0)
            return false;
    }
    return true;
}

static bool apply_overrides(json_t *config, const char *text, stk_error *err)
{
    json_t *overrides = json_parse(text, strlen(text), err);
    if (!overrides)
        return FAIL_WITHIN(err, "--hf-overrides");
    bool ok = json_is_object(overrides) ? merge(config, overrides) || FAIL_NO_MEMORY(err)
                                        : FAIL(err, STK_INVALID, "--hf-overrides must be a JSON object");
    json_decref(overrides);
    return ok;
}

bool folder_add_end_token(model_folder *self, int64_t token, stk_error *err)
{
    if (token < 0 || token > INT32_MAX)
        return true; /* some configs write -1 for none */
    for (int i = 0; i < self->end_token_count; i++) {
        if (self->end_tokens[i] == token)
            return true;
    }
    if (self->end_token_count == MAX_END_TOKENS)
        return FAIL(err, STK_UNSUPPORTED, "the model names more than %d end tokens", MAX_END_TOKENS);
    self->end_tokens[self->end_token_count++] = (int32_t)token;
    return true;
}

static bool read_end_tokens(model_folder *self, const json_t *config, stk_error *err)
{
    const json_t *value = json_member(config, "eos_token_id");
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(item))
            return FAIL(err, STK_INVALID, "eos_token_id must be a token id or a list of them");
        if (!folder_add_end_token(self, json_integer_value(item), err))
            return false;
    }
    return true;
}

static bool read_number(const json_t *config, const char *key, double least, double most, float *out,
                        stk_error *err)
{
    const json_t *value = json_member(config, key);
    if (!value)
        return true;
    if (!json_is_number(value) || json_number_value(value) < least || json_number_value(value) > most)
        return FAIL(err, STK_INVALID,
                    "%s must be a number from %g to %g; --generation-config vllm ignores the file", key,
                    least, most);
    *out = (float)json_number_value(value);
    return true;
}

static bool read_defaults(generation_defaults *out, const json_t *config, stk_error *err)
{
    const double large = 1e9;
    float top_k = 0;
    float max_tokens = 0;
    if (!read_number(config, "temperature", 0, large, &out->temperature, err) ||
        !read_number(config, "top_p", 0, 1, &out->top_p, err) ||
        !read_number(config, "top_k", -1, large, &top_k, err) ||
        !read_number(config, "min_p", 0, 1, &out->min_p, err) ||
        !read_number(config, "repetition_penalty", 1 / large, large, &out->repetition_penalty, err) ||
        !read_number(config, "max_new_tokens", 0, large, &max_tokens, err))
        return false;
    out->top_k = top_k > 0 ? (int)top_k : 0;
    out->max_tokens = (int)max_tokens;
    if (json_is_false(json_member(config, "do_sample")))
        out->temperature = 0;
    return true;
}

/* End tokens are read from every file, and the defaults only from the one that was chosen. */
static bool read_generation_file(model_folder *self, const char *folder, bool with_defaults, stk_error *err)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, generation_file, err))
        return false;
    json_t *config = json_read_object(path, err);
    if (!config)
        return false;
    bool ok =
        read_end_tokens(self, config, err) && (!with_defaults || read_defaults(&self->defaults, config, err));
    json_decref(config);
    return ok || FAIL_WITHIN(err, "%s", path);
}

bool folder_read(model_folder *self, const folder_source *source, stk_error *err)
{
    *self = (model_folder){.defaults = {.temperature = 1, .top_p = 1, .repetition_penalty = 1}};
    self->config = read_config(source, err);
    if (!self->config || (source->overrides && !apply_overrides(self->config, source->overrides, err)))
        return false;
    if (!read_end_tokens(self, self->config, err) ||
        !read_end_tokens(self, json_member(self->config, "text_config"), err))
        return FAIL_WITHIN(err, "config.json");

    const char *choice = source->generation_config ? source->generation_config : "auto";
    bool own = strcmp(choice, "auto") == 0;
    char path[PATH_MAX];
    if (source->path && path_join(path, source->path, generation_file, NULL) && path_is_file(path) &&
        !read_generation_file(self, source->path, own, err))
        return false;
    if (own || strcmp(choice, "vllm") == 0)
        return true;
    self->defaults.max_tokens_binds = true;
    return read_generation_file(self, choice, true, err) || FAIL_WITHIN(err, "--generation-config");
}

void folder_free(model_folder *self)
{
    json_decref(self->config);
    self->config = NULL;
}
