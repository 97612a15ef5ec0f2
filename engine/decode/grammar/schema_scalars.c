/* The rules for strings and numbers. */
#include <math.h>
#include <string.h>

#include "base/array.h"
#include "engine/decode/grammar/schema.h"

enum {
    MAX_COUNTED_CHARACTERS = 100 * 1000, /* a greater maxLength is lowered to this */
    /* Beside a pattern, each character that is counted copies the pattern's edges. maxLength is lowered until
     * so many are enough, but not below so many characters. */
    MAX_COPIED_EDGES = 200 * 1000,
    MIN_PATTERNED_CHARACTERS = 256,
    TYPICAL_EDGE_COUNT = 40, /* no pattern is counted as smaller */
    MAX_DIVISOR = 1000,
};

/* Numbers are finite in length, so that a model cannot write digits for ever. */
#define INTEGER "(0|-?[1-9]\\d{0,18})"
#define DECIMAL "-?(0|[1-9]\\d{0,18})(\\.\\d{1,20})?"
#define EXPONENT "([eE][+-]?\\d{1,2})?"
#define ESCAPE                                                                                               \
    "[\"\\\\/bfnrt]|u([0-9a-cA-Ce-fE-F]" HEX "{3}|[dD][0-7]" HEX "{2}|[dD][89abAB]" HEX                      \
    "{2}\\\\u[dD][c-fC-F]" HEX "{2})"
#define HEX "[0-9a-fA-F]"

static node_id shared_rule(schema_compiler *self, node_id *rule, const char *regex)
{
    if (*rule == DEAD_END)
        *rule = build_automaton(self->build, automaton_from_own_regex(self->build, regex), false, RULE_END);
    return *rule;
}

static node_id build_character(schema_compiler *self, node_id next)
{
    return build_call(self->build,
                      shared_rule(self, &self->character, "[^\"\\\\\\x00-\\x1f]|\\\\(" ESCAPE ")"), next);
}

/* What may follow in a string that has room for `most` more characters. All strings share these nodes. */
static node_id build_string_rest(schema_compiler *self, size_t most)
{
    builder *build = self->build;
    if (most == UNLIMITED && self->endless_string == DEAD_END) {
        node_id loop = build_junction(build);
        self->endless_string = build_room(build, UNLIMITED, loop);
        junction_add(build, loop, build_text(build, "\"", RULE_END));
        junction_add(build, loop, build_character(self, self->endless_string));
    }
    if (most == UNLIMITED)
        return self->endless_string;
    for (size_t count = self->short_string_count; count <= most; count = ++self->short_string_count) {
        self->short_strings = builder_grow(build, self->short_strings, count, sizeof(node_id));
        self->short_strings[count] =
            count == 0 ? build_text(build, "\"", RULE_END)
                       : build_room(build, count,
                                    build_either(build, self->short_strings[0],
                                                 build_character(self, self->short_strings[count - 1])));
    }
    return self->short_strings[most];
}

static const automaton *narrow_by_pattern(schema_compiler *self, const automaton *texts, const json_t *schema)
{
    builder *build = self->build;
    const json_t *pattern = schema_member(self, schema, "pattern", JSON_STRING);
    const json_t *format = schema_member(self, schema, "format", JSON_STRING);
    if (pattern)
        texts = automaton_intersect(
            build, texts,
            automaton_from_regex(build, json_string_value(pattern), json_string_length(pattern), false));
    const automaton *formatted = format ? automaton_from_format(build, json_string_value(format)) : NULL;
    return formatted ? automaton_intersect(build, texts, formatted) : texts;
}

