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
    [SPECULATION_NONE] = "none", [SPECULATION_NGRAM] = "ngram", [SPECULATION_DRAFT_MODEL] = "draft_model"};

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

static bool check_keys(json_t *fields, stk_error *err)
{
    static const char *const known[] = {"method",
                                        "model",
                                        "num_speculative_tokens",
                                        "prompt_lookup_min",
                                        "prompt_lookup_max",
                                        "quantization",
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
                "prompt_lookup_min, prompt_lookup_max and quantization",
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
    return strcasestr(model, "eagle") ? "eagle" : "draft_model";
}

static bool read_method(speculation *self, stk_error *err)
{
    const char *name;
    if (!read_text(self->fields, "method", &name, err) ||
        !read_text(self->fields, "model", &self->model, err))
        return false;
    name = name ? name : implied_method(self->model);
    if (!name)
        return FAIL(err, STK_INVALID, "give a method, \"ngram\", or a draft model as \"model\"");
    if (strcmp(name, method_names[SPECULATION_NGRAM]) == 0) {
        self->method = SPECULATION_NGRAM;
        return !self->model || strcmp(implied_method(self->model), name) == 0 ||
               FAIL(err, STK_INVALID, "the method ngram takes no model");
    }
    if (strcmp(name, method_names[SPECULATION_DRAFT_MODEL]) != 0)
        return FAIL(err, STK_UNSUPPORTED, "the method %.100s is not supported; use ngram or draft_model",
                    name);
    self->method = SPECULATION_DRAFT_MODEL;
    return self->model || FAIL(err, STK_INVALID, "the method draft_model needs a model");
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
              read_text(self->fields, "quantization", &self->quantization, err);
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
