/* Settles the task from the folder, --runner and --convert, and applies --pooler-config, as vLLM does. */
#include "engine/model/pooler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/file.h"

static bool is_named(const char *value, const char *name)
{
    return strcmp(value ? value : "auto", name) == 0;
}

static bool check_flags(const model_options *options, stk_error *err)
{
    const char *runner = options->runner;
    const char *convert = options->convert;
    bool converts = is_named(convert, "embed") || is_named(convert, "classify");
    if (!is_named(runner, "auto") && !is_named(runner, "generate") && !is_named(runner, "pooling"))
        return FAIL(err, STK_INVALID, "--runner must be auto, generate or pooling, not \"%s\"", runner);
    if (!is_named(convert, "auto") && !is_named(convert, "none") && !converts)
        return FAIL(err, STK_INVALID, "--convert must be auto, none, embed or classify, not \"%s\"", convert);
    if (converts && is_named(runner, "generate"))
        return FAIL(err, STK_INVALID, "--convert %s needs --runner pooling, not generate", convert);
    return true;
}

/* Changes the head that the folder has into the one that will run. */
static bool choose_head(stored_head *head, const model_spec *spec, const model_options *options,
                        stk_error *err)
{
    bool unspecific = *head == HEAD_UNSTATED || *head == HEAD_UNKNOWN || *head == HEAD_LANGUAGE;
    if (is_named(options->convert, "embed")) {
        *head = HEAD_NONE;
    } else if (is_named(options->convert, "classify")) {
        *head = unspecific || *head == HEAD_NONE ? HEAD_SEQUENCE_CLASSES : *head;
    } else if (is_named(options->runner, "generate")) {
        if (spec->bidirectional)
            return FAIL(err, STK_INVALID, "an encoder cannot generate; leave out --runner generate");
        *head = HEAD_LANGUAGE;
    } else if (unspecific && spec->bidirectional) {
        if (*head == HEAD_UNKNOWN)
            return FAIL(err, STK_UNSUPPORTED,
                        "the head that config.json's architectures name is not supported; --convert embed "
                        "runs the encoder without it");
        *head = HEAD_NONE;
    } else if (unspecific && is_named(options->runner, "pooling")) {
        if (is_named(options->convert, "none"))
            return FAIL(err, STK_INVALID,
                        "the model generates; with --runner pooling, give --convert embed or classify");
        *head = HEAD_NONE;
    } else if (unspecific) {
        *head = HEAD_LANGUAGE;
    }
    return true;
}

static bool describe_embedder(pooler_spec *self, const model_spec *spec, const char *folder, stk_error *err)
{
    self->task = MODEL_EMBEDS;
    self->activation = POOLED_NORMALIZE;
    self->computed_width = spec->hidden_size;
    char path[PATH_MAX];
    if (folder && *folder && path_join(path, folder, MODULES_FILE, NULL) && path_is_file(path) &&
        !modules_describe(self, folder, err))
        return false;
    self->width = self->computed_width;
    return true;
}

static bool set_kind(pooler_spec *self, const json_t *value, stk_error *err)
{
    static const char *const names[] = {
        [POOLING_LAST] = "LAST", [POOLING_FIRST] = "CLS", [POOLING_MEAN] = "MEAN", [POOLING_ALL] = "ALL"};
    for (size_t i = 0; json_is_string(value) && i < COUNT_OF(names); i++) {
        if (strcasecmp(json_string_value(value), names[i]) == 0) {
            self->kind = (pooling_kind)i;
            return true;
        }
    }
    return FAIL(err, STK_UNSUPPORTED, "it must be LAST, CLS, MEAN or ALL");
}

static bool set_activation(pooler_spec *self, const json_t *value, stk_error *err)
{
    if (!json_is_boolean(value))
        return FAIL(err, STK_INVALID, "it must be true or false");
    if (json_is_false(value))
        self->activation = POOLED_AS_IS;
    else if (self->task == MODEL_EMBEDS)
        self->activation = POOLED_NORMALIZE;
    else if (self->activation == POOLED_AS_IS)
        self->activation = self->width > 1 ? POOLED_SOFTMAX : POOLED_SIGMOID;
    return true;
}

/* vLLM's older keys, each of which concerns only one kind of model. */
static bool set_embedder_activation(pooler_spec *self, const json_t *value, stk_error *err)
{
    return self->task != MODEL_EMBEDS || set_activation(self, value, err);
}

static bool set_classifier_activation(pooler_spec *self, const json_t *value, stk_error *err)
{
    return self->task == MODEL_EMBEDS || set_activation(self, value, err);
}

