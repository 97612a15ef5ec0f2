/* str(), repr() and json.dumps(). */
#include "chat_templates/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "chat_templates/jinja/operators.h"

enum {
    NUMBER_BYTES = 40,
    MAX_DOUBLE_DIGITS = 17,
    LEAST_PLAIN_EXPONENT = -4,
    GREATEST_PLAIN_EXPONENT = 15,
};

/* The fewest digits that read back as the same number. */
static void print_real(jinja_run *run, string *out, double real)
{
    if (!isfinite(real)) {
        string_append_text(run, out, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    char text[NUMBER_BYTES];
    int decimals = 0;
    for (;; decimals++) {
        jinja_spend_bytes(run, sizeof text);
        snprintf(text, sizeof text, "%.*e", decimals, real);
        if (decimals + 1 == MAX_DOUBLE_DIGITS || strtod(text, NULL) == real)
            break;
    }
    int exponent = (int)strtol(text + strcspn(text, "e") + 1, NULL, 10);
    if (exponent >= LEAST_PLAIN_EXPONENT && exponent <= GREATEST_PLAIN_EXPONENT)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    string_append_text(run, out, text);
}

bool code_point_is_printable(uint32_t code_point)
{
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

typedef enum {
    QUOTE_PYTHON,
    QUOTE_JSON,
    QUOTE_JSON_ASCII,
} quoting;

/* Returns false if the character stands for itself. */
static bool escape(uint32_t code_point, char quote, quoting style, char out[NUMBER_BYTES])
{
    if (code_point == '\\' || code_point == (uint32_t)quote)
        return snprintf(out, NUMBER_BYTES, "\\%c", (char)code_point) > 0;
    if (code_point >= ' ' && code_point < 0x7F)
        return false;
    const char *controls = style == QUOTE_PYTHON ? "\n\r\t" : "\n\r\t\b\f";
    const char *control = code_point < ' ' ? find_byte(controls, (char)code_point) : NULL;
    if (control)
        snprintf(out, NUMBER_BYTES, "\\%c", "nrtbf"[control - controls]);
    else if (style == QUOTE_PYTHON ? code_point_is_printable(code_point)
                                   : style == QUOTE_JSON && code_point >= ' ')
        return false;
    else if (style == QUOTE_PYTHON && code_point <= 0xFF)
        snprintf(out, NUMBER_BYTES, "\\x%02x", code_point);
    else if (code_point <= 0xFFFF)
        snprintf(out, NUMBER_BYTES, "\\u%04x", code_point);
    else if (style == QUOTE_PYTHON)
        snprintf(out, NUMBER_BYTES, "\\U%08x", code_point);
    else
        snprintf(out, NUMBER_BYTES, "\\u%04x\\u%04x", 0xD7C0 + (code_point >> 10),
                 0xDC00 + (code_point & 0x3FF));
    return true;
}

static void print_quoted(jinja_run *run, string *out, string text, quoting style)
{
    bool is_single =
        style == QUOTE_PYTHON && (string_find(run, text, 0, string_of("'")) == STRING_NOT_FOUND ||
                                  string_find(run, text, 0, string_of("\"")) != STRING_NOT_FOUND);
    const char *quote = is_single ? "'" : "\"";
    string_append_text(run, out, quote);
    size_t copied = 0;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        char escaped[NUMBER_BYTES];
        if (escape(string_next(text, &at), *quote, style, escaped)) {
            string_append(run, out, string_slice(text, copied, start));
            string_append_as(run, out, escaped, text, start);
            copied = at;
        }
    }
    string_append(run, out, string_slice(text, copied, text.length));
    string_append_text(run, out, quote);
}

static void print_list(jinja_run *run, string *out, value self)
{
    const list *items = self.list;
    bool is_tuple = items->flavor == LIST_TUPLE || items->flavor == LIST_GROUP;
    if (items->flavor == LIST_GENERATOR)
        jinja_fail(run, "a generator cannot be printed; pass it through the list filter");
    if (items->flavor >= LIST_RANGE) {
        string_append_text(run, out, value_type_name(self));
        string_append_text(run, out, "(");
    }
    if (items->flavor == LIST_RANGE) {
        int64_t bounds[] = {items->start, items->stop, items->step};
        for (int i = 0; i < (items->step == 1 ? 2 : 3); i++) {
            string_append_text(run, out, i > 0 ? ", " : "");
            print_repr(run, out, value_integer(bounds[i]));
        }
    } else {
        string_append_text(run, out, is_tuple ? "(" : "[");
        for (size_t i = 0; i < items->count; i++) {
            string_append_text(run, out, i > 0 ? ", " : "");
            print_repr(run, out, items->items[i]);
        }
        string_append_text(run, out, !is_tuple ? "]" : items->count == 1 ? ",)" : ")");
    }
    string_append_text(run, out, items->flavor >= LIST_RANGE ? ")" : "");
}

static void print_dict(jinja_run *run, string *out, value self)
{
    string_append_text(run, out, self.kind == VALUE_NAMESPACE ? "<Namespace {" : "{");
    for (size_t i = 0; i < self.dict->count; i++) {
        string_append_text(run, out, i > 0 ? ", " : "");
        print_repr(run, out, self.dict->keys[i]);
        string_append_text(run, out, ": ");
        print_repr(run, out, self.dict->values[i]);
    }
    string_append_text(run, out, self.kind == VALUE_NAMESPACE ? "}>" : "}");
}

void print_repr(jinja_run *run, string *out, value self)
{
    char number[NUMBER_BYTES];
    jinja_enter(run);
    switch (self.kind) {
    case VALUE_MISSING:
    case VALUE_UNDEFINED:
        string_append_text(run, out, "Undefined");
        break;
    case VALUE_NONE:
        string_append_text(run, out, "None");
        break;
    case VALUE_BOOLEAN:
        string_append_text(run, out, self.integer ? "True" : "False");
        break;
    case VALUE_INTEGER:
        snprintf(number, sizeof number, "%" PRId64, self.integer);
        string_append_text(run, out, number);
        break;
    case VALUE_REAL:
        print_real(run, out, self.real);
        break;
    case VALUE_STRING:
        string_append_text(run, out, self.text.is_markup ? "Markup(" : "");
        print_quoted(run, out, self.text, QUOTE_PYTHON);
        string_append_text(run, out, self.text.is_markup ? ")" : "");
        break;
    case VALUE_LIST:
        print_list(run, out, self);
        break;
    case VALUE_DICT:
    case VALUE_NAMESPACE:
        print_dict(run, out, self);
        break;
    default: /* Python would print an address */
        string_append_text(run, out, "<");
        string_append_text(run, out, value_type_name(self));
        string_append_text(run, out, ">");
    }
    jinja_leave(run);
}

string value_to_string(jinja_run *run, value self)
{
    if (self.kind == VALUE_STRING)
        return self.text;
    string out = {0};
    if (self.kind > VALUE_UNDEFINED)
        print_repr(run, &out, self);
    return out;
}

static void break_line(jinja_run *run, string *out, const json_style *style, int level)
{
    if (!style->is_indented)
        return;
    string_append_text(run, out, "\n");
    string_append_repeated(run, out, style->indent, level);
}

static void print_json_at(jinja_run *run, string *out, value self, const json_style *style, int level);

static void print_json_member(jinja_run *run, string *out, const list *pair, const json_style *style,
                              int level)
{
    value key = pair->items[0];
    if (key.kind < VALUE_NONE || key.kind > VALUE_STRING)
        jinja_fail(run, "keys must be str, int, float, bool or None, not %s", value_type_name(key));
    const char *quote = key.kind == VALUE_STRING ? "" : "\"";
    string_append_text(run, out, quote);
    print_json_at(run, out, key, style, level);
    string_append_text(run, out, quote);
    string_append(run, out, style->key_separator);
    print_json_at(run, out, pair->items[1], style, level);
}

static void print_json_container(jinja_run *run, string *out, value self, const json_style *style, int level)
{
    bool is_object = self.kind == VALUE_DICT;
    const list *items = is_object ? dict_view(run, self.dict, LIST_ITEMS).list : self.list;
    if (is_object && style->sort_keys)
        items = list_sorted(run, items, dict_view(run, self.dict, LIST_KEYS).list, false).list;
    string_append_text(run, out, is_object ? "{" : "[");
    for (size_t i = 0; i < items->count; i++) {
        if (i > 0)
            string_append(run, out, style->item_separator);
        break_line(run, out, style, level + 1);
        if (is_object)
            print_json_member(run, out, items->items[i].list, style, level + 1);
        else
            print_json_at(run, out, items->items[i], style, level + 1);
    }
    if (items->count > 0)
        break_line(run, out, style, level);
    string_append_text(run, out, is_object ? "}" : "]");
}

static void print_json_at(jinja_run *run, string *out, value self, const json_style *style, int level)
{
    jinja_enter(run);
    if (self.kind == VALUE_NONE)
        string_append_text(run, out, "null");
    else if (self.kind == VALUE_BOOLEAN)
        string_append_text(run, out, self.integer ? "true" : "false");
    else if (self.kind == VALUE_REAL && !isfinite(self.real))
        string_append_text(run, out, isnan(self.real) ? "NaN" : self.real < 0 ? "-Infinity" : "Infinity");
    else if (value_is_number(self))
        print_repr(run, out, self);
    else if (self.kind == VALUE_STRING)
        print_quoted(run, out, self.text, style->ascii_only ? QUOTE_JSON_ASCII : QUOTE_JSON);
    else if (self.kind == VALUE_DICT || (self.kind == VALUE_LIST && self.list->flavor <= LIST_GROUP))
        print_json_container(run, out, self, style, level);
    else
        jinja_fail(run, "Object of type %s is not JSON serializable", value_type_name(self));
    jinja_leave(run);
}

void print_json(jinja_run *run, string *out, value self, const json_style *style)
{
    print_json_at(run, out, self, style, 0);
}
