/* The head, labels and activation of a classifier or a reward model. The head is the checkpoint's own, or is
 * made from some tokens' rows of the output matrix. Each key may stand at the top or in text_config. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/pooler.h"

enum {
    MAX_LABELS = 1 << 20,
    USUAL_LABELS = 2,
    NAME_BYTES = 32
};

static const json_t *find_value(const json_t *config, const char *key)
{
    const json_t *value = json_member(config, key);
    return value ? value : json_member(json_member(config, "text_config"), key);
}

static const char *name_at(const json_t *names, int index)
{
    char key[NAME_BYTES];
    snprintf(key, sizeof key, "%d", index);
    return json_string_value(json_member(names, key));
}

/* transformers writes LABEL_0 and so on into any config, and those say nothing but how many there are. */
static bool has_real_names(const json_t *names)
{
    for (size_t i = 0; i < json_object_size(names); i++) {
        const char *name = name_at(names, (int)i);
        if (!name || fnmatch("LABEL_[0-9]*", name, 0) != 0)
            return true;
    }
    return false;
}

static const json_t *find_real_names(const json_t *config)
{
    const json_t *outer = json_member(config, "id2label");
    const json_t *inner = json_member(json_member(config, "text_config"), "id2label");
    return has_real_names(outer) ? outer : has_real_names(inner) ? inner : NULL;
}

/* A NULL name is transformers' own. */
static bool add_label(pooler_spec *self, const char *name, stk_error *err)
{
    if (!self->labels)
        self->labels = calloc(self->width, sizeof *self->labels);
    char plain[NAME_BYTES];
    snprintf(plain, sizeof plain, "LABEL_%d", self->label_count);
    char *copy = self->labels ? strdup(name ? name : plain) : NULL;
    if (!copy)
        return FAIL_NO_MEMORY(err);
    self->labels[self->label_count++] = copy;
    return true;
}

static bool has_all_indices(const json_t *names, int count)
{
    for (int i = 0; i < count; i++)
        if (!name_at(names, i))
            return false;
    return json_object_size(names) == (size_t)count;
}

static bool count_labels(pooler_spec *self, const json_t *config, const json_t *names, stk_error *err)
{
    const json_t *count = find_value(config, "num_labels");
    const json_t *listed = names ? names : find_value(config, "id2label");
    if (listed && json_object_size(listed) == 0)
        return FAIL(err, STK_INVALID, "id2label must be an object with a name for each class");
    json_int_t width = count    ? json_integer_value(count)
                       : listed ? (json_int_t)json_object_size(listed)
                                : USUAL_LABELS;
    if (width < 1 || width > MAX_LABELS)
        return FAIL(err, STK_INVALID, "num_labels must be a whole number from 1 to %d", MAX_LABELS);
    self->width = (int)width;
    return true;
}

static bool name_labels(pooler_spec *self, const json_t *names, stk_error *err)
{
    if (names && !has_all_indices(names, self->width))
        return FAIL(err, STK_INVALID, "id2label must name each of the classes from 0 to %d, and no other",
                    self->width - 1);
    for (int i = 0; i < self->width; i++)
        if (!add_label(self, name_at(names, i), err))
            return false;
    return true;
}

static void add_layer(pooler_spec *self, weight_role role, int width, bool bias, activation_kind activation)
{
    self->chain.layers[self->chain.count++] =
        (dense_spec){.role = role, .width = width, .bias = bias, .activation = activation};
    self->computed_width = width;
}

static bool describe_stored(pooler_spec *self, const json_t *config, const model_spec *spec, stored_head head,
                            stk_error *err)
{
    const json_t *names = find_real_names(config);
    if (head == HEAD_REWARD || head == HEAD_PROCESS_REWARD) {
        self->width = head == HEAD_REWARD ? 1 : USUAL_LABELS;
        add_layer(self, ROLE_REWARD_HIDDEN, spec->hidden_size, true, ACTIVATION_RELU);
        add_layer(self, ROLE_REWARD, self->width, true, ACTIVATION_NONE);
        return name_labels(self, names, err);
    }
    if (!count_labels(self, config, names, err))
        return false;
    bool bias = spec->classifier_bias;
    if (head == HEAD_TOKEN_CLASSES)
        bias = !json_is_false(find_value(config, "token_classification_bias"));
    else if (spec->pooler_activation != ACTIVATION_NONE)
        add_layer(self, ROLE_POOLER, spec->hidden_size, true, spec->pooler_activation);
    add_layer(self, ROLE_CLASSIFIER, self->width, bias, ACTIVATION_NONE);
    return name_labels(self, names, err);
}

static bool choose_method(pooler_spec *self, const json_t *config, size_t token_count, stk_error *err)
{
    const char *method = json_string_value(find_value(config, "method"));
    self->subtracts = json_is_true(find_value(config, "is_original_qwen3_reranker")) ||
                      (method && strcmp(method, "from_2_way_softmax") == 0);
    if (!self->subtracts && (!method || strcmp(method, "no_post_processing") != 0))
        return FAIL(err, STK_INVALID,
                    "with classifier_from_token, method must be no_post_processing or from_2_way_softmax");
    if (self->subtracts && token_count != 2)
        return FAIL(
            err, STK_INVALID,
            "for a two-way softmax, classifier_from_token must be two tokens, such as [\"no\", \"yes\"]");
    if (token_count < 1 || token_count > MAX_LABELS)
        return FAIL(err, STK_INVALID,
                    "classifier_from_token must be a list of tokens, such as [\"A\", \"B\"]");
    return true;
}

