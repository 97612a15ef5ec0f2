/* The filters that convert a value, or work on numbers. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "chat_templates/jinja/builtins.h"
#include "chat_templates/jinja/operators.h"
#include "chat_templates/jinja/print.h"

enum {
    MAX_ROUNDED_DIGITS = 300,
    ROUNDED_BYTES = 1024,
    MAX_BASE = 36,
};

static value or_else(value given, value fallback)
{
    return given.kind == VALUE_MISSING ? fallback : given;
}

static value apply_default(jinja_run *run, const builtin_call *call)
{
    (void)run;
    bool is_absent =
        call->self.kind == VALUE_UNDEFINED || (value_is_true(call->at[1]) && !value_is_true(call->self));
    return is_absent ? or_else(call->at[0], value_string((string){0})) : call->self;
}

static value attribute(jinja_run *run, const builtin_call *call)
{
    return value_own_attribute(run, call->self, value_as_string(run, call->at[0]));
}

static value to_json(jinja_run *run, const builtin_call *call)
{
    value indent = call->at[1];
    json_style style = {.ascii_only = value_is_true(call->at[0]),
                        .sort_keys = value_is_true(call->at[3]),
                        .is_indented = value_is_given(indent),
                        .item_separator = string_of(value_is_given(indent) ? "," : ", "),
                        .key_separator = string_of(": ")};
    if (indent.kind == VALUE_STRING)
        style.indent = indent.text;
    else
        string_append_repeated(run, &style.indent, string_of(" "), value_integer_or(run, indent, 0));
    if (value_is_given(call->at[2])) {
        const list *separators = value_iterate(run, call->at[2]);
        if (separators->count != 2)
            jinja_fail(run, "tojson takes two separators");
        style.item_separator = value_as_string(run, list_at(separators, 0));
        style.key_separator = value_as_string(run, list_at(separators, 1));
    }
    string out = {0};
    print_json(run, &out, call->self, &style);
    return value_string(out);
}

static const char *digits_of(jinja_run *run, string text)
{
    text = string_strip(run, text, NULL, STRIP_BOTH);
    return string_terminated(run, string_replace(run, text, string_of("_"), (string){0}, -1));
}

static bool read_real(jinja_run *run, value self, double *real)
{
    value_require_defined(run, self);
    if (value_is_number(self))
        *real = value_as_real(run, self);
    if (self.kind != VALUE_STRING)
        return value_is_number(self);
    const char *digits = digits_of(run, self.text);
    char *end;
    *real = strtod(digits, &end);
    return end != digits && *end == '\0' && !strpbrk(digits, "xX(");
}

static value to_float(jinja_run *run, const builtin_call *call)
{
    double real = 0;
    return read_real(run, call->self, &real) ? value_real(real) : or_else(call->at[0], value_real(0));
}

static value to_int(jinja_run *run, const builtin_call *call)
{
    if (value_is_integral(call->self))
        return value_integer(call->self.integer);
    int64_t base = value_integer_or(run, call->at[1], 10);
    if (call->self.kind == VALUE_STRING && base >= 2 && base <= MAX_BASE) {
        const char *digits = digits_of(run, call->self.text);
        int marker = digits[0] == '0' ? tolower((uint8_t)digits[1]) : 0;
        digits += (base == 2 && marker == 'b') || (base == 8 && marker == 'o') ? strlen("0b") : 0;
        char *end;
        errno = 0;
        long long integer = strtoll(digits, &end, (int)base);
        if (end != digits && *end == '\0' && errno == 0)
            return value_integer(integer);
    }
    double real = 0;
    bool is_number = read_real(run, call->self, &real) && isfinite(real);
    return is_number ? value_integer(real_to_integer(run, real)) : or_else(call->at[0], value_integer(0));
}

static value absolute(jinja_run *run, const builtin_call *call)
{
    bool is_negative = signbit(value_as_real(run, call->self));
    return value_operate(run, OPERATOR_MULTIPLY, call->self, value_integer(is_negative ? -1 : 1));
}

static value round_number(jinja_run *run, const builtin_call *call)
{
    double real = value_as_real(run, call->self);
    int64_t given_digits = value_integer_or(run, call->at[0], 0);
    int digits = (int)MAX(MIN(given_digits, MAX_ROUNDED_DIGITS), -MAX_ROUNDED_DIGITS);
    string method = value_as_string(run, or_else(call->at[1], value_string(string_of("common"))));
    double scale = pow(10, digits);
    if (string_is(method, "ceil") || string_is(method, "floor"))
        return value_real((string_is(method, "ceil") ? ceil(real * scale) : floor(real * scale)) / scale +
                          0.0);
    if (!string_is(method, "common"))
        jinja_fail(run, "method must be common, ceil or floor");
    if (digits < 0) {
        real = nearbyint(real / pow(10, -digits)) * pow(10, -digits);
        return value_is_integral(call->self) ? value_integer(real_to_integer(run, real)) : value_real(real);
    }
    if (value_is_integral(call->self))
        return value_integer(call->self.integer);
    char text[ROUNDED_BYTES]; /* printing rounds the exact value, as Python does */
    jinja_spend_bytes(run, sizeof text);
    snprintf(text, sizeof text, "%.*f", digits, real);
    return value_real(strtod(text, NULL));
}

static value file_size(jinja_run *run, const builtin_call *call)
{
    static const char *const decimal_units[] = {"kB", "MB", "GB", "TB", "PB", "EB", "ZB", "YB"};
    static const char *const binary_units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "ZiB", "YiB"};
    double size = 0;
    if (!read_real(run, call->self, &size))
        jinja_fail(run, "filesizeformat needs a number");
    bool is_binary = value_is_true(call->at[0]);
    double base = is_binary ? 1024 : 1000;
    if (size < base)
        return value_string(
            format_percent(run, string_of(size == 1 ? "%d Byte" : "%d Bytes"), value_real(size)));
    size_t unit = 0;
    while ((size /= base) >= base && unit + 1 < COUNT_OF(decimal_units))
        unit++;
    value name = value_string(string_of((is_binary ? binary_units : decimal_units)[unit]));
    return value_string(format_percent(run, string_of("%.1f %s"), list_pair(run, value_real(size), name)));
}

const builtin value_filters[] = {
    {"default", apply_default, "default_value? boolean?", 0},
    {"d", apply_default, "default_value? boolean?", 0},
    {"attr", attribute, "name", 0},
    {"tojson", to_json, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"float", to_float, "default?", 0},
    {"int", to_int, "default? base?", 0},
    {"abs", absolute, "", 0},
    {"round", round_number, "precision? method?", 0},
    {"filesizeformat", file_size, "binary?", 0},
    {0},
};
