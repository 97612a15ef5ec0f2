/* The methods of Python's strings. */
#include "base/array.h"
#include "chat_templates/jinja/builtins.h"
#include "chat_templates/jinja/letters.h"
#include "chat_templates/jinja/operators.h"
#include "chat_templates/jinja/print.h"

enum {
    FROM_LEFT = 0,
    FROM_RIGHT = 1,
    MUST_FIND = 2,
    FROM_BOTH = 4,
};

static value recase(jinja_run *run, const builtin_call *call)
{
    return value_string(string_recase(run, call->self.text, call->variant));
}

static value is_of_class(jinja_run *run, const builtin_call *call)
{
    return value_boolean(string_is_of_class(run, call->self.text, call->variant));
}

static value strip(jinja_run *run, const builtin_call *call)
{
    bool has_characters = value_is_given(call->at[0]);
    string characters = has_characters ? value_as_string(run, call->at[0]) : (string){0};
    return value_string(
        string_strip(run, call->self.text, has_characters ? &characters : NULL, call->variant));
}

/* The part between the optional start and end that follow the first argument. */
static string window(jinja_run *run, const builtin_call *call)
{
    if (!value_is_given(call->at[1]) && !value_is_given(call->at[2]))
        return call->self.text;
    return value_slice(run, call->self, call->at[1], call->at[2], (value){0}).text;
}

static bool has_affix(jinja_run *run, string text, string affix, bool at_end)
{
    jinja_spend_bytes(run, affix.length);
    return affix.length <= text.length && string_has_at(text, at_end ? text.length - affix.length : 0, affix);
}

static value test_affix(jinja_run *run, const builtin_call *call)
{
    string text = window(run, call);
    value affixes = call->at[0];
    if (affixes.kind != VALUE_LIST || affixes.list->flavor != LIST_TUPLE)
        return value_boolean(has_affix(run, text, value_as_string(run, affixes), call->variant));
    for (size_t i = 0; i < affixes.list->count; i++)
        if (has_affix(run, text, value_as_string(run, affixes.list->items[i]), call->variant))
            return value_boolean(true);
    return value_boolean(false);
}

static value remove_affix(jinja_run *run, const builtin_call *call)
{
    string text = call->self.text;
    string affix = value_as_string(run, call->at[0]);
    size_t length = has_affix(run, text, affix, call->variant) ? affix.length : 0;
    return value_string(call->variant == FROM_RIGHT ? string_slice(text, 0, text.length - length)
                                                    : string_slice(text, length, text.length));
}

static size_t search(jinja_run *run, string text, string part, bool from_right)
{
    return from_right ? string_find_last(run, text, text.length, part) : string_find(run, text, 0, part);
}

static value find(jinja_run *run, const builtin_call *call)
{
    string text = window(run, call);
    size_t found = search(run, text, value_as_string(run, call->at[0]), call->variant & FROM_RIGHT);
    if (found == STRING_NOT_FOUND && call->variant & MUST_FIND)
        jinja_fail(run, "substring not found");
    if (found == STRING_NOT_FOUND)
        return value_integer(-1);
    size_t offset = found + (text.data ? (size_t)(text.data - call->self.text.data) : 0);
    return value_integer((int64_t)string_character_count(run, string_slice(call->self.text, 0, offset)));
}

static value count(jinja_run *run, const builtin_call *call)
{
    string text = window(run, call);
    string part = value_as_string(run, call->at[0]);
    if (part.length == 0)
        return value_integer((int64_t)string_character_count(run, text) + 1);
    int64_t total = 0;
    for (size_t at = 0; (at = string_find(run, text, at, part)) != STRING_NOT_FOUND; at += part.length)
        total++;
    return value_integer(total);
}

static value replace(jinja_run *run, const builtin_call *call)
{
    return value_string(string_replace(run, call->self.text, value_as_string(run, call->at[0]),
                                       value_as_string(run, call->at[1]),
                                       value_integer_or(run, call->at[2], -1)));
}

/* Takes the piece at one end off `text`, with its separator. False if there is no separator. */
static bool cut_piece(jinja_run *run, string *text, string separator, bool from_right, string *piece)
{
    size_t found = search(run, *text, separator, from_right);
    if (found == STRING_NOT_FOUND)
        return false;
    string before = string_slice(*text, 0, found);
    string after = string_slice(*text, found + separator.length, text->length);
    *piece = from_right ? after : before;
    *text = from_right ? before : after;
    return true;
}

static string cut_word(jinja_run *run, string *text, bool from_right)
{
    size_t edge = from_right ? text->length : 0;
    for (size_t at = edge; from_right ? at > 0 : at < text->length; edge = at)
        if (code_point_is_space(from_right ? string_previous(*text, &at) : string_next(*text, &at)))
            break;
    string before = string_slice(*text, 0, edge);
    string after = string_slice(*text, edge, text->length);
    *text = from_right ? before : after;
    jinja_spend_bytes(run, from_right ? after.length : before.length);
    return from_right ? after : before;
}

