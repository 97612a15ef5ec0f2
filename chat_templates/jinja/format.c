/* Python's two ways of formatting into a string: the % operator and str.format. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "chat_templates/jinja/operators.h"
#include "chat_templates/jinja/print.h"

enum {
    MAX_PRECISION = 100,
    MAX_WIDTH = 1 << 20,
    DIGIT_BYTES = 512,
    DEFAULT_PRECISION = 6,
};

typedef struct {
    string fill;
    char align; /* one of <>^= or NUL */
    char sign;
    char grouping;
    char type;
    bool alternate;
    int64_t width;
    int64_t precision; /* negative if there is none */
} field_style;

typedef struct {
    string text;
    size_t at;
} format_reader;

/* The next byte, if it is one of `choices`, or NUL. */
static char take_one_of(format_reader *reader, const char *choices)
{
    char next = reader->at < reader->text.length ? reader->text.data[reader->at] : '\0';
    if (next == '\0' || !strchr(choices, next))
        return '\0';
    reader->at++;
    return next;
}

static int64_t take_count(jinja_run *run, format_reader *reader)
{
    int64_t count = 0;
    for (char digit; (digit = take_one_of(reader, "0123456789"));)
        if ((count = count * 10 + digit - '0') > MAX_WIDTH)
            jinja_fail(run, "a number in a format is too large");
    return count;
}

/* Up to the first of `ends`, or the end. */
static string take_until(format_reader *reader, const char *ends)
{
    size_t start = reader->at;
    while (reader->at < reader->text.length && !find_byte(ends, reader->text.data[reader->at]))
        reader->at++;
    return string_slice(reader->text, start, reader->at);
}

static void append_padded(jinja_run *run, string *out, const char *prefix, string body,
                          const field_style *style, char align)
{
    int64_t padding = style->width - (int64_t)(strlen(prefix) + string_character_count(run, body));
    int64_t before = align == '>' ? padding : align == '^' ? padding / 2 : 0;
    string_append_repeated(run, out, style->fill, before);
    string_append_text(run, out, prefix);
    string_append_repeated(run, out, style->fill, align == '=' ? padding : 0);
    string_append(run, out, body);
    string_append_repeated(run, out, style->fill, align == '=' ? 0 : padding - before);
}

static void append_text_field(jinja_run *run, string *out, string text, const field_style *style)
{
    if (style->precision >= 0)
        text = string_slice(text, 0, string_character_offset(run, text, (size_t)style->precision));
    append_padded(run, out, "", text, style, style->align ? style->align : '<');
}

static void write_integer(char digits[DIGIT_BYTES], int64_t integer, const field_style *style)
{
    char type = (char)tolower(style->type);
    uint64_t base = type == 'x' ? 16 : type == 'o' ? 8 : type == 'b' ? 2 : 10;
    char *start = digits + DIGIT_BYTES - 1;
    *start = '\0';
    uint64_t magnitude = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
    for (int64_t count = 0; magnitude > 0 || count == 0 || count < style->precision;
         count++, magnitude /= base)
        *--start = "0123456789abcdef"[magnitude % base];
    memmove(digits, start, strlen(start) + 1);
}

static void write_real(jinja_run *run, char digits[DIGIT_BYTES], double real, const field_style *style)
{
    int precision = style->precision < 0 ? DEFAULT_PRECISION : (int)style->precision;
    char type = (char)tolower(style->type);
    jinja_spend_bytes(run, DIGIT_BYTES);
    if (type == 'f')
        snprintf(digits, DIGIT_BYTES, "%.*f", precision, real);
    else if (type == '%')
        snprintf(digits, DIGIT_BYTES, "%.*f%%", precision, real * 100);
    else if (type == 'e')
        snprintf(digits, DIGIT_BYTES, "%.*e", precision, real);
    else if (type == 'g' || style->precision >= 0)
        snprintf(digits, DIGIT_BYTES, "%.*g", precision, real);
    else
        snprintf(digits, DIGIT_BYTES, "%s", string_terminated(run, value_to_string(run, value_real(real))));
    if (type == '\0' && !strpbrk(digits, ".en"))
        memcpy(digits + strlen(digits), ".0", sizeof ".0");
}

