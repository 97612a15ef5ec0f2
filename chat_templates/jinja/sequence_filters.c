/* The filters that work on sequences. */
#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "chat_templates/jinja/builtins.h"
#include "chat_templates/jinja/letters.h"
#include "chat_templates/jinja/operators.h"
#include "chat_templates/jinja/print.h"

enum {
    KEEP_PASSING = 1,
    BY_ATTRIBUTE = 2,
};

/* Follows a path such as "function.name" or "0.role". With no path, the item itself. */
static value follow_path(jinja_run *run, value item, value path, value fallback)
{
    if (!value_is_given(path))
        return item;
    for (size_t start = 0;;) {
        value key = path;
        size_t dot = STRING_NOT_FOUND;
        if (path.kind == VALUE_STRING) {
            dot = string_find(run, path.text, start, string_of("."));
            key.text = string_slice(path.text, start, MIN(dot, path.text.length));
            if (string_is_of_class(run, key.text, CLASS_DECIMAL))
                key = value_integer(strtoll(string_terminated(run, key.text), NULL, 10));
        }
        item = value_item(run, item, key);
        if (item.kind == VALUE_UNDEFINED && value_is_given(fallback))
            item = fallback;
        if (dot == STRING_NOT_FOUND)
            return item;
        start = dot + 1;
    }
}

static value sort_key(jinja_run *run, value item, value case_sensitive)
{
    bool folds = item.kind == VALUE_STRING && !value_is_true(case_sensitive);
    return folds ? value_string(string_recase(run, item.text, CASE_LOWER)) : item;
}

static const list *keys_of(jinja_run *run, const list *items, value path, value fallback,
                           value case_sensitive)
{
    list *keys = list_new(run, LIST_PLAIN).list;
    for (size_t i = 0; i < items->count; i++)
        list_append(run, keys,
                    sort_key(run, follow_path(run, list_at(items, i), path, fallback), case_sensitive));
    return keys;
}

static value no_item(const char *which)
{
    return value_undefined("empty sequence", string_of(which));
}

static value length(jinja_run *run, const builtin_call *call)
{
    return value_integer((int64_t)value_length(run, call->self));
}

static value to_list(jinja_run *run, const builtin_call *call)
{
    value result = list_new(run, LIST_PLAIN);
    list_extend(run, result.list, value_iterate(run, call->self));
    return result;
}

static value first(jinja_run *run, const builtin_call *call)
{
    const list *items = value_iterate(run, call->self);
    if (items->count == 0)
        return no_item("first");
    if (call->self.kind == VALUE_LIST && call->self.list->flavor == LIST_GENERATOR)
        call->self.list->position -= items->count - 1;
    return list_at(items, 0);
}

static value last(jinja_run *run, const builtin_call *call)
{
    size_t count = value_length(run, call->self);
    return count > 0 ? list_at(value_iterate(run, call->self), count - 1) : no_item("last");
}

static value random_item(jinja_run *run, const builtin_call *call)
{
    size_t count = value_length(run, call->self);
    uint64_t chance = hash_mix((uint64_t)(clock_seconds() * 1e9), run->steps);
    return count > 0 ? list_at(value_iterate(run, call->self), chance % count) : no_item("random");
}

static value reverse(jinja_run *run, const builtin_call *call)
{
    bool is_text = call->self.kind == VALUE_STRING;
    value result = value_slice(run, is_text ? call->self : to_list(run, call), (value){0}, (value){0},
                               value_integer(-1));
    if (!is_text && !(call->self.kind == VALUE_LIST && call->self.list->flavor == LIST_GENERATOR))
        result.list->flavor = LIST_GENERATOR;
    return result;
}

static value items(jinja_run *run, const builtin_call *call)
{
    if (call->self.kind == VALUE_UNDEFINED)
        return list_new(run, LIST_GENERATOR);
    if (call->self.kind != VALUE_DICT)
        jinja_fail(run, "can only get item pairs from a mapping, not '%s'", value_type_name(call->self));
    value pairs = dict_view(run, call->self.dict, LIST_ITEMS);
    pairs.list->flavor = LIST_GENERATOR;
    return pairs;
}

static value join(jinja_run *run, const builtin_call *call)
{
    const list *parts = value_iterate(run, call->self);
    string separator = value_to_string(run, call->at[0]);
    string out = {0};
    jinja_spend(run, parts->count);
    for (size_t i = 0; i < parts->count; i++) {
        if (i > 0)
            string_append(run, &out, separator);
        string_append(run, &out,
                      value_to_string(run, follow_path(run, list_at(parts, i), call->at[1], (value){0})));
    }
    return value_string(out);
}