/* The pieces come in the order in which they are cut. */
static value split_words(jinja_run *run, string text, int64_t limit, bool from_right)
{
    value words = list_new(run, LIST_PLAIN);
    while ((text = string_strip(run, text, NULL, from_right ? STRIP_RIGHT : STRIP_LEFT)).length > 0) {
        bool is_rest = limit >= 0 && (int64_t)words.list->count == limit;
        list_append(run, words.list, value_string(is_rest ? text : cut_word(run, &text, from_right)));
        if (is_rest)
            break;
    }
    return words;
}

value string_split_words(jinja_run *run, string text)
{
    return split_words(run, text, -1, false);
}

static string separator_of(jinja_run *run, value argument)
{
    string separator = value_as_string(run, argument);
    if (separator.length == 0)
        jinja_fail(run, "empty separator");
    return separator;
}

static value split(jinja_run *run, const builtin_call *call)
{
    string text = call->self.text;
    int64_t limit = value_integer_or(run, call->at[1], -1);
    value pieces;
    if (value_is_given(call->at[0])) {
        pieces = list_new(run, LIST_PLAIN);
        string separator = separator_of(run, call->at[0]);
        string piece;
        while ((int64_t)pieces.list->count != limit &&
               cut_piece(run, &text, separator, call->variant, &piece))
            list_append(run, pieces.list, value_string(piece));
        list_append(run, pieces.list, value_string(text));
    } else {
        pieces = split_words(run, text, limit, call->variant);
    }
    return call->variant == FROM_RIGHT ? value_slice(run, pieces, (value){0}, (value){0}, value_integer(-1))
                                       : pieces;
}

static value partition(jinja_run *run, const builtin_call *call)
{
    string rest = call->self.text;
    string separator = separator_of(run, call->at[0]);
    string piece = rest;
    if (!cut_piece(run, &rest, separator, call->variant, &piece))
        rest = separator = (string){0};
    value parts =
        list_pair(run, value_string(call->variant == FROM_RIGHT ? rest : piece), value_string(separator));
    list_append(run, parts.list, value_string(call->variant == FROM_RIGHT ? piece : rest));
    return parts;
}

static bool ends_line(uint32_t code_point)
{
    return (code_point >= '\n' && code_point <= '\r') || (code_point >= 0x1C && code_point <= 0x1E) ||
           code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029;
}

const list *string_lines(jinja_run *run, string text, bool keep_ends)
{
    list *lines = list_new(run, LIST_PLAIN).list;
    jinja_spend_bytes(run, text.length);
    for (size_t start = 0, at = 0; at < text.length;) {
        size_t end = at;
        bool is_break = ends_line(string_next(text, &at));
        at += string_has_at(text, end, string_of("\r\n"));
        if (is_break || at == text.length) {
            list_append(run, lines,
                        value_string(string_slice(text, start, is_break && !keep_ends ? end : at)));
            start = at;
        }
    }
    return lines;
}

static value split_lines(jinja_run *run, const builtin_call *call)
{
    value lines = list_new(run, LIST_PLAIN);
    list_extend(run, lines.list, string_lines(run, call->self.text, value_is_true(call->at[0])));
    return lines;
}

string string_join(jinja_run *run, string separator, const list *items)
{
    string out = {0};
    jinja_spend(run, items->count);
    for (size_t i = 0; i < items->count; i++) {
        if (i > 0)
            string_append(run, &out, separator);
        string_append(run, &out, value_as_string(run, list_at(items, i)));
    }
    return out;
}

static value join(jinja_run *run, const builtin_call *call)
{
    return value_string(string_join(run, call->self.text, value_iterate(run, call->at[0])));
}

static int64_t padding_for(jinja_run *run, string text, int64_t width)
{
    return MAX(MAX(width, 0) - (int64_t)string_character_count(run, text), 0);
}

static string pad(jinja_run *run, string text, string fill, int64_t before, int64_t after)
{
    string out = {0};
    string_append_repeated(run, &out, fill, before);
    string_append(run, &out, text);
    string_append_repeated(run, &out, fill, after);
    return out;
}

string string_center(jinja_run *run, string text, int64_t width, string fill)
{
    int64_t padding = padding_for(run, text, width);
    int64_t before = padding / 2 + (padding & width & 1);
    return pad(run, text, fill, before, padding - before);
}