static void append_number_field(jinja_run *run, string *out, value number, const field_style *style)
{
    if (style->precision > MAX_PRECISION)
        jinja_fail(run, "a precision may be at most %d", MAX_PRECISION);
    char digits[DIGIT_BYTES];
    double real = value_as_real(run, number);
    if (style->type ? strchr("dxXob", style->type) != NULL : value_is_integral(number))
        write_integer(digits, value_as_integer(run, number), style);
    else
        write_real(run, digits, fabs(real), style);
    string body = {0};
    size_t whole_digits = strspn(digits, "0123456789");
    for (size_t i = 0; digits[i]; i++) {
        if (style->grouping && i > 0 && i < whole_digits && (whole_digits - i) % 3 == 0)
            string_append_character(run, &body, (uint32_t)style->grouping, false);
        string_append_character(run, &body, (uint32_t)(isupper(style->type) ? toupper(digits[i]) : digits[i]),
                                false);
    }
    char prefix[sizeof "-0x"] = {signbit(real) ? '-' : style->sign == '-' ? '\0' : style->sign};
    if (style->alternate && style->type && strchr("xXob", style->type))
        memcpy(prefix + strlen(prefix), (char[]){'0', style->type}, 2);
    append_padded(run, out, prefix, body, style, style->align ? style->align : '>');
}

static string repr_of(jinja_run *run, value item)
{
    string text = {0};
    print_repr(run, &text, item);
    return text;
}

static string character_of(jinja_run *run, value item)
{
    if (item.kind == VALUE_STRING && string_character_count(run, item.text) == 1)
        return item.text;
    string text = {0};
    int64_t code_point = value_as_integer(run, item);
    string_append_character(run, &text, code_point > INT32_MAX ? UINT32_MAX : (uint32_t)code_point, false);
    return text;
}

static field_style read_percent_style(jinja_run *run, format_reader *reader)
{
    field_style style = {.fill = string_of(" "), .align = '>', .precision = -1};
    bool pads_with_zeros = false;
    for (char flag; (flag = take_one_of(reader, "-+ #0"));) {
        style.align = flag == '-' ? '<' : style.align;
        style.sign = flag == '+' || (flag == ' ' && !style.sign) ? flag : style.sign;
        style.alternate |= flag == '#';
        pads_with_zeros |= flag == '0';
    }
    style.width = take_count(run, reader);
    if (take_one_of(reader, "."))
        style.precision = take_count(run, reader);
    style.type = take_one_of(reader, "srcdiuxXofFeEgG");
    if (!style.type)
        jinja_fail(run, "unsupported format character at index %zu", reader->at);
    if (pads_with_zeros && style.align == '>' && !strchr("src", style.type)) {
        style.fill = string_of("0");
        style.align = '=';
    }
    return style;
}

static void append_percent_field(jinja_run *run, string *out, value item, field_style style)
{
    if (strchr("src", style.type)) {
        append_text_field(run, out,
                          style.type == 's'   ? value_to_string(run, item)
                          : style.type == 'r' ? repr_of(run, item)
                                              : character_of(run, item),
                          &style);
        return;
    }
    if (strchr("diu", style.type)) {
        style.type = 'd';
        item = item.kind == VALUE_REAL ? value_integer(real_to_integer(run, item.real)) : item;
    }
    append_number_field(run, out, item, &style);
}

string format_percent(jinja_run *run, string format, value arguments)
{
    bool is_tuple = arguments.kind == VALUE_LIST && arguments.list->flavor == LIST_TUPLE;
    size_t count = is_tuple ? arguments.list->count : 1;
    size_t used = 0;
    string out = {0};
    format_reader reader = {.text = format};
    for (;;) {
        string_append(run, &out, take_until(&reader, "%"));
        if (!take_one_of(&reader, "%"))
            break;
        if (take_one_of(&reader, "%")) {
            string_append_as(run, &out, "%", format, reader.at - 1);
            continue;
        }
        value item;
        if (take_one_of(&reader, "(")) {
            item = value_item(run, arguments, value_string(take_until(&reader, ")")));
            value_require_defined(run, item);
            take_one_of(&reader, ")");
        } else if (used++ < count) {
            item = is_tuple ? arguments.list->items[used - 1] : arguments;
        } else {
            jinja_fail(run, "not enough arguments for format string");
        }
        append_percent_field(run, &out, item, read_percent_style(run, &reader));
    }
    if (used < count && (is_tuple || arguments.kind == VALUE_STRING || !value_is_iterable(arguments)))
        jinja_fail(run, "not all arguments converted during string formatting");
    return out;
}

