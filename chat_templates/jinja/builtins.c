/* Finding builtins and binding their arguments. */
#include "chat_templates/jinja/builtins.h"

#include "chat_templates/jinja/interpreter.h"

static const builtin *find_in(const builtin *table, string name)
{
    for (; table->name && name.length > 0; table++)
        if (table->name[0] == name.data[0] && string_is(name, table->name))
            return table;
    return NULL;
}

const builtin *builtin_find_filter(string name)
{
    const builtin *found = find_in(text_filters, name);
    found = found ? found : find_in(sequence_filters, name);
    return found ? found : find_in(value_filters, name);
}

const builtin *builtin_find_test(string name)
{
    return find_in(value_tests, name);
}

const builtin *builtin_find_global(string name)
{
    return find_in(global_functions, name);
}

const builtin *builtin_find_method(value owner, string name)
{
    switch (owner.kind) {
    case VALUE_STRING:
        return find_in(string_methods, name);
    case VALUE_LIST:
        return value_is_indexed(owner) ? find_in(list_methods, name) : NULL;
    case VALUE_DICT:
        return find_in(dict_methods, name);
    case VALUE_LOOP:
        return find_in(loop_methods, name);
    case VALUE_CYCLER:
        return find_in(cycler_methods, name);
    default:
        return NULL;
    }
}

value builtin_bind(jinja_run *run, const builtin *self, value receiver)
{
    function *bound = jinja_allocate(run, 1, sizeof *bound);
    *bound = (function){.builtin = self, .receiver = receiver};
    return (value){.kind = VALUE_FUNCTION, .function = bound};
}

static void bind_arguments(jinja_run *run, const builtin *self, builtin_call *call)
{
    const call_arguments *given = call->arguments;
    size_t bound_count = 0;
    const char *next = self->parameters;
    for (size_t i = 0; *next; i++) {
        string name = {.data = next, .length = strcspn(next, "? ")};
        const value *found = i < given->positional.count ? &given->positional.items[i]
                                                         : dict_find(run, &given->named, value_string(name));
        if (!found && next[name.length] != '?')
            jinja_fail(run, "%s needs the argument '%.*s'", self->name, STRING_FORMAT(name));
        if (found) {
            call->at[i] = *found;
            bound_count++;
        }
        next += name.length;
        next += strspn(next, "? ");
    }
    if (bound_count < given->positional.count + given->named.count)
        jinja_fail(run, "%s is given an argument that it does not take", self->name);
}

value builtin_invoke(jinja_run *run, const builtin *self, value subject, const call_arguments *arguments)
{
    builtin_call call = {.self = subject, .arguments = arguments, .variant = self->variant};
    jinja_enter(run);
    if (self->parameters[0] != '*')
        bind_arguments(run, self, &call);
    value result = self->apply(run, &call);
    jinja_leave(run);
    return result;
}
