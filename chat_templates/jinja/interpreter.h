/* Running a template's tree. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_INTERPRETER_H
#define STOKER_CHAT_TEMPLATES_JINJA_INTERPRETER_H

#include "chat_templates/jinja/syntax.h"

typedef struct scope scope;

/* A builtin with what it is bound to, or a macro with the variables that it sees. */
struct function {
    const builtin *builtin;
    value receiver;
    const node *macro;
    scope *closure;
};

struct loop_state {
    const list *items;
    size_t index;
    int depth;
    value last_changed;
    const node *statement;
    scope *outer;
};

scope *scope_new(jinja_run *run, scope *outer);
void scope_set(jinja_run *run, scope *self, string name, value item);
/* Falls back on the global functions, and then on undefined. */
value scope_get(jinja_run *run, const scope *self, string name);

value evaluate_expression(jinja_run *run, scope *variables, const node *expression);
/* What the statement writes. */
string execute_captured(jinja_run *run, scope *variables, const node *statement);
/* What a recursive loop writes for a deeper sequence. */
string execute_loop_again(jinja_run *run, const loop_state *loop, value sequence);

#endif
