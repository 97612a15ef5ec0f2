/* The inside of a tokenizer, shared by the code that loads one and the code that uses it. */
#ifndef STOKER_ENGINE_TEXT_TOKENIZER_PARTS_H
#define STOKER_ENGINE_TEXT_TOKENIZER_PARTS_H

#include "engine/text/added_tokens.h"
#include "engine/text/framing.h"
#include "engine/text/normalizer.h"
#include "engine/text/pretokenizer.h"
#include "engine/text/token_texts.h"
#include "engine/text/word_model.h"

/* In the order in which a text meets them. */
struct tokenizer {
    json_t *description; /* tokenizer.json without its vocabulary and merges */
    added_token_set raw_tokens;
    normalizer normalizer;
    added_token_set normalized_tokens;
    pretokenizer pretokenizer;
    word_model model;
    framing framing;
    token_texts texts;

    added_token_set added_spellings; /* every added token, for look-up */
    char *eos_text;
};

#endif
