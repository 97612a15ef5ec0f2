/* Reads --speculative-config, which has vLLM's keys. */
#include "engine/decode/speculation.h"

#include <string.h>

#include "base/array.h"

enum {
    DEFAULT_DRAFT_TOKENS = 5,
    DEFAULT_SHORTEST_NGRAM = 2,
    DEFAULT_LONGEST_NGRAM = 8,
    MOST_NGRAM = 64
};

static const char *const method_names[] = {
    [SPECULATION_NONE] = "none",   [SPECULATION_NGRAM] = "ngram",   [SPECULATION_DRAFT_MODEL] = "draft_model",
    [SPECULATION_EAGLE] = "eagle", [SPECULATION_EAGLE3] = "eagle3", [SPECULATION_MTP] = "mtp"};

static bool read_count(const json_t *fields, const char *key, int most, int *out, stk_error *err)
{
    const json_t *value = json_member(fields, key);
    if (!value)
        return true;
    if (!json_is_integer(value) || json_integer_value(value) < 1 || json_integer_value(value) > most)
        return FAIL(err, STK_INVALID, "%s must be a whole number from 1 to %d", key, most);
    *out = (int)json_integer_value(value);
    return true;
}

static bool read_text(const json_t *fields, const char *key, const char **out, stk_error *err)
{
    const json_t *value = json_member(fields, key);
    *out = json_string_value(value);
    return !value || *out || FAIL(err, STK_INVALID, "%s must be a string", key);
}

static bool read_flags(speculation *self, stk_error *err)
{
    const json_t *adaptive = json_member(self->fields, "adaptive");
    const json_t *logs = json_member(self->fields, "log_guesses");
    self->fixed_length = json_is_false(adaptive);
    self->logs_guesses = json_is_true(logs);
    return ((!adaptive || json_is_boolean(adaptive)) && (!logs || json_is_boolean(logs))) ||
           FAIL(err, STK_INVALID, "adaptive and log_guesses must be true or false");
}

static bool check_keys(json_t *fields, stk_error *err)
{
    static const char *const known[] = {"method",
                                        "model",
                                        "num_speculative_tokens",
                                        "prompt_lookup_min",
                                        "prompt_lookup_max",
                                        "quantization",
                                        "adaptive",
                                        "log_guesses",
                                        "draft_tensor_parallel_size"};
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        size_t index = 0;
        while (index < COUNT_OF(known) && strcmp(key, known[index]) != 0)
            index++;
        if (index == COUNT_OF(known) && !json_is_null(value))
            return FAIL(
                err, STK_UNSUPPORTED,
                "the key %.100s is not supported; the keys are method, model, num_speculative_tokens, "
                "prompt_lookup_min, prompt_lookup_max, quantization, adaptive and log_guesses",
                key);
    }
    int rank_count = 1;
    return read_count(fields, "draft_tensor_parallel_size", 1, &rank_count, err);
}

/* Without a method, vLLM goes by the model's name. */
static const char *implied_method(const char *model)
{
    if (!model)
        return NULL;
    if (strcmp(model, "ngram") == 0 || strcmp(model, "[ngram]") == 0)
        return "ngram";
    if (strcasestr(model, "eagle3") || strcasestr(model, "eagle-3"))
        return "eagle3";
    return strcasestr(model, "eagle") ? "eagle" : "draft_model";
}

static speculation_method method_named(const char *name)
{
    static const char *const older_names[] = {"deepseek_mtp", "qwen3_next_mtp", "qwen3_5_mtp"};
    for (size_t i = 0; i < COUNT_OF(older_names); i++)
        if (strcmp(name, older_names[i]) == 0)
            return SPECULATION_MTP;
    speculation_method method = SPECULATION_MTP;
    while (method != SPECULATION_NONE && strcmp(name, method_names[method]) != 0)
        method--;
    return method;
}

static bool read_method(speculation *self, stk_error *err)
{
    const char *name;
    if (!read_text(self->fields, "method", &name, err) ||
        !read_text(self->fields, "model", &self->model, err))
        return false;
    name = name ? name : implied_method(self->model);
    if (!name)
        return FAIL(err, STK_INVALID, "give a method, such as \"ngram\", or a draft model as \"model\"");
    self->method = method_named(name);
    if (self->method == SPECULATION_NONE && strcmp(name, method_names[SPECULATION_NONE]) != 0)
        return FAIL(err, STK_UNSUPPORTED,
                    "the method %.100s is not supported; use ngram, draft_model, eagle, eagle3, mtp or none",
                    name);
    if (self->method > SPECULATION_NGRAM && self->method != SPECULATION_MTP)
        return self->model || FAIL(err, STK_INVALID, "the method %s needs a model", name);
    return !self->model || strcmp(implied_method(self->model), name) == 0 ||
           FAIL(err, STK_INVALID, "the method %s takes no model", name);
}

static bool read_lengths(speculation *self, stk_error *err)
{
    self->most_tokens = DEFAULT_DRAFT_TOKENS;
    if (!read_count(self->fields, "num_speculative_tokens", MAX_DRAFT_TOKENS, &self->most_tokens, err) ||
        !read_count(self->fields, "prompt_lookup_min", MOST_NGRAM, &self->shortest_ngram, err) ||
        !read_count(self->fields, "prompt_lookup_max", MOST_NGRAM, &self->longest_ngram, err))
        return false;
    if (self->longest_ngram == 0)
        self->longest_ngram = MAX(DEFAULT_LONGEST_NGRAM, self->shortest_ngram);
    if (self->shortest_ngram == 0)
        self->shortest_ngram = MIN(DEFAULT_SHORTEST_NGRAM, self->longest_ngram);
    return self->shortest_ngram <= self->longest_ngram ||
           FAIL(err, STK_INVALID, "prompt_lookup_min must not be more than prompt_lookup_max");
}

bool speculation_read(speculation *self, const char *text, stk_error *err)
{
    *self = (speculation){0};
    if (!text)
        return true;
    self->fields = json_parse(text, strlen(text), err);
    bool ok = self->fields &&
              (json_is_object(self->fields) || FAIL(err, STK_INVALID, "it must be a JSON object")) &&
              read_method(self, err) && check_keys(self->fields, err) && read_lengths(self, err) &&
              read_flags(self, err) && read_text(self->fields, "quantization", &self->quantization, err);
    return ok || FAIL_WITHIN(err, "--speculative-config");
}

void speculation_free(speculation *self)
{
    json_decref(self->fields);
}

const char *speculation_name(const speculation *self)
{
    return method_names[self->method];
}
