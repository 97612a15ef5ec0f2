/* The filters that work on text. */
#include <ctype.h>
#include <stdio.h>

#include "base/array.h"
#include "chat_templates/jinja/builtins.h"
#include "chat_templates/jinja/letters.h"
#include "chat_templates/jinja/print.h"

enum {
    DEFAULT_CENTER_WIDTH = 80,
    DEFAULT_INDENT_WIDTH = 4,
    DEFAULT_TRUNCATED_LENGTH = 255,
    DEFAULT_LEEWAY = 5,
    DEFAULT_WRAP_WIDTH = 79,
};

typedef enum {
    MARKUP_KEEP,
    MARKUP_TRUST,
    MARKUP_ESCAPE,
    MARKUP_ESCAPE_AGAIN,
} markup_change;

static string text_or(jinja_run *run, value given, const char *fallback)
{
    return value_is_given(given) ? value_as_string(run, given) : string_of(fallback);
}

static value to_string(jinja_run *run, const builtin_call *call)
{
    string text = value_to_string(run, call->self);
    if (call->variant == MARKUP_TRUST || call->variant == MARKUP_ESCAPE_AGAIN)
        text.is_markup = call->variant == MARKUP_TRUST;
    return value_string(call->variant >= MARKUP_ESCAPE ? string_escape_html(run, text) : text);
}

static value recase(jinja_run *run, const builtin_call *call)
{
    return value_string(string_recase(run, value_to_string(run, call->self), call->variant));
}

static value trim(jinja_run *run, const builtin_call *call)
{
    string characters = text_or(run, call->at[0], "");
    return value_string(string_strip(run, value_to_string(run, call->self),
                                     value_is_given(call->at[0]) ? &characters : NULL, STRIP_BOTH));
}

static value replace(jinja_run *run, const builtin_call *call)
{
    string out = string_replace(run, value_to_string(run, call->self), value_to_string(run, call->at[0]),
                                value_to_string(run, call->at[1]), value_integer_or(run, call->at[2], -1));
    out.is_markup = false;
    return value_string(out);
}

static value center(jinja_run *run, const builtin_call *call)
{
    return value_string(string_center(run, value_to_string(run, call->self),
                                      value_integer_or(run, call->at[0], DEFAULT_CENTER_WIDTH),
                                      string_of(" ")));
}

static value format(jinja_run *run, const builtin_call *call)
{
    const call_arguments *given = call->arguments;
    if (given->positional.count > 0 && given->named.count > 0)
        jinja_fail(run, "format cannot take positional and keyword arguments at the same time");
    value arguments = given->named.count > 0 ? dict_new(run, VALUE_DICT) : list_new(run, LIST_TUPLE);
    if (given->named.count > 0)
        *arguments.dict = given->named;
    else
        list_extend(run, arguments.list, &given->positional);
    return value_string(format_percent(run, value_to_string(run, call->self), arguments));
}

static value indent(jinja_run *run, const builtin_call *call)
{
    string margin = call->at[0].kind == VALUE_STRING ? call->at[0].text : (string){0};
    if (call->at[0].kind != VALUE_STRING)
        string_append_repeated(run, &margin, string_of(" "),
                               value_integer_or(run, call->at[0], DEFAULT_INDENT_WIDTH));
    string text = value_as_string(run, call->self);
    string out = {.is_markup = text.is_markup};
    string_append_text(run, &text, "\n");
    const list *lines = string_lines(run, text, false);
    for (size_t i = 0; i < lines->count; i++) {
        string line = lines->items[i].text;
        string_append_text(run, &out, i > 0 ? "\n" : "");
        if (i == 0 ? value_is_true(call->at[1]) : line.length > 0 || value_is_true(call->at[2]))
            string_append(run, &out, margin);
        string_append(run, &out, line);
    }
    return value_string(out);
}

static value truncate_text(jinja_run *run, const builtin_call *call)
{
    int64_t length = value_integer_or(run, call->at[0], DEFAULT_TRUNCATED_LENGTH);
    string ending = text_or(run, call->at[2], "...");
    int64_t ending_length = (int64_t)string_character_count(run, ending);
    int64_t leeway = value_integer_or(run, call->at[3], DEFAULT_LEEWAY);
    if (length < ending_length || leeway < 0)
        jinja_fail(run, "truncate needs room for its ending, and a leeway that is not negative");
    if ((int64_t)value_length(run, call->self) - leeway <= length)
        return call->self;
    string text = value_as_string(run, call->self);
    text.length = string_character_offset(run, text, (size_t)(length - ending_length));
    if (!value_is_true(call->at[1])) {
        size_t last_space = string_find_last(run, text, text.length, string_of(" "));
        text.length = MIN(text.length, last_space);
    }
    string_append(run, &text, ending);
    return value_string(text);
}

