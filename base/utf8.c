/* Reading and writing UTF-8, over utf8proc with a fast path for ASCII. */
#include "base/utf8.h"

#include <string.h>
#include <utf8proc.h>

size_t utf8_decode(const char *text, size_t length, uint32_t *code_point)
{
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < 0x80) {
        *code_point = bytes[0];
        return 1;
    }
    utf8proc_int32_t decoded = 0;
    utf8proc_ssize_t size = utf8proc_iterate(bytes, (utf8proc_ssize_t)length, &decoded);
    *code_point = size > 0 ? (uint32_t)decoded : UTF8_REPLACEMENT;
    return size > 0 ? (size_t)size : 0;
}

size_t utf8_encode(uint32_t code_point, char out[UTF8_MAX_BYTES])
{
    return (size_t)utf8proc_encode_char((utf8proc_int32_t)code_point, (utf8proc_uint8_t *)out);
}

size_t utf8_valid_prefix(const char *text, size_t length)
{
    size_t at = 0;
    while (at < length) {
        uint32_t code_point;
        size_t size = utf8_decode(text + at, length - at, &code_point);
        if (size == 0)
            break;
        at += size;
    }
    return at;
}

bool utf8_is_valid(const char *text)
{
    return !text || utf8_valid_prefix(text, strlen(text)) == strlen(text);
}
