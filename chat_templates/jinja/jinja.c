/* Compiling and rendering templates: the way in from JSON, and the way out to text. */
#include "chat_templates/jinja/jinja.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "chat_templates/jinja/interpreter.h"
#include "chat_templates/jinja/parser.h"
#include "chat_templates/jinja/print.h"

struct jinja_template {
    arena memory;
    const node *body;
};

typedef struct {
    const jinja_template *template;
    const jinja_input *input;
    const json_t *json;
    string result;
} rendering;

typedef struct {
    string source;
    const node *body;
} compilation;

static void compile(jinja_run *run, void *context)
{
    compilation *job = context;
    job->body = parse_template(run, job->source);
}

jinja_template *jinja_compile(const char *source, size_t length, stk_error *err)
{
    if (utf8_valid_prefix(source, length) != length) {
        error_set(err, STK_INVALID, "the template is not valid UTF-8");
        return NULL;
    }
    jinja_template *self = calloc(1, sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    compilation job = {.source = {.data = source, .length = length}};
    if (!jinja_protect(compile, &job, &self->memory, err)) {
        jinja_free(self);
        return NULL;
    }
    self->body = job.body;
    return self;
}

void jinja_free(jinja_template *self)
{
    if (self)
        arena_free(&self->memory);
    free(self);
}

static value import_text(const char *text, size_t length, bool is_input, const char *const *untraced_words)
{
    string imported = {.data = text, .length = length, .is_input = is_input};
    for (const char *const *word = untraced_words; word && *word; word++)
        imported.is_input &= !string_is(imported, *word);
    return value_string(imported);
}

/* The strings are borrowed. */
static value import(jinja_run *run, const json_t *json, bool is_input, const char *const *untraced_words)
{
    if (json_is_string(json))
        return import_text(json_string_value(json), json_string_length(json), is_input, untraced_words);
    if (json_is_integer(json))
        return value_integer(json_integer_value(json));
    if (json_is_real(json))
        return value_real(json_real_value(json));
    if (json_is_boolean(json))
        return value_boolean(json_is_true(json));
    if (!json_is_array(json) && !json_is_object(json))
        return value_none();
    jinja_enter(run);
    value result = json_is_array(json) ? list_new(run, LIST_PLAIN) : dict_new(run, VALUE_DICT);
    for (size_t i = 0; i < json_array_size(json); i++)
        list_append(run, result.list, import(run, json_array_get(json, i), is_input, untraced_words));
    const char *key;
    size_t key_length;
    json_t *member;
    json_object_keylen_foreach ((json_t *)json, key, key_length, member)
        dict_append(run, result.dict, import_text(key, key_length, is_input, NULL),
                    import(run, member, is_input, untraced_words));
    jinja_leave(run);
    return result;
}

static void render(jinja_run *run, void *context)
{
    rendering *job = context;
    const jinja_input *input = job->input;
    if (input->max_steps > 0)
        run->max_steps = input->max_steps;
    scope *globals = scope_new(run, NULL);
    for (size_t i = 0; i < input->variable_count; i++) {
        const jinja_variable *variable = &input->variables[i];
        scope_set(run, globals, string_of(variable->name),
                  import(run, variable->value, variable->is_input, input->untraced_words));
    }
    job->result = execute_captured(run, globals, job->template->body);
}

/* Returns the count, and fills `spans` unless it is NULL. */
static size_t find_spans(string text, text_span *spans)
{
    size_t count = 0;
    for (size_t at = 0; at < text.length;) {
        size_t end = string_origin_end(text, at);
        if (string_is_input_at(text, at)) {
            if (spans)
                spans[count] = (text_span){at, end};
            count++;
        }
        at = end;
    }
    return count;
}

static bool export_output(string text, jinja_output *out, stk_error *err)
{
    jinja_output result = {.spans = calloc(find_spans(text, NULL) + 1, sizeof(text_span))};
    if (!result.spans || !buffer_reserve(&result.text, text.length)) {
        free(result.spans);
        return FAIL_NO_MEMORY(err);
    }
    buffer_append(&result.text, text.data, text.length);
    result.span_count = find_spans(text, result.spans);
    *out = result;
    return true;
}

bool jinja_render(const jinja_template *self, const jinja_input *input, jinja_output *out, stk_error *err)
{
    arena memory = {0};
    rendering job = {.template = self, .input = input};
    bool ok = jinja_protect(render, &job, &memory, err) && export_output(job.result, out, err);
    arena_free(&memory);
    return ok;
}

static void write_json(jinja_run *run, void *context)
{
    rendering *job = context;
    json_style style = {.item_separator = string_of(", "), .key_separator = string_of(": ")};
    print_json(run, &job->result, import(run, job->json, false, NULL), &style);
}

bool jinja_write_json(const json_t *json, buffer *out, stk_error *err)
{
    arena memory = {0};
    rendering job = {.json = json};
    bool ok = jinja_protect(write_json, &job, &memory, err);
    if (ok)
        buffer_append(out, job.result.data, job.result.length);
    arena_free(&memory);
    return ok && (!out->failed || FAIL_NO_MEMORY(err));
}
