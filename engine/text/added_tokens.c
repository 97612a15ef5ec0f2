/* Finding added tokens. The sorted array serves as a trie: each byte of text narrows a range of it. */
#include "engine/text/added_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "engine/text/characters.h"

bool added_tokens_add(added_token_set *self, added_token token, const char *text, stk_error *err)
{
    if (token.length == 0)
        return true;
    if (!ARRAY_RESERVE(self->tokens, self->capacity, self->count + 1))
        return FAIL_NO_MEMORY(err);
    token.text = malloc(token.length);
    if (!token.text)
        return FAIL_NO_MEMORY(err);
    memcpy(token.text, text, token.length);
    self->tokens[self->count++] = token;
    self->first_bytes[(uint8_t)text[0]] = true;
    return true;
}

static int compare_tokens(const void *first, const void *second)
{
    const added_token *left = first;
    const added_token *right = second;
    int order = memcmp(left->text, right->text, MIN(left->length, right->length));
    return order != 0 ? order : (left->length > right->length) - (left->length < right->length);
}

void added_tokens_sort(added_token_set *self)
{
    if (self->count > 0)
        qsort(self->tokens, self->count, sizeof *self->tokens, compare_tokens);
}

void added_tokens_free(added_token_set *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->tokens[i].text);
    free(self->tokens);
}

int32_t added_tokens_find(const added_token_set *self, const char *text)
{
    added_token key = {.text = (char *)text, .length = strlen(text)};
    const added_token *found =
        self->count > 0 ? bsearch(&key, self->tokens, self->count, sizeof key, compare_tokens) : NULL;
    return found ? found->id : NO_TOKEN;
}

/* The first token of the range whose byte at `depth` is at least `byte`. All are longer than `depth`. */
static size_t first_at_least(const added_token *tokens, size_t low, size_t high, size_t depth, int byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uint8_t)tokens[middle].text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool may_match(const added_token *token, added_token_search *search, size_t start)
{
    if (token->only_with_plain_spans && !search->has_plain_spans)
        return false;
    if (!token->is_special)
        return true;
    start += search->offset;
    while (search->plain_span_count > 0 &&
           search->plain_spans->end <= MAX(start, search->plain_spans->start)) {
        search->plain_spans++;
        search->plain_span_count--;
    }
    return !search->all_plain &&
           (search->plain_span_count == 0 || search->plain_spans->start >= start + token->length);
}

static const added_token *longest_at(const added_token_set *self, added_token_search *search, size_t start)
{
    const added_token *longest = NULL;
    size_t low = 0;
    size_t high = self->count;
    for (size_t depth = 0; low < high && start + depth < search->length; depth++) {
        int byte = (uint8_t)search->text[start + depth];
        low = first_at_least(self->tokens, low, high, depth, byte);
        high = first_at_least(self->tokens, low, high, depth, byte + 1);
        for (; low < high && self->tokens[low].length == depth + 1; low++)
            if (may_match(&self->tokens[low], search, start))
                longest = &self->tokens[low];
    }
    return longest;
}

static bool touches_a_word(const added_token_search *search, text_span match)
{
    return (match.start > 0 && character_is_word(character_previous(search->text, &match.start))) ||
           (match.end < search->length && character_is_word(character_next(search->text, &match.end)));
}

int32_t added_tokens_next(const added_token_set *self, added_token_search *search, size_t from,
                          text_span *match)
{
    const char *text = search->text;
    for (size_t start = from; self->count > 0 && start < search->length; start++) {
        const added_token *token =
            self->first_bytes[(uint8_t)text[start]] ? longest_at(self, search, start) : NULL;
        if (!token)
            continue;
        *match = (text_span){start, start + token->length};
        if (token->single_word && touches_a_word(search, *match)) {
            start = match->end - 1;
            continue;
        }
        for (size_t at = start; token->takes_space_before && at > from; match->start = at)
            if (!character_is_whitespace(character_previous(text, &at)))
                break;
        for (size_t at = match->end; token->takes_space_after && at < search->length; match->end = at)
            if (!character_is_whitespace(character_next(text, &at)))
                break;
        return token->id;
    }
    return NO_TOKEN;
}
