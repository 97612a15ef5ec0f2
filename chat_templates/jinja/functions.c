/* The global functions, and the methods of everything but strings. The sandbox has none that changes a list
 * or a dict. */
#include <stdlib.h>
#include <time.h>

#include "chat_templates/jinja/interpreter.h"
#include "chat_templates/jinja/print.h"

enum {
    MAX_RANGE_LENGTH = 100000,
    TIME_BYTES = 1024,
};

static value make_range(jinja_run *run, const builtin_call *call)
{
    value result = list_new(run, LIST_RANGE);
    list *range = result.list;
    bool has_start = call->at[1].kind != VALUE_MISSING;
    range->start = has_start ? value_as_integer(run, call->at[0]) : 0;
    range->stop = value_as_integer(run, call->at[has_start]);
    range->step = value_integer_or(run, call->at[2], 1);
    if (range->step == 0)
        jinja_fail(run, "the step of a range must not be zero");
    if (range->step > 0 && range->start < range->stop)
        range->count = ((uint64_t)range->stop - (uint64_t)range->start - 1) / (uint64_t)range->step + 1;
    if (range->step < 0 && range->start > range->stop)
        range->count = ((uint64_t)range->start - (uint64_t)range->stop - 1) / -(uint64_t)range->step + 1;
    if (range->count > MAX_RANGE_LENGTH)
        jinja_fail(run, "a range may hold at most %d numbers", MAX_RANGE_LENGTH);
    return result;
}

static void update(jinja_run *run, dict *self, const dict *more)
{
    for (size_t i = 0; i < more->count; i++)
        dict_set(run, self, more->keys[i], more->values[i]);
}

static value make_dict(jinja_run *run, const builtin_call *call)
{
    value result = dict_new(run, call->variant);
    const list *positional = &call->arguments->positional;
    if (positional->count > 1)
        jinja_fail(run, "%s takes at most one argument without a name", value_type_name(result));
    if (positional->count == 1 && positional->items[0].kind == VALUE_DICT) {
        update(run, result.dict, positional->items[0].dict);
    } else if (positional->count == 1) {
        const list *pairs = value_iterate(run, positional->items[0]);
        for (size_t i = 0; i < pairs->count; i++) {
            const list *pair = value_iterate(run, list_at(pairs, i));
            if (pair->count != 2)
                jinja_fail(run, "a dict is made from pairs");
            dict_set(run, result.dict, list_at(pair, 0), list_at(pair, 1));
        }
    }
    update(run, result.dict, &call->arguments->named);
    return result;
}

static value tuple_of_arguments(jinja_run *run, const builtin_call *call)
{
    value tuple = list_new(run, LIST_TUPLE);
    list_extend(run, tuple.list, &call->arguments->positional);
    return tuple;
}

static value items_to_cycle(jinja_run *run, const builtin_call *call)
{
    if (call->arguments->positional.count == 0)
        jinja_fail(run, "no items for cycling given");
    return tuple_of_arguments(run, call);
}

static value make_cycler(jinja_run *run, const builtin_call *call)
{
    return (value){.kind = VALUE_CYCLER, .list = items_to_cycle(run, call).list};
}

/* The receiver holds what the next call gives, and what all later ones give. */
static value call_joiner(jinja_run *run, const builtin_call *call)
{
    (void)run;
    list *texts = call->self.list;
    value text = texts->items[texts->position];
    texts->position = 1;
    return text;
}

static value make_joiner(jinja_run *run, const builtin_call *call)
{
    static const builtin joiner = {"joiner", call_joiner, "", 0};
    value separator = call->at[0].kind == VALUE_MISSING ? value_string(string_of(", ")) : call->at[0];
    return builtin_bind(run, &joiner, list_pair(run, value_string((string){0}), separator));
}

static value raise_exception(jinja_run *run, const builtin_call *call)
{
    const char *message = string_terminated(run, value_to_string(run, call->at[0]));
    run->line = 0; /* the complaint is about the input, not about this place */
    jinja_fail(run, "%s", message);
}