static bool set_dimensions(pooler_spec *self, const json_t *value, stk_error *err)
{
    if (self->task != MODEL_EMBEDS)
        return FAIL(err, STK_INVALID, "only an embedding can be cut");
    json_int_t width = json_integer_value(value);
    if (width < 1 || width > self->computed_width)
        return FAIL(err, STK_INVALID, "it must be a whole number from 1 to %d", self->computed_width);
    self->width = (int)width;
    return true;
}

static bool set_logit_bias(pooler_spec *self, const json_t *value, stk_error *err)
{
    self->offset = -(float)json_number_value(value);
    if (self->task == MODEL_EMBEDS)
        return FAIL(err, STK_INVALID, "an embedder has no logits");
    return (json_is_number(value) && isfinite(self->offset)) || FAIL(err, STK_INVALID, "it must be a number");
}

static bool apply_setting(pooler_spec *self, const char *key, const json_t *value, stk_error *err)
{
    static const struct {
        const char *key;
        bool (*set)(pooler_spec *self, const json_t *value, stk_error *err);
    } known[] = {
        {"pooling_type", set_kind},
        {"seq_pooling_type", set_kind},
        {"use_activation", set_activation},
        {"normalize", set_embedder_activation},
        {"softmax", set_classifier_activation},
        {"activation", set_classifier_activation},
        {"dimensions", set_dimensions},
        {"logit_bias", set_logit_bias},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(key, known[i].key) == 0)
            return known[i].set(self, value, err) || FAIL_WITHIN(err, "%s", key);
    /* Switching off what does not exist asks for nothing. */
    return json_is_false(value) ||
           FAIL(err, STK_UNSUPPORTED,
                "%s is not supported; pooling_type, use_activation, normalize, dimensions and logit_bias are",
                key);
}

static bool apply_settings(pooler_spec *self, const char *text, stk_error *err)
{
    json_t *settings = json_parse(text, strlen(text), err);
    bool ok = settings && (json_is_object(settings) || FAIL(err, STK_INVALID, "it must be a JSON object"));
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value)
        ok = ok && (json_is_null(value) || apply_setting(self, key, value, err));
    json_decref(settings);
    return ok || FAIL_WITHIN(err, "--pooler-config");
}

/* A decoder's mean is taken over chunks, whose results are then weighed together. */
static bool check_mean(const pooler_spec *self, const model_spec *spec, stk_error *err)
{
    for (int i = 0; self->kind == POOLING_MEAN && !spec->bidirectional && i < self->chain.count; i++)
        if (self->chain.layers[i].activation != ACTIVATION_NONE)
            return FAIL(err, STK_UNSUPPORTED,
                        "a decoder's mean cannot be followed by a layer with an activation");
    return true;
}

bool pooler_describe(pooler_spec *self, const json_t *config, const model_spec *spec,
                     const model_options *options, stk_error *err)
{
    stored_head head = head_of(config, options->folder);
    if (!check_flags(options, err) || !choose_head(&head, spec, options, err))
        return false;
    if (head == HEAD_LANGUAGE)
        return !options->pooler_config ||
               FAIL(err, STK_INVALID, "--pooler-config needs --runner pooling, since this model generates");
    self->kind = spec->leads_with_class ? POOLING_FIRST : POOLING_LAST;
    bool described = head == HEAD_NONE ? describe_embedder(self, spec, options->folder, err)
                                       : classifier_describe(self, config, spec, head, options, err);
    return described && (!options->pooler_config || apply_settings(self, options->pooler_config, err)) &&
           check_mean(self, spec, err);
}

bool pooler_check_tokens(const pooler_spec *self, stk_error *err)
{
    return self->token_count == 0 || self->tokens[0] != NO_INDEX ||
           FAIL(err, STK_INVALID, "classifier_from_token needs the model's tokenizer");
}

void pooler_finish(const pooler_spec *self, float *rows, int row_count)
{
    if (self->width == self->computed_width && self->offset == 0)
        return;
    for (size_t row = 0; row < (size_t)row_count; row++) {
        const float *computed = rows + row * self->computed_width;
        for (int i = 0; i < self->width; i++)
            rows[row * self->width + i] =
                self->offset + (self->subtracts ? computed[1] - computed[0] : computed[i]);
    }
}

void pooler_free(pooler_spec *self)
{
    for (int i = 0; i < self->label_count; i++)
        free(self->labels[i]);
    free(self->labels);
    free(self->tokens);
}
