/* Arithmetic, comparison and sorting. Integers have 64 bits, and overflow is an error. */
#include "chat_templates/jinja/operators.h"

#include <math.h>

#include "base/array.h"
#include "chat_templates/jinja/print.h"

const char *const operator_spellings[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                          "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};

int64_t real_to_integer(jinja_run *run, double real)
{
    if (!(real >= -0x1p63 && real < 0x1p63))
        jinja_fail(run, "%g does not fit in an integer", real);
    return (int64_t)real;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    *result = 1;
    for (; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static value operate_on_integers(jinja_run *run, binary_operator operation, int64_t left, int64_t right)
{
    int64_t result = 0;
    bool overflows;
    if (operation == OPERATOR_ADD) {
        overflows = __builtin_add_overflow(left, right, &result);
    } else if (operation == OPERATOR_SUBTRACT) {
        overflows = __builtin_sub_overflow(left, right, &result);
    } else if (operation == OPERATOR_MULTIPLY) {
        overflows = __builtin_mul_overflow(left, right, &result);
    } else if (operation == OPERATOR_POWER) {
        overflows = power_overflows(left, right, &result);
    } else if (right == 0) {
        jinja_fail(run, "division by zero");
    } else if (!(overflows = left == INT64_MIN && right == -1)) {
        bool rounds_down = left % right != 0 && (left < 0) != (right < 0);
        result = operation == OPERATOR_MODULO ? left % right + (rounds_down ? right : 0)
                                              : left / right - rounds_down;
    }
    if (overflows)
        jinja_fail(run, "the result of %s does not fit in 64 bits", operator_spellings[operation]);
    return value_integer(result);
}

static value operate_on_reals(jinja_run *run, binary_operator operation, double left, double right)
{
    if (operation == OPERATOR_ADD || operation == OPERATOR_SUBTRACT)
        return value_real(operation == OPERATOR_ADD ? left + right : left - right);
    if (operation == OPERATOR_MULTIPLY)
        return value_real(left * right);
    if (operation == OPERATOR_POWER ? left == 0 && right < 0 : right == 0)
        jinja_fail(run, "division by zero");
    if (operation == OPERATOR_POWER || operation == OPERATOR_DIVIDE)
        return value_real(operation == OPERATOR_POWER ? pow(left, right) : left / right);
    double remainder = fmod(left, right);
    if (remainder == 0)
        remainder = copysign(0, right);
    else if ((remainder < 0) != (right < 0))
        remainder += right;
    return value_real(operation == OPERATOR_MODULO ? remainder : round((left - remainder) / right));
}

static bool is_list_or_tuple(value self)
{
    return self.kind == VALUE_LIST && self.list->flavor <= LIST_TUPLE;
}

static value repeat(jinja_run *run, value sequence, int64_t count)
{
    if (sequence.kind == VALUE_STRING) {
        string out = {.is_markup = sequence.text.is_markup};
        string_append_repeated(run, &out, sequence.text, count);
        return value_string(out);
    }
    value out = list_new(run, sequence.list->flavor);
    for (int64_t i = 0; i < count && sequence.list->count > 0; i++)
        list_extend(run, out.list, sequence.list);
    return out;
}

static value add_strings(jinja_run *run, string left, string right)
{
    if (left.is_markup || right.is_markup) {
        left = string_escape_html(run, left);
        right = string_escape_html(run, right);
    }
    string_append(run, &left, right);
    return value_string(left);
}

static value calculate(jinja_run *run, binary_operator operation, value left, value right)
{
    if (operation == OPERATOR_MODULO && left.kind == VALUE_STRING)
        return value_string(format_percent(run, left.text, right));
    if (value_is_integral(left) && value_is_integral(right) && operation != OPERATOR_DIVIDE &&
        !(operation == OPERATOR_POWER && right.integer < 0))
        return operate_on_integers(run, operation, left.integer, right.integer);
    if (value_is_number(left) && value_is_number(right))
        return operate_on_reals(run, operation, value_as_real(run, left), value_as_real(run, right));
    if (operation == OPERATOR_ADD && left.kind == VALUE_STRING && right.kind == VALUE_STRING)
        return add_strings(run, left.text, right.text);
    if (operation == OPERATOR_ADD && is_list_or_tuple(left) && is_list_or_tuple(right) &&
        left.list->flavor == right.list->flavor) {
        value sum = repeat(run, left, 1);
        list_extend(run, sum.list, right.list);
        return sum;
    }
    value count = value_is_integral(left) ? left : right;
    value repeated = value_is_integral(left) ? right : left;
    if (operation == OPERATOR_MULTIPLY && value_is_integral(count) &&
        (repeated.kind == VALUE_STRING || is_list_or_tuple(repeated)))
        return repeat(run, repeated, count.integer);
    value_require_defined(run, left);
    value_require_defined(run, right);
    jinja_fail(run, "unsupported operand types for %s: '%s' and '%s'", operator_spellings[operation],
               value_type_name(left), value_type_name(right));
}

value value_operate(jinja_run *run, binary_operator operation, value left, value right)
{
    if (operation < OPERATOR_JOIN)
        return calculate(run, operation, left, right);
    if (operation == OPERATOR_JOIN) {
        string joined = value_to_string(run, left);
        string_append(run, &joined, value_to_string(run, right));
        joined.is_markup = false;
        return value_string(joined);
    }
    if (operation == OPERATOR_EQUAL || operation == OPERATOR_NOT_EQUAL)
        return value_boolean(value_equal(run, left, right) == (operation == OPERATOR_EQUAL));
    if (operation == OPERATOR_IN || operation == OPERATOR_NOT_IN)
        return value_boolean(value_contains(run, right, left) == (operation == OPERATOR_IN));
    int order = value_compare(run, left, right);
    if (order == 0)
        return value_boolean(operation == OPERATOR_LESS_EQUAL || operation == OPERATOR_GREATER_EQUAL);
    return value_boolean(order != VALUE_UNORDERED && (order < 0) == (operation < OPERATOR_GREATER));
}

value list_sorted(jinja_run *run, const list *items, const list *keys, bool reverse)
{
    size_t count = items->count;
    size_t *order = jinja_allocate(run, count, sizeof *order);
    size_t *merged = jinja_allocate(run, count, sizeof *merged);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    for (size_t width = 1; width < count; width *= 2) {
        jinja_spend(run, count);
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = MIN(start + width, count);
            size_t end = MIN(middle + width, count);
            for (size_t left = start, right = middle, at = start; at < end; at++) {
                bool takes_right =
                    left == middle ||
                    (right < end && value_compare(run, list_at(keys, order[right]),
                                                  list_at(keys, order[left])) == (reverse ? 1 : -1));
                merged[at] = order[takes_right ? right++ : left++];
            }
        }
        memcpy(order, merged, count * sizeof *order);
    }
    value sorted = list_new(run, LIST_PLAIN);
    for (size_t i = 0; i < count; i++)
        list_append(run, sorted.list, list_at(items, order[i]));
    return sorted;
}
