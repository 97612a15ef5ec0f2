/* Follows a folder that sentence-transformers saved: a Transformer, a Pooling, any Dense, and a Normalize. */
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "engine/model/pooler.h"

enum {
    MAX_WIDTH = 1 << 19
};

/* In the order in which they must come. */
typedef enum {
    MODULE_TRANSFORMER,
    MODULE_POOLING,
    MODULE_DENSE,
    MODULE_NORMALIZE,
    MODULE_DROPOUT,
} module_kind;

static json_t *read_settings(const char *folder, const char *name, stk_error *err)
{
    char path[PATH_MAX];
    return path_join(path, folder, name, err) ? json_read_object(path, err) : NULL;
}

/* The index of the class that a dotted name ends with, or NO_INDEX. */
static int find_class(const char *name, const char *package, const char *const *classes, size_t class_count)
{
    if (!name || strncmp(name, package, strlen(package)) != 0)
        return NO_INDEX;
    for (size_t i = 0; i < class_count; i++)
        if (classes[i] && strcmp(strrchr(name, '.') + 1, classes[i]) == 0)
            return (int)i;
    return NO_INDEX;
}

static bool set_mode(pooler_spec *self, const char *mode, stk_error *err)
{
    static const struct {
        const char *name;
        pooling_kind kind;
    } known[] = {{"cls", POOLING_FIRST},
                 {"cls_token", POOLING_FIRST},
                 {"mean", POOLING_MEAN},
                 {"mean_tokens", POOLING_MEAN},
                 {"lasttoken", POOLING_LAST}};
    for (size_t i = 0; mode && i < COUNT_OF(known); i++) {
        if (strcmp(mode, known[i].name) == 0) {
            self->kind = known[i].kind;
            return true;
        }
    }
    return FAIL(err, STK_UNSUPPORTED, "the pooling mode %s is not supported; cls, mean and lasttoken are",
                mode ? mode : "given");
}

/* The mode is one name, a list of them, or a flag for each. */
static bool read_pooling(pooler_spec *self, json_t *settings, stk_error *err)
{
    static const char prefix[] = "pooling_mode_";
    const json_t *named = json_member(settings, "pooling_mode");
    const char *mode = json_string_value(json_is_array(named) ? json_array_get(named, 0) : named);
    size_t count = json_is_array(named) ? json_array_size(named) : named != NULL;
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value) {
        if (!named && json_is_true(value) && strncmp(key, prefix, strlen(prefix)) == 0) {
            mode = key + strlen(prefix);
            count++;
        }
    }
    if (count != 1)
        return FAIL(err, STK_UNSUPPORTED, "it must have one pooling mode, and has %zu", count);
    return set_mode(self, mode, err);
}

static bool read_dense(pooler_spec *self, const char *path, const json_t *settings, stk_error *err)
{
    static const char *const functions[] = {
        [ACTIVATION_NONE] = "Identity", [ACTIVATION_SILU] = "SiLU", [ACTIVATION_GELU] = "GELU",
        [ACTIVATION_RELU] = "ReLU",     [ACTIVATION_TANH] = "Tanh", [ACTIVATION_SIGMOID] = "Sigmoid"};
    const char *function = json_string_value(json_member(settings, "activation_function"));
    int activation =
        function ? find_class(function, "torch.nn.", functions, COUNT_OF(functions)) : ACTIVATION_TANH;
    json_int_t width = json_integer_value(json_member(settings, "out_features"));
    if (activation == NO_INDEX)
        return FAIL(err, STK_UNSUPPORTED, "the activation %s is not supported", function);
    if (json_is_true(json_member(settings, "use_residual")))
        return FAIL(err, STK_UNSUPPORTED, "use_residual is not supported");
    if (json_integer_value(json_member(settings, "in_features")) != self->computed_width || width < 1 ||
        width > MAX_WIDTH)
        return FAIL(err, STK_INVALID, "in_features must be %d, and out_features from 1 to %d",
                    self->computed_width, MAX_WIDTH);
    if (self->chain.count == MAX_DENSE_LAYERS)
        return FAIL(err, STK_UNSUPPORTED, "at most %d Dense modules are supported", MAX_DENSE_LAYERS);
    dense_spec *layer = &self->chain.layers[self->chain.count++];
    *layer = (dense_spec){.role = ROLE_MODULE,
                          .width = (int)width,
                          .bias = !json_is_false(json_member(settings, "bias")),
                          .activation = (activation_kind)activation};
    snprintf(layer->folder, sizeof layer->folder, "%s", path);
    self->computed_width = layer->width;
    return true;
}

