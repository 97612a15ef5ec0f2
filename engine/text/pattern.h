/* The patterns of tokenizer.json: a literal string, or a regular expression in Oniguruma's dialect. A
 * compiled pattern may be shared between threads; a pattern_search may not. */
#ifndef STOKER_ENGINE_TEXT_PATTERN_H
#define STOKER_ENGINE_TEXT_PATTERN_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"

typedef struct pattern pattern;

/* The working memory of searches, with any patterns. Start from {0}. */
typedef struct {
    void *match_data;
    int failure; /* not 0 once a search could not be finished */
} pattern_search;

/* From {"String": ...} or {"Regex": ...}. */
pattern *pattern_from_json(const json_t *description, stk_error *err);
pattern *pattern_from_regex(const char *regex, stk_error *err);
pattern *pattern_from_literal(const char *text, size_t length, stk_error *err);
void pattern_free(pattern *self);

/* Finds the first match that is not empty and starts at `from` or later, in valid UTF-8. */
bool pattern_find(const pattern *self, pattern_search *search, const char *text, size_t length, size_t from,
                  text_span *match);
/* Appends the text with every match replaced. */
void pattern_replace(const pattern *self, pattern_search *search, const char *text, size_t length,
                     const char *replacement, buffer *out);
/* Frees the working memory, and says whether every search was finished. */
bool pattern_search_finish(pattern_search *search, stk_error *err);

#endif
