/* Base64, through OpenSSL. */
#include "base/base64.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/array.h"

enum {
    GROUP_BYTES = 3,
    GROUP_LETTERS = 4,
    RUN_GROUPS = 1024, /* in one call */
};

void base64_encode(const void *bytes, size_t length, buffer *out)
{
    if (!buffer_reserve(out, CEIL_DIV(length, GROUP_BYTES) * GROUP_LETTERS))
        return;
    for (size_t at = 0; at < length; at += RUN_GROUPS * GROUP_BYTES)
        out->length += (size_t)EVP_EncodeBlock((unsigned char *)out->data + out->length,
                                               (const unsigned char *)bytes + at,
                                               (int)MIN(length - at, RUN_GROUPS * GROUP_BYTES));
}

/* `letters` has room to be filled out to a whole group. */
static bool decode_run(unsigned char *letters, size_t count, buffer *out, stk_error *err)
{
    size_t filled = ROUND_UP(count, GROUP_LETTERS);
    memset(letters + count, 'A', filled - count);
    if (!buffer_reserve(out, filled))
        return FAIL_NO_MEMORY(err);
    if (count % GROUP_LETTERS == 1 ||
        EVP_DecodeBlock((unsigned char *)out->data + out->length, letters, (int)filled) !=
            (int)(filled / GROUP_LETTERS * GROUP_BYTES))
        return FAIL(err, STK_INVALID, "the data is not base64");
    out->length += count * GROUP_BYTES / GROUP_LETTERS;
    out->data[out->length] = '\0';
    return true;
}

bool base64_decode(const char *text, size_t length, buffer *out, stk_error *err)
{
    unsigned char letters[RUN_GROUPS * GROUP_LETTERS];
    size_t count = 0;
    bool is_padded = false;
    for (size_t at = 0; at < length; at++) {
        char letter = text[at];
        if (letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t')
            continue;
        if (letter == '=') {
            is_padded = true;
            continue;
        }
        if (is_padded)
            return FAIL(err, STK_INVALID, "the base64 data goes on after its padding");
        letters[count++] = letter == '-' ? '+' : letter == '_' ? '/' : (unsigned char)letter;
        if (count == sizeof letters) {
            if (!decode_run(letters, count, out, err))
                return false;
            count = 0;
        }
    }
    return decode_run(letters, count, out, err);
}