static value sum(jinja_run *run, const builtin_call *call)
{
    const list *terms = value_iterate(run, call->self);
    value total = call->at[1].kind == VALUE_MISSING ? value_integer(0) : call->at[1];
    jinja_spend(run, terms->count);
    for (size_t i = 0; i < terms->count; i++)
        total = value_operate(run, OPERATOR_ADD, total,
                              follow_path(run, list_at(terms, i), call->at[0], (value){0}));
    return total;
}

/* The variant is the order in which a better item stands to the best so far. */
static value extreme(jinja_run *run, const builtin_call *call)
{
    const list *candidates = value_iterate(run, call->self);
    const list *keys = keys_of(run, candidates, call->at[1], (value){0}, call->at[0]);
    size_t best = 0;
    for (size_t i = 1; i < keys->count; i++)
        if (value_compare(run, keys->items[i], keys->items[best]) == call->variant)
            best = i;
    return candidates->count > 0 ? list_at(candidates, best) : no_item(call->variant < 0 ? "min" : "max");
}

static value unique(jinja_run *run, const builtin_call *call)
{
    const list *candidates = value_iterate(run, call->self);
    const list *keys = keys_of(run, candidates, call->at[1], (value){0}, call->at[0]);
    dict *seen = dict_new(run, VALUE_DICT).dict;
    value result = list_new(run, LIST_GENERATOR);
    for (size_t i = 0; i < keys->count; i++) {
        dict_set(run, seen, keys->items[i], value_none());
        if (seen->count > result.list->count)
            list_append(run, result.list, list_at(candidates, i));
    }
    return result;
}

/* The attribute may be several, with commas between them. */
static value sort(jinja_run *run, const builtin_call *call)
{
    const list *unsorted = value_iterate(run, call->self);
    const list *paths = &(list){.items = (value[]){call->at[2]}, .count = 1};
    if (call->at[2].kind == VALUE_STRING) {
        string spaced = string_replace(run, call->at[2].text, string_of(","), string_of(" "), -1);
        paths = string_split_words(run, spaced).list;
    }
    list *keys = list_new(run, LIST_PLAIN).list;
    for (size_t i = 0; i < unsorted->count; i++) {
        value key = list_new(run, LIST_PLAIN);
        for (size_t j = 0; j < paths->count; j++)
            list_append(run, key.list,
                        sort_key(run, follow_path(run, list_at(unsorted, i), paths->items[j], (value){0}),
                                 call->at[1]));
        list_append(run, keys, key);
    }
    return list_sorted(run, unsorted, keys, value_is_true(call->at[0]));
}

static value sort_dict(jinja_run *run, const builtin_call *call)
{
    value_require_defined(run, call->self);
    const list *pairs = items(run, call).list;
    string by = value_is_given(call->at[1]) ? value_as_string(run, call->at[1]) : string_of("key");
    if (!string_is(by, "key") && !string_is(by, "value"))
        jinja_fail(run, "dictsort sorts by either \"key\" or \"value\"");
    const list *keys = keys_of(run, pairs, value_integer(string_is(by, "value")), (value){0}, call->at[0]);
    return list_sorted(run, pairs, keys, value_is_true(call->at[2]));
}

static value group_by(jinja_run *run, const builtin_call *call)
{
    const list *members = value_iterate(run, call->self);
    const list *keys = keys_of(run, members, call->at[0], call->at[1], call->at[2]);
    members = list_sorted(run, members, keys, false).list;
    keys = keys_of(run, members, call->at[0], call->at[1], call->at[2]);
    value groups = list_new(run, LIST_PLAIN);
    value current = {0};
    for (size_t i = 0; i < members->count; i++) {
        if (i == 0 || !value_equal(run, keys->items[i - 1], keys->items[i])) {
            current = list_new(run, LIST_PLAIN);
            value group =
                list_pair(run, follow_path(run, members->items[i], call->at[0], call->at[1]), current);
            group.list->flavor = LIST_GROUP;
            list_append(run, groups.list, group);
        }
        list_append(run, current.list, members->items[i]);
    }
    return groups;
}

