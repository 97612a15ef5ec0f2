/* Evaluating expressions and calling macros. */
#include "chat_templates/jinja/interpreter.h"

static value evaluate_child(jinja_run *run, scope *variables, const node *parent, size_t index)
{
    const node *child = parent->children[index];
    value result = child ? evaluate_expression(run, variables, child) : (value){0};
    run->line = parent->line;
    return result;
}

static void add_keyword(jinja_run *run, dict *named, value name, value item)
{
    if (dict_find(run, named, name))
        jinja_fail(run, "the argument '%.*s' is given twice", STRING_FORMAT(value_as_string(run, name)));
    dict_append(run, named, value_string(value_as_string(run, name)), item);
}

/* From the children of a call or a filter, after the first. */
static void evaluate_arguments(jinja_run *run, scope *variables, const node *call, call_arguments *out)
{
    for (size_t i = 1; i < call->child_count; i++) {
        const node *argument = call->children[i];
        if (argument->kind == NODE_KEYWORD) {
            add_keyword(run, &out->named, value_string(argument->name),
                        evaluate_child(run, variables, argument, 0));
        } else if (argument->kind == NODE_SPREAD) {
            list_extend(run, &out->positional,
                        value_iterate(run, evaluate_child(run, variables, argument, 0)));
        } else if (argument->kind == NODE_SPREAD_KEYWORDS) {
            value more = evaluate_child(run, variables, argument, 0);
            if (more.kind != VALUE_DICT)
                jinja_fail(run, "** needs a mapping, not '%s'", value_type_name(more));
            for (size_t j = 0; j < more.dict->count; j++)
                add_keyword(run, &out->named, more.dict->keys[j], more.dict->values[j]);
        } else {
            list_append(run, &out->positional, evaluate_child(run, variables, call, i));
        }
    }
    run->line = call->line;
}

/* Whether a parameter after those that were given by position has this name. */
static bool takes_keyword(const node *macro, size_t positional_count, string name)
{
    for (size_t i = 1 + positional_count; i < macro->child_count; i++)
        if (string_equal(macro->children[i]->name, name))
            return true;
    return false;
}

static void bind_surplus(jinja_run *run, scope *inner, const node *macro, const call_arguments *arguments)
{
    value varargs = list_new(run, LIST_TUPLE);
    for (size_t i = macro->child_count - 1; i < arguments->positional.count; i++)
        list_append(run, varargs.list, arguments->positional.items[i]);
    if (macro->reads_varargs)
        scope_set(run, inner, string_of("varargs"), varargs);
    else if (varargs.list->count > 0)
        jinja_fail(run, "macro '%.*s' takes not more than %zu argument(s)", STRING_FORMAT(macro->name),
                   macro->child_count - 1);
    value kwargs = dict_new(run, VALUE_DICT);
    value caller = value_undefined(NULL, string_of("caller"));
    for (size_t i = 0; i < arguments->named.count; i++) {
        string name = arguments->named.keys[i].text;
        if (takes_keyword(macro, arguments->positional.count, name))
            continue;
        if (macro->reads_caller && string_is(name, "caller"))
            caller = arguments->named.values[i];
        else if (macro->reads_kwargs)
            dict_append(run, kwargs.dict, value_string(name), arguments->named.values[i]);
        else
            jinja_fail(run, "macro '%.*s' takes no keyword argument '%.*s'", STRING_FORMAT(macro->name),
                       STRING_FORMAT(name));
    }
    if (macro->reads_kwargs)
        scope_set(run, inner, string_of("kwargs"), kwargs);
    if (macro->reads_caller)
        scope_set(run, inner, string_of("caller"), caller);
}

static value call_macro(jinja_run *run, const function *callee, const call_arguments *arguments)
{
    const node *macro = callee->macro;
    scope *inner = scope_new(run, callee->closure);
    bind_surplus(run, inner, macro, arguments);
    for (size_t i = 0; i + 1 < macro->child_count; i++) {
        const node *parameter = macro->children[i + 1];
        const value *given = i < arguments->positional.count
                                 ? &arguments->positional.items[i]
                                 : dict_find(run, &arguments->named, value_string(parameter->name));
        value item = given ? *given : evaluate_child(run, inner, parameter, 0);
        scope_set(run, inner, parameter->name,
                  item.kind == VALUE_MISSING ? value_undefined(NULL, parameter->name) : item);
    }
    return value_string(execute_captured(run, inner, macro->children[0]));
}

static value evaluate_call(jinja_run *run, scope *variables, const node *call)
{
    value callee = evaluate_child(run, variables, call, 0);
    call_arguments arguments = {0};
    evaluate_arguments(run, variables, call, &arguments);
    if (call->kind == NODE_FILTER) {
        if (!call->builtin)
            jinja_fail(run, "there is no filter or test named '%.*s'", STRING_FORMAT(call->name));
        return builtin_invoke(run, call->builtin, callee, &arguments);
    }
    value_require_defined(run, callee);
    if (callee.kind == VALUE_LOOP && callee.loop->statement->is_recursive && arguments.positional.count == 1)
        return value_string(execute_loop_again(run, callee.loop, arguments.positional.items[0]));
    if (callee.kind != VALUE_FUNCTION)
        jinja_fail(run, "'%s' object is not callable", value_type_name(callee));
    if (callee.function->macro)
        return call_macro(run, callee.function, &arguments);
    return builtin_invoke(run, callee.function->builtin, callee.function->receiver, &arguments);
}

