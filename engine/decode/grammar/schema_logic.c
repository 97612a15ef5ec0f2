/* Rewrites oneOf, not, if and the dependency keywords into choices among plain schemas. */
#include <stdarg.h>
#include <string.h>

#include "base/array.h"
#include "engine/decode/grammar/schema.h"

enum {
    MAX_DISCRIMINATOR_DEPTH = 2,
    MAX_FULLY_NEGATED_BRANCHES = 3,
};

/* Packs a value onto the end of the array, and returns it borrowed. */
static json_t *append(schema_compiler *self, json_t *array, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *value = json_vpack_ex(NULL, 0, format, arguments);
    va_end(arguments);
    builder_own(self->build, value);
    return builder_require(self->build, json_array_append(array, value) == 0 ? value : NULL);
}

static void negate_type(schema_compiler *self, const json_t *schema, json_t *ways)
{
    static const char *const names[] = {"null", "boolean", "number", "string", "array", "object"};
    static const unsigned kinds[] = {TYPE_NULL,   TYPE_BOOLEAN, TYPE_NUMBER,
                                     TYPE_STRING, TYPE_ARRAY,   TYPE_OBJECT};
    unsigned types = schema_types(self, schema);
    json_t *others = json_object_get(append(self, ways, "{s:[]}", "type"), "type");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!(types & kinds[i]))
            append(self, others, "s", names[i]);
}

static void negate_bounds(schema_compiler *self, const json_t *schema, json_t *ways)
{
    static const struct {
        const char *keyword;
        const char *type;
        const char *opposite;
        int shift;
    } bounds[] = {{"minimum", "number", "exclusiveMaximum", 0}, {"maximum", "number", "exclusiveMinimum", 0},
                  {"exclusiveMinimum", "number", "maximum", 0}, {"exclusiveMaximum", "number", "minimum", 0},
                  {"minLength", "string", "maxLength", -1},     {"maxLength", "string", "minLength", 1},
                  {"minItems", "array", "maxItems", -1},        {"maxItems", "array", "minItems", 1}};
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        const json_t *bound = schema_member(self, schema, bounds[i].keyword, JSON_REAL);
        double shifted = json_number_value(bound) + bounds[i].shift;
        if (bound && bounds[i].shift == 0)
            append(self, ways, "{s:s, s:O}", "type", bounds[i].type, bounds[i].opposite, bound);
        else if (bound && shifted >= 0)
            append(self, ways, "{s:s, s:f}", "type", bounds[i].type, bounds[i].opposite, shifted);
    }
}

static void negate_members(schema_compiler *self, const json_t *schema, json_t *ways)
{
    size_t index;
    const char *name;
    json_t *member;
    json_array_foreach (schema_member(self, schema, "required", JSON_ARRAY), index, member)
        if (json_is_string(member))
            append(self, ways, "{s:s, s:{s:b}}", "type", "object", "properties", json_string_value(member),
                   false);
    json_object_foreach ((json_t *)schema_member(self, schema, "properties", JSON_OBJECT), name, member)
        append(self, ways, "{s:s, s:[s], s:{s:{s:O}}}", "type", "object", "required", name, "properties",
               name, "not", member);
    json_t *items = json_member(schema, "items");
    if (items && !json_is_array(items))
        append(self, ways, "{s:s, s:i, s:[{s:O}]}", "type", "array", "minItems", 1, "prefixItems", "not",
               items);
}

static void negate_logic(schema_compiler *self, const json_t *schema, json_t *ways)
{
    size_t index;
    json_t *member;
    json_array_foreach (schema_member(self, schema, "allOf", JSON_ARRAY), index, member)
        append(self, ways, "{s:O}", "not", member);
    const json_t *reference = schema_member(self, schema, "$ref", JSON_STRING);
    if (reference)
        append(self, ways, "{s:O}", "not", schema_resolve(self, reference));
    if (json_member(schema, "not"))
        append(self, ways, "O", json_member(schema, "not"));
    static const char *const unions[] = {"anyOf", "oneOf"};
    for (size_t i = 0; i < COUNT_OF(unions); i++) {
        const json_t *branches = schema_member(self, schema, unions[i], JSON_ARRAY);
        json_t *none = branches ? json_object_get(append(self, ways, "{s:[]}", "allOf"), "allOf") : NULL;
        json_array_foreach (branches, index, member)
            append(self, none, "{s:O}", "not", member);
    }
}

