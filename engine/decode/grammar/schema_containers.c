/* The rules for arrays and objects. An object's declared properties come in the schema's order, and any
 * others after them. */
#include <string.h>

#include "base/array.h"
#include "engine/decode/grammar/schema.h"

enum {
    MAX_COUNTED_ITEMS = 10 * 1000, /* a greater maxItems is lowered to this */
    MAX_COUNTED_PROPERTIES = 1000,
    MAX_KEY_PATTERNS = 4,
};

/* The schemas of the first items; older drafts give them as "items". */
static const json_t *leading_items(schema_compiler *self, const json_t *schema)
{
    const json_t *items = json_member(schema, "items");
    return json_is_array(items) ? items : schema_member(self, schema, "prefixItems", JSON_ARRAY);
}

static node_id item_rule(schema_compiler *self, const conjunction *all, size_t index)
{
    json_list schemas = {0};
    for (size_t i = 0; i < all->schemas.count; i++) {
        const json_t *schema = all->schemas.items[i];
        const json_t *own = json_array_get(leading_items(self, schema), index);
        const char *rest = json_is_array(json_member(schema, "items")) ? "additionalItems" : "items";
        json_list_add(self->build, &schemas, own ? own : json_member(schema, rest));
    }
    return schema_rule(self, schemas);
}

/* A member, with the comma that comes before all but the first. */
static node_id build_member(schema_compiler *self, size_t count_before, node_id rule, node_id next)
{
    builder *build = self->build;
    return build_text(build, count_before > 0 ? "," : "", schema_space(self, build_call(build, rule, next)));
}

node_id schema_array(schema_compiler *self, const conjunction *all)
{
    static const char *const beyond[] = {"uniqueItems", "contains", "unevaluatedItems", NULL};
    builder *build = self->build;
    size_t least;
    size_t most;
    conjunction_bounds(self, all, "minItems", "maxItems", &least, &most);
    conjunction_refuse(self, all, beyond + (most <= 1));
    if (least > MAX_COUNTED_ITEMS)
        builder_fail(build, STK_UNSUPPORTED, "\"minItems\" may be at most %d", MAX_COUNTED_ITEMS);
    size_t leading_count = 0;
    for (size_t i = 0; i < all->schemas.count; i++)
        leading_count = MAX(leading_count, json_array_size(leading_items(self, all->schemas.items[i])));
    size_t counted = most == UNLIMITED ? MAX(MAX(least, leading_count), 1) : MIN(most, MAX_COUNTED_ITEMS);
    node_id closing = schema_space(self, build_text(build, "]", RULE_END));
    node_id later_item = item_rule(self, all, leading_count);
    node_id next = build_junction(build);
    junction_add(build, next, counted >= least ? closing : DEAD_END);
    if (most == UNLIMITED)
        junction_add(build, next, build_member(self, counted, later_item, next));
    for (size_t count = counted; count-- > 0;) {
        next =
            build_member(self, count, count < leading_count ? item_rule(self, all, count) : later_item, next);
        next = build_either(build, next, count >= least ? closing : DEAD_END);
    }
    return build_text(build, "[", next);
}

static void set_name(schema_compiler *self, json_t *names, const char *name, size_t length, bool is_required)
{
    builder_spend(self->build, length + sizeof(json_t));
    builder_require(self->build, json_object_setn_nocheck(names, name, length, json_boolean(is_required)) == 0
                                     ? names
                                     : NULL);
}

json_t *schema_property_names(schema_compiler *self, const conjunction *all)
{
    json_t *names = builder_own(self->build, json_object());
    const char *name;
    size_t length;
    size_t index;
    json_t *member;
    for (size_t i = 0; i < all->schemas.count; i++)
        json_object_keylen_foreach (
            (json_t *)schema_member(self, all->schemas.items[i], "properties", JSON_OBJECT), name, length,
            member)
            set_name(self, names, name, length, false);
    for (size_t i = 0; i < all->schemas.count; i++) {
        json_array_foreach (schema_member(self, all->schemas.items[i], "required", JSON_ARRAY), index,
                            member) {
            if (!json_is_string(member))
                builder_fail(self->build, STK_INVALID, "\"required\" must list strings");
            set_name(self, names, json_string_value(member), json_string_length(member), true);
        }
    }
    return names;
}

/* The schemas for a declared name, or, if that is NULL, for another that matches just the `matched` patterns.
 */
static json_list value_schemas(schema_compiler *self, const conjunction *all, const char *name, size_t length,
                               unsigned matched)
{
    builder *build = self->build;
    json_list schemas = {0};
    builder_spend(build, all->schemas.count);
    for (size_t i = 0; i < all->schemas.count; i++) {
        const json_t *schema = all->schemas.items[i];
        size_t count_before = schemas.count;
        if (name)
            json_list_add(build, &schemas, json_object_getn(json_member(schema, "properties"), name, length));
        const char *pattern;
        json_t *member;
        json_object_foreach ((json_t *)schema_member(self, schema, "patternProperties", JSON_OBJECT), pattern,
                             member) {
            if (name ? automaton_accepts(build, automaton_from_regex(build, pattern, strlen(pattern), false),
                                         name, length)
                     : matched & 1)
                json_list_add(build, &schemas, member);
            matched >>= 1;
        }
        if (schemas.count == count_before)
            json_list_add(build, &schemas, json_member(schema, "additionalProperties"));
    }
    return schemas;
}

json_list schema_property(schema_compiler *self, const conjunction *all, const char *name, size_t length)
{
    return value_schemas(self, all, name, length, 0);
}

