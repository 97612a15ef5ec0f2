/* Running statements, and the scopes that they make. */
#include "chat_templates/jinja/interpreter.h"
#include "chat_templates/jinja/print.h"

typedef struct {
    string name;
    value item;
} binding;

struct scope {
    scope *outer;
    binding *bindings;
    size_t count;
    size_t high_water_mark; /* the most that it has held: a loop empties its scope and fills it again */
};

typedef enum {
    FLOW_NEXT,
    FLOW_BREAK,
    FLOW_CONTINUE,
} flow;

enum {
    FOR_TARGET,
    FOR_SEQUENCE,
    FOR_CONDITION,
    FOR_BODY,
    FOR_OTHERWISE,
};

scope *scope_new(jinja_run *run, scope *outer)
{
    scope *self = jinja_allocate(run, 1, sizeof *self);
    self->outer = outer;
    return self;
}

static binding *find_binding(jinja_run *run, const scope *self, string name)
{
    jinja_spend_bytes(run, self->count);
    for (size_t i = 0; i < self->count; i++)
        if (string_equal(self->bindings[i].name, name))
            return &self->bindings[i];
    return NULL;
}

void scope_set(jinja_run *run, scope *self, string name, value item)
{
    binding *slot = find_binding(run, self, name);
    if (!slot) {
        if (self->count == self->high_water_mark)
            self->bindings = jinja_grow(run, self->bindings, self->high_water_mark++, sizeof(binding));
        slot = &self->bindings[self->count++];
    }
    *slot = (binding){name, item};
}

value scope_get(jinja_run *run, const scope *self, string name)
{
    for (; self; self = self->outer) {
        const binding *found = find_binding(run, self, name);
        if (found)
            return found->item;
    }
    const builtin *global = builtin_find_global(name);
    return global ? builtin_bind(run, global, value_none()) : value_undefined(NULL, name);
}

static void assign(jinja_run *run, scope *variables, const node *target, value item)
{
    if (target->kind == NODE_NAME) {
        scope_set(run, variables, target->name, item);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value owner = evaluate_expression(run, variables, target->children[0]);
        if (owner.kind != VALUE_NAMESPACE)
            jinja_fail(run, "cannot assign attribute on non-namespace object");
        dict_set(run, owner.dict, value_string(target->name), item);
    } else {
        const list *items = value_iterate(run, item);
        if (items->count != target->child_count)
            jinja_fail(run, "cannot unpack %zu values into %zu names", items->count, target->child_count);
        for (size_t i = 0; i < items->count; i++)
            assign(run, variables, target->children[i], list_at(items, i));
    }
}

static flow execute(jinja_run *run, scope *variables, const node *statement, string *out);

static const list *select_items(jinja_run *run, scope *inner, const node *statement, const list *items)
{
    if (!statement->children[FOR_CONDITION])
        return items;
    list *selected = list_new(run, LIST_PLAIN).list;
    for (size_t i = 0; i < items->count; i++) {
        assign(run, inner, statement->children[FOR_TARGET], list_at(items, i));
        if (value_is_true(evaluate_expression(run, inner, statement->children[FOR_CONDITION])))
            list_append(run, selected, list_at(items, i));
    }
    return selected;
}

/* As in Jinja, the else block runs unless some pass reached the end of the body. */
static flow run_loop(jinja_run *run, const loop_state *start, value sequence, string *out)
{
    loop_state *loop = jinja_allocate(run, 1, sizeof *loop);
    *loop = *start;
    const node *statement = loop->statement;
    scope *inner = scope_new(run, loop->outer);
    loop->items = select_items(run, inner, statement, value_iterate(run, sequence));
    bool has_finished_a_pass = false;
    for (size_t i = 0; i < loop->items->count; i++) {
        loop->index = i;
        inner->count = 0;
        scope_set(run, inner, string_of("loop"), (value){.kind = VALUE_LOOP, .loop = loop});
        assign(run, inner, statement->children[FOR_TARGET], list_at(loop->items, i));
        flow next = execute(run, inner, statement->children[FOR_BODY], out);
        has_finished_a_pass |= next == FLOW_NEXT;
        if (next == FLOW_BREAK)
            break;
    }
    if (has_finished_a_pass || !statement->children[FOR_OTHERWISE])
        return FLOW_NEXT;
    return execute(run, scope_new(run, loop->outer), statement->children[FOR_OTHERWISE], out);
}

string execute_loop_again(jinja_run *run, const loop_state *loop, value sequence)
{
    string out = {0};
    run_loop(run, &(loop_state){.statement = loop->statement, .outer = loop->outer, .depth = loop->depth + 1},
             sequence, &out);
    return out;
}

static flow execute_for(jinja_run *run, scope *variables, const node *statement, string *out)
{
    return run_loop(run, &(loop_state){.statement = statement, .outer = variables},
                    evaluate_expression(run, variables, statement->children[FOR_SEQUENCE]), out);
}

static flow execute_if(jinja_run *run, scope *variables, const node *statement, string *out)
{
    for (size_t i = 0; i < statement->child_count; i += 2)
        if (!statement->children[i] ||
            value_is_true(evaluate_expression(run, variables, statement->children[i])))
            return execute(run, variables, statement->children[i + 1], out);
    return FLOW_NEXT;
}

static void execute_assignment(jinja_run *run, scope *read, scope *written, const node *assignment)
{
    assign(run, written, assignment->children[0], evaluate_expression(run, read, assignment->children[1]));
}

static flow execute_with(jinja_run *run, scope *variables, const node *statement, string *out)
{
    scope *inner = scope_new(run, variables);
    for (size_t i = 0; i + 1 < statement->child_count; i++)
        execute_assignment(run, variables, inner, statement->children[i]);
    return execute(run, inner, statement->children[statement->child_count - 1], out);
}

static flow execute(jinja_run *run, scope *variables, const node *statement, string *out)
{
    flow next = FLOW_NEXT;
    jinja_enter(run);
    switch (statement->kind) {
    case NODE_BODY:
        for (size_t i = 0; i < statement->child_count && next == FLOW_NEXT; i++)
            next = execute(run, variables, statement->children[i], out);
        break;
    case NODE_PRINT:
        string_append(run, out,
                      value_to_string(run, evaluate_expression(run, variables, statement->children[0])));
        break;
    case NODE_SET:
        execute_assignment(run, variables, variables, statement);
        break;
    case NODE_IF:
        next = execute_if(run, variables, statement, out);
        break;
    case NODE_FOR:
        next = execute_for(run, variables, statement, out);
        break;
    case NODE_WITH:
        next = execute_with(run, variables, statement, out);
        break;
    default:
        next = statement->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
    jinja_leave(run);
    return next;
}

string execute_captured(jinja_run *run, scope *variables, const node *statement)
{
    string out = {0};
    execute(run, variables, statement, &out);
    return out;
}