static value count_words(jinja_run *run, const builtin_call *call)
{
    string text = value_to_string(run, call->self);
    jinja_spend(run, text.length);
    int64_t count = 0;
    bool in_word = false;
    for (size_t at = 0; at < text.length;) {
        bool is_word = code_point_is_word(string_next(text, &at));
        count += is_word && !in_word;
        in_word = is_word;
    }
    return value_integer(count);
}

static bool is_blank_at(string text, size_t at)
{
    return isspace((uint8_t)text.data[at]);
}

static bool is_letter_at(string text, size_t at)
{
    return at < text.length && (isalpha((uint8_t)text.data[at]) || (uint8_t)text.data[at] >= 0x80);
}

/* A line may break between white space and the rest, and after a hyphen that has two letters on each side. */
static size_t chunk_end(string line, size_t start, bool breaks_on_hyphens)
{
    size_t at = start + 1;
    while (at < line.length && is_blank_at(line, at) == is_blank_at(line, start) &&
           !(breaks_on_hyphens && at >= 3 && line.data[at - 1] == '-' && is_letter_at(line, at - 3) &&
             is_letter_at(line, at - 2) && is_letter_at(line, at) && is_letter_at(line, at + 1)))
        at++;
    return at;
}

typedef struct {
    size_t width;
    bool breaks_long_words;
    bool breaks_on_hyphens;
} wrapping;

/* Where the row that begins at `start` ends. */
static size_t fill_row(jinja_run *run, string line, size_t start, const wrapping *style)
{
    size_t room = style->width;
    for (size_t at = start; at < line.length;) {
        string chunk = string_slice(line, at, chunk_end(line, at, style->breaks_on_hyphens));
        size_t size = string_character_count(run, chunk);
        if (size > style->width && style->breaks_long_words)
            return at + string_character_offset(run, chunk, room);
        if (size > room)
            return at == start ? at + chunk.length : at;
        room -= size;
        at += chunk.length;
    }
    return line.length;
}

static value wrap_words(jinja_run *run, const builtin_call *call)
{
    int64_t width = value_integer_or(run, call->at[0], DEFAULT_WRAP_WIDTH);
    if (width <= 0)
        jinja_fail(run, "the width of wordwrap must be positive");
    wrapping style = {(size_t)width, call->at[1].kind == VALUE_MISSING || value_is_true(call->at[1]),
                      call->at[3].kind == VALUE_MISSING || value_is_true(call->at[3])};
    const list *lines = string_lines(run, value_as_string(run, call->self), false);
    list *rows = list_new(run, LIST_PLAIN).list;
    for (size_t i = 0; i < lines->count; i++) {
        string line = lines->items[i].text;
        size_t first_row = rows->count;
        for (size_t start = 0, end; start < line.length; start = end) {
            if (rows->count > first_row && is_blank_at(line, start))
                start = chunk_end(line, start, false);
            end = fill_row(run, line, start, &style);
            string row = string_strip(run, string_slice(line, start, end), NULL, STRIP_RIGHT);
            if (row.length > 0)
                list_append(run, rows, value_string(row));
        }
        if (rows->count == first_row)
            list_append(run, rows, value_string((string){0}));
    }
    return value_string(string_join(run, text_or(run, call->at[2], "\n"), rows));
}

static string remove_between(jinja_run *run, string text, const char *opening, const char *closing)
{
    string out = {0};
    size_t copied = 0;
    for (;;) {
        size_t start = string_find(run, text, copied, string_of(opening));
        size_t end = string_find(run, text, start, string_of(closing));
        if (end == STRING_NOT_FOUND)
            break;
        string_append(run, &out, string_slice(text, copied, start));
        copied = end + strlen(closing);
    }
    string_append(run, &out, string_slice(text, copied, text.length));
    return out;
}

