/* Compiling JSON Schema. A value is described by a conjunction: schemas that must all hold. References and
 * allOf add to it; anyOf splits it; oneOf, not, if and dependencies are first rewritten into anyOf. What is
 * left is built type by type. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_SCHEMA_H
#define STOKER_ENGINE_DECODE_GRAMMAR_SCHEMA_H

#include "base/json.h"
#include "engine/decode/grammar/automaton.h"

/* Keywords that rewriting produces: values that are ruled out, and a schema whose pattern or format is. */
#define KEYWORD_EXCEPT "stoker:except"
#define KEYWORD_UNLIKE "stoker:unlike"

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127,
};

typedef struct {
    const json_t **items;
    size_t count;
} json_list;

typedef struct {
    json_list schemas; /* objects, whose keywords of logic have been dealt with */
    json_list choices; /* arrays of schemas, of which one each must hold */
    unsigned types;
} conjunction;

typedef struct {
    conjunction *items;
    size_t count;
} conjunction_list;

typedef struct {
    node_id rule;
    json_list schemas;
} pending_rule;

typedef struct {
    builder *build;
    const json_t *root;
    json_t *rules;    /* by the addresses of their schemas */
    json_t *rewrites; /* the choices of a schema, by its address */
    pending_rule *pending;
    size_t pending_count;
    size_t built_count;
    /* The shared rules; each is a dead end until it is needed. */
    node_id space;
    node_id character;
    node_id integer;
    node_id number;
    node_id endless_string;
    node_id *short_strings; /* the rest of a string, by the most characters that it may have */
    size_t short_string_count;
} schema_compiler;

/* `root` is what "#" refers to. */
schema_compiler *schema_compiler_new(builder *build, const json_t *root);
/* The rule for a value that satisfies all the schemas. It is filled in by schema_finish. */
node_id schema_rule(schema_compiler *self, json_list schemas);
void schema_finish(schema_compiler *self);
/* A bounded amount of white space. */
node_id schema_space(schema_compiler *self, node_id next);
node_id schema_constant(schema_compiler *self, const json_t *value, node_id next);

/* `item` may be NULL, and is then left out. */
void json_list_add(builder *build, json_list *self, const json_t *item);
conjunction conjunction_of(schema_compiler *self, json_list schemas);
/* One conjunction without choices for each way of settling them. */
conjunction_list conjunction_cases(schema_compiler *self, const conjunction *all);
/* Each schema's value for the keyword, where it has one. */
json_list conjunction_values(schema_compiler *self, const conjunction *all, const char *keyword);
/* The tightest of a pair of keywords such as minItems and maxItems. */
void conjunction_bounds(schema_compiler *self, const conjunction *all, const char *least_keyword,
                        const char *most_keyword, size_t *least, size_t *most);
/* Fails if a schema gives one of the keywords, ended by NULL, a value that asks for anything. */
void conjunction_refuse(schema_compiler *self, const conjunction *all, const char *const *keywords);
/* The values that const and enum leave, or NULL if there are no such keywords. */
const json_t *conjunction_constants(schema_compiler *self, const conjunction *all);
bool conjunction_excludes(schema_compiler *self, const conjunction *all, const json_t *value);

const json_t *schema_resolve(schema_compiler *self, const json_t *reference);
/* NULL where the schema has no such keyword; a failure where it has one of another type. */
const json_t *schema_member(schema_compiler *self, const json_t *schema, const char *keyword, json_type type);
unsigned schema_types(schema_compiler *self, const json_t *schema);
unsigned type_of_value(const json_t *value);
/* An array of the choices that the schema's keywords of logic amount to. */
const json_t *schema_choices(schema_compiler *self, const json_t *schema);

/* These build a whole rule for a conjunction without choices: for all its values, or for those of one type.
 */
node_id schema_case(schema_compiler *self, const conjunction *all);
node_id schema_string(schema_compiler *self, const conjunction *all);
node_id schema_number(schema_compiler *self, const conjunction *all);
node_id schema_array(schema_compiler *self, const conjunction *all);
node_id schema_object(schema_compiler *self, const conjunction *all);
/* The strings that the conjunction allows; NULL if that is all of them. */
const automaton *schema_string_automaton(schema_compiler *self, const conjunction *all);
bool schema_number_allows(schema_compiler *self, const conjunction *all, const json_t *number);
/* An object with the declared properties in order; each is true if it is required. */
json_t *schema_property_names(schema_compiler *self, const conjunction *all);
json_list schema_property(schema_compiler *self, const conjunction *all, const char *name, size_t length);

#endif