/* `batch` is given the size of each part, and `slice` the number of parts. */
static value partition(jinja_run *run, const builtin_call *call)
{
    const list *all = value_iterate(run, call->self);
    bool by_size = call->variant;
    int64_t number = value_as_integer(run, call->at[0]);
    if (number <= 0)
        jinja_fail(run, "%s needs a positive count", by_size ? "batch" : "slice");
    size_t given = (size_t)number;
    size_t part_count = by_size ? CEIL_DIV(all->count, given) : given;
    size_t full_size = by_size ? given : all->count / given + 1;
    value parts = list_new(run, LIST_GENERATOR);
    for (size_t i = 0, next = 0; i < part_count; i++) {
        size_t size = by_size || i < all->count % given ? full_size : full_size - 1;
        value part = list_new(run, LIST_PLAIN);
        while (part.list->count < size && next < all->count)
            list_append(run, part.list, list_at(all, next++));
        while (part.list->count < full_size && value_is_given(call->at[1]))
            list_append(run, part.list, call->at[1]);
        list_append(run, parts.list, part);
    }
    return parts;
}

/* The builtin that the argument at `index` names, with the arguments after it as its own. */
static const builtin *delegate(jinja_run *run, const call_arguments *given, size_t index, bool is_test,
                               call_arguments *rest)
{
    string name = value_as_string(run, given->positional.items[index]);
    const builtin *found = is_test ? builtin_find_test(name) : builtin_find_filter(name);
    if (!found)
        jinja_fail(run, "there is no %s named '%.*s'", is_test ? "test" : "filter", STRING_FORMAT(name));
    *rest = *given;
    rest->positional.items += index + 1;
    rest->positional.count -= index + 1;
    return found;
}

static value map(jinja_run *run, const builtin_call *call)
{
    value result = list_new(run, LIST_GENERATOR);
    if (!value_is_true(call->self))
        return result;
    const call_arguments *given = call->arguments;
    const value *path = dict_find(run, &given->named, value_string(string_of("attribute")));
    const value *fallback = dict_find(run, &given->named, value_string(string_of("default")));
    if (given->positional.count == 0 && !path)
        jinja_fail(run, "map needs a filter or an attribute");
    call_arguments rest = {0};
    const builtin *filter = given->positional.count > 0 ? delegate(run, given, 0, false, &rest) : NULL;
    const list *all = value_iterate(run, call->self);
    for (size_t i = 0; i < all->count; i++)
        list_append(run, result.list,
                    filter ? builtin_invoke(run, filter, list_at(all, i), &rest)
                           : follow_path(run, list_at(all, i), *path, fallback ? *fallback : (value){0}));
    return result;
}

static value select_items(jinja_run *run, const builtin_call *call)
{
    value result = list_new(run, LIST_GENERATOR);
    if (!value_is_true(call->self))
        return result;
    const call_arguments *given = call->arguments;
    size_t test_index = (call->variant & BY_ATTRIBUTE) != 0;
    if (given->positional.count < test_index)
        jinja_fail(run, "the name of the attribute is missing");
    value path = test_index > 0 ? given->positional.items[0] : (value){0};
    call_arguments rest = {0};
    const builtin *test =
        given->positional.count > test_index ? delegate(run, given, test_index, true, &rest) : NULL;
    const list *all = value_iterate(run, call->self);
    jinja_spend(run, all->count);
    for (size_t i = 0; i < all->count; i++) {
        value subject = follow_path(run, list_at(all, i), path, (value){0});
        if (value_is_true(test ? builtin_invoke(run, test, subject, &rest) : subject) ==
            (call->variant & KEEP_PASSING))
            list_append(run, result.list, list_at(all, i));
    }
    return result;
}

const builtin sequence_filters[] = {
    {"length", length, "", 0},
    {"count", length, "", 0},
    {"list", to_list, "", 0},
    {"first", first, "", 0},
    {"last", last, "", 0},
    {"random", random_item, "", 0},
    {"reverse", reverse, "", 0},
    {"items", items, "", 0},
    {"join", join, "d? attribute?", 0},
    {"sum", sum, "attribute? start?", 0},
    {"min", extreme, "case_sensitive? attribute?", -1},
    {"max", extreme, "case_sensitive? attribute?", 1},
    {"unique", unique, "case_sensitive? attribute?", 0},
    {"sort", sort, "reverse? case_sensitive? attribute?", 0},
    {"dictsort", sort_dict, "case_sensitive? by? reverse?", 0},
    {"groupby", group_by, "attribute default? case_sensitive?", 0},
    {"batch", partition, "linecount fill_with?", true},
    {"slice", partition, "slices fill_with?", false},
    {"map", map, "*", 0},
    {"select", select_items, "*", KEEP_PASSING},
    {"reject", select_items, "*", 0},
    {"selectattr", select_items, "*", KEEP_PASSING | BY_ATTRIBUTE},
    {"rejectattr", select_items, "*", BY_ATTRIBUTE},
    {0},
};