static bool read_transformer(pooler_spec *self, const char *folder, stk_error *err)
{
    stk_error problem;
    json_t *settings = read_settings(folder, "sentence_bert_config.json", &problem);
    if (!settings)
        return problem.status == STK_NOT_FOUND || FAIL(err, problem.status, "%s", problem.message);
    json_int_t length = json_integer_value(json_member(settings, "max_seq_length"));
    self->max_length = length > 0 && length < INT_MAX ? (int)length : 0;
    json_t *tokenizer = read_settings(folder, "tokenizer_config.json", NULL);
    bool needs_lowering = json_is_true(json_member(settings, "do_lower_case")) &&
                          !json_is_true(json_member(tokenizer, "do_lower_case"));
    json_decref(tokenizer);
    json_decref(settings);
    return !needs_lowering ||
           FAIL(
               err, STK_UNSUPPORTED,
               "do_lower_case in sentence_bert_config.json is supported only where the tokenizer has it too");
}

static bool read_module(pooler_spec *self, const char *folder, module_kind kind, const char *path,
                        stk_error *err)
{
    if (kind == MODULE_NORMALIZE) {
        self->activation = POOLED_NORMALIZE;
        return true;
    }
    if (kind == MODULE_TRANSFORMER)
        return path && *path ? FAIL(err, STK_UNSUPPORTED,
                                    "the Transformer must be in the model's own folder, not in %s", path)
                             : read_transformer(self, folder, err);
    if (!module_path_is_plain(path))
        return FAIL(err, STK_INVALID, "a module's path must name a folder inside the model's");
    char name[PATH_MAX];
    json_t *settings = path_join(name, path, "config.json", err) ? read_settings(folder, name, err) : NULL;
    bool ok = settings && (kind == MODULE_POOLING ? read_pooling(self, settings, err)
                                                  : read_dense(self, path, settings, err));
    json_decref(settings);
    return ok || FAIL_WITHIN(err, "%s", path);
}

static bool may_follow(int last, int kind)
{
    return kind == last + 1 || (last == MODULE_POOLING && kind == MODULE_NORMALIZE) ||
           (last == MODULE_DENSE && kind == MODULE_DENSE);
}

static bool read_modules(pooler_spec *self, const char *folder, const json_t *modules, stk_error *err)
{
    static const char *const classes[] = {"Transformer", "Pooling", "Dense", "Normalize", "Dropout"};
    int last = NO_INDEX;
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *type = json_string_value(json_member(module, "type"));
        int kind = find_class(type, "sentence_transformers.", classes, COUNT_OF(classes));
        if (kind == NO_INDEX)
            return FAIL(err, STK_UNSUPPORTED,
                        "the module %s is not supported; Transformer, Pooling, Dense and Normalize are",
                        type ? type : "without a type");
        if (kind == MODULE_DROPOUT)
            continue;
        if (!may_follow(last, kind))
            return FAIL(err, STK_UNSUPPORTED,
                        "a %s module cannot come here; the order is Transformer, Pooling, Dense, Normalize",
                        classes[kind]);
        if (!read_module(self, folder, (module_kind)kind, json_string_value(json_member(module, "path")),
                         err))
            return false;
        last = kind;
    }
    return last >= MODULE_POOLING || FAIL(err, STK_UNSUPPORTED, "it has no Pooling module");
}

bool modules_describe(pooler_spec *self, const char *folder, stk_error *err)
{
    self->activation = POOLED_AS_IS;
    json_t *modules = modules_read(folder, err);
    bool ok = modules && read_modules(self, folder, modules, err);
    json_decref(modules);
    return ok || FAIL_WITHIN(err, MODULES_FILE);
}
