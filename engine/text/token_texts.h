/* What each token stands for: the decoder of tokenizer.json, applied once to the whole vocabulary. */
#ifndef STOKER_ENGINE_TEXT_TOKEN_TEXTS_H
#define STOKER_ENGINE_TEXT_TOKEN_TEXTS_H

#include <jansson.h>

#include "engine/text/vocabulary.h"

/* Start from {0}. */
typedef struct {
    buffer bytes;
    size_t *offsets; /* one for each token, and the end */
    bool strips_leading_space;
} token_texts;

bool token_texts_build(token_texts *self, const vocabulary *tokens, const json_t *decoder, stk_error *err);
void token_texts_free(token_texts *self);

#endif
