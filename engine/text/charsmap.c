/* SentencePiece's precompiled normalisation rules, applied as Hugging Face's tokenizers apply them. */
#include "engine/text/charsmap.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "engine/text/characters.h"

enum {
    MAX_BASE64_BYTES = 64 << 20,
    MAX_CLUSTER_BYTES = 5, /* longer grapheme clusters are looked up a character at a time */
};

struct charsmap {
    size_t unit_count;
    const uint32_t *units;
    size_t replacement_bytes;
    const char *replacements; /* each ends in a NUL */
    uint32_t blob[];          /* the trie's size in bytes, the trie, the replacements */
};

charsmap *charsmap_from_base64(const char *text, stk_error *err)
{
    size_t length = strlen(text);
    charsmap *self = length <= MAX_BASE64_BYTES ? calloc(1, sizeof *self + length + sizeof(uint32_t)) : NULL;
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    int size = EVP_DecodeBlock((unsigned char *)self->blob, (const unsigned char *)text, (int)length);
    size_t trie_end = sizeof(uint32_t) + self->blob[0];
    if (size >= 0 && self->blob[0] >= sizeof(uint32_t) && trie_end <= (size_t)size) {
        self->units = self->blob + 1;
        self->unit_count = self->blob[0] / sizeof(uint32_t);
        self->replacements = (const char *)self->blob + trie_end;
        self->replacement_bytes = (size_t)size - trie_end;
        if (utf8_valid_prefix(self->replacements, self->replacement_bytes) == self->replacement_bytes)
            return self;
    }
    free(self);
    error_set(err, STK_INVALID, "precompiled_charsmap is damaged");
    return NULL;
}

static uint32_t child_offset(uint32_t unit)
{
    return (unit >> 10) << ((unit & (1U << 9)) >> 6);
}

/* The replacement of the shortest rule that the text starts with, or NULL. */
static const char *find_replacement(const charsmap *self, const char *text, size_t length)
{
    size_t node = child_offset(self->units[0]);
    for (size_t i = 0; i < length && text[i] != '\0'; i++) {
        node ^= (uint8_t)text[i];
        if (node >= self->unit_count || (self->units[node] & (1U << 31 | 0xFF)) != (uint8_t)text[i])
            return NULL;
        bool ends_a_rule = self->units[node] >> 8 & 1;
        node ^= child_offset(self->units[node]);
        if (ends_a_rule) {
            size_t offset = node < self->unit_count ? self->units[node] & ~(1U << 31) : SIZE_MAX;
            bool is_whole = offset < self->replacement_bytes && (self->replacements[offset] & 0xC0) != 0x80;
            return is_whole ? self->replacements + offset : NULL;
        }
    }
    return NULL;
}

static size_t cluster_end(const char *text, size_t length, size_t start)
{
    size_t end = start;
    uint32_t previous = character_next(text, &end);
    utf8proc_int32_t state = 0;
    while (end < length) {
        size_t after = end;
        uint32_t next = character_next(text, &after);
        if (previous < 0x80 && next < 0x80 ? previous != '\r' || next != '\n'
                                           : utf8proc_grapheme_break_stateful((utf8proc_int32_t)previous,
                                                                              (utf8proc_int32_t)next, &state))
            break;
        previous = next;
        end = after;
    }
    return end;
}

void charsmap_apply(const charsmap *self, const char *text, size_t length, buffer *out)
{
    size_t copied = 0;
    for (size_t at = 0; at < length;) {
        size_t end = cluster_end(text, length, at);
        bool as_one = end - at <= MAX_CLUSTER_BYTES && end - at > character_size(text[at]) &&
                      find_replacement(self, text + at, end - at);
        while (at < end) {
            size_t size = as_one ? end - at : character_size(text[at]);
            const char *replacement = find_replacement(self, text + at, size);
            if (replacement) {
                buffer_append(out, text + copied, at - copied);
                buffer_append_text(out, replacement);
                copied = at + size;
            }
            at += size;
        }
    }
    buffer_append(out, text + copied, length - copied);
}
