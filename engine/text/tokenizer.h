/* Text to token ids and back, as a model folder's tokenizer.json describes it. A loaded tokenizer may be used
 * by any number of threads at once. */
#ifndef STOKER_ENGINE_TEXT_TOKENIZER_H
#define STOKER_ENGINE_TEXT_TOKENIZER_H

#include <stdint.h>

#include "base/error.h"
#include "base/span.h"

enum {
    NO_TOKEN = -1
};

typedef struct tokenizer tokenizer;

/* Start from {0}; the caller frees `ids`. */
typedef struct {
    int32_t *ids;
    size_t count;
    size_t capacity;
} token_list;

typedef struct {
    const char *text; /* UTF-8; anything else is refused */
    size_t length;
    bool add_special_tokens; /* what the post-processor adds, such as BOS. False for a rendered chat. */
    /* No special token may match a byte of these. They are in order and do not overlap. */
    const text_span *plain_spans;
    size_t plain_span_count;
} tokenizer_input;

/* One text or a pair, as an encoder takes them. */
typedef struct {
    const char *first;
    size_t first_length;
    const char *second; /* NULL for one text */
    size_t second_length;
    /* Unless 0, the texts lose tokens from their ends, the longer one first, until the whole is this long. */
    size_t max_tokens;
} framed_input;

/* Reads tokenizer.json, or else a BERT vocab.txt, and tokenizer_config.json and special_tokens_map.json where
 * they exist. A folder with neither of the first two is STK_NOT_FOUND. */
tokenizer *tokenizer_load(const char *folder, stk_error *err);
void tokenizer_free(tokenizer *self);

/* Appends the ids to `out`. */
bool tokenizer_encode(const tokenizer *self, const tokenizer_input *input, token_list *out, stk_error *err);
/* Appends the ids with their special tokens to `ids`, and a segment id for each to `segments` unless NULL. */
bool tokenizer_encode_framed(const tokenizer *self, const framed_input *input, token_list *ids,
                             token_list *segments, stk_error *err);

/* One more than the highest id, added tokens included. */
int32_t tokenizer_vocabulary_size(const tokenizer *self);
/* The raw bytes that the token stands for in the middle of a text, which need not be whole characters. They
 * are not NUL-terminated. An id with no token gives a length of 0. */
const char *tokenizer_token_bytes(const tokenizer *self, int32_t id, size_t *length);
bool tokenizer_is_special(const tokenizer *self, int32_t id);
/* The id of the token spelled so in tokenizer.json, such as "<|im_end|>", or NO_TOKEN. */
int32_t tokenizer_find(const tokenizer *self, const char *spelling);
/* Whether decoding drops one space from the start of a text, as SentencePiece does. */
bool tokenizer_strips_leading_space(const tokenizer *self);

/* NO_TOKEN where the folder names none. */
int32_t tokenizer_eos_id(const tokenizer *self);

#endif