/* By everything but their length. NULL for all strings. */
static const automaton *allowed_texts(schema_compiler *self, const conjunction *all)
{
    builder *build = self->build;
    const automaton *texts = NULL;
    for (size_t i = 0; i < all->schemas.count; i++) {
        const json_t *schema = all->schemas.items[i];
        texts = narrow_by_pattern(self, texts, schema);
        if (json_member(schema, KEYWORD_UNLIKE)) {
            const automaton *unwanted = narrow_by_pattern(self, NULL, json_member(schema, KEYWORD_UNLIKE));
            texts = automaton_intersect(
                build, texts, unwanted ? automaton_complement(build, unwanted) : automaton_new(build));
        }
        const json_t *values = json_member(schema, KEYWORD_EXCEPT);
        automaton *excluded = values ? automaton_new(build) : NULL;
        for (size_t j = 0; excluded && j < json_array_size(values); j++) {
            const json_t *value = json_array_get(values, j);
            if (json_is_string(value))
                automaton_add_text(build, excluded, json_string_value(value), json_string_length(value));
        }
        if (excluded)
            texts = automaton_intersect(build, texts, automaton_complement(build, excluded));
    }
    return texts;
}

static const automaton *narrow_by_length(schema_compiler *self, const conjunction *all,
                                         const automaton *texts)
{
    size_t least;
    size_t most;
    conjunction_bounds(self, all, "minLength", "maxLength", &least, &most);
    if (least == 0 && most == UNLIMITED)
        return texts;
    const char *subject = self->build->subject;
    self->build->subject = "\"minLength\" or \"maxLength\"";
    size_t edge_count = 1;
    for (size_t i = 0; texts && i < texts->count; i++)
        edge_count += texts->states[i].edge_count + 1;
    size_t affordable = MAX(MAX_COPIED_EDGES / MAX(edge_count, TYPICAL_EDGE_COUNT), MIN_PATTERNED_CHARACTERS);
    most = most == UNLIMITED ? most : MIN(most, MAX(least, affordable));
    texts = automaton_intersect(self->build, texts, automaton_of_lengths(self->build, least, most));
    self->build->subject = subject;
    return texts;
}

const automaton *schema_string_automaton(schema_compiler *self, const conjunction *all)
{
    return narrow_by_length(self, all, allowed_texts(self, all));
}

node_id schema_string(schema_compiler *self, const conjunction *all)
{
    builder *build = self->build;
    const automaton *texts = allowed_texts(self, all);
    if (texts)
        return build_text(build, "\"",
                          build_automaton(build, narrow_by_length(self, all, texts), true,
                                          build_text(build, "\"", RULE_END)));
    size_t least;
    size_t most;
    conjunction_bounds(self, all, "minLength", "maxLength", &least, &most);
    if (least > most)
        return DEAD_END;
    if (least > MAX_COUNTED_CHARACTERS)
        builder_fail(build, STK_UNSUPPORTED, "\"minLength\" may be at most %d", MAX_COUNTED_CHARACTERS);
    size_t room = most == UNLIMITED ? most : MIN(most, MAX_COUNTED_CHARACTERS) - least;
    node_id rest = build_string_rest(self, room);
    for (size_t i = 0; i < least; i++) {
        room += room != UNLIMITED;
        rest = build_room(build, room, build_character(self, rest));
    }
    return build_text(build, "\"", rest);
}

static const struct {
    const char *keyword;
    const char *exclusive_switch; /* the older way to make it exclusive */
    unsigned relations;
} number_bounds[] = {{"minimum", "exclusiveMinimum", IS_GREATER | IS_EQUAL},
                     {"maximum", "exclusiveMaximum", IS_LESS | IS_EQUAL},
                     {"exclusiveMinimum", NULL, IS_GREATER},
                     {"exclusiveMaximum", NULL, IS_LESS}};

static const json_t *read_bound(schema_compiler *self, const json_t *schema, size_t index,
                                unsigned *relations)
{
    const char *exclusive_switch = number_bounds[index].exclusive_switch;
    *relations = number_bounds[index].relations;
    if (exclusive_switch && json_is_true(json_object_get(schema, exclusive_switch)))
        *relations &= ~(unsigned)IS_EQUAL;
    if (!exclusive_switch && json_is_boolean(json_object_get(schema, number_bounds[index].keyword)))
        return NULL;
    return schema_member(self, schema, number_bounds[index].keyword, JSON_REAL);
}

