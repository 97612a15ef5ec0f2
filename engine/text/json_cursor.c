/* Walking JSON text without building a tree. */
#include "engine/text/json_cursor.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/json.h"

static void fail(json_cursor *self)
{
    self->failed = true;
    self->end = self->at;
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

char json_cursor_peek(json_cursor *self)
{
    const char *at = self->at;
    while (at < self->end && is_blank(*at))
        at++;
    self->at = at;
    return at < self->end ? *at : '\0';
}

void json_cursor_expect(json_cursor *self, char punctuation)
{
    if (json_cursor_peek(self) == punctuation)
        self->at++;
    else
        fail(self);
}

bool json_cursor_next_item(json_cursor *self, char closing)
{
    char next = json_cursor_peek(self);
    if (next == closing || next == ',')
        self->at++;
    else if (next == '\0')
        fail(self);
    return next != closing && !self->failed;
}

/* From inside a string: its closing quote, or `end`. */
static const char *find_closing_quote(const char *at, const char *end, bool *has_escapes)
{
    for (; at < end && *at != '"'; at++) {
        if (*at == '\\' && at + 1 < end) {
            *has_escapes = true;
            at++;
        }
    }
    return at;
}

void json_cursor_string(json_cursor *self, buffer *out)
{
    json_cursor_expect(self, '"');
    bool has_escapes = false;
    const char *close = find_closing_quote(self->at, self->end, &has_escapes);
    if (close == self->end) {
        fail(self);
        return;
    }
    size_t length = (size_t)(close - self->at);
    if (has_escapes) {
        json_t *value = json_parse(self->at - 1, length + 2, NULL);
        if (!value) {
            out->failed |= json_was_starved();
            fail(self);
            return;
        }
        buffer_append(out, json_string_value(value), json_string_length(value));
        json_decref(value);
    } else {
        buffer_append(out, self->at, length);
    }
    self->at = close + 1;
}

/* Adds digits to `significand` while they fit. Returns how many did not. */
static int read_digits(json_cursor *self, uint64_t *significand)
{
    const char *start = self->at;
    int dropped = 0;
    for (; self->at < self->end && *self->at >= '0' && *self->at <= '9'; self->at++) {
        if (*significand < UINT64_MAX / 10)
            *significand = *significand * 10 + (uint64_t)(*self->at - '0');
        else
            dropped++;
    }
    if (self->at == start)
        fail(self);
    return dropped;
}

static bool take(json_cursor *self, char byte)
{
    bool is_next = self->at < self->end && *self->at == byte;
    self->at += is_next;
    return is_next;
}

/* Rounds twice, the digits and then their scaling, because Hugging Face's tokenizers read numbers so, and the
 * last bit of a Unigram score settles ties between cuts. */
double json_cursor_number(json_cursor *self)
{
    json_cursor_peek(self);
    double sign = take(self, '-') ? -1 : 1;
    uint64_t significand = 0;
    double exponent = read_digits(self, &significand);
    if (take(self, '.')) {
        const char *start = self->at;
        exponent += read_digits(self, &significand);
        exponent -= (double)(self->at - start);
    }
    if (take(self, 'e') || take(self, 'E')) {
        double exponent_sign = !take(self, '+') && take(self, '-') ? -1 : 1;
        uint64_t written = 0;
        read_digits(self, &written);
        exponent += exponent_sign * (double)written;
    }
    double value = sign * (double)significand;
    return exponent == 0 ? value : exponent < 0 ? value / pow(10, -exponent) : value * pow(10, exponent);
}

json_cursor json_cursor_skip(json_cursor *self)
{
    json_cursor_peek(self);
    const char *start = self->at;
    const char *at = start;
    size_t depth = 0;
    bool has_escapes;
    for (; at < self->end; at++) {
        at += strcspn(at, "\"[]{},");
        if (at >= self->end || *at == '\0')
            break;
        if (*at == '"')
            at = find_closing_quote(at + 1, self->end, &has_escapes);
        else if (*at == '[' || *at == '{')
            depth++;
        else if (depth == 0)
            break;
        else if (*at != ',')
            depth--;
    }
    self->at = at < self->end ? at : self->end;
    if (depth > 0 || self->at == start)
        fail(self);
    return (json_cursor){.at = start, .end = self->at, .failed = self->failed};
}
