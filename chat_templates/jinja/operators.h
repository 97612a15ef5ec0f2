/* What operators, dots and brackets do to values. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_OPERATORS_H
#define STOKER_CHAT_TEMPLATES_JINJA_OPERATORS_H

#include "chat_templates/jinja/value.h"

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_JOIN,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} binary_operator;

extern const char *const operator_spellings[];

value value_operate(jinja_run *run, binary_operator operation, value left, value right);
/* Rounds toward zero, and fails if the result does not fit. */
int64_t real_to_integer(jinja_run *run, double real);
/* A stable sort of the items by the keys, one for each. */
value list_sorted(jinja_run *run, const list *items, const list *keys, bool reverse);

/* `self.name` tries attributes and then items; `self[key]` tries them in the other order. */
value value_attribute(jinja_run *run, value self, string name);
value value_item(jinja_run *run, value self, value key);
/* Attributes alone. */
value value_own_attribute(jinja_run *run, value self, string name);
/* Each bound may be missing or none. */
value value_slice(jinja_run *run, value self, value start, value stop, value step);

#endif
