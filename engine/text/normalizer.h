/* The normalisers of tokenizer.json. Once read, they may be shared between threads. */
#ifndef STOKER_ENGINE_TEXT_NORMALIZER_H
#define STOKER_ENGINE_TEXT_NORMALIZER_H

#include "engine/text/charsmap.h"
#include "engine/text/pattern.h"

enum {
    NORMALIZER_MAX_STEPS = 24
};

typedef struct normalizer_step normalizer_step;
typedef void normalizer_function(const normalizer_step *step, pattern_search *search, const char *text,
                                 size_t length, buffer *out);

struct normalizer_step {
    normalizer_function *apply;
    int options;
    const char *content;
    pattern *pattern;
    charsmap *charsmap;
};

/* Start from {0}. It borrows strings from the JSON. */
typedef struct {
    normalizer_step steps[NORMALIZER_MAX_STEPS];
    size_t step_count;
} normalizer;

bool normalizer_read(normalizer *self, const json_t *description, stk_error *err);
void normalizer_free(normalizer *self);
/* Normalises valid UTF-8 and updates `length`. The result lies in `scratch`, whose failure the caller checks,
 * or is the text itself if there are no steps. */
const char *normalizer_apply(const normalizer *self, pattern_search *search, const char *text, size_t *length,
                             buffer scratch[2]);

#endif
