/* Tokenizer patterns, over PCRE2 and its JIT compiler. */
#include "engine/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

struct pattern {
    pcre2_code *code; /* NULL for a literal */
    bool is_compiled_to_machine_code;
    buffer literal;
};

enum {
    MESSAGE_BYTES = 256
};

/* PCRE2's own \s takes in U+180E, and its \w leaves out marks. */
static const char whitespace[] =
    "\\t-\\r \\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}";
static const char word[] = "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24b6}-\\x{24e9}";

static void translate_dialect(const char *regex, buffer *out)
{
    bool in_class = false;
    for (const char *at = regex; *at; at++) {
        if (*at != '\\' || at[1] == '\0') {
            in_class = *at == '[' || (in_class && *at != ']');
            buffer_append_byte(out, *at);
            continue;
        }
        char letter = *++at;
        const char *members = letter == 's' || letter == 'S' ? whitespace : word;
        if (letter == 's' || letter == 'w') {
            buffer_printf(out, in_class ? "%s" : "[%s]", members);
        } else if ((letter == 'S' || letter == 'W') && !in_class) {
            buffer_printf(out, "[^%s]", members);
        } else if (letter == 'u' && strspn(at + 1, "0123456789abcdefABCDEF") >= 4) {
            buffer_printf(out, "\\x{%.4s}", at + 1);
            at += 4;
        } else {
            buffer_append(out, at - 1, 2);
        }
    }
}

pattern *pattern_from_regex(const char *regex, stk_error *err)
{
    buffer translated = {0};
    translate_dialect(regex, &translated);
    pattern *self = translated.failed ? NULL : calloc(1, sizeof *self);
    int problem = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE offset;
    if (self)
        self->code = pcre2_compile((PCRE2_SPTR)buffer_text(&translated), translated.length,
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                                   &problem, &offset, NULL);
    buffer_free(&translated);
    if (!self || !self->code) {
        PCRE2_UCHAR message[MESSAGE_BYTES];
        pcre2_get_error_message(problem, message, sizeof message);
        error_set(err, STK_UNSUPPORTED, "%s in the pattern %s", (const char *)message, regex);
        free(self);
        return NULL;
    }
    self->is_compiled_to_machine_code = pcre2_jit_compile(self->code, PCRE2_JIT_COMPLETE) == 0;
    return self;
}

pattern *pattern_from_literal(const char *text, size_t length, stk_error *err)
{
    pattern *self = calloc(1, sizeof *self);
    if (self)
        buffer_append(&self->literal, text, length);
    if (!self || self->literal.failed) {
        pattern_free(self);
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    return self;
}

pattern *pattern_from_json(const json_t *description, stk_error *err)
{
    const json_t *literal = json_object_get(description, "String");
    if (json_is_string(literal))
        return pattern_from_literal(json_string_value(literal), json_string_length(literal), err);
    const char *regex = json_string_value(json_object_get(description, "Regex"));
    if (regex)
        return pattern_from_regex(regex, err);
    error_set(err, STK_INVALID, "a pattern must hold \"String\" or \"Regex\"");
    return NULL;
}

void pattern_free(pattern *self)
{
    if (!self)
        return;
    pcre2_code_free(self->code);
    buffer_free(&self->literal);
    free(self);
}

bool pattern_find(const pattern *self, pattern_search *search, const char *text, size_t length, size_t from,
                  text_span *match)
{
    if (from >= length || search->failure)
        return false;
    if (!self->code) {
        const buffer *literal = &self->literal;
        const char *found =
            literal->length > 0 ? memmem(text + from, length - from, literal->data, literal->length) : NULL;
        if (found)
            *match = (text_span){(size_t)(found - text), (size_t)(found - text) + literal->length};
        return found != NULL;
    }
    if (!search->match_data)
        search->match_data = pcre2_match_data_create(1, NULL);
    pcre2_match_data *data = search->match_data;
    PCRE2_SPTR subject = (PCRE2_SPTR)text;
    uint32_t options = PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK;
    int result = data ? PCRE2_ERROR_JIT_STACKLIMIT : PCRE2_ERROR_NOMEMORY;
    if (data && self->is_compiled_to_machine_code)
        result = pcre2_jit_match(self->code, subject, length, from, options, data, NULL);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) /* the interpreter backtracks on the heap */
        result = pcre2_match(self->code, subject, length, from, options | PCRE2_NO_JIT, data, NULL);
    if (result < 0) {
        search->failure = result == PCRE2_ERROR_NOMATCH ? 0 : result;
        return false;
    }
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(data);
    *match = (text_span){offsets[0], offsets[1]};
    return match->start >= from && match->start < match->end;
}

void pattern_replace(const pattern *self, pattern_search *search, const char *text, size_t length,
                     const char *replacement, buffer *out)
{
    size_t at = 0;
    for (text_span match; pattern_find(self, search, text, length, at, &match); at = match.end) {
        buffer_append(out, text + at, match.start - at);
        buffer_append_text(out, replacement);
    }
    buffer_append(out, text + at, length - at);
}

bool pattern_search_finish(pattern_search *search, stk_error *err)
{
    pcre2_match_data_free(search->match_data);
    search->match_data = NULL;
    if (!search->failure)
        return true;
    PCRE2_UCHAR message[MESSAGE_BYTES];
    pcre2_get_error_message(search->failure, message, sizeof message);
    return FAIL(err, search->failure == PCRE2_ERROR_NOMEMORY ? STK_NO_MEMORY : STK_INVALID,
                "the tokenizer's pattern gave up on this text: %s", (const char *)message);
}