/* The ways in which a value can fail the schema. Each is a true way. Three rare ones are left out: by a
 * surplus property, by an item other than the first, and by being a fraction where an integer is wanted. */
static json_t *negate(schema_compiler *self, const json_t *schema)
{
    static const char *const beyond[] = {"multipleOf",        "uniqueItems",       "contains",
                                         "prefixItems",       "minProperties",     "maxProperties",
                                         "patternProperties", "propertyNames",     "dependencies",
                                         "dependentSchemas",  "dependentRequired", "if"};
    json_t *ways = builder_own(self->build, json_array());
    if (!json_is_object(schema)) {
        append(self, ways, "b", json_is_false(schema));
        return ways;
    }
    for (size_t i = 0; i < COUNT_OF(beyond); i++)
        if (json_member(schema, beyond[i]))
            builder_fail(self->build, STK_UNSUPPORTED,
                         "the keyword \"%s\" cannot be enforced inside \"not\", \"if\" or overlapping "
                         "\"oneOf\" branches",
                         beyond[i]);
    negate_type(self, schema, ways);
    if (json_object_get(schema, "const"))
        append(self, ways, "{s:[O]}", KEYWORD_EXCEPT, json_object_get(schema, "const"));
    if (schema_member(self, schema, "enum", JSON_ARRAY))
        append(self, ways, "{s:O}", KEYWORD_EXCEPT, json_member(schema, "enum"));
    if (json_member(schema, "pattern") || json_member(schema, "format"))
        append(self, ways, "{s:s, s:O}", "type", "string", KEYWORD_UNLIKE, schema);
    negate_bounds(self, schema, ways);
    negate_members(self, schema, ways);
    negate_logic(self, schema, ways);
    return ways;
}

/* A plain view of a schema: what it says without its choices, which asks no more than the schema does. */
static void gather(schema_compiler *self, conjunction *view, const json_t *schema, int depth)
{
    enum {
        MAX_DEPTH = 8
    };
    view->types &= json_is_false(schema) ? 0 : schema_types(self, schema);
    if (!json_is_object(schema) || depth > MAX_DEPTH)
        return;
    json_list_add(self->build, &view->schemas, schema);
    const json_t *reference = schema_member(self, schema, "$ref", JSON_STRING);
    if (reference)
        gather(self, view, schema_resolve(self, reference), depth + 1);
    const json_t *parts = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(parts); i++)
        gather(self, view, json_array_get(parts, i), depth + 1);
}

/* Whether it is plain that nothing satisfies all the schemas: by types, by constants, or by a required
 * property for which that is so. */
static bool is_contradiction(schema_compiler *self, json_list schemas, int depth)
{
    conjunction view = {.types = TYPE_ANY};
    for (size_t i = 0; i < schemas.count; i++)
        gather(self, &view, schemas.items[i], 0);
    const json_t *constants = conjunction_constants(self, &view);
    if (view.types == 0 || (constants && json_array_size(constants) == 0))
        return true;
    if (view.types != TYPE_OBJECT || depth == MAX_DISCRIMINATOR_DEPTH)
        return false;
    const char *name;
    size_t length;
    json_t *is_required;
    json_t *names = schema_property_names(self, &view);
    json_object_keylen_foreach (names, name, length, is_required)
        if (json_is_true(is_required) &&
            is_contradiction(self, schema_property(self, &view, name, length), depth + 1))
            return true;
    return false;
}

/* Adds to `parts` what makes a value of the branch fail the other. The ways to fail multiply from one other
 * branch to the next, so among many it is enough to leave out a property that only the other has and
 * requires. */