static bool find_tokens(pooler_spec *self, const json_t *tokens, const model_spec *spec,
                        const model_options *options, stk_error *err)
{
    self->tokens = calloc(json_array_size(tokens), sizeof *self->tokens);
    if (!self->tokens)
        return FAIL_NO_MEMORY(err);
    self->token_count = (int)json_array_size(tokens);
    for (int i = 0; i < self->token_count; i++) {
        const char *token = json_string_value(json_array_get(tokens, i));
        if (!token)
            return FAIL(err, STK_INVALID, "classifier_from_token must hold only strings");
        self->tokens[i] = options->find_token ? options->find_token(options->find_context, token) : NO_INDEX;
        if (options->find_token && (self->tokens[i] < 0 || self->tokens[i] >= spec->vocabulary_size))
            return FAIL(err, STK_INVALID,
                        "\"%s\" in classifier_from_token is not one token of the vocabulary", token);
    }
    return true;
}

/* Tokens that are the indices in another order. */
static bool is_ambiguous(const json_t *tokens, const json_t *names)
{
    int count = (int)json_array_size(tokens);
    bool differs = false;
    for (int i = 0; i < count && has_all_indices(names, count); i++) {
        const char *by_token =
            json_string_value(json_member(names, json_string_value(json_array_get(tokens, i))));
        if (!by_token)
            return false;
        differs |= strcmp(by_token, name_at(names, i)) != 0;
    }
    return differs;
}

/* id2label is keyed by index or by token. A difference is named for its second token. */
static bool name_tokens(pooler_spec *self, const json_t *tokens, const json_t *names, stk_error *err)
{
    if (is_ambiguous(tokens, names))
        return FAIL(
            err, STK_INVALID,
            "the keys of id2label could be indices or tokens, which would name the classes differently; "
            "put classifier_from_token in the order of its digits");
    if (has_all_indices(names, self->width))
        return name_labels(self, names, err);
    bool by_index = has_all_indices(names, self->token_count);
    for (int i = self->token_count - self->width; i < self->token_count; i++) {
        const char *token = json_string_value(json_array_get(tokens, i));
        const char *name = by_index ? name_at(names, i)
                           : names  ? json_string_value(json_member(names, token))
                                    : token;
        if (!name)
            return FAIL(err, STK_INVALID,
                        "id2label has no name for \"%s\"; key it by token, or by index from 0 to %d", token,
                        self->width - 1);
        if (!add_label(self, name, err))
            return false;
    }
    return true;
}

static bool describe_converted(pooler_spec *self, const json_t *config, const model_spec *spec,
                               const model_options *options, stk_error *err)
{
    const json_t *tokens = find_value(config, "classifier_from_token");
    if (spec->leads_with_class)
        return FAIL(err, STK_INVALID, "classifier_from_token needs a language model, and this is an encoder");
    if (!choose_method(self, config, json_array_size(tokens), err) ||
        !find_tokens(self, tokens, spec, options, err))
        return false;
    self->width = self->subtracts ? 1 : self->token_count;
    add_layer(self, ROLE_HEAD, self->token_count, false, ACTIVATION_NONE);
    return name_tokens(self, tokens, find_real_names(config), err);
}

static bool choose_activation(pooler_spec *self, const json_t *config, stk_error *err)
{
    const char *problem = json_string_value(find_value(config, "problem_type"));
    const json_t *named = json_member(find_value(config, "sentence_transformers"), "activation_fn");
    const char *function =
        json_string_value(named ? named : find_value(config, "sbert_ce_default_activation_function"));
    self->activation = self->width > 1               ? POOLED_SOFTMAX
                       : self->task == MODEL_REWARDS ? POOLED_AS_IS
                                                     : POOLED_SIGMOID;
    if (problem && strcmp(problem, "regression") == 0)
        self->activation = POOLED_AS_IS;
    else if (problem && strcmp(problem, "multi_label_classification") == 0)
        self->activation = POOLED_SIGMOID;
    else if (problem && strcmp(problem, "single_label_classification") != 0)
        return FAIL(err, STK_UNSUPPORTED, "the problem_type \"%s\" is not supported", problem);
    /* A cross-encoder names what its one score goes through. With several it names Identity, and leaves the
     * softmax to its caller. */
    if (!function || self->width > 1)
        return true;
    if (fnmatch("torch.nn.*Identity", function, 0) == 0)
        self->activation = POOLED_AS_IS;
    else if (fnmatch("torch.nn.*.Sigmoid", function, 0) == 0 || strcmp(function, "torch.nn.Sigmoid") == 0)
        self->activation = POOLED_SIGMOID;
    else
        return FAIL(err, STK_UNSUPPORTED, "the activation %s is not supported; Identity and Sigmoid are",
                    function);
    return true;
}

bool classifier_describe(pooler_spec *self, const json_t *config, const model_spec *spec, stored_head head,
                         const model_options *options, stk_error *err)
{
    self->task = head == HEAD_SEQUENCE_CLASSES ? MODEL_CLASSIFIES : MODEL_REWARDS;
    if (self->task == MODEL_REWARDS)
        self->kind = POOLING_ALL;
    bool converts = find_value(config, "classifier_from_token") || find_value(config, "method") ||
                    json_is_true(find_value(config, "is_original_qwen3_reranker"));
    bool described = converts ? describe_converted(self, config, spec, options, err)
                              : describe_stored(self, config, spec, head, err);
    return (described && choose_activation(self, config, err)) || FAIL_WITHIN(err, "config.json");
}