static value evaluate_collection(jinja_run *run, scope *variables, const node *literal)
{
    if (literal->kind == NODE_DICT) {
        value result = dict_new(run, VALUE_DICT);
        for (size_t i = 0; i < literal->child_count; i += 2) {
            value key = evaluate_child(run, variables, literal, i);
            dict_set(run, result.dict, key, evaluate_child(run, variables, literal, i + 1));
        }
        return result;
    }
    value result = list_new(run, literal->kind == NODE_LIST ? LIST_PLAIN : LIST_TUPLE);
    for (size_t i = 0; i < literal->child_count; i++)
        list_append(run, result.list, evaluate_child(run, variables, literal, i));
    return result;
}

static value evaluate_access(jinja_run *run, scope *variables, const node *access)
{
    value parts[4] = {0};
    for (size_t i = 0; i < access->child_count; i++)
        parts[i] = evaluate_child(run, variables, access, i);
    if (access->kind == NODE_ATTRIBUTE)
        return value_attribute(run, parts[0], access->name);
    return access->kind == NODE_ITEM ? value_item(run, parts[0], parts[1])
                                     : value_slice(run, parts[0], parts[1], parts[2], parts[3]);
}

static value evaluate_chain(jinja_run *run, scope *variables, const node *chain)
{
    value left = evaluate_child(run, variables, chain, 0);
    value result = left;
    for (size_t i = 1; i < chain->child_count; i++) {
        value right = evaluate_child(run, variables, chain->children[i], 0);
        result = value_operate(run, chain->children[i]->operation, left, right);
        if (chain->kind == NODE_COMPARE && !value_is_true(result))
            break;
        left = chain->kind == NODE_COMPARE ? right : result;
    }
    return result;
}

static value evaluate_logic_or_sign(jinja_run *run, scope *variables, const node *expression)
{
    value operand = evaluate_child(run, variables, expression, 0);
    switch (expression->kind) {
    case NODE_NOT:
        return value_boolean(!value_is_true(operand));
    case NODE_SIGN:
        (void)value_as_real(run, operand);
        return value_operate(run, OPERATOR_MULTIPLY, operand, expression->constant);
    default:
        return value_is_true(operand) == (expression->kind == NODE_OR)
                   ? operand
                   : evaluate_child(run, variables, expression, 1);
    }
}

static value evaluate_conditional(jinja_run *run, scope *variables, const node *conditional)
{
    size_t branch = value_is_true(evaluate_child(run, variables, conditional, 1)) ? 0 : 2;
    return conditional->children[branch] ? evaluate_child(run, variables, conditional, branch)
                                         : value_undefined(NULL, string_of("the missing else"));
}

static value evaluate_leaf(jinja_run *run, scope *variables, const node *expression)
{
    if (expression->kind == NODE_CONSTANT)
        return expression->constant;
    if (expression->kind == NODE_NAME)
        return scope_get(run, variables, expression->name);
    function *macro = jinja_allocate(run, 1, sizeof *macro);
    *macro = (function){.macro = expression, .closure = variables};
    return (value){.kind = VALUE_FUNCTION, .function = macro};
}

static value evaluate_capture(jinja_run *run, scope *variables, const node *capture)
{
    return value_string(execute_captured(run, scope_new(run, variables), capture->children[0]));
}

value evaluate_expression(jinja_run *run, scope *variables, const node *expression)
{
    static value (*const evaluators[])(jinja_run *, scope *, const node *) = {
        [NODE_CONSTANT] = evaluate_leaf,
        [NODE_NAME] = evaluate_leaf,
        [NODE_LIST] = evaluate_collection,
        [NODE_TUPLE] = evaluate_collection,
        [NODE_DICT] = evaluate_collection,
        [NODE_ATTRIBUTE] = evaluate_access,
        [NODE_ITEM] = evaluate_access,
        [NODE_SLICE] = evaluate_access,
        [NODE_CALL] = evaluate_call,
        [NODE_FILTER] = evaluate_call,
        [NODE_NOT] = evaluate_logic_or_sign,
        [NODE_SIGN] = evaluate_logic_or_sign,
        [NODE_AND] = evaluate_logic_or_sign,
        [NODE_OR] = evaluate_logic_or_sign,
        [NODE_CHAIN] = evaluate_chain,
        [NODE_COMPARE] = evaluate_chain,
        [NODE_CONDITIONAL] = evaluate_conditional,
        [NODE_CAPTURE] = evaluate_capture,
        [NODE_MACRO] = evaluate_leaf,
    };
    run->line = expression->line;
    jinja_enter(run);
    value result = evaluators[expression->kind](run, variables, expression);
    jinja_leave(run);
    return result;
}
