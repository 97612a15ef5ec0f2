/* Truth, equality, order and iteration; lists and dicts. */
#include "chat_templates/jinja/value.h"

#include <math.h>

#include "base/array.h"

const char *value_type_name(value self)
{
    static const char *const kinds[] = {"Undefined", "Undefined",   "NoneType", "bool", "int",
                                        "float",     "str",         "list",     "dict", "Namespace",
                                        "Cycler",    "LoopContext", "function"};
    static const char *const flavors[] = {"list",      "tuple",     "tuple",       "range",
                                          "generator", "dict_keys", "dict_values", "dict_items"};
    return self.kind == VALUE_LIST ? flavors[self.list->flavor] : kinds[self.kind];
}

bool value_is_true(value self)
{
    switch (self.kind) {
    case VALUE_MISSING:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
        return self.integer != 0;
    case VALUE_REAL:
        return self.real != 0;
    case VALUE_STRING:
        return self.text.length > 0;
    case VALUE_LIST:
        return self.list->count > 0 || self.list->flavor == LIST_GENERATOR;
    case VALUE_DICT:
        return self.dict->count > 0;
    default:
        return true;
    }
}

static bool are_like_lists(value left, value right)
{
    return left.kind == VALUE_LIST && right.kind == VALUE_LIST &&
           strcmp(value_type_name(left), value_type_name(right)) == 0;
}

/* The first index at which the lists differ, or the length of the shorter. */
static size_t first_difference(jinja_run *run, const list *left, const list *right)
{
    size_t index = 0;
    jinja_enter(run);
    while (index < MIN(left->count, right->count) &&
           value_equal(run, list_at(left, index), list_at(right, index)))
        index++;
    jinja_leave(run);
    return index;
}

static bool dicts_equal(jinja_run *run, const dict *left, const dict *right)
{
    bool equal = left->count == right->count;
    jinja_enter(run);
    for (size_t i = 0; equal && i < left->count; i++) {
        const value *other = dict_find(run, right, left->keys[i]);
        equal = other && value_equal(run, left->values[i], *other);
    }
    jinja_leave(run);
    return equal;
}

bool value_equal(jinja_run *run, value left, value right)
{
    jinja_spend(run, 1);
    if (value_is_number(left) && value_is_number(right))
        return value_compare(run, left, right) == 0;
    if (left.kind != right.kind)
        return false;
    switch (left.kind) {
    case VALUE_STRING:
        if (left.text.length == right.text.length)
            jinja_spend_bytes(run, left.text.length);
        return string_equal(left.text, right.text);
    case VALUE_LIST:
        return left.list == right.list ||
               (are_like_lists(left, right) && left.list->count == right.list->count &&
                first_difference(run, left.list, right.list) == left.list->count);
    case VALUE_DICT:
        return left.dict == right.dict || dicts_equal(run, left.dict, right.dict);
    case VALUE_NAMESPACE:
        return left.dict == right.dict;
    case VALUE_CYCLER:
        return left.list == right.list;
    case VALUE_LOOP:
        return left.loop == right.loop;
    case VALUE_FUNCTION:
        return left.function == right.function;
    default:
        return true;
    }
}

#define ORDER(left, right) (((left) > (right)) - ((left) < (right)))

int value_compare(jinja_run *run, value left, value right)
{
    if (value_is_integral(left) && value_is_integral(right))
        return ORDER(left.integer, right.integer);
    if (value_is_number(left) && value_is_number(right)) {
        double first = value_as_real(run, left);
        double second = value_as_real(run, right);
        return isnan(first) || isnan(second) ? VALUE_UNORDERED : ORDER(first, second);
    }
    if (left.kind == VALUE_STRING && right.kind == VALUE_STRING) {
        size_t shared = MIN(left.text.length, right.text.length);
        jinja_spend_bytes(run, shared);
        int order = shared > 0 ? memcmp(left.text.data, right.text.data, shared) : 0;
        return order != 0 ? ORDER(order, 0) : ORDER(left.text.length, right.text.length);
    }
    if (are_like_lists(left, right) && left.list->flavor <= LIST_GROUP) {
        size_t index = first_difference(run, left.list, right.list);
        if (index == MIN(left.list->count, right.list->count))
            return ORDER(left.list->count, right.list->count);
        jinja_enter(run);
        int order = value_compare(run, list_at(left.list, index), list_at(right.list, index));
        jinja_leave(run);
        return order;
    }
    value_require_defined(run, left);
    value_require_defined(run, right);
    jinja_fail(run, "'%s' and '%s' cannot be ordered", value_type_name(left), value_type_name(right));
}

static void require_hashable(jinja_run *run, value key)
{
    if (key.kind == VALUE_DICT || (key.kind == VALUE_LIST && key.list->flavor == LIST_PLAIN))
        jinja_fail(run, "unhashable type: '%s'", value_type_name(key));
}

bool value_contains(jinja_run *run, value container, value item)
{
    if (container.kind == VALUE_STRING) {
        if (item.kind != VALUE_STRING)
            jinja_fail(run, "'in <string>' requires string as left operand, not %s", value_type_name(item));
        return string_find(run, container.text, 0, item.text) != STRING_NOT_FOUND;
    }
    if (container.kind == VALUE_DICT) {
        require_hashable(run, item);
        return dict_find(run, container.dict, item) != NULL;
    }
    if (!value_is_iterable(container))
        jinja_fail(run, "argument of type '%s' is not iterable", value_type_name(container));
    const list *items = value_iterate(run, container);
    for (size_t i = 0; i < items->count; i++) {
        if (!value_equal(run, list_at(items, i), item))
            continue;
        if (container.kind == VALUE_LIST && container.list->flavor == LIST_GENERATOR)
            container.list->position -= items->count - i - 1;
        return true;
    }
    return false;
}

