/* Writing a format's patterns into the network. */
#include "engine/decode/grammar/reply.h"

#include <string.h>

#include "base/array.h"
#include "chat_templates/reply_syntax.h"
#include "engine/decode/grammar/schema.h"

typedef struct {
    builder *build;
    const tokenizer *source;
    const tool_format *format;
    const char *markers[REPLY_MAX_MARKERS];
    const json_t *name;      /* of the tool at hand */
    schema_compiler *schema; /* of its parameters */
    json_list parameters;
} reply_writer;

static reply_writer writer_new(builder *build, const tokenizer *source, const grammar_request *request)
{
    reply_writer self = {.build = build, .source = source, .format = request->format.tools};
    reply_format_markers(request->format, self.markers);
    return self;
}

/* The markers in the text that are special tokens must be written as those. */
static node_id build_marked(const reply_writer *self, const char *text, size_t length, node_id next)
{
    for (size_t at = length; at-- > 0;) {
        next = build_literal(self->build, text + at, 1, next);
        for (const char *const *marker = self->markers; *marker; marker++)
            if (strlen(*marker) <= length - at && memcmp(text + at, *marker, strlen(*marker)) == 0 &&
                tokenizer_is_special(self->source, tokenizer_find(self->source, *marker)))
                next = build_bytes(self->build, SPECIAL_TOKEN_BYTE, SPECIAL_TOKEN_BYTE, next);
    }
    return next;
}

static node_id build_marked_text(const reply_writer *self, const char *text, node_id next)
{
    return text ? build_marked(self, text, strlen(text), next) : next;
}

static node_id build_free_text(const reply_writer *self, const char *end, node_id next)
{
    return build_text_until(self->build, end, build_marked_text(self, end, next), next);
}

static node_id build_optional(builder *build, const char *text, node_id next)
{
    return build_either(build, next, build_text(build, text, next));
}

static node_id build_json_call(const reply_writer *self, node_id next)
{
    builder *build = self->build;
    schema_compiler *schema = self->schema;
    next = schema_space(schema, build_text(build, "}", next));
    next = build_text(
        build, "\":", schema_space(schema, build_call(build, schema_rule(schema, self->parameters), next)));
    next = build_text(build, "\"", build_text(build, self->format->arguments_key, next));
    next = schema_constant(schema, self->name, build_text(build, ",", schema_space(schema, next)));
    next = build_text(build, self->format->name_key, build_text(build, "\":", schema_space(schema, next)));
    return build_text(build, "{", schema_space(schema, build_text(build, "\"", next)));
}

/* `rest` is what follows the value in the pattern. */
static node_id build_bare_string(const reply_writer *self, const conjunction *all, const char *rest,
                                 node_id next)
{
    builder *build = self->build;
    node_id closing = build_marked_text(self, rest, next);
    const json_t *constants = conjunction_constants(self->schema, all);
    const automaton *texts = schema_string_automaton(self->schema, all);
    if (constants) {
        node_id choices = DEAD_END;
        for (size_t i = 0; i < json_array_size(constants); i++) {
            const char *text = json_string_value(json_array_get(constants, i));
            size_t length = json_string_length(json_array_get(constants, i));
            if (text && (!texts || automaton_accepts(build, texts, text, length)))
                choices = build_either(build, choices, build_literal(build, text, length, closing));
        }
        return choices;
    }
    if (texts)
        return build_automaton(build,
                               automaton_intersect(build, texts, automaton_from_own_regex(build, "[^<]*")),
                               false, closing);
    rest += *rest == '\n';
    size_t tag_length = strcspn(rest, ">") + 1;
    char *tag = memcpy(builder_allocate(build, tag_length + 1, 1), rest, tag_length);
    return build_free_text(self, tag, build_marked_text(self, rest + tag_length, next));
}

/* A string is written bare, and ends at the closing tag. Anything else is JSON. */
static node_id build_bare_value(const reply_writer *self, json_list schemas, const char *rest, node_id next)
{
    builder *build = self->build;
    conjunction all = conjunction_of(self->schema, schemas);
    conjunction_list cases = conjunction_cases(self->schema, &all);
    node_id choices = DEAD_END;
    for (size_t i = 0; i < cases.count; i++) {
        conjunction *each = &cases.items[i];
        if (each->types & TYPE_STRING)
            choices = build_either(build, choices, build_bare_string(self, each, rest, next));
        each->types &= ~(unsigned)TYPE_STRING;
        choices = build_either(
            build, choices,
            build_call(build, schema_case(self->schema, each), build_marked_text(self, rest, next)));
    }
    return choices;
}

static node_id build_parameter(const reply_writer *self, const char *name, json_list schemas, node_id next)
{
    builder *build = self->build;
    const char *pattern = self->format->parameter;
    if (*name == '\0' || strpbrk(name, pattern ? "<>\n" : "=,()[]{}'\"\\ \t\r\n"))
        builder_fail(build, STK_UNSUPPORTED, "this model's tool calls cannot hold a parameter named \"%s\"",
                     name);
    if (!pattern)
        return build_text(
            build, name, build_text(build, "=", build_call(build, schema_rule(self->schema, schemas), next)));
    size_t name_at = strcspn(pattern, SLOT_BYTES);
    size_t value_at = name_at + 1 + strcspn(pattern + name_at + 1, SLOT_BYTES);
    next = build_bare_value(self, schemas, pattern + value_at + 1, next);
    next = build_marked(self, pattern + name_at + 1, value_at - name_at - 1, next);
    return build_marked(self, pattern, name_at, build_text(build, name, next));
}

