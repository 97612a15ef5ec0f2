/* Reading Python and JSON literals, and writing them as JSON. */
#include "chat_templates/literal.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"

enum {
    MAX_DEPTH = 100
};

typedef struct {
    const char *at;
    const char *end;
    int depth;
    buffer *out;
} reader;

void json_append_escaped(buffer *out, const char *text, size_t length)
{
    static const char special[] = "\"\\\n\r\t";
    for (size_t i = 0; i < length; i++) {
        const char *found = text[i] ? strchr(special, text[i]) : NULL;
        if (found)
            buffer_printf(out, "\\%c", "\"\\nrt"[found - special]);
        else if ((uint8_t)text[i] < ' ')
            buffer_printf(out, "\\u%04x", (unsigned)text[i]);
        else
            buffer_append_byte(out, text[i]);
    }
}

static char peek(reader *self)
{
    while (self->at < self->end && isspace((uint8_t)*self->at))
        self->at++;
    return self->at < self->end ? *self->at : '\0';
}

static bool take_here(reader *self, const char *text)
{
    bool is_next =
        (size_t)(self->end - self->at) >= strlen(text) && memcmp(self->at, text, strlen(text)) == 0;
    self->at += is_next ? strlen(text) : 0;
    return is_next;
}

static bool take(reader *self, const char *text)
{
    peek(self);
    return take_here(self, text);
}

static bool read_hexadecimal(reader *self, int count, uint32_t *code)
{
    char digits[sizeof "0010FFFF"] = {0};
    for (int i = 0; i < count; i++) {
        if (self->at == self->end || !isxdigit((uint8_t)*self->at))
            return false;
        digits[i] = *self->at++;
    }
    *code = (uint32_t)strtoul(digits, NULL, 16);
    return true;
}

/* From after the backslash. An escape that neither language knows keeps it. */
static bool read_escape(reader *self)
{
    static const char letters[] = "\\'\"/bfnrt";
    char letter = self->at < self->end ? *self->at : '\0';
    const char *simple = letter ? strchr(letters, letter) : NULL;
    int digit_count = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    uint32_t code = simple ? (uint32_t) "\\'\"/\b\f\n\r\t"[simple - letters] : '\\';
    self->at += simple || digit_count > 0;
    if (digit_count > 0 && !read_hexadecimal(self, digit_count, &code))
        return false;
    uint32_t low;
    if (code >> 10 == 0xD800 >> 10 && take_here(self, "\\u") && read_hexadecimal(self, 4, &low) &&
        low >> 10 == 0xDC00 >> 10)
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    if (code > 0x10FFFF || code >> 11 == 0xD800 >> 11)
        return false;
    char bytes[UTF8_MAX_BYTES];
    json_append_escaped(self->out, bytes, utf8_encode(code, bytes));
    return true;
}

static bool read_string(reader *self)
{
    static const char *const quotes[] = {"\"\"\"", "'''", "\"", "'"};
    size_t kind = 0;
    while (kind < COUNT_OF(quotes) && !take(self, quotes[kind]))
        kind++;
    if (kind == COUNT_OF(quotes))
        return false;
    buffer_append_byte(self->out, '"');
    while (!take_here(self, quotes[kind])) {
        if (self->at == self->end)
            return false;
        if (!take_here(self, "\\"))
            json_append_escaped(self->out, self->at++, 1);
        else if (!read_escape(self))
            return false;
    }
    buffer_append_byte(self->out, '"');
    return true;
}

static size_t copy_digits(reader *self)
{
    const char *start = self->at;
    while (self->at < self->end && isdigit((uint8_t)*self->at))
        buffer_append_byte(self->out, *self->at++);
    return (size_t)(self->at - start);
}

/* Python may leave out the digits on one side of the point. */
static bool read_number(reader *self)
{
    buffer_append_text(self->out, take(self, "-") ? "-" : "");
    const char *start = self->at;
    size_t whole_count = copy_digits(self);
    if (whole_count > 1 && *start == '0')
        return false;
    size_t fraction_count = 0;
    if (take_here(self, ".")) {
        buffer_append_text(self->out, whole_count > 0 ? "." : "0.");
        fraction_count = copy_digits(self);
        buffer_append_text(self->out, fraction_count > 0 ? "" : "0");
    }
    if (whole_count + fraction_count == 0)
        return false;
    if (!take_here(self, "e") && !take_here(self, "E"))
        return true;
    buffer_append_text(self->out, !take_here(self, "+") && take_here(self, "-") ? "e-" : "e");
    return copy_digits(self) > 0;
}

static bool read_value(reader *self);

static bool read_member(reader *self)
{
    if (!read_string(self) || !take(self, ":"))
        return false;
    buffer_append_text(self->out, ": ");
    return read_value(self);
}

static bool read_keyword(reader *self)
{
    peek(self);
    const char *start = self->at;
    while (self->at < self->end && *self->at && !strchr("=,()[]{}'\"\\ \t\r\n", *self->at))
        self->at++;
    buffer_append_byte(self->out, '"');
    json_append_escaped(self->out, start, (size_t)(self->at - start));
    buffer_append_text(self->out, "\": ");
    return self->at > start && take(self, "=") && read_value(self);
}

/* From after the opening bracket. */
static bool read_items(reader *self, bool (*read_item)(reader *), const char *closing, const char *brackets)
{
    if (++self->depth > MAX_DEPTH)
        return false;
    buffer_append_byte(self->out, brackets[0]);
    for (bool is_first = true; !take(self, closing); is_first = false) {
        if (!is_first && !take(self, ","))
            return false;
        if (!is_first && take(self, closing))
            break;
        buffer_append_text(self->out, is_first ? "" : ", ");
        if (!read_item(self))
            return false;
    }
    buffer_append_byte(self->out, brackets[1]);
    self->depth--;
    return true;
}

static bool read_value(reader *self)
{
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (take(self, words[i][0]) || take(self, words[i][1])) {
            buffer_append_text(self->out, words[i][0]);
            return true;
        }
    }
    if (take(self, "{"))
        return read_items(self, read_member, "}", "{}");
    if (take(self, "["))
        return read_items(self, read_value, "]", "[]");
    if (take(self, "("))
        return read_items(self, read_value, ")", "[]");
    return peek(self) == '"' || peek(self) == '\'' ? read_string(self) : read_number(self);
}

static bool read_arguments(reader *self)
{
    return take(self, "(") && read_items(self, read_keyword, ")", "{}");
}

static bool read_whole(bool (*read)(reader *), const char *text, size_t length, buffer *out)
{
    size_t length_before = out->length;
    reader self = {.at = text, .end = text + length, .out = out};
    bool ok = read(&self) && peek(&self) == '\0' && self.at == self.end;
    if (!ok)
        buffer_truncate(out, length_before);
    return ok;
}

bool literal_to_json(const char *text, size_t length, buffer *out)
{
    return read_whole(read_value, text, length, out);
}

bool literal_arguments_to_json(const char *text, size_t length, buffer *out)
{
    return read_whole(read_arguments, text, length, out);
}