static value justify(jinja_run *run, const builtin_call *call)
{
    string text = call->self.text;
    int64_t width = value_as_integer(run, call->at[0]);
    string fill = value_is_given(call->at[1]) ? value_as_string(run, call->at[1]) : string_of(" ");
    if (string_character_count(run, fill) != 1)
        jinja_fail(run, "the fill must be exactly one character long");
    if (call->variant == FROM_BOTH)
        return value_string(string_center(run, text, width, fill));
    int64_t padding = padding_for(run, text, width);
    int64_t before = call->variant == FROM_RIGHT ? padding : 0;
    return value_string(pad(run, text, fill, before, padding - before));
}

static value fill_with_zeros(jinja_run *run, const builtin_call *call)
{
    string text = call->self.text;
    size_t sign_length = text.length > 0 && (text.data[0] == '-' || text.data[0] == '+');
    string out = string_slice(text, 0, sign_length);
    string_append_repeated(run, &out, string_of("0"),
                           padding_for(run, text, value_as_integer(run, call->at[0])));
    string_append(run, &out, string_slice(text, sign_length, text.length));
    return value_string(out);
}

static value expand_tabs(jinja_run *run, const builtin_call *call)
{
    enum {
        DEFAULT_TAB_SIZE = 8
    };
    string text = call->self.text;
    int64_t size = value_integer_or(run, call->at[0], DEFAULT_TAB_SIZE);
    string out = {0};
    int64_t column = 0;
    jinja_spend(run, text.length);
    for (size_t start = 0, at = 0; at < text.length; start = at) {
        uint32_t code_point = string_next(text, &at);
        if (code_point != '\t')
            string_append(run, &out, string_slice(text, start, at));
        else if (size > 0)
            string_append_repeated(run, &out, string_of(" "), size - column % size);
        column = code_point == '\t' || code_point == '\n' || code_point == '\r' ? 0 : column + 1;
    }
    return value_string(out);
}

static value format(jinja_run *run, const builtin_call *call)
{
    return value_string(
        format_braces(run, call->self.text, &call->arguments->positional, &call->arguments->named));
}

const builtin string_methods[] = {
    {"strip", strip, "chars?", STRIP_BOTH},
    {"lstrip", strip, "chars?", STRIP_LEFT},
    {"rstrip", strip, "chars?", STRIP_RIGHT},
    {"startswith", test_affix, "prefix start? end?", FROM_LEFT},
    {"endswith", test_affix, "suffix start? end?", FROM_RIGHT},
    {"removeprefix", remove_affix, "prefix", FROM_LEFT},
    {"removesuffix", remove_affix, "suffix", FROM_RIGHT},
    {"split", split, "sep? maxsplit?", FROM_LEFT},
    {"rsplit", split, "sep? maxsplit?", FROM_RIGHT},
    {"partition", partition, "sep", FROM_LEFT},
    {"rpartition", partition, "sep", FROM_RIGHT},
    {"splitlines", split_lines, "keepends?", 0},
    {"join", join, "iterable", 0},
    {"replace", replace, "old new count?", 0},
    {"find", find, "sub start? end?", FROM_LEFT},
    {"rfind", find, "sub start? end?", FROM_RIGHT},
    {"index", find, "sub start? end?", FROM_LEFT | MUST_FIND},
    {"rindex", find, "sub start? end?", FROM_RIGHT | MUST_FIND},
    {"count", count, "sub start? end?", 0},
    {"format", format, "*", 0},
    {"ljust", justify, "width fillchar?", FROM_LEFT},
    {"rjust", justify, "width fillchar?", FROM_RIGHT},
    {"center", justify, "width fillchar?", FROM_BOTH},
    {"zfill", fill_with_zeros, "width", 0},
    {"expandtabs", expand_tabs, "tabsize?", 0},
    {"lower", recase, "", CASE_LOWER},
    {"upper", recase, "", CASE_UPPER},
    {"casefold", recase, "", CASE_FOLDED},
    {"swapcase", recase, "", CASE_SWAPPED},
    {"capitalize", recase, "", CASE_CAPITALIZED},
    {"title", recase, "", CASE_TITLE},
    {"isalpha", is_of_class, "", CLASS_ALPHABETIC},
    {"isalnum", is_of_class, "", CLASS_ALPHANUMERIC},
    {"isdecimal", is_of_class, "", CLASS_DECIMAL},
    {"isdigit", is_of_class, "", CLASS_DECIMAL},
    {"isnumeric", is_of_class, "", CLASS_NUMERIC},
    {"isspace", is_of_class, "", CLASS_SPACE},
    {"isascii", is_of_class, "", CLASS_ASCII},
    {"isprintable", is_of_class, "", CLASS_PRINTABLE},
    {"islower", is_of_class, "", CLASS_LOWER},
    {"isupper", is_of_class, "", CLASS_UPPER},
    {"istitle", is_of_class, "", CLASS_TITLE},
    {0},
};