static void rule_out(schema_compiler *self, const json_t *branch, const json_t *other, bool among_many,
                     json_t *parts)
{
    conjunction views[] = {{.types = TYPE_ANY}, {.types = TYPE_ANY}};
    gather(self, &views[0], branch, 0);
    gather(self, &views[1], other, 0);
    json_t *own_names = schema_property_names(self, &views[0]);
    json_t *other_names = schema_property_names(self, &views[1]);
    const char *name;
    json_t *is_required;
    json_object_foreach (other_names, name, is_required) {
        if (among_many && json_is_true(is_required) && !json_object_get(own_names, name)) {
            append(self, parts, "{s:s, s:{s:b}}", "type", "object", "properties", name, false);
            return;
        }
    }
    json_t *ways = json_object_get(append(self, parts, "{s:[{s:O}]}", "anyOf", "not", other), "anyOf");
    json_object_foreach (own_names, name, is_required) {
        json_list demands = schema_property(self, &views[1], name, strlen(name));
        if (demands.count == 1 && json_is_false(demands.items[0]))
            append(self, ways, "{s:s, s:[s]}", "type", "object", "required", name);
    }
}

/* Each branch must also fail those others that it could overlap. */
static void rewrite_one_of(schema_compiler *self, const json_t *schema, const json_t *branches,
                           json_t *choices)
{
    json_t *rewritten = append(self, choices, "[]");
    for (size_t i = 0; i < json_array_size(branches); i++) {
        const json_t *branch = json_array_get(branches, i);
        json_t *parts = json_object_get(append(self, rewritten, "{s:[O]}", "allOf", branch), "allOf");
        for (size_t j = 0; j < json_array_size(branches); j++) {
            const json_t *both[] = {schema, branch, json_array_get(branches, j)};
            if (j != i && !is_contradiction(self, (json_list){both, COUNT_OF(both)}, 0))
                rule_out(self, branch, both[2], json_array_size(branches) > MAX_FULLY_NEGATED_BRANCHES,
                         parts);
        }
    }
}

static void rewrite_dependencies(schema_compiler *self, const json_t *dependencies, json_t *choices)
{
    const char *name;
    json_t *consequence;
    json_object_foreach ((json_t *)dependencies, name, consequence) {
        json_t *choice = append(self, choices, "[{s:{s:b}}]", "properties", name, false);
        if (json_is_array(consequence))
            append(self, choice, "{s:s, s:[{s:[s]}, {s:O}]}", "type", "object", "allOf", "required", name,
                   "required", consequence);
        else
            append(self, choice, "{s:s, s:[s], s:[O]}", "type", "object", "required", name, "allOf",
                   consequence);
    }
}

static json_t *rewrite(schema_compiler *self, const json_t *schema)
{
    json_t *choices = builder_own(self->build, json_array());
    if (schema_member(self, schema, "anyOf", JSON_ARRAY))
        append(self, choices, "O", json_member(schema, "anyOf"));
    if (schema_member(self, schema, "oneOf", JSON_ARRAY))
        rewrite_one_of(self, schema, json_member(schema, "oneOf"), choices);
    if (json_member(schema, "not"))
        append(self, choices, "O", negate(self, json_member(schema, "not")));
    json_t *condition = json_member(schema, "if");
    json_t *then = json_member(schema, "then");
    json_t *otherwise = json_member(schema, "else");
    if (condition && (then || otherwise))
        append(self, choices, "[{s:[O, O]}, {s:O, s:[O]}]", "allOf", condition, then ? then : json_true(),
               "not", condition, "allOf", otherwise ? otherwise : json_true());
    rewrite_dependencies(self, schema_member(self, schema, "dependencies", JSON_OBJECT), choices);
    rewrite_dependencies(self, schema_member(self, schema, "dependentRequired", JSON_OBJECT), choices);
    rewrite_dependencies(self, schema_member(self, schema, "dependentSchemas", JSON_OBJECT), choices);
    return choices;
}

/* Rules are told apart by the addresses of their schemas, so a recursive schema must meet the same rewriting
 * each time. Negations are shared in the same way: by what is negated. */
const json_t *schema_choices(schema_compiler *self, const json_t *schema)
{
    const json_t *negated = json_object_size(schema) == 1 ? json_member(schema, "not") : NULL;
    const json_t *key[] = {negated ? NULL : schema, negated};
    json_t *choices = json_object_getn(self->rewrites, (const char *)key, sizeof key);
    if (choices)
        return choices;
    choices = rewrite(self, schema);
    bool is_kept = json_object_setn_nocheck(self->rewrites, (const char *)key, sizeof key, choices) == 0;
    return builder_require(self->build, is_kept ? choices : NULL);
}
