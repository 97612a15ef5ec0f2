/* Writes compact JSON. jansson's own writer decodes each character of a string, which would bound the rate of
 * embeddings. */
#include "base/json_write.h"

#include <string.h>

enum {
    FLOAT_DIGITS = 9 /* that tell any two floats apart */
};

static bool is_plain(unsigned char byte)
{
    return byte >= ' ' && byte != '"' && byte != '\\';
}

static void write_string(const char *text, size_t length, buffer *out)
{
    static const char named[] = "\"\\\b\f\n\r\t";
    static const char names[] = "\"\\bfnrt";
    buffer_append(out, "\"", 1);
    for (const char *end = text + length; text < end; text++) {
        const char *start = text;
        while (text < end && is_plain((unsigned char)*text))
            text++;
        buffer_append(out, start, (size_t)(text - start));
        if (text == end)
            break;
        const char *found = memchr(named, *text, sizeof named - 1);
        if (found)
            buffer_printf(out, "\\%c", names[found - named]);
        else
            buffer_printf(out, "\\u%04X", (unsigned)*text);
    }
    buffer_append(out, "\"", 1);
}

static void write_real(double number, buffer *out)
{
    char text[32];
    int length = snprintf(text, sizeof text, "%.*g", FLOAT_DIGITS, number);
    bool looks_whole = true;
    for (int i = 0; i < length; i++) {
        looks_whole &= text[i] == '-' || (text[i] >= '0' && text[i] <= '9');
        if (text[i] == ',') /* the locale's */
            text[i] = '.';
    }
    buffer_append(out, text, (size_t)length);
    if (looks_whole)
        buffer_append_text(out, ".0");
}

static void write_object(json_t *object, buffer *out)
{
    buffer_append(out, "{", 1);
    for (void *member = json_object_iter(object); member;) {
        write_string(json_object_iter_key(member), json_object_iter_key_len(member), out);
        buffer_append(out, ":", 1);
        json_write(json_object_iter_value(member), out);
        member = json_object_iter_next(object, member);
        if (member)
            buffer_append(out, ",", 1);
    }
    buffer_append(out, "}", 1);
}

static void write_array(const json_t *array, buffer *out)
{
    buffer_append(out, "[", 1);
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            buffer_append(out, ",", 1);
        json_write(json_array_get(array, i), out);
    }
    buffer_append(out, "]", 1);
}

void json_write(json_t *value, buffer *out)
{
    if (json_is_object(value))
        write_object(value, out);
    else if (json_is_array(value))
        write_array(value, out);
    else if (json_is_string(value))
        write_string(json_string_value(value), json_string_length(value), out);
    else if (json_is_integer(value))
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        write_real(json_real_value(value), out);
    else
        buffer_append_text(out, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
}
