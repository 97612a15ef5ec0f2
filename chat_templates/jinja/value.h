/* A template's values, which behave as Python's do. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_VALUE_H
#define STOKER_CHAT_TEMPLATES_JINJA_VALUE_H

#include "chat_templates/jinja/traced_string.h"

typedef enum {
    VALUE_MISSING, /* an argument that was not given; a template never sees one */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_NAMESPACE, /* holds a dict */
    VALUE_CYCLER,    /* holds a list */
    VALUE_LOOP,
    VALUE_FUNCTION,
} value_kind;

typedef enum {
    LIST_PLAIN,
    LIST_TUPLE,
    LIST_GROUP, /* a tuple whose items are also the attributes `grouper` and `list` */
    LIST_RANGE,
    LIST_GENERATOR, /* has no length, is always true, and can be read once */
    LIST_KEYS,
    LIST_VALUES,
    LIST_ITEMS,
} list_flavor;

typedef struct value value;
typedef struct loop_state loop_state;
typedef struct function function;

typedef struct {
    list_flavor flavor;
    value *items; /* NULL in a range */
    size_t count;
    size_t position; /* how far a generator or a cycler has got */
    int64_t start;   /* of a range */
    int64_t stop;
    int64_t step;
} list;

typedef struct {
    value *keys;
    value *values;
    size_t count;
} dict;

struct value {
    value_kind kind;
    union {
        int64_t integer; /* a boolean's too */
        double real;
        string text;
        list *list;
        dict *dict;
        loop_state *loop;
        const function *function;
        struct {
            const char *owner; /* the type that lacks the name, or NULL for a variable */
            const char *name;
            size_t name_length;
        } undefined;
    };
};

static inline value value_none(void)
{
    return (value){.kind = VALUE_NONE};
}

static inline value value_boolean(bool truth)
{
    return (value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline value value_integer(int64_t integer)
{
    return (value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline value value_real(double real)
{
    return (value){.kind = VALUE_REAL, .real = real};
}

static inline value value_string(string text)
{
    return (value){.kind = VALUE_STRING, .text = text};
}

static inline value value_undefined(const char *owner, string name)
{
    return (value){.kind = VALUE_UNDEFINED, .undefined = {owner, name.data, name.length}};
}

static inline bool value_is_integral(value self)
{
    return self.kind == VALUE_BOOLEAN || self.kind == VALUE_INTEGER;
}

static inline bool value_is_number(value self)
{
    return value_is_integral(self) || self.kind == VALUE_REAL;
}

/* Neither missing nor none. */
static inline bool value_is_given(value self)
{
    return self.kind != VALUE_MISSING && self.kind != VALUE_NONE;
}

/* Python's name for its type. */
const char *value_type_name(value self);
bool value_is_true(value self);
bool value_equal(jinja_run *run, value left, value right);
/* Negative, zero or positive; VALUE_UNORDERED beside a NaN. It fails for types that have no order. */
int value_compare(jinja_run *run, value left, value right);
#define VALUE_UNORDERED 2
bool value_contains(jinja_run *run, value container, value item);
size_t value_length(jinja_run *run, value self);
bool value_is_iterable(value self);
/* Whether it is a list that has an index. */
bool value_is_indexed(value self);
/* What a loop over it would see. */
const list *value_iterate(jinja_run *run, value self);

/* These fail for a value of another type. */
void value_require_defined(jinja_run *run, value self);
string value_as_string(jinja_run *run, value self);
int64_t value_as_integer(jinja_run *run, value self);
double value_as_real(jinja_run *run, value self);
/* `fallback` where it is missing or none. */
int64_t value_integer_or(jinja_run *run, value self, int64_t fallback);

value list_new(jinja_run *run, list_flavor flavor);
void list_append(jinja_run *run, list *self, value item);
void list_extend(jinja_run *run, list *self, const list *more);
value list_at(const list *self, size_t index);
value list_pair(jinja_run *run, value first, value second);

value dict_new(jinja_run *run, value_kind kind);
value *dict_find(jinja_run *run, const dict *self, value key);
void dict_set(jinja_run *run, dict *self, value key, value item);
/* For a key that is known to be new. */
void dict_append(jinja_run *run, dict *self, value key, value item);
/* LIST_KEYS, LIST_VALUES or LIST_ITEMS. */
value dict_view(jinja_run *run, const dict *self, list_flavor flavor);

#endif
