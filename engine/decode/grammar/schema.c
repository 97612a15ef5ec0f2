/* The rules of a schema: one for each set of schemas that some value must satisfy. */
#include "engine/decode/grammar/schema.h"

#include "base/array.h"
#include "chat_templates/jinja/jinja.h"

enum {
    MAX_INDENT = 32,
    MAX_CONSTANT_DEPTH = 100,
};

schema_compiler *schema_compiler_new(builder *build, const json_t *root)
{
    schema_compiler *self = builder_allocate(build, 1, sizeof *self);
    self->build = build;
    self->root = root;
    self->rules = builder_own(build, json_object());
    self->rewrites = builder_own(build, json_object());
    return self;
}

/* Nothing, one space, or a new line with its indentation. */
node_id schema_space(schema_compiler *self, node_id next)
{
    builder *build = self->build;
    if (self->space == DEAD_END) {
        node_id indent = RULE_END;
        for (int i = 0; i < MAX_INDENT; i++) {
            node_id blank = build_text(build, " ", indent);
            indent =
                build_either(build, RULE_END, build_either(build, blank, build_text(build, "\t", indent)));
        }
        node_id one_space = build_either(build, RULE_END, build_text(build, " ", RULE_END));
        self->space = build_either(build, one_space, build_text(build, "\n", indent));
    }
    return build_call(build, self->space, next);
}

static node_id build_constant(schema_compiler *self, const json_t *value, int depth, node_id next)
{
    builder *build = self->build;
    if (depth > MAX_CONSTANT_DEPTH)
        builder_fail(build, STK_UNSUPPORTED, "\"const\" or \"enum\" is nested more than %d deep",
                     MAX_CONSTANT_DEPTH);
    if (!json_is_array(value) && !json_is_object(value)) {
        buffer_truncate(&build->text, 0);
        builder_require(build, jinja_write_json(value, &build->text, NULL) ? build : NULL);
        return build_literal(build, build->text.data, build->text.length, next);
    }
    node_id closing = schema_space(self, build_text(build, json_is_array(value) ? "]" : "}", next));
    node_id first = build_junction(build);
    node_id last = first;
    void *member = json_object_iter((json_t *)value);
    for (size_t i = 0; member || i < json_array_size(value); i++) {
        node_id after = build_junction(build);
        node_id item = build_constant(
            self, member ? json_object_iter_value(member) : json_array_get(value, i), depth + 1, after);
        if (member) {
            json_t *key = builder_own(
                build, json_stringn(json_object_iter_key(member), json_object_iter_key_len(member)));
            item = build_constant(self, key, depth, build_text(build, ":", schema_space(self, item)));
            member = json_object_iter_next((json_t *)value, member);
        }
        junction_add(build, last, build_text(build, i > 0 ? "," : "", schema_space(self, item)));
        last = after;
    }
    junction_add(build, last, closing);
    return build_text(build, json_is_array(value) ? "[" : "{", first);
}

node_id schema_constant(schema_compiler *self, const json_t *value, node_id next)
{
    return build_constant(self, value, 0, next);
}

static node_id build_constants(schema_compiler *self, const conjunction *all, const json_t *values)
{
    static const char *const of_arrays[] = {"items",       "prefixItems", "minItems", "maxItems",
                                            "uniqueItems", "contains",    NULL};
    static const char *const of_objects[] = {
        "properties",    "required",      "additionalProperties", "patternProperties",
        "propertyNames", "minProperties", "maxProperties",        NULL};
    const automaton *strings = all->types & TYPE_STRING ? schema_string_automaton(self, all) : NULL;
    node_id choices = DEAD_END;
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        if (json_is_array(value) || json_is_object(value))
            conjunction_refuse(self, all, json_is_array(value) ? of_arrays : of_objects);
        if (json_is_string(value) && strings &&
            !automaton_accepts(self->build, strings, json_string_value(value), json_string_length(value)))
            continue;
        if (!json_is_number(value) || schema_number_allows(self, all, value))
            choices = build_either(self->build, choices, schema_constant(self, value, RULE_END));
    }
    return choices;
}

static node_id build_types(schema_compiler *self, const conjunction *all)
{
    static const struct {
        unsigned types;
        node_id (*build)(schema_compiler *, const conjunction *);
    } kinds[] = {{TYPE_NUMBER, schema_number},
                 {TYPE_STRING, schema_string},
                 {TYPE_ARRAY, schema_array},
                 {TYPE_OBJECT, schema_object}};
    node_id choices = DEAD_END;
    const json_t *words[] = {json_null(), json_true(), json_false()};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (all->types & type_of_value(words[i]) && !conjunction_excludes(self, all, words[i]))
            choices = build_either(self->build, choices, schema_constant(self, words[i], RULE_END));
    json_list excluded = conjunction_values(self, all, KEYWORD_EXCEPT);
    for (size_t i = 0; i < excluded.count; i++)
        for (size_t j = 0; j < json_array_size(excluded.items[i]); j++)
            if (type_of_value(json_array_get(excluded.items[i], j)) & all->types & (TYPE_ARRAY | TYPE_OBJECT))
                builder_fail(self->build, STK_UNSUPPORTED, "\"not\" cannot rule out one array or object");
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (all->types & kinds[i].types)
            choices = build_either(self->build, choices, kinds[i].build(self, all));
    return choices;
}

node_id schema_case(schema_compiler *self, const conjunction *all)
{
    static const char *const references[] = {"$dynamicRef", "$recursiveRef", NULL};
    conjunction_refuse(self, all, references);
    const json_t *constants = conjunction_constants(self, all);
    return constants ? build_constants(self, all, constants) : build_types(self, all);
}

node_id schema_rule(schema_compiler *self, json_list schemas)
{
    builder *build = self->build;
    json_list distinct = {0};
    builder_spend(build, schemas.count * schemas.count);
    for (size_t i = 0; i < schemas.count; i++) {
        const json_t *schema = schemas.items[i];
        if (json_is_false(schema))
            return DEAD_END;
        bool adds_nothing = json_is_true(schema) || (json_is_object(schema) && json_object_size(schema) == 0);
        for (size_t j = 0; j < i; j++)
            adds_nothing |= schemas.items[j] == schema;
        json_list_add(build, &distinct, adds_nothing ? NULL : schema);
    }
    node_id unused = (node_id)build->node_count;
    node_id rule =
        builder_intern(build, self->rules, distinct.items, distinct.count * sizeof *distinct.items, unused);
    if (rule == unused) {
        self->pending = builder_grow(build, self->pending, self->pending_count, sizeof *self->pending);
        self->pending[self->pending_count++] = (pending_rule){build_junction(build), distinct};
    }
    return rule;
}

void schema_finish(schema_compiler *self)
{
    while (self->built_count < self->pending_count) {
        pending_rule next = self->pending[self->built_count++];
        conjunction all = conjunction_of(self, next.schemas);
        const char *subject = self->build->subject;
        if (all.choices.count > 0)
            self->build->subject =
                "the schema, with its \"anyOf\", \"oneOf\", \"not\" and \"if\" multiplied out,";
        conjunction_list cases = conjunction_cases(self, &all);
        for (size_t i = 0; i < cases.count; i++)
            junction_add(self->build, next.rule, schema_case(self, &cases.items[i]));
        self->build->subject = subject;
    }
}
