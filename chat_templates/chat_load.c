/* Finding and compiling a model's chat template. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/embedded.h"
#include "base/file.h"
#include "chat_templates/chat_parts.h"

enum {
    MAX_TEMPLATE_BYTES = 4 << 20
};

static bool compile_variant(chat_variant *variant, const char *source, size_t length, stk_error *err)
{
    variant->compiled = jinja_compile(source, length, err);
    if (!variant->compiled)
        return false;
    variant->source = strndup(source, length);
    if (!variant->source)
        return FAIL_NO_MEMORY(err);
    variant->shape = probe_message_shape(variant->compiled, variant->source);
    return true;
}

static bool compile_file(chat_variant *variant, const char *path, stk_error *err)
{
    buffer text = {0};
    bool ok =
        file_read_text(path, MAX_TEMPLATE_BYTES, &text, err) &&
        (compile_variant(variant, buffer_text(&text), text.length, err) || FAIL_WITHIN(err, "%s", path));
    buffer_free(&text);
    return ok;
}

static bool compile_file_if_present(chat_variant *variant, const char *folder, const char *name,
                                    stk_error *err)
{
    char path[PATH_MAX];
    return path_join(path, folder, name, err) && (!path_is_file(path) || compile_file(variant, path, err));
}

/* Leaves `*object` NULL where there is no such file. */
static bool read_if_present(const char *folder, const char *name, json_t **object, stk_error *err)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, name, err))
        return false;
    if (!path_is_file(path))
        return true;
    *object = json_read_object(path, err);
    return *object != NULL;
}

/* `templates` is a string, a list of {name, template}, or an object by name. */
static const json_t *find_named(const json_t *templates, const char *name)
{
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const char *own_name = json_string_value(json_object_get(json_array_get(templates, i), "name"));
        if (own_name && strcmp(own_name, name) == 0)
            return json_object_get(json_array_get(templates, i), "template");
    }
    return json_is_string(templates) && strcmp(name, "default") == 0 ? templates
                                                                     : json_object_get(templates, name);
}

static bool compile_named(chat_variant *variant, const json_t *templates, const char *name, stk_error *err)
{
    const json_t *source = find_named(templates, name);
    return variant->compiled || !json_is_string(source) ||
           compile_variant(variant, json_string_value(source), json_string_length(source), err);
}

static bool compile_from_config(chat_template *self, const char *folder, const char *name, stk_error *err)
{
    json_t *config = NULL;
    if (self->plain.compiled || !read_if_present(folder, name, &config, err))
        return self->plain.compiled != NULL;
    const json_t *templates = json_object_get(config, "chat_template");
    bool ok = (compile_named(&self->plain, templates, "default", err) &&
               compile_named(&self->with_tools, templates, "tool_use", err)) ||
              FAIL_WITHIN(err, "the chat template in %s/%s", folder, name);
    json_decref(config);
    return ok;
}

/* Some families were published without a template. */
static bool compile_fallback(chat_template *self, const char *folder, stk_error *err)
{
    json_t *config = NULL;
    if (self->plain.compiled || !read_if_present(folder, "config.json", &config, err))
        return self->plain.compiled != NULL;
    const char *type = json_string_value(json_object_get(config, "model_type"));
    char path[PATH_MAX];
    snprintf(path, sizeof path, "chat_templates/fallbacks/%s.jinja", type ? type : "");
    json_decref(config);
    const char *source = embedded_find(path);
    return !source || compile_variant(&self->plain, source, strlen(source), err);
}

static bool compile_from_folder(chat_template *self, const char *folder, stk_error *err)
{
    return compile_file_if_present(&self->plain, folder, "chat_template.jinja", err) &&
           compile_file_if_present(&self->with_tools, folder, "additional_chat_templates/tool_use.jinja",
                                   err) &&
           compile_from_config(self, folder, "chat_template.json", err) &&
           compile_from_config(self, folder, "tokenizer_config.json", err) &&
           compile_fallback(self, folder, err) &&
           (self->plain.compiled ||
            FAIL(err, STK_NOT_FOUND,
                 "this model has no chat template; use completions, or give one with --chat-template"));
}

static bool compile_override(chat_template *self, const char *override, stk_error *err)
{
    if (path_is_file(override))
        return compile_file(&self->plain, override, err);
    if (!strstr(override, "{{") && !strstr(override, "{%"))
        return FAIL(err, STK_INVALID, "the chat template \"%s\" is neither a file nor Jinja text", override);
    return compile_variant(&self->plain, override, strlen(override), err) ||
           FAIL_WITHIN(err, "the chat template");
}

static bool copy_special_tokens(json_t *tokens, json_t *config, stk_error *err)
{
    const char *key;
    json_t *token;
    json_object_foreach (config, key, token) {
        json_t *text = json_is_object(token) ? json_object_get(token, "content") : token;
        const char *suffix = strrchr(key, '_');
        if (suffix && strcmp(suffix, "_token") == 0 && json_is_string(text) &&
            json_object_set(tokens, key, text) != 0)
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

static bool read_special_tokens(chat_template *self, const char *folder, stk_error *err)
{
    static const char *const names[] = {"special_tokens_map.json",
                                        "tokenizer_config.json"}; /* the later wins */
    self->special_tokens = json_object();
    bool ok = self->special_tokens || FAIL_NO_MEMORY(err);
    for (size_t i = 0; ok && i < COUNT_OF(names); i++) {
        json_t *config = NULL;
        ok =
            read_if_present(folder, names[i], &config, err) &&
            copy_special_tokens(self->special_tokens, json_object_get(config, "extra_special_tokens"), err) &&
            copy_special_tokens(self->special_tokens, config, err);
        json_decref(config);
    }
    return ok;
}

static chat_template *keep_if(bool ok, chat_template *self)
{
    if (!ok)
        chat_template_free(self);
    return ok ? self : NULL;
}

chat_template *chat_template_load(const char *folder, const char *override, stk_error *err)
{
    chat_template *self = calloc(1, sizeof *self);
    return keep_if(
        (self || FAIL_NO_MEMORY(err)) &&
            (override ? compile_override(self, override, err) : compile_from_folder(self, folder, err)) &&
            (!folder || read_special_tokens(self, folder, err)),
        self);
}

chat_template *chat_template_compile(const char *source, size_t length, stk_error *err)
{
    chat_template *self = calloc(1, sizeof *self);
    return keep_if((self || FAIL_NO_MEMORY(err)) && compile_variant(&self->plain, source, length, err), self);
}

void chat_template_free(chat_template *self)
{
    if (!self)
        return;
    free(self->plain.source);
    jinja_free(self->plain.compiled);
    free(self->with_tools.source);
    jinja_free(self->with_tools.compiled);
    json_decref(self->special_tokens);
    free(self);
}