/* For the formats that name each parameter outside JSON. Only declared ones can be written. */
static node_id build_parameters(const reply_writer *self, const char *separator, node_id next)
{
    static const char *const beyond[] = {"const",         "enum",          "minProperties",
                                         "maxProperties", "propertyNames", NULL};
    builder *build = self->build;
    conjunction all = conjunction_of(self->schema, self->parameters);
    conjunction_refuse(self->schema, &all, beyond);
    if (all.choices.count > 0)
        builder_fail(build, STK_UNSUPPORTED,
                     "\"anyOf\", \"oneOf\", \"not\" and \"if\" cannot be enforced across the parameters of "
                     "this model's tool calls");
    json_t *names = schema_property_names(self->schema, &all);
    node_id first = build_junction(build);
    node_id with_none = first;
    node_id with_some = build_junction(build);
    const char *name;
    json_t *is_required;
    json_object_foreach (names, name, is_required) {
        node_id skipped = build_junction(build);
        node_id written = build_junction(build);
        node_id parameter =
            build_parameter(self, name, schema_property(self->schema, &all, name, strlen(name)), written);
        junction_add(build, with_none,
                     build_either(build, parameter, json_is_true(is_required) ? DEAD_END : skipped));
        junction_add(build, with_some, build_text(build, separator, parameter));
        junction_add(build, with_some, json_is_true(is_required) ? DEAD_END : written);
        with_none = skipped;
        with_some = written;
    }
    junction_add(build, with_none, next);
    junction_add(build, with_some, next);
    return first;
}

static node_id build_pattern(const reply_writer *self, const char *pattern, node_id next)
{
    builder *build = self->build;
    size_t length = strcspn(pattern, SLOT_BYTES);
    if (pattern[length] != '\0')
        next = build_pattern(self, pattern + length + 1, next);
    switch (pattern[length]) {
    case SLOT_NAME:
        next = build_text(build, json_string_value(self->name), next);
        break;
    case SLOT_ID:
        next = build_automaton(build, automaton_from_own_regex(build, self->format->id_regex), false, next);
        break;
    case SLOT_JSON_ARGUMENTS:
        next = build_call(build, schema_rule(self->schema, self->parameters), next);
        break;
    case SLOT_JSON_CALL:
        next = build_json_call(self, next);
        break;
    case SLOT_PYTHON_ARGUMENTS:
        next = build_text(build, "(", build_parameters(self, ", ", build_text(build, ")", next)));
        break;
    case SLOT_PARAMETERS:
        next = build_parameters(self, "", next);
        break;
    default:
        break;
    }
    return build_marked(self, pattern, length, next);
}

/* As with OpenAI, a tool with no parameters takes an empty object. */
static node_id build_one_call(reply_writer *self, const json_t *function, node_id next)
{
    builder *build = self->build;
    const json_t *parameters = json_member(function, "parameters");
    self->schema = schema_compiler_new(build, parameters);
    self->parameters = (json_list){0};
    json_list_add(build, &self->parameters, parameters);
    json_list_add(build, &self->parameters,
                  builder_own(build, json_pack("{s:s, s:b}", "type", "object", "additionalProperties",
                                               parameters != NULL)));
    node_id call = build_pattern(self, self->format->call, next);
    schema_finish(self->schema);
    return call;
}

node_id build_tool_calls(builder *build, const tokenizer *source, const grammar_request *request)
{
    reply_writer self = writer_new(build, source, request);
    const tool_format *format = self.format;
    if (!format)
        builder_fail(build, STK_UNSUPPORTED,
                     "this model has no known format for tool calls; name one with --tool-call-parser");
    node_id after_call = build_junction(build);
    node_id calls = DEAD_END;
    bool is_found = false;
    for (size_t i = 0; i < json_array_size(request->value); i++) {
        const json_t *function = json_object_get(json_array_get(request->value, i), "function");
        self.name = json_object_get(function, "name");
        if (!json_is_string(self.name))
            builder_fail(build, STK_INVALID, "tools[%zu]: a tool needs function.name", i);
        if (request->tool_name && strcmp(request->tool_name, json_string_value(self.name)) != 0)
            continue;
        calls = build_either(build, calls, build_one_call(&self, function, after_call));
        is_found = true;
    }
    if (!is_found)
        builder_fail(build, STK_INVALID, "tool_choice asks for %s, which is not among the tools",
                     request->tool_name ? request->tool_name : "a call");
    junction_add(build, after_call, build_marked_text(&self, format->closing, RULE_END));
    if (request->parallel_calls && format->separator)
        junction_add(build, after_call, build_text(build, format->separator, calls));
    if (*format->opening == '\0' || format->marker_use == MARKER_RARE)
        return build_text(build, format->opening + (*format->opening ? strlen(format->marker) : 0), calls);
    const char *rest = format->opening + strlen(format->marker);
    return build_marked_text(&self, format->marker,
                             build_optional(build, " ", build_text(build, rest + (*rest == ' '), calls)));
}

node_id build_reasoning(builder *build, const tokenizer *source, const grammar_request *request,
                        node_id answer)
{
    const reasoning_format *format = request->format.reasoning;
    reasoning_state state = reasoning_state_after(format, request->prompt, request->prompt_length);
    if (!format || state == REASONING_CLOSED)
        return answer;
    reply_writer self = writer_new(build, source, request);
    node_id after = answer;
    if (!format->uses_channels)
        after = build_optional(build, "\n", build_optional(build, "\n", answer));
    else if (request->kind != GRAMMAR_TOOL_CALL)
        after = answer = build_marked_text(&self, format->answer_opening, answer);
    node_id thought =
        build_free_text(&self, format->closing, build_marked_text(&self, format->after_closing, after));
    return state == REASONING_OPEN
               ? thought
               : build_either(build, answer, build_marked_text(&self, format->opening, thought));
}