/* Of HTML's entities it knows those that escaping writes. */
static value strip_tags(jinja_run *run, const builtin_call *call)
{
    static const char *const entities[][2] = {{"&lt;", "<"},   {"&gt;", ">"},  {"&quot;", "\""},
                                              {"&#34;", "\""}, {"&#39;", "'"}, {"&amp;", "&"}};
    string text = remove_between(run, value_to_string(run, call->self), "<!--", "-->");
    text = remove_between(run, text, "<", ">");
    text = string_join(run, string_of(" "), string_split_words(run, text).list);
    for (size_t i = 0; i < COUNT_OF(entities); i++)
        text = string_replace(run, text, string_of(entities[i][0]), string_of(entities[i][1]), -1);
    return value_string(text);
}

static void append_url_quoted(jinja_run *run, string *out, value item, bool in_query)
{
    string text = value_to_string(run, item);
    jinja_spend(run, text.length);
    for (size_t at = 0; at < text.length; at++) {
        uint8_t byte = (uint8_t)text.data[at];
        char quoted[sizeof "%00"] = {byte == ' ' ? '+' : (char)byte};
        if (!isalnum(byte) && (byte == '\0' || !strchr(in_query ? "_.-~ " : "_.-~/", byte)))
            snprintf(quoted, sizeof quoted, "%%%02X", byte);
        string_append_as(run, out, quoted, text, at);
    }
}

static value encode_url(jinja_run *run, const builtin_call *call)
{
    value self = call->self;
    string out = {0};
    if (self.kind != VALUE_DICT && self.kind != VALUE_LIST) {
        append_url_quoted(run, &out, self, false);
        return value_string(out);
    }
    const list *pairs =
        value_iterate(run, self.kind == VALUE_DICT ? dict_view(run, self.dict, LIST_ITEMS) : self);
    for (size_t i = 0; i < pairs->count; i++) {
        const list *pair = value_iterate(run, list_at(pairs, i));
        if (pair->count != 2)
            jinja_fail(run, "urlencode takes pairs");
        string_append_text(run, &out, i > 0 ? "&" : "");
        append_url_quoted(run, &out, list_at(pair, 0), true);
        string_append_text(run, &out, "=");
        append_url_quoted(run, &out, list_at(pair, 1), true);
    }
    return value_string(out);
}

static value xml_attributes(jinja_run *run, const builtin_call *call)
{
    if (call->self.kind != VALUE_DICT)
        jinja_fail(run, "xmlattr takes a mapping");
    const dict *attributes = call->self.dict;
    bool starts_with_space = call->at[0].kind == VALUE_MISSING || value_is_true(call->at[0]);
    string out = {0};
    jinja_spend(run, attributes->count);
    for (size_t i = 0; i < attributes->count; i++) {
        if (attributes->values[i].kind <= VALUE_NONE)
            continue;
        string_append_text(run, &out, starts_with_space || out.length > 0 ? " " : "");
        string_append(run, &out, string_escape_html(run, value_as_string(run, attributes->keys[i])));
        string_append_text(run, &out, "=\"");
        string_append(run, &out, string_escape_html(run, value_to_string(run, attributes->values[i])));
        string_append_text(run, &out, "\"");
    }
    return value_string(out);
}

const builtin text_filters[] = {
    {"string", to_string, "", MARKUP_KEEP},
    {"safe", to_string, "", MARKUP_TRUST},
    {"escape", to_string, "", MARKUP_ESCAPE},
    {"e", to_string, "", MARKUP_ESCAPE},
    {"forceescape", to_string, "", MARKUP_ESCAPE_AGAIN},
    {"lower", recase, "", CASE_LOWER},
    {"upper", recase, "", CASE_UPPER},
    {"capitalize", recase, "", CASE_CAPITALIZED},
    {"title", recase, "", CASE_TITLE_WORDS},
    {"trim", trim, "chars?", 0},
    {"replace", replace, "old new count?", 0},
    {"center", center, "width?", 0},
    {"format", format, "*", 0},
    {"indent", indent, "width? first? blank?", 0},
    {"truncate", truncate_text, "length? killwords? end? leeway?", 0},
    {"wordcount", count_words, "", 0},
    {"wordwrap", wrap_words, "width? break_long_words? wrapstring? break_on_hyphens?", 0},
    {"striptags", strip_tags, "", 0},
    {"urlencode", encode_url, "", 0},
    {"xmlattr", xml_attributes, "autospace?", 0},
    {0},
};
