/* Attributes, items and slices. */
#include "base/array.h"
#include "chat_templates/jinja/interpreter.h"
#include "chat_templates/jinja/operators.h"
#include "chat_templates/jinja/print.h"

static value loop_attribute(const loop_state *loop, string name)
{
    int64_t index = (int64_t)loop->index;
    int64_t count = (int64_t)loop->items->count;
    const struct {
        const char *name;
        int64_t number;
    } numbers[] = {{"index", index + 1},        {"index0", index},
                   {"revindex", count - index}, {"revindex0", count - index - 1},
                   {"length", count},           {"depth", loop->depth + 1},
                   {"depth0", loop->depth}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (string_is(name, numbers[i].name))
            return value_integer(numbers[i].number);
    if (string_is(name, "first"))
        return value_boolean(index == 0);
    if (string_is(name, "last"))
        return value_boolean(index == count - 1);
    if (string_is(name, "previtem") && index > 0)
        return list_at(loop->items, loop->index - 1);
    if (string_is(name, "nextitem") && index < count - 1)
        return list_at(loop->items, loop->index + 1);
    return value_undefined("LoopContext", name);
}

static value item_alone(jinja_run *run, value self, value key)
{
    if (self.kind == VALUE_DICT) {
        const value *found = dict_find(run, self.dict, key);
        return found ? *found : (value){0};
    }
    if (!value_is_integral(key) || !(self.kind == VALUE_STRING || value_is_indexed(self)))
        return (value){0};
    int64_t count = (int64_t)value_length(run, self);
    int64_t index = key.integer < 0 ? key.integer + count : key.integer;
    if (index < 0 || index >= count)
        return (value){0};
    if (self.kind == VALUE_LIST)
        return list_at(self.list, (size_t)index);
    size_t start = string_character_offset(run, self.text, (size_t)index);
    size_t end = start;
    string_next(self.text, &end);
    return value_string(string_slice(self.text, start, end));
}

value value_own_attribute(jinja_run *run, value self, string name)
{
    value_require_defined(run, self);
    const builtin *method = builtin_find_method(self, name);
    if (method)
        return builtin_bind(run, method, self);
    if (self.kind == VALUE_LOOP)
        return loop_attribute(self.loop, name);
    if (self.kind == VALUE_CYCLER && string_is(name, "current"))
        return self.list->items[self.list->position];
    if (self.kind == VALUE_LIST && self.list->flavor == LIST_GROUP &&
        (string_is(name, "grouper") || string_is(name, "list")))
        return self.list->items[string_is(name, "list")];
    const value *found = self.kind == VALUE_NAMESPACE ? dict_find(run, self.dict, value_string(name)) : NULL;
    return found ? *found : value_undefined(value_type_name(self), name);
}

value value_attribute(jinja_run *run, value self, string name)
{
    value found = value_own_attribute(run, self, name);
    value item = found.kind == VALUE_UNDEFINED ? item_alone(run, self, value_string(name)) : found;
    return item.kind == VALUE_MISSING ? found : item;
}

value value_item(jinja_run *run, value self, value key)
{
    value_require_defined(run, self);
    value item = item_alone(run, self, key);
    if (item.kind != VALUE_MISSING)
        return item;
    if (key.kind == VALUE_STRING)
        return value_own_attribute(run, self, key.text);
    return value_undefined(value_type_name(self), value_to_string(run, key));
}

static int64_t clamp_bound(jinja_run *run, value bound, int64_t count, bool is_backward, bool is_start)
{
    int64_t least = is_backward ? -1 : 0;
    int64_t greatest = count + least;
    if (!value_is_given(bound))
        return is_start == is_backward ? greatest : least;
    int64_t index = value_as_integer(run, bound);
    return index < 0 ? MAX(index + count, least) : MIN(index, greatest);
}

value value_slice(jinja_run *run, value self, value start, value stop, value step)
{
    value_require_defined(run, self);
    if (self.kind != VALUE_STRING && !value_is_indexed(self))
        jinja_fail(run, "'%s' object cannot be sliced", value_type_name(self));
    int64_t count = (int64_t)value_length(run, self);
    int64_t stride = value_integer_or(run, step, 1);
    if (stride == 0)
        jinja_fail(run, "slice step cannot be zero");
    stride = MAX(MIN(stride, count + 1), -count - 1);
    int64_t first = clamp_bound(run, start, count, stride < 0, true);
    int64_t end = clamp_bound(run, stop, count, stride < 0, false);
    if (self.kind == VALUE_STRING && stride == 1)
        return value_string(string_slice(self.text, string_character_offset(run, self.text, (size_t)first),
                                         string_character_offset(run, self.text, (size_t)MAX(first, end))));
    const list *items = value_iterate(run, self);
    value picked = list_new(run, items->flavor == LIST_TUPLE ? LIST_TUPLE : LIST_PLAIN);
    string text = {0};
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) {
        if (self.kind == VALUE_STRING)
            string_append(run, &text, list_at(items, (size_t)i).text);
        else
            list_append(run, picked.list, list_at(items, (size_t)i));
    }
    return self.kind == VALUE_STRING ? value_string(text) : picked;
}
