/* Gathering the schemas that apply to one value, and reading their keywords together. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "engine/decode/grammar/schema.h"

enum {
    MAX_REFERENCE_DEPTH = 200,
    MAX_CHOICE_DEPTH = 200,
};

void json_list_add(builder *build, json_list *self, const json_t *item)
{
    if (!item)
        return;
    self->items = builder_grow(build, self->items, self->count, sizeof *self->items);
    self->items[self->count++] = item;
}

const json_t *schema_member(schema_compiler *self, const json_t *schema, const char *keyword, json_type type)
{
    const json_t *member = json_member(schema, keyword);
    if (member && !(type == JSON_REAL ? json_is_number(member) : json_typeof(member) == type))
        builder_fail(self->build, STK_INVALID, "\"%s\" must be %s", keyword,
                     type == JSON_OBJECT  ? "an object"
                     : type == JSON_ARRAY ? "an array"
                     : type == JSON_REAL  ? "a number"
                                          : "a string");
    return member;
}

/* Reads one step of a JSON pointer in a URI's fragment. */
static const char *read_pointer_step(const char *at, buffer *step)
{
    buffer_truncate(step, 0);
    for (; *at && *at != '/'; at++) {
        if (*at == '~' && (at[1] == '0' || at[1] == '1')) {
            buffer_append_byte(step, *++at == '0' ? '~' : '/');
        } else if (*at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            buffer_append_byte(step, (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16));
            at += 2;
        } else {
            buffer_append_byte(step, *at);
        }
    }
    return at;
}

const json_t *schema_resolve(schema_compiler *self, const json_t *reference)
{
    const char *text = json_string_value(reference);
    const char *own_id = json_string_value(json_object_get(self->root, "$id"));
    const char *at = text + strcspn(text, "#");
    bool is_local = at == text || (own_id && strlen(own_id) == (size_t)(at - text) &&
                                   strncmp(own_id, text, strlen(own_id)) == 0);
    at += *at == '#';
    if (!is_local || (*at && *at != '/'))
        builder_fail(self->build, STK_UNSUPPORTED, "\"$ref\": \"%s\" is not a pointer into this schema",
                     text);
    const json_t *target = self->root;
    while (*at && target) {
        at = read_pointer_step(at + 1, &self->build->text);
        const char *step = buffer_text(&self->build->text);
        target = json_is_array(target) && isdigit((uint8_t)*step)
                     ? json_array_get(target, strtoul(step, NULL, 10))
                     : json_object_get(target, step);
    }
    if (!target)
        builder_fail(self->build, STK_INVALID, "\"$ref\": \"%s\" points to nothing", text);
    return target;
}

static unsigned type_named(schema_compiler *self, const json_t *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } kinds[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                 {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                 {"object", TYPE_OBJECT}};
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(kinds); i++)
        if (strcmp(json_string_value(name), kinds[i].name) == 0)
            return kinds[i].types;
    builder_fail(self->build, STK_INVALID, "\"type\": \"%s\" is none of JSON Schema's types",
                 json_is_string(name) ? json_string_value(name) : "?");
}

unsigned schema_types(schema_compiler *self, const json_t *schema)
{
    const json_t *names = json_member(schema, "type");
    if (!json_is_array(names))
        return names ? type_named(self, names) : TYPE_ANY;
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        types |= type_named(self, json_array_get(names, i));
    return types;
}