/* The names that propertyNames allows, or NULL for all. */
static const automaton *allowed_names(schema_compiler *self, const conjunction *all)
{
    builder *build = self->build;
    conjunction names = conjunction_of(self, conjunction_values(self, all, "propertyNames"));
    if (names.choices.count > 0)
        builder_fail(build, STK_UNSUPPORTED, "\"propertyNames\" cannot be enforced with alternatives inside");
    const json_t *constants = conjunction_constants(self, &names);
    const automaton *texts = schema_string_automaton(self, &names);
    if (!constants && names.types & TYPE_STRING)
        return texts;
    automaton *listed = automaton_new(build);
    for (size_t i = 0; i < json_array_size(constants); i++) {
        const json_t *name = json_array_get(constants, i);
        if (json_is_string(name))
            automaton_add_text(build, listed, json_string_value(name), json_string_length(name));
    }
    return automaton_intersect(build, texts, listed);
}

static node_id build_colon(schema_compiler *self, node_id value_rule)
{
    return build_text(self->build, ":", schema_space(self, value_rule));
}

/* A rule for one property that is not declared. */
static node_id other_property_rule(schema_compiler *self, const conjunction *all, json_t *names,
                                   const automaton *allowed)
{
    builder *build = self->build;
    const automaton *patterns[MAX_KEY_PATTERNS];
    unsigned pattern_count = 0;
    const char *key;
    size_t length;
    json_t *member;
    for (size_t i = 0; i < all->schemas.count; i++) {
        json_object_foreach (json_member(all->schemas.items[i], "patternProperties"), key, member) {
            if (pattern_count == MAX_KEY_PATTERNS)
                builder_fail(build, STK_UNSUPPORTED, "\"patternProperties\" may have at most %d patterns",
                             MAX_KEY_PATTERNS);
            patterns[pattern_count++] = automaton_from_regex(build, key, strlen(key), false);
        }
    }
    node_id choices = DEAD_END;
    for (unsigned matched = 0; matched < 1U << pattern_count; matched++) {
        node_id value = schema_rule(self, value_schemas(self, all, NULL, 0, matched));
        if (value == DEAD_END)
            continue;
        automaton *declared = automaton_new(build);
        json_object_keylen_foreach (names, key, length, member)
            automaton_add_text(build, declared, key, length);
        const automaton *keys = automaton_intersect(build, allowed, automaton_complement(build, declared));
        for (unsigned i = 0; i < pattern_count; i++)
            keys = automaton_intersect(
                build, keys, matched >> i & 1 ? patterns[i] : automaton_complement(build, patterns[i]));
        choices = build_either(
            build, choices,
            build_automaton(build, keys, true, build_text(build, "\"", build_colon(self, value))));
    }
    return build_text(build, "\"", choices);
}

typedef struct {
    node_id rule;
    bool is_required;
} property;

/* Works back from the closing brace. `after[n]` is what may follow once n properties are written; the last
 * entry stands for that many or more, unless there is a maximum. */
static node_id build_members(schema_compiler *self, const property *declared, size_t declared_count,
                             node_id other, size_t least, size_t most)
{
    builder *build = self->build;
    size_t last = most == UNLIMITED ? MAX(least, 1) : MIN(most, MAX(declared_count, MAX_COUNTED_PROPERTIES));
    node_id *after = builder_allocate(build, last + 2, sizeof *after);
    node_id closing = schema_space(self, build_text(build, "}", RULE_END));
    for (size_t count = last + 1; count-- > 0;) {
        after[count] = build_junction(build);
        if (count == last && most == UNLIMITED)
            after[last + 1] = after[last];
        junction_add(build, after[count], count >= least ? closing : DEAD_END);
        junction_add(build, after[count], build_member(self, count, other, after[count + 1]));
    }
    for (size_t i = declared_count; i-- > 0;) {
        for (size_t count = 0; count <= MIN(last, i); count++) {
            node_id present = build_member(self, count, declared[i].rule, after[count + 1]);
            after[count] = build_either(build, present, declared[i].is_required ? DEAD_END : after[count]);
        }
        after[last + 1] = most == UNLIMITED ? after[last] : DEAD_END;
    }
    return build_text(build, "{", after[0]);
}

node_id schema_object(schema_compiler *self, const conjunction *all)
{
    static const char *const beyond[] = {"unevaluatedProperties", NULL};
    builder *build = self->build;
    conjunction_refuse(self, all, beyond);
    json_t *names = schema_property_names(self, all);
    const automaton *allowed = allowed_names(self, all);
    property *declared = builder_allocate(build, json_object_size(names), sizeof *declared);
    size_t count = 0;
    size_t required_count = 0;
    const char *name;
    size_t length;
    json_t *is_required;
    json_object_keylen_foreach (names, name, length, is_required) {
        bool is_allowed = !allowed || automaton_accepts(build, allowed, name, length);
        node_id value = is_allowed ? schema_rule(self, schema_property(self, all, name, length)) : DEAD_END;
        if (value == DEAD_END && json_is_true(is_required))
            return DEAD_END;
        json_t *key = builder_own(build, json_stringn(name, length));
        declared[count++] =
            (property){schema_constant(self, key, build_colon(self, value)), json_is_true(is_required)};
        required_count += json_is_true(is_required);
    }
    node_id other = other_property_rule(self, all, names, allowed);
    size_t least;
    size_t most;
    conjunction_bounds(self, all, "minProperties", "maxProperties", &least, &most);
    if (least > required_count + 1 && other != DEAD_END) /* nothing stops such a property from coming twice */
        builder_fail(build, STK_UNSUPPORTED,
                     "\"minProperties\" cannot be enforced by counting undeclared properties");
    return least > count + 1 ? DEAD_END : build_members(self, declared, count, other, least, most);
}
