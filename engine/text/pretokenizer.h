/* The pre-tokenizers of tokenizer.json, which cut a text into the words that a model sees. Once read, they
 * may be shared between threads. */
#ifndef STOKER_ENGINE_TEXT_PRETOKENIZER_H
#define STOKER_ENGINE_TEXT_PRETOKENIZER_H

#include <stdint.h>

#include "engine/text/pattern.h"

enum {
    PRETOKENIZER_MAX_STEPS = 24
};

typedef enum {
    PRETOKENIZER_SPLIT,
    PRETOKENIZER_PREFIX_SPACE,
    PRETOKENIZER_MARK_SPACES,
    PRETOKENIZER_SPELL_BYTES,
} pretokenizer_kind;

/* What becomes of a delimiter. */
typedef enum {
    SPLIT_REMOVED,
    SPLIT_ISOLATED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
} split_behavior;

typedef struct {
    pretokenizer_kind kind;
    split_behavior behavior;
    bool invert;
    pattern *pattern;                          /* the delimiter; for marking spaces, a space */
    bool (*is_delimiter)(uint32_t code_point); /* where there is no pattern */
    const char *mark;
    bool marks_first;  /* the text's first piece gets a mark in front */
    bool marks_others; /* and so do the others */
} pretokenizer_step;

/* Start from {0}. It borrows strings from the JSON. */
typedef struct {
    pretokenizer_step steps[PRETOKENIZER_MAX_STEPS];
    size_t step_count;
} pretokenizer;

/* The working memory of one thread. The caller frees the buffers and checks them for failure. */
typedef struct {
    const pretokenizer *rules;
    pattern_search *search;
    void (*take_word)(void *context, const char *word, size_t length);
    void *context;
    buffer scratch[PRETOKENIZER_MAX_STEPS];
} pretokenizer_run;

bool pretokenizer_read(pretokenizer *self, const json_t *description, stk_error *err);
void pretokenizer_free(pretokenizer *self);
/* Hands over each word of valid UTF-8, none of them empty. `is_first` says that nothing precedes the text. */
void pretokenizer_split(pretokenizer_run *run, const char *text, size_t length, bool is_first);

#endif
