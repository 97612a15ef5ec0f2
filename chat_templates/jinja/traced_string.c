/* Strings that know their origin. A string that ends where its block's contents end may grow in place. */
#include "chat_templates/jinja/traced_string.h"

#include <utf8proc.h>

#include "base/utf8.h"

enum {
    MIN_SPARE_BYTES = 48,
    COPIED_BYTES_PER_READ = 8, /* copying is this much cheaper than reading characters */
};

struct string_block {
    size_t used;
    size_t capacity;
    char bytes[]; /* the text, and `capacity` bytes later the origin of each byte */
};

static const char *origins(string text)
{
    return text.data + text.block->capacity;
}

string string_slice(string text, size_t start, size_t end)
{
    if (start > 0)
        text.data += start;
    text.length = end - start;
    return text;
}

bool string_has_at(string text, size_t at, string part)
{
    return at <= text.length && part.length <= text.length - at &&
           string_equal(string_slice(text, at, at + part.length), part);
}

size_t string_find(jinja_run *run, string text, size_t from, string part)
{
    if (from > text.length || part.length > text.length - from)
        return STRING_NOT_FOUND;
    if (part.length == 0)
        return from;
    const char *found = memmem(text.data + from, text.length - from, part.data, part.length);
    size_t end = found ? (size_t)(found - text.data) + part.length : text.length;
    jinja_spend_bytes(run, (end - from) / COPIED_BYTES_PER_READ);
    return found ? end - part.length : STRING_NOT_FOUND;
}

size_t string_find_last(jinja_run *run, string text, size_t end, string part)
{
    for (size_t after = end + 1; after > part.length; after--) {
        jinja_spend_bytes(run, part.length / COPIED_BYTES_PER_READ);
        if (string_has_at(text, after - 1 - part.length, part))
            return after - 1 - part.length;
    }
    return STRING_NOT_FOUND;
}

const char *string_terminated(jinja_run *run, string text)
{
    char *copy = jinja_allocate(run, text.length + 1, 1);
    return text.length > 0 ? memcpy(copy, text.data, text.length) : copy;
}

bool string_is_input_at(string text, size_t at)
{
    return text.block ? origins(text)[at] : text.is_input;
}

size_t string_origin_end(string text, size_t at)
{
    const char *change = text.block ? memchr(origins(text) + at, !origins(text)[at], text.length - at) : NULL;
    return change ? (size_t)(change - origins(text)) : text.length;
}

static void copy_to_block(string_block *block, string piece)
{
    char *end = block->bytes + block->used;
    memcpy(end, piece.data, piece.length);
    if (piece.block)
        memcpy(end + block->capacity, origins(piece), piece.length);
    else
        memset(end + block->capacity, piece.is_input, piece.length);
    block->used += piece.length;
}

void string_append(jinja_run *run, string *self, string piece)
{
    if (piece.length == 0)
        return;
    string_block *block = self->block;
    if (!block || self->data + self->length != block->bytes + block->used ||
        piece.length > block->capacity - block->used) {
        size_t capacity = (self->length + piece.length) / 2 * 3 + MIN_SPARE_BYTES;
        block = jinja_allocate(run, 1, sizeof *block + 2 * capacity);
        block->capacity = capacity;
        if (self->length > 0)
            copy_to_block(block, *self);
        self->data = block->bytes;
        self->block = block;
    }
    copy_to_block(block, piece);
    self->length += piece.length;
}

void string_append_text(jinja_run *run, string *self, const char *text)
{
    string_append(run, self, string_of(text));
}

void string_append_repeated(jinja_run *run, string *self, string piece, int64_t count)
{
    jinja_spend(run, count > 0 && piece.length > 0 ? (size_t)count : 0);
    for (int64_t i = 0; i < count && piece.length > 0; i++)
        string_append(run, self, piece);
}

void string_append_as(jinja_run *run, string *self, const char *text, string source, size_t at)
{
    string_append(run, self,
                  (string){.data = text, .length = strlen(text), .is_input = string_is_input_at(source, at)});
}

void string_append_character(jinja_run *run, string *self, uint32_t code_point, bool is_input)
{
    if (code_point > INT32_MAX || !utf8proc_codepoint_valid((utf8proc_int32_t)code_point))
        jinja_fail(run, "U+%X is not a character", code_point);
    char bytes[UTF8_MAX_BYTES];
    size_t length = utf8_encode(code_point, bytes);
    string_append(run, self, (string){.data = bytes, .length = length, .is_input = is_input});
}

static bool is_continuation(char byte)
{
    return ((uint8_t)byte & 0xC0) == 0x80;
}

uint32_t string_next(string text, size_t *at)
{
    uint32_t code_point;
    size_t size = utf8_decode(text.data + *at, text.length - *at, &code_point);
    *at += size > 0 ? size : 1;
    return code_point;
}

uint32_t string_previous(string text, size_t *at)
{
    do
        --*at;
    while (*at > 0 && is_continuation(text.data[*at]));
    size_t start = *at;
    return string_next(text, &start);
}

size_t string_character_count(jinja_run *run, string text)
{
    jinja_spend_bytes(run, text.length);
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++)
        count += !is_continuation(text.data[at]);
    return count;
}

size_t string_character_offset(jinja_run *run, string text, size_t index)
{
    size_t at = 0;
    while (at < text.length && (is_continuation(text.data[at]) || index-- > 0))
        at++;
    jinja_spend_bytes(run, at);
    return at;
}

bool code_point_is_space(uint32_t code_point)
{
    if (code_point < 0x80)
        return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1C && code_point <= ' ');
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    return code_point == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_stripped(jinja_run *run, string character, const string *characters)
{
    jinja_spend(run, 1);
    size_t at = 0;
    return characters ? string_find(run, *characters, 0, character) != STRING_NOT_FOUND
                      : code_point_is_space(string_next(character, &at));
}

string string_strip(jinja_run *run, string text, const string *characters, strip_sides sides)
{
    size_t start = 0;
    for (size_t at = 0; sides & STRIP_LEFT && at < text.length; start = at) {
        string_next(text, &at);
        if (!is_stripped(run, string_slice(text, start, at), characters))
            break;
    }
    size_t end = text.length;
    for (size_t at = end; sides & STRIP_RIGHT && at > start; end = at) {
        string_previous(text, &at);
        if (!is_stripped(run, string_slice(text, at, end), characters))
            break;
    }
    return string_slice(text, start, end);
}

string string_replace(jinja_run *run, string text, string old, string replacement, int64_t limit)
{
    string out = {.is_markup = text.is_markup};
    size_t copied = 0;
    for (size_t from = 0; limit != 0; limit -= limit > 0) {
        size_t found = string_find(run, text, from, old);
        if (found == STRING_NOT_FOUND)
            break;
        string_append(run, &out, string_slice(text, copied, found));
        string_append(run, &out, replacement);
        from = copied = found + old.length;
        if (old.length == 0 && from == text.length)
            break;
        if (old.length == 0)
            string_next(text, &from);
    }
    string_append(run, &out, string_slice(text, copied, text.length));
    return out;
}

string string_escape_html(jinja_run *run, string text)
{
    static const char escaped[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (text.is_markup)
        return text;
    string out = {.is_markup = true};
    for (size_t at = 0; at < text.length; at++) {
        const char *found = find_byte(escaped, text.data[at]);
        if (found)
            string_append_as(run, &out, entities[found - escaped], text, at);
        else
            string_append(run, &out, string_slice(text, at, at + 1));
    }
    return out;
}
