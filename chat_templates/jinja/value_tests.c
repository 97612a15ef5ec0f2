/* Jinja's tests: what may follow `is`. */
#include "chat_templates/jinja/builtins.h"
#include "chat_templates/jinja/letters.h"
#include "chat_templates/jinja/operators.h"
#include "chat_templates/jinja/print.h"

typedef enum {
    IS_DEFINED,
    IS_NUMBER,
    IS_TRUE,
    IS_FALSE,
    IS_ITERABLE,
    IS_SEQUENCE,
    IS_CALLABLE,
    IS_ESCAPED,
} property;

static bool has_property(value self, property wanted)
{
    switch (wanted) {
    case IS_DEFINED:
        return self.kind != VALUE_UNDEFINED;
    case IS_NUMBER:
        return value_is_number(self);
    case IS_TRUE:
    case IS_FALSE:
        return self.kind == VALUE_BOOLEAN && self.integer == (wanted == IS_TRUE);
    case IS_ITERABLE:
        return value_is_iterable(self) || self.kind == VALUE_LOOP;
    case IS_SEQUENCE:
        return self.kind == VALUE_LIST ? value_is_indexed(self) : value_is_iterable(self);
    case IS_CALLABLE:
        return self.kind == VALUE_FUNCTION || self.kind == VALUE_LOOP || self.kind == VALUE_UNDEFINED;
    case IS_ESCAPED:
        return self.kind == VALUE_STRING && self.text.is_markup;
    }
    return false;
}

static value test_property(jinja_run *run, const builtin_call *call)
{
    (void)run;
    return value_boolean(has_property(call->self, call->variant));
}

static value test_kind(jinja_run *run, const builtin_call *call)
{
    (void)run;
    return value_boolean(call->self.kind == (value_kind)call->variant);
}

static value test_relation(jinja_run *run, const builtin_call *call)
{
    return value_operate(run, call->variant, call->self, call->at[0]);
}

static value test_remainder(jinja_run *run, const builtin_call *call)
{
    value divisor = call->at[0].kind == VALUE_MISSING ? value_integer(2) : call->at[0];
    value remainder = value_operate(run, OPERATOR_MODULO, call->self, divisor);
    return value_boolean(value_equal(run, remainder, value_integer(call->variant)));
}

static value test_case(jinja_run *run, const builtin_call *call)
{
    return value_boolean(string_is_of_class(run, value_to_string(run, call->self), call->variant));
}

static value test_identity(jinja_run *run, const builtin_call *call)
{
    value self = call->self;
    value other = call->at[0];
    if (self.kind != other.kind || self.kind == VALUE_UNDEFINED)
        return value_boolean(false);
    if (self.kind == VALUE_LIST)
        return value_boolean(self.list == other.list);
    return value_boolean(self.kind == VALUE_DICT ? self.dict == other.dict : value_equal(run, self, other));
}

static value test_builtin_name(jinja_run *run, const builtin_call *call)
{
    string name = value_to_string(run, call->self);
    return value_boolean((call->variant ? builtin_find_test(name) : builtin_find_filter(name)) != NULL);
}

const builtin value_tests[] = {
    {"defined", test_property, "", IS_DEFINED},
    {"number", test_property, "", IS_NUMBER},
    {"true", test_property, "", IS_TRUE},
    {"false", test_property, "", IS_FALSE},
    {"iterable", test_property, "", IS_ITERABLE},
    {"sequence", test_property, "", IS_SEQUENCE},
    {"callable", test_property, "", IS_CALLABLE},
    {"escaped", test_property, "", IS_ESCAPED},
    {"undefined", test_kind, "", VALUE_UNDEFINED},
    {"none", test_kind, "", VALUE_NONE},
    {"boolean", test_kind, "", VALUE_BOOLEAN},
    {"integer", test_kind, "", VALUE_INTEGER},
    {"float", test_kind, "", VALUE_REAL},
    {"string", test_kind, "", VALUE_STRING},
    {"mapping", test_kind, "", VALUE_DICT},
    {"==", test_relation, "other", OPERATOR_EQUAL},
    {"eq", test_relation, "other", OPERATOR_EQUAL},
    {"equalto", test_relation, "other", OPERATOR_EQUAL},
    {"!=", test_relation, "other", OPERATOR_NOT_EQUAL},
    {"ne", test_relation, "other", OPERATOR_NOT_EQUAL},
    {"<", test_relation, "other", OPERATOR_LESS},
    {"lt", test_relation, "other", OPERATOR_LESS},
    {"lessthan", test_relation, "other", OPERATOR_LESS},
    {"<=", test_relation, "other", OPERATOR_LESS_EQUAL},
    {"le", test_relation, "other", OPERATOR_LESS_EQUAL},
    {">", test_relation, "other", OPERATOR_GREATER},
    {"gt", test_relation, "other", OPERATOR_GREATER},
    {"greaterthan", test_relation, "other", OPERATOR_GREATER},
    {">=", test_relation, "other", OPERATOR_GREATER_EQUAL},
    {"ge", test_relation, "other", OPERATOR_GREATER_EQUAL},
    {"in", test_relation, "seq", OPERATOR_IN},
    {"even", test_remainder, "", 0},
    {"odd", test_remainder, "", 1},
    {"divisibleby", test_remainder, "num", 0},
    {"lower", test_case, "", CLASS_LOWER},
    {"upper", test_case, "", CLASS_UPPER},
    {"sameas", test_identity, "other", 0},
    {"filter", test_builtin_name, "", false},
    {"test", test_builtin_name, "", true},
    {0},
};
