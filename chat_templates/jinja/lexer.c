/* Cutting a template into tokens. */
#include "chat_templates/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/array.h"

typedef struct {
    jinja_run *run;
    string source; /* followed by a NUL */
    size_t at;
    size_t counted; /* how far the lines are counted */
    token *tokens;
    size_t count;
} lexer;

static void count_lines(lexer *self)
{
    for (; self->counted < self->at; self->counted++)
        self->run->line += self->source.data[self->counted] == '\n';
}

static token *emit(lexer *self, token_kind kind, string text)
{
    self->tokens = jinja_grow(self->run, self->tokens, self->count, sizeof(token));
    self->tokens[self->count] = (token){.kind = kind, .line = self->run->line, .text = text};
    count_lines(self);
    return &self->tokens[self->count++];
}

static bool take(lexer *self, const char *text)
{
    bool is_next = string_has_at(self->source, self->at, string_of(text));
    self->at += is_next ? strlen(text) : 0;
    return is_next;
}

static char peek(const lexer *self)
{
    return self->source.data[self->at];
}

static void skip_spaces(lexer *self)
{
    string rest = string_slice(self->source, self->at, self->source.length);
    self->at = self->source.length - string_strip(self->run, rest, NULL, STRIP_LEFT).length;
}

/* Takes the end of a tag, with its sign, and the white space after it that goes with it. */
static bool take_tag_end(lexer *self, const char *end, bool trims_newline)
{
    size_t start = self->at;
    bool strips = take(self, "-");
    bool keeps = !strips && *end != '}' && take(self, "+");
    if (!take(self, end)) {
        self->at = start;
        return false;
    }
    if (strips)
        skip_spaces(self);
    else if (trims_newline && !keeps)
        take(self, "\n");
    return true;
}

/* Emits the text from `start` up to the tag at `tag`, less the white space that the tag removes. */
static void emit_data(lexer *self, size_t start, size_t tag)
{
    const char *text = self->source.data;
    string data = string_slice(self->source, start, tag);
    if (tag < self->source.length && text[tag + 2] == '-') {
        data = string_strip(self->run, data, NULL, STRIP_RIGHT);
    } else if (tag < self->source.length && text[tag + 1] != '{' && text[tag + 2] != '+') {
        size_t line_start = tag;
        while (line_start > start && text[line_start - 1] != '\n')
            line_start--;
        string indent = string_slice(self->source, line_start, tag);
        if ((line_start == 0 || text[line_start - 1] == '\n') &&
            string_strip(self->run, indent, NULL, STRIP_LEFT).length == 0)
            data.length -= indent.length;
    }
    if (data.length > 0)
        emit(self, TOKEN_DATA, data);
}

static void enter_tag(lexer *self, size_t tag)
{
    self->at = tag + strlen("{%");
    if (!take(self, "-"))
        take(self, "+");
}

/* Takes the rest of a tag that holds this word alone. */
static bool take_lone_word(lexer *self, const char *word, bool trims_newline)
{
    size_t start = self->at;
    skip_spaces(self);
    if (take(self, word)) {
        skip_spaces(self);
        if (take_tag_end(self, "%}", trims_newline))
            return true;
    }
    self->at = start;
    return false;
}

static void lex_raw_block(lexer *self)
{
    size_t start = self->at;
    size_t tag;
    do {
        tag = string_find(self->run, self->source, self->at, string_of("{%"));
        if (tag == STRING_NOT_FOUND)
            jinja_fail(self->run, "a raw block has no endraw");
        enter_tag(self, tag);
    } while (!take_lone_word(self, "endraw", true));
    emit_data(self, start, tag);
}

static void skip_comment(lexer *self)
{
    for (; !take_tag_end(self, "#}", true); self->at++)
        if (self->at == self->source.length)
            jinja_fail(self->run, "a comment is not closed");
}

static uint32_t take_code(lexer *self, int base, int least_digits, int most_digits)
{
    char digits[sizeof "0010FFFF"] = {0};
    int count = 0;
    for (; count < most_digits &&
           (base == 16 ? isxdigit((uint8_t)peek(self)) : peek(self) >= '0' && peek(self) <= '7');
         self->at++)
        digits[count++] = peek(self);
    if (count < least_digits)
        jinja_fail(self->run, "an escape in a string is cut short");
    return (uint32_t)strtoul(digits, NULL, base);
}

/* From after the backslash. */
static void lex_escape(lexer *self, string *out)
{
    static const char letters[] = "\\'\"abfnrtv";
    const char *letter = find_byte(letters, peek(self));
    uint32_t code_point = '\\'; /* of an unknown escape, which stays as it is */
    if (take(self, "\n"))
        return;
    if (letter) {
        code_point = (uint32_t) "\\'\"\a\b\f\n\r\t\v"[letter - letters];
        self->at++;
    } else if (take(self, "x")) {
        code_point = take_code(self, 16, 2, 2);
    } else if (take(self, "u")) {
        code_point = take_code(self, 16, 4, 4);
    } else if (take(self, "U")) {
        code_point = take_code(self, 16, 8, 8);
    } else if (peek(self) >= '0' && peek(self) <= '7') {
        code_point = take_code(self, 8, 1, 3);
    }
    string_append_character(self->run, out, code_point, false);
}