static value format_now(jinja_run *run, const builtin_call *call)
{
    const char *format = string_terminated(run, value_as_string(run, call->at[0]));
    const char *fixed = getenv("SOURCE_DATE_EPOCH");
    bool is_fixed = fixed && *fixed;
    char *end = NULL;
    time_t now = is_fixed ? (time_t)strtoll(fixed, &end, 10) : time(NULL);
    struct tm parts;
    if ((end && *end) || !(is_fixed ? gmtime_r(&now, &parts) : localtime_r(&now, &parts)))
        jinja_fail(run, "SOURCE_DATE_EPOCH is not a count of seconds");
    char *text = jinja_allocate(run, TIME_BYTES, 1);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* strftime reads no arguments by its format */
    size_t length = strftime(text, TIME_BYTES, format, &parts);
#pragma GCC diagnostic pop
    if (length == 0 && *format)
        jinja_fail(run, "strftime_now may write at most %d bytes", TIME_BYTES);
    return value_string((string){.data = text, .length = length});
}

const builtin global_functions[] = {
    {"range", make_range, "start stop? step?", 0},
    {"dict", make_dict, "*", VALUE_DICT},
    {"namespace", make_dict, "*", VALUE_NAMESPACE},
    {"cycler", make_cycler, "*", 0},
    {"joiner", make_joiner, "sep?", 0},
    {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", format_now, "format", 0},
    {0},
};

static value index_of(jinja_run *run, const builtin_call *call)
{
    for (size_t i = 0; i < call->self.list->count; i++)
        if (value_equal(run, list_at(call->self.list, i), call->at[0]))
            return value_integer((int64_t)i);
    jinja_fail(run, "the value is not in the list");
}

static value count_of(jinja_run *run, const builtin_call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.list->count; i++)
        count += value_equal(run, list_at(call->self.list, i), call->at[0]);
    return value_integer(count);
}

static value itself(jinja_run *run, const builtin_call *call)
{
    (void)run;
    return call->self;
}

const builtin list_methods[] = {
    {"index", index_of, "value", 0},
    {"count", count_of, "value", 0},
    {"copy", itself, "", 0},
    {0},
};

static value get(jinja_run *run, const builtin_call *call)
{
    const value *found = dict_find(run, call->self.dict, call->at[0]);
    return found ? *found : call->at[1].kind == VALUE_MISSING ? value_none() : call->at[1];
}

static value view(jinja_run *run, const builtin_call *call)
{
    return dict_view(run, call->self.dict, call->variant);
}

const builtin dict_methods[] = {
    {"get", get, "key default?", 0},   {"items", view, "", LIST_ITEMS}, {"keys", view, "", LIST_KEYS},
    {"values", view, "", LIST_VALUES}, {"copy", itself, "", 0},         {0},
};

static value cycle(jinja_run *run, const builtin_call *call)
{
    const list *items = items_to_cycle(run, call).list;
    return items->items[call->self.loop->index % items->count];
}

static value changed(jinja_run *run, const builtin_call *call)
{
    value previous = call->self.loop->last_changed;
    call->self.loop->last_changed = tuple_of_arguments(run, call);
    return value_boolean(!value_equal(run, previous, call->self.loop->last_changed));
}

const builtin loop_methods[] = {
    {"cycle", cycle, "*", 0},
    {"changed", changed, "*", 0},
    {0},
};

static value advance(jinja_run *run, const builtin_call *call)
{
    (void)run;
    list *items = call->self.list;
    value current = items->items[items->position];
    items->position = (items->position + 1) % items->count;
    return current;
}

static value reset(jinja_run *run, const builtin_call *call)
{
    (void)run;
    call->self.list->position = 0;
    return value_none();
}

const builtin cycler_methods[] = {
    {"next", advance, "", 0},
    {"reset", reset, "", 0},
    {0},
};
