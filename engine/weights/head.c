/* transformers names a model's class for its head, so the end of the name tells the task. */
#include "engine/weights/head.h"

#include <fnmatch.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"

enum {
    MAX_MODULES_BYTES = 1 << 20
};

static stored_head head_of_class(const char *name)
{
    static const struct {
        const char *pattern;
        stored_head head;
    } known[] = {
        {"*ForCausalLM", HEAD_LANGUAGE},
        {"*HeadModel", HEAD_LANGUAGE},
        {"*HeadsModel", HEAD_LANGUAGE},
        {"*ForConditionalGeneration", HEAD_LANGUAGE},
        {"*ForSequenceClassification", HEAD_SEQUENCE_CLASSES},
        {"*ForTokenClassification", HEAD_TOKEN_CLASSES},
        {"*ForRewardModel", HEAD_REWARD},
        {"*ForProcessRewardModel", HEAD_PROCESS_REWARD},
        {"*ForMaskedLM", HEAD_NONE},
        {"*ForPreTraining", HEAD_NONE},
        {"*Model", HEAD_NONE},
    };
    for (size_t i = 0; name && i < COUNT_OF(known); i++)
        if (fnmatch(known[i].pattern, name, 0) == 0)
            return known[i].head;
    return name ? HEAD_UNKNOWN : HEAD_UNSTATED;
}

static bool classifies_sequences(const json_t *config)
{
    const json_t *names = json_member(config, "architectures");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (head_of_class(json_string_value(json_array_get(names, i))) == HEAD_SEQUENCE_CLASSES)
            return true;
    return json_member(config, "classifier_from_token") ||
           json_is_true(json_member(config, "is_original_qwen3_reranker"));
}

stored_head head_of(const json_t *config, const char *folder)
{
    if (classifies_sequences(config) || classifies_sequences(json_member(config, "text_config")))
        return HEAD_SEQUENCE_CLASSES;
    char path[PATH_MAX];
    if (folder && *folder && path_join(path, folder, MODULES_FILE, NULL) && path_is_file(path))
        return HEAD_NONE;
    return head_of_class(json_string_value(json_array_get(json_member(config, "architectures"), 0)));
}

json_t *modules_read(const char *folder, stk_error *err)
{
    char path[PATH_MAX];
    buffer text = {0};
    json_t *modules = NULL;
    if (path_join(path, folder, MODULES_FILE, err) && file_read_text(path, MAX_MODULES_BYTES, &text, err))
        modules = json_parse(buffer_text(&text), text.length, err);
    buffer_free(&text);
    if (!modules || json_is_array(modules))
        return modules;
    error_set(err, STK_INVALID, "it must be a list of modules");
    json_decref(modules);
    return NULL;
}

bool module_path_is_plain(const char *path)
{
    return path && *path && *path != '.' && !strchr(path, '/') && strlen(path) <= NAME_MAX;
}