unsigned type_of_value(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == trunc(json_number_value(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    return json_is_string(value)    ? TYPE_STRING
           : json_is_boolean(value) ? TYPE_BOOLEAN
           : json_is_array(value)   ? TYPE_ARRAY
           : json_is_object(value)  ? TYPE_OBJECT
                                    : TYPE_NULL;
}

/* A schema that is there already adds nothing, which also ends a cycle of references. */
static void add_schema(schema_compiler *self, conjunction *all, const json_t *schema, int depth)
{
    builder *build = self->build;
    if (json_is_boolean(schema)) {
        all->types = json_is_true(schema) ? all->types : 0;
        return;
    }
    if (!json_is_object(schema))
        builder_fail(build, STK_INVALID, "a schema must be an object or a boolean");
    if (depth > MAX_REFERENCE_DEPTH)
        builder_fail(build, STK_UNSUPPORTED, "\"$ref\" and \"allOf\" are nested more than %d deep",
                     MAX_REFERENCE_DEPTH);
    builder_spend(build, all->schemas.count + json_object_size(schema));
    for (size_t i = 0; i < all->schemas.count; i++)
        if (all->schemas.items[i] == schema)
            return;
    json_list_add(build, &all->schemas, schema);
    all->types &= schema_types(self, schema);
    const json_t *choices = schema_choices(self, schema);
    for (size_t i = 0; i < json_array_size(choices); i++)
        json_list_add(build, &all->choices, json_array_get(choices, i));
    const json_t *reference = schema_member(self, schema, "$ref", JSON_STRING);
    if (reference)
        add_schema(self, all, schema_resolve(self, reference), depth + 1);
    const json_t *parts = schema_member(self, schema, "allOf", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(parts); i++)
        add_schema(self, all, json_array_get(parts, i), depth + 1);
}

conjunction conjunction_of(schema_compiler *self, json_list schemas)
{
    conjunction all = {.types = TYPE_ANY};
    for (size_t i = 0; i < schemas.count; i++)
        add_schema(self, &all, schemas.items[i], 0);
    return all;
}

static conjunction choose(schema_compiler *self, const conjunction *all, const json_t *branch)
{
    conjunction chosen = {.types = all->types};
    for (size_t i = 0; i < all->schemas.count; i++)
        json_list_add(self->build, &chosen.schemas, all->schemas.items[i]);
    for (size_t i = 1; i < all->choices.count; i++)
        json_list_add(self->build, &chosen.choices, all->choices.items[i]);
    add_schema(self, &chosen, branch, 0);
    return chosen;
}

static void add_cases(schema_compiler *self, const conjunction *all, int depth, conjunction_list *cases)
{
    if (all->types == 0)
        return;
    if (depth > MAX_CHOICE_DEPTH)
        builder_fail(self->build, STK_UNSUPPORTED,
                     "more than %d of \"anyOf\", \"oneOf\" and \"not\" apply to one value", MAX_CHOICE_DEPTH);
    if (all->choices.count == 0) {
        cases->items = builder_grow(self->build, cases->items, cases->count, sizeof *all);
        cases->items[cases->count++] = *all;
        return;
    }
    const json_t *branches = all->choices.items[0];
    for (size_t i = 0; i < json_array_size(branches); i++) {
        conjunction chosen = choose(self, all, json_array_get(branches, i));
        add_cases(self, &chosen, depth + 1, cases);
    }
}

conjunction_list conjunction_cases(schema_compiler *self, const conjunction *all)
{
    conjunction_list cases = {0};
    add_cases(self, all, 0, &cases);
    return cases;
}

json_list conjunction_values(schema_compiler *self, const conjunction *all, const char *keyword)
{
    json_list values = {0};
    builder_spend(self->build, all->schemas.count);
    for (size_t i = 0; i < all->schemas.count; i++)
        json_list_add(self->build, &values, json_member(all->schemas.items[i], keyword));
    return values;
}

static size_t read_count(schema_compiler *self, const json_t *schema, const char *keyword, size_t fallback)
{
    const json_t *count = schema_member(self, schema, keyword, JSON_REAL);
    if (json_number_value(count) < 0)
        builder_fail(self->build, STK_INVALID, "\"%s\" must not be negative", keyword);
    return count ? (size_t)MIN(json_number_value(count), INT32_MAX) : fallback;
}

void conjunction_bounds(schema_compiler *self, const conjunction *all, const char *least_keyword,
                        const char *most_keyword, size_t *least, size_t *most)
{
    *least = 0;
    *most = UNLIMITED;
    for (size_t i = 0; i < all->schemas.count; i++) {
        *least = MAX(*least, read_count(self, all->schemas.items[i], least_keyword, 0));
        *most = MIN(*most, read_count(self, all->schemas.items[i], most_keyword, UNLIMITED));
    }
}

void conjunction_refuse(schema_compiler *self, const conjunction *all, const char *const *keywords)
{
    for (; *keywords; keywords++) {
        json_list values = conjunction_values(self, all, *keywords);
        bool is_switch = strcmp(*keywords, "uniqueItems") == 0;
        for (size_t i = 0; i < values.count; i++)
            if (!(is_switch ? json_is_false(values.items[i]) : json_is_true(values.items[i])))
                builder_fail(self->build, STK_UNSUPPORTED, "the keyword \"%s\" cannot be enforced here",
                             *keywords);
    }
}

static bool values_include(builder *build, const json_t *values, const json_t *value)
{
    builder_spend(build, json_array_size(values));
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *other = json_array_get(values, i);
        bool are_mixed_numbers =
            json_is_number(value) && json_is_number(other) && json_typeof(value) != json_typeof(other);
        if (are_mixed_numbers ? json_number_value(value) == json_number_value(other)
                              : json_equal(value, other))
            return true;
    }
    return false;
}

bool conjunction_excludes(schema_compiler *self, const conjunction *all, const json_t *value)
{
    for (size_t i = 0; i < all->schemas.count; i++)
        if (values_include(self->build, json_object_get(all->schemas.items[i], KEYWORD_EXCEPT), value))
            return true;
    return false;
}

static const json_t *narrow(schema_compiler *self, const conjunction *all, const json_t *so_far,
                            const json_t *allowed)
{
    if (!allowed)
        return so_far;
    json_t *kept = builder_own(self->build, json_array());
    builder_spend(self->build, json_array_size(allowed));
    for (size_t i = 0; i < json_array_size(allowed); i++) {
        json_t *value = json_array_get(allowed, i);
        if (all->types & type_of_value(value) && !conjunction_excludes(self, all, value) &&
            (!so_far || values_include(self->build, so_far, value)))
            builder_require(self->build, json_array_append(kept, value) == 0 ? kept : NULL);
    }
    return kept;
}

const json_t *conjunction_constants(schema_compiler *self, const conjunction *all)
{
    const json_t *values = NULL;
    for (size_t i = 0; i < all->schemas.count; i++) {
        json_t *constant = json_object_get(all->schemas.items[i], "const");
        if (constant)
            values = narrow(self, all, values, builder_own(self->build, json_pack("[O]", constant)));
        values = narrow(self, all, values, schema_member(self, all->schemas.items[i], "enum", JSON_ARRAY));
    }
    return values;
}
