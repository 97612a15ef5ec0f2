/* Finds a tokenizer's added tokens in a text, before the model sees it. Once sorted, a set may be shared
 * between threads. */
#ifndef STOKER_ENGINE_TEXT_ADDED_TOKENS_H
#define STOKER_ENGINE_TEXT_ADDED_TOKENS_H

#include "engine/text/tokenizer.h"

typedef struct {
    char *text;
    size_t length;
    int32_t id;
    bool is_special;
    bool single_word; /* it matches only between characters that are no part of a word */
    bool takes_space_before;
    bool takes_space_after;
    /* A special token that belongs to the normalised text, where nobody knows any more what came from
     * a message, is sought in the raw text instead whenever that matters. */
    bool only_with_plain_spans;
} added_token;

/* Start from {0}. */
typedef struct {
    added_token *tokens;
    size_t count;
    size_t capacity;
    bool first_bytes[256];
} added_token_set;

typedef struct {
    const char *text;
    size_t length;
    size_t offset;                /* of the text, in the terms of the spans */
    const text_span *plain_spans; /* those that end after the place that the search has reached */
    size_t plain_span_count;
    bool has_plain_spans;
    bool all_plain;
} added_token_search;

/* Copies the token, and `text` as its text. */
bool added_tokens_add(added_token_set *self, added_token token, const char *text, stk_error *err);
void added_tokens_sort(added_token_set *self);
void added_tokens_free(added_token_set *self);
/* The token that is spelled exactly so, or NO_TOKEN. */
int32_t added_tokens_find(const added_token_set *self, const char *text);
/* The leftmost, longest token at `from` or later, or NO_TOKEN. `match` includes the spaces that it takes. */
int32_t added_tokens_next(const added_token_set *self, added_token_search *search, size_t from,
                          text_span *match);

#endif