static field_style read_brace_style(jinja_run *run, string text, bool is_number)
{
    field_style style = {.fill = string_of(" "), .precision = -1};
    format_reader reader = {.text = text};
    if (text.length > 0)
        string_next(text, &reader.at);
    string first = string_slice(text, 0, reader.at);
    style.align = take_one_of(&reader, "<>^=");
    bool has_fill = style.align != '\0';
    if (has_fill) {
        style.fill = first;
    } else {
        reader.at = 0;
        style.align = take_one_of(&reader, "<>^=");
    }
    style.sign = take_one_of(&reader, "+- ");
    style.alternate = take_one_of(&reader, "#");
    if (take_one_of(&reader, "0") && !has_fill) {
        style.fill = string_of("0");
        style.align = !style.align && is_number ? '=' : style.align;
    }
    style.width = take_count(run, &reader);
    style.grouping = take_one_of(&reader, ",_");
    if (take_one_of(&reader, "."))
        style.precision = take_count(run, &reader);
    style.type = take_one_of(&reader, is_number ? "dxXobfFeEgG%" : "s");
    if (reader.at < text.length)
        jinja_fail(run, "the format '%.*s' does not suit its value", STRING_FORMAT(text));
    return style;
}

/* A name, or a number as an index. */
static value key_of(jinja_run *run, string name)
{
    format_reader reader = {.text = name};
    int64_t index = take_count(run, &reader);
    return name.length > 0 && reader.at == name.length ? value_integer(index) : value_string(name);
}

static value read_field_value(jinja_run *run, format_reader *reader, const list *positional,
                              const dict *named, int64_t *next_index)
{
    string name = take_until(reader, ".[!:}");
    value key = name.length == 0 ? value_integer((*next_index)++) : key_of(run, name);
    const value *found = key.kind == VALUE_STRING                  ? dict_find(run, named, key)
                         : (size_t)key.integer < positional->count ? &positional->items[key.integer]
                                                                   : NULL;
    if (!found)
        jinja_fail(run, "format has no argument for {%.*s}", STRING_FORMAT(name));
    value item = *found;
    for (char access; (access = take_one_of(reader, ".["));) {
        name = take_until(reader, access == '.' ? ".[!:}" : "]");
        item = access == '.' ? value_attribute(run, item, name) : value_item(run, item, key_of(run, name));
        take_one_of(reader, "]");
    }
    if (!take_one_of(reader, "!"))
        return item;
    return value_string(take_one_of(reader, "rs") == 'r' ? repr_of(run, item) : value_to_string(run, item));
}

string format_braces(jinja_run *run, string format, const list *positional, const dict *named)
{
    string out = {0};
    format_reader reader = {.text = format};
    int64_t next_index = 0;
    for (;;) {
        string_append(run, &out, take_until(&reader, "{}"));
        const char brace[] = {take_one_of(&reader, "{}"), '\0'};
        if (!*brace)
            return out;
        if (take_one_of(&reader, brace)) {
            string_append_as(run, &out, brace, format, reader.at - 1);
            continue;
        }
        if (*brace == '}')
            jinja_fail(run, "single '}' in a format string");
        value item = read_field_value(run, &reader, positional, named, &next_index);
        string description = take_one_of(&reader, ":") ? take_until(&reader, "{}") : (string){0};
        if (!take_one_of(&reader, "}"))
            jinja_fail(run, "expected '}' in a format string");
        bool is_number = value_is_number(item) && description.length > 0;
        field_style style = read_brace_style(run, description, is_number);
        if (is_number)
            append_number_field(run, &out, item, &style);
        else
            append_text_field(run, &out, value_to_string(run, item), &style);
    }
}
