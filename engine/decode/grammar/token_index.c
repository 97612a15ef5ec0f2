/* Sorting a model's tokens into tries and masks. */
#include "engine/decode/grammar/token_index.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/utf8.h"

enum {
    MIN_MARKER_BYTES = 7
};

typedef struct {
    uint64_t head; /* the first bytes, in an order that sorts */
    uint32_t offset;
    int32_t token;
    uint8_t length;
    bool is_plain;
} listed_token;

bool token_index_is_end(const grammar_vocabulary *self, int32_t token)
{
    for (size_t i = 0; i < self->end_token_count; i++)
        if (self->end_tokens[i] == token)
            return true;
    return false;
}

size_t token_index_bytes(const grammar_vocabulary *self, int32_t token, uint8_t bytes[TRIE_MAX_DEPTH])
{
    size_t length;
    const char *text = tokenizer_token_bytes(self->source, token, &length);
    if (token >= self->size || length == 0 || length >= TRIE_MAX_DEPTH ||
        memchr(text, SPECIAL_TOKEN_BYTE, length) || token_index_is_end(self, token))
        return 0;
    size_t start = tokenizer_is_special(self->source, token);
    bytes[0] = SPECIAL_TOKEN_BYTE;
    memcpy(bytes + start, text, length);
    return start + length;
}

/* The count of characters in a plain token; 0 for any other. One that could hold a whole closing marker is
 * not plain, so that plain tokens also pass through free text. */
static size_t count_plain_characters(const uint8_t *bytes, size_t length)
{
    size_t count = 0;
    for (size_t at = 0; at < length; count++) {
        uint32_t character;
        size_t size = utf8_decode((const char *)bytes + at, length - at, &character);
        at += size;
        if (size == 0 || character < ' ' || character == '"' || character == '\\' ||
            ((character == '>' || character == ']') && at >= MIN_MARKER_BYTES))
            return 0;
    }
    return count <= PLAIN_MAX_CHARACTERS ? count : 0;
}

static int compare_tokens(const void *first, const void *second, void *texts)
{
    const listed_token *left = first;
    const listed_token *right = second;
    if (left->head != right->head)
        return left->head < right->head ? -1 : 1;
    int order =
        memcmp((char *)texts + left->offset, (char *)texts + right->offset, MIN(left->length, right->length));
    return order != 0 ? order : left->length - right->length;
}

/* Tokens with the same bytes end at sibling nodes. */
static bool build_trie(token_trie *trie, const listed_token *tokens, size_t count, const char *texts,
                       bool of_plain)
{
    size_t capacity = 0;
    size_t path[TRIE_MAX_DEPTH];
    size_t depth = 0;
    for (size_t i = 0; i < count; i++) {
        if (tokens[i].is_plain != of_plain)
            continue;
        const uint8_t *bytes = (const uint8_t *)texts + tokens[i].offset;
        size_t shared = 0;
        while (shared < depth && shared + 1 < tokens[i].length &&
               trie->nodes[path[shared]].byte == bytes[shared])
            shared++;
        if (!ARRAY_RESERVE(trie->nodes, capacity, trie->count + tokens[i].length))
            return false;
        for (depth = shared; depth < tokens[i].length; depth++) {
            path[depth] = trie->count++;
            trie->nodes[path[depth]] =
                (trie_node){.token = depth + 1 == tokens[i].length ? tokens[i].token : NO_TOKEN,
                            .byte = bytes[depth],
                            .depth = (uint8_t)depth};
        }
        for (size_t j = 0; j < depth; j++)
            trie->nodes[path[j]].after = (uint32_t)trie->count;
    }
    return true;
}

static size_t list_tokens(grammar_vocabulary *self, listed_token *tokens, buffer *texts)
{
    size_t count = 0;
    for (int32_t token = 0; token < self->size; token++) {
        uint8_t bytes[TRIE_MAX_DEPTH];
        size_t length = token_index_bytes(self, token, bytes);
        if (length == 0)
            continue;
        size_t character_count = count_plain_characters(bytes, length);
        uint64_t head = 0;
        for (size_t i = 0; i < sizeof head; i++)
            head = head << 8 | (i < length ? bytes[i] : 0);
        tokens[count++] =
            (listed_token){head, (uint32_t)texts->length, token, (uint8_t)length, character_count > 0};
        buffer_append(texts, bytes, length);
        if (character_count > 0)
            self->plain_masks[character_count * self->word_count + (size_t)token / 32] |= 1U << token % 32;
    }
    for (size_t i = self->word_count; i < (PLAIN_MAX_CHARACTERS + 1) * self->word_count; i++)
        self->plain_masks[i] |= self->plain_masks[i - self->word_count];
    return count;
}

static bool index_tokens(grammar_vocabulary *self, const int32_t *end_tokens, size_t end_token_count)
{
    self->plain_masks = calloc((PLAIN_MAX_CHARACTERS + 1) * self->word_count + 1, sizeof *self->plain_masks);
    self->end_tokens = calloc(end_token_count + 1, sizeof *self->end_tokens);
    listed_token *tokens = calloc((size_t)self->size + 1, sizeof *tokens);
    buffer texts = {0};
    bool ok = self->plain_masks && self->end_tokens && tokens;
    for (size_t i = 0; ok && i < end_token_count; i++)
        if (end_tokens[i] >= 0 && end_tokens[i] < self->size)
            self->end_tokens[self->end_token_count++] = end_tokens[i];
    size_t count = ok ? list_tokens(self, tokens, &texts) : 0;
    ok = ok && buffer_reserve(&texts, 0);
    if (ok) {
        qsort_r(tokens, count, sizeof *tokens, compare_tokens, texts.data);
        ok = build_trie(&self->plain_tokens, tokens, count, texts.data, true) &&
             build_trie(&self->other_tokens, tokens, count, texts.data, false);
    }
    free(tokens);
    buffer_free(&texts);
    return ok;
}

grammar_vocabulary *grammar_vocabulary_create(const tokenizer *source, int32_t vocabulary_size,
                                              const int32_t *end_tokens, size_t end_token_count,
                                              stk_error *err)
{
    grammar_vocabulary *self = calloc(1, sizeof *self);
    if (self)
        *self = (grammar_vocabulary){
            .source = source, .size = vocabulary_size, .word_count = CEIL_DIV((size_t)vocabulary_size, 32)};
    if (self && index_tokens(self, end_tokens, end_token_count))
        return self;
    grammar_vocabulary_free(self);
    (void)FAIL_NO_MEMORY(err);
    return NULL;
}

void grammar_vocabulary_free(grammar_vocabulary *self)
{
    if (!self)
        return;
    free(self->plain_tokens.nodes);
    free(self->other_tokens.nodes);
    free(self->plain_masks);
    free(self->end_tokens);
    free(self);
}