static value lex_string(lexer *self)
{
    const char quote[] = {self->source.data[self->at++], '\0'};
    string text = {0};
    while (!take(self, quote)) {
        if (self->at == self->source.length)
            jinja_fail(self->run, "a string is not closed");
        if (take(self, "\\"))
            lex_escape(self, &text);
        else
            string_append_character(self->run, &text, string_next(self->source, &self->at), false);
    }
    text.block = NULL; /* renderings share it, so none may grow it in place */
    return value_string(text);
}

static void skip_digits(lexer *self, bool is_hexadecimal)
{
    for (;; self->at++) {
        int next = (uint8_t)self->source.data[self->at + (peek(self) == '_')];
        if (!(is_hexadecimal ? isxdigit(next) : isdigit(next)))
            return;
    }
}

static value lex_number(lexer *self)
{
    size_t start = self->at;
    bool follows_dot = self->source.data[start - 1] == '.';
    int base = take(self, "0x") || take(self, "0X")   ? 16
               : take(self, "0o") || take(self, "0O") ? 8
               : take(self, "0b") || take(self, "0B") ? 2
                                                      : 10;
    start = self->at;
    skip_digits(self, base == 16);
    size_t integer_end = self->at;
    const char *text = self->source.data;
    if (base == 10 && !follows_dot && peek(self) == '.' && isdigit((uint8_t)text[self->at + 1])) {
        self->at++;
        skip_digits(self, false);
    }
    if (base == 10 && !follows_dot && (peek(self) == 'e' || peek(self) == 'E')) {
        size_t exponent = self->at + 1 + (text[self->at + 1] == '+' || text[self->at + 1] == '-');
        if (isdigit((uint8_t)text[exponent])) {
            self->at = exponent;
            skip_digits(self, false);
        }
    }
    const char *digits =
        string_terminated(self->run, string_replace(self->run, string_slice(self->source, start, self->at),
                                                    string_of("_"), (string){0}, -1));
    if (self->at > integer_end)
        return value_real(strtod(digits, NULL));
    char *end;
    errno = 0;
    long long integer = strtoll(digits, &end, base);
    if (errno != 0 || *end != '\0' || end == digits)
        jinja_fail(self->run, "'%s' is not an integer of 64 bits", digits);
    return value_integer(integer);
}

static bool take_name_character(lexer *self)
{
    size_t after = self->at;
    uint32_t code_point = after < self->source.length ? string_next(self->source, &after) : 0;
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    if (code_point != '_' && (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_ND))
        return false;
    self->at = after;
    return true;
}

static void take_symbol(lexer *self, int *open_brackets)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", ">=", "<="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (take(self, pairs[i]))
            return;
    char symbol = peek(self);
    size_t start = self->at;
    string_next(self->source, &self->at);
    if (symbol == '\0' || !strchr("+-/*%~[](){}><=.:|,", symbol))
        jinja_fail(self->run, "unexpected character '%.*s'", (int)(self->at - start),
                   self->source.data + start);
    *open_brackets += (strchr("([{", symbol) != NULL) - (strchr(")]}", symbol) != NULL);
}

static void lex_tag(lexer *self, const char *start_symbol, const char *end_symbol)
{
    emit(self, TOKEN_SYMBOL, string_of(start_symbol));
    int open_brackets = 0;
    for (;;) {
        skip_spaces(self);
        count_lines(self);
        if (open_brackets <= 0 && take_tag_end(self, end_symbol, *end_symbol == '%'))
            break;
        if (self->at == self->source.length)
            jinja_fail(self->run, "the template ends before '%s'", end_symbol);
        size_t start = self->at;
        value literal = {0};
        token_kind kind = TOKEN_LITERAL;
        if (peek(self) == '\'' || peek(self) == '"') {
            literal = lex_string(self);
        } else if (isdigit((uint8_t)peek(self))) {
            literal = lex_number(self);
        } else {
            kind = TOKEN_SYMBOL;
            while (take_name_character(self))
                kind = TOKEN_NAME;
            if (kind == TOKEN_SYMBOL)
                take_symbol(self, &open_brackets);
        }
        emit(self, kind, string_slice(self->source, start, self->at))->literal = literal;
    }
    emit(self, TOKEN_SYMBOL, string_of(end_symbol));
}

static size_t find_tag(const lexer *self)
{
    const char *text = self->source.data;
    size_t at = self->at;
    while (at < self->source.length &&
           !(text[at] == '{' && (text[at + 1] == '{' || text[at + 1] == '%' || text[at + 1] == '#')))
        at++;
    return at;
}

/* Every line end becomes a line feed, and one at the very end is dropped. */
static string prepare_source(jinja_run *run, string source)
{
    source = string_replace(run, source, string_of("\r\n"), string_of("\n"), -1);
    source = string_replace(run, source, string_of("\r"), string_of("\n"), -1);
    source.length -= source.length > 0 && source.data[source.length - 1] == '\n';
    return (string){.data = string_terminated(run, source), .length = source.length};
}

const token *lex_template(jinja_run *run, string source)
{
    lexer self = {.run = run, .source = prepare_source(run, source)};
    run->line = 1;
    for (;;) {
        size_t tag = find_tag(&self);
        emit_data(&self, self.at, tag);
        if (tag == self.source.length)
            break;
        enter_tag(&self, tag);
        count_lines(&self);
        char kind = self.source.data[tag + 1];
        if (kind == '#')
            skip_comment(&self);
        else if (kind == '{')
            lex_tag(&self, "{{", "}}");
        else if (take_lone_word(&self, "raw", false))
            lex_raw_block(&self);
        else
            lex_tag(&self, "{%", "%}");
    }
    emit(&self, TOKEN_END, string_of("the end of the template"));
    return self.tokens;
}