bool schema_number_allows(schema_compiler *self, const conjunction *all, const json_t *number)
{
    double value = json_number_value(number);
    for (size_t i = 0; i < all->schemas.count; i++) {
        for (size_t j = 0; j < COUNT_OF(number_bounds); j++) {
            unsigned relations;
            const json_t *bound = read_bound(self, all->schemas.items[i], j, &relations);
            double limit = json_number_value(bound);
            if (bound && !(relations & (value < limit ? IS_LESS : value > limit ? IS_GREATER : IS_EQUAL)))
                return false;
        }
        const json_t *divisor = schema_member(self, all->schemas.items[i], "multipleOf", JSON_REAL);
        if (divisor && fmod(value, json_number_value(divisor)) != 0)
            return false;
    }
    return true;
}

/* A reader rounds what is written to a double, so an exclusive bound becomes the next double inside it. */
static const automaton *narrow_by_bound(schema_compiler *self, const automaton *numbers, const json_t *bound,
                                        unsigned relations, bool has_fractions)
{
    double limit = json_number_value(bound);
    double inside = nextafter(limit, relations == IS_LESS ? -INFINITY : INFINITY);
    if (has_fractions && (relations == IS_LESS || relations == IS_GREATER) && limit != 0 &&
        isfinite(inside)) {
        bound = builder_own(self->build, json_real(inside));
        relations |= IS_EQUAL;
    }
    return automaton_intersect(self->build, numbers, automaton_of_comparison(self->build, bound, relations));
}

static const automaton *narrow_by_divisor(schema_compiler *self, const automaton *numbers, double divisor)
{
    builder *build = self->build;
    if (divisor >= 1 && divisor <= MAX_DIVISOR && divisor == trunc(divisor))
        return automaton_intersect(build, numbers, automaton_of_multiples(build, (int32_t)divisor));
    static const char *const decimals[] = {"[^.]*(\\.\\d)?", "[^.]*(\\.\\d{1,2})?", "[^.]*(\\.\\d{1,3})?"};
    static const double steps[] = {0.1, 0.01, 0.001};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (divisor == steps[i])
            return automaton_intersect(build, numbers, automaton_from_own_regex(build, decimals[i]));
    builder_fail(build, STK_UNSUPPORTED,
                 "\"multipleOf\" must be a whole number up to %d, or 0.1, 0.01 or 0.001", MAX_DIVISOR);
}

node_id schema_number(schema_compiler *self, const conjunction *all)
{
    builder *build = self->build;
    bool has_fractions = all->types & TYPE_FRACTION;
    const automaton *numbers = NULL;
    for (size_t i = 0; i < all->schemas.count; i++) {
        const json_t *schema = all->schemas.items[i];
        for (size_t j = 0; j < COUNT_OF(number_bounds); j++) {
            unsigned relations;
            const json_t *bound = read_bound(self, schema, j, &relations);
            if (bound)
                numbers = narrow_by_bound(self, numbers, bound, relations, has_fractions);
        }
        const json_t *excluded = json_member(schema, KEYWORD_EXCEPT);
        for (size_t j = 0; j < json_array_size(excluded); j++)
            if (json_is_number(json_array_get(excluded, j)))
                numbers = narrow_by_bound(self, numbers, json_array_get(excluded, j), IS_LESS | IS_GREATER,
                                          has_fractions);
        const json_t *divisor = schema_member(self, schema, "multipleOf", JSON_REAL);
        if (divisor)
            numbers = narrow_by_divisor(self, numbers, json_number_value(divisor));
    }
    if (!numbers)
        return has_fractions ? shared_rule(self, &self->number, DECIMAL EXPONENT)
                             : shared_rule(self, &self->integer, INTEGER);
    numbers = automaton_intersect(build, numbers,
                                  automaton_from_own_regex(build, has_fractions ? DECIMAL : INTEGER));
    return build_automaton(build, numbers, false, RULE_END);
}