size_t value_length(jinja_run *run, value self)
{
    if (self.kind == VALUE_STRING)
        return string_character_count(run, self.text);
    if (self.kind == VALUE_LIST && self.list->flavor != LIST_GENERATOR)
        return self.list->count;
    if (self.kind == VALUE_DICT)
        return self.dict->count;
    if (self.kind != VALUE_UNDEFINED)
        jinja_fail(run, "object of type '%s' has no len()", value_type_name(self));
    return 0;
}

bool value_is_iterable(value self)
{
    return self.kind == VALUE_UNDEFINED || self.kind == VALUE_STRING || self.kind == VALUE_LIST ||
           self.kind == VALUE_DICT;
}

bool value_is_indexed(value self)
{
    return self.kind == VALUE_LIST && self.list->flavor <= LIST_RANGE;
}

const list *value_iterate(jinja_run *run, value self)
{
    if (!value_is_iterable(self))
        jinja_fail(run, "'%s' object is not iterable", value_type_name(self));
    if (self.kind == VALUE_DICT)
        return dict_view(run, self.dict, LIST_KEYS).list;
    if (self.kind == VALUE_LIST && self.list->flavor != LIST_GENERATOR)
        return self.list;
    list *items = list_new(run, LIST_PLAIN).list;
    while (self.kind == VALUE_LIST && self.list->position < self.list->count)
        list_append(run, items, self.list->items[self.list->position++]);
    for (size_t at = 0; self.kind == VALUE_STRING && at < self.text.length;) {
        size_t start = at;
        string_next(self.text, &at);
        list_append(run, items, value_string(string_slice(self.text, start, at)));
    }
    return items;
}

void value_require_defined(jinja_run *run, value self)
{
    if (self.kind != VALUE_UNDEFINED)
        return;
    string name = {.data = self.undefined.name, .length = self.undefined.name_length};
    if (self.undefined.owner)
        jinja_fail(run, "'%s object' has no attribute '%.*s'", self.undefined.owner, STRING_FORMAT(name));
    jinja_fail(run, "'%.*s' is undefined", STRING_FORMAT(name));
}

static void require(jinja_run *run, bool is_right, value self, const char *expected)
{
    value_require_defined(run, self);
    if (!is_right)
        jinja_fail(run, "expected %s, not '%s'", expected, value_type_name(self));
}

string value_as_string(jinja_run *run, value self)
{
    require(run, self.kind == VALUE_STRING, self, "a string");
    return self.text;
}

int64_t value_as_integer(jinja_run *run, value self)
{
    require(run, value_is_integral(self), self, "an integer");
    return self.integer;
}

double value_as_real(jinja_run *run, value self)
{
    require(run, value_is_number(self), self, "a number");
    return self.kind == VALUE_REAL ? self.real : (double)self.integer;
}

int64_t value_integer_or(jinja_run *run, value self, int64_t fallback)
{
    return value_is_given(self) ? value_as_integer(run, self) : fallback;
}

value list_new(jinja_run *run, list_flavor flavor)
{
    list *self = jinja_allocate(run, 1, sizeof *self);
    self->flavor = flavor;
    return (value){.kind = VALUE_LIST, .list = self};
}

void list_append(jinja_run *run, list *self, value item)
{
    self->items = jinja_grow(run, self->items, self->count, sizeof item);
    self->items[self->count++] = item;
}

void list_extend(jinja_run *run, list *self, const list *more)
{
    for (size_t i = 0; i < more->count; i++)
        list_append(run, self, list_at(more, i));
}

value list_at(const list *self, size_t index)
{
    return self->items ? self->items[index]
                       : value_integer((int64_t)((uint64_t)self->start + index * (uint64_t)self->step));
}

value list_pair(jinja_run *run, value first, value second)
{
    value pair = list_new(run, LIST_TUPLE);
    list_append(run, pair.list, first);
    list_append(run, pair.list, second);
    return pair;
}

value dict_new(jinja_run *run, value_kind kind)
{
    return (value){.kind = kind, .dict = jinja_allocate(run, 1, sizeof(dict))};
}

value *dict_find(jinja_run *run, const dict *self, value key)
{
    for (size_t i = 0; i < self->count; i++)
        if (value_equal(run, self->keys[i], key))
            return &self->values[i];
    return NULL;
}

void dict_set(jinja_run *run, dict *self, value key, value item)
{
    require_hashable(run, key);
    value *existing = dict_find(run, self, key);
    if (existing)
        *existing = item;
    else
        dict_append(run, self, key, item);
}

void dict_append(jinja_run *run, dict *self, value key, value item)
{
    self->keys = jinja_grow(run, self->keys, self->count, sizeof key);
    self->values = jinja_grow(run, self->values, self->count, sizeof item);
    self->keys[self->count] = key;
    self->values[self->count++] = item;
}

value dict_view(jinja_run *run, const dict *self, list_flavor flavor)
{
    value view = list_new(run, flavor);
    for (size_t i = 0; i < self->count; i++)
        list_append(run, view.list,
                    flavor == LIST_KEYS     ? self->keys[i]
                    : flavor == LIST_VALUES ? self->values[i]
                                            : list_pair(run, self->keys[i], self->values[i]));
    return view;
}
