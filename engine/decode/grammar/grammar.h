/* Structured output: a grammar says which tokens may come next. A vocabulary and a grammar may be shared by
 * any number of threads; a matcher belongs to one thread at a time. Each must outlive what is made from it.
 */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_GRAMMAR_H
#define STOKER_ENGINE_DECODE_GRAMMAR_GRAMMAR_H

#include <jansson.h>

#include "chat_templates/reply_format.h"
#include "engine/text/tokenizer.h"

typedef struct grammar_vocabulary grammar_vocabulary;
typedef struct grammar grammar;
typedef struct grammar_matcher grammar_matcher;

typedef enum {
    GRAMMAR_JSON_OBJECT,
    GRAMMAR_JSON_SCHEMA, /* `value` is the schema */
    GRAMMAR_REGEX,       /* `value` is a string, which the whole reply must match */
    GRAMMAR_CHOICE,      /* `value` is an array of strings */
    GRAMMAR_TOOL_CALL,   /* `value` is the request's array of tools */
} grammar_kind;

/* Everything here belongs to the calling thread during grammar_compile, and is not kept. */
typedef struct {
    grammar_kind kind;
    const json_t *value;
    const char *tool_name; /* the one tool to call, or NULL for any */
    bool parallel_calls;
    /* For a chat, the model's formats and the rendered prompt: the model may reason freely before the grammar
     * starts. Zero for a plain completion. */
    reply_format format;
    const char *prompt;
    size_t prompt_length;
} grammar_request;

/* Indexes a model's tokens, which takes about a tenth of a second: make one on the first request that needs
 * it. Masks cover ids below `vocabulary_size`, and allow the end tokens wherever the grammar is complete. */
grammar_vocabulary *grammar_vocabulary_create(const tokenizer *source, int32_t vocabulary_size,
                                              const int32_t *end_tokens, size_t end_token_count,
                                              stk_error *err);
void grammar_vocabulary_free(grammar_vocabulary *self);

/* For an intake thread. What cannot be enforced is STK_UNSUPPORTED, and the message names the keyword. */
grammar *grammar_compile(const grammar_vocabulary *vocabulary, const grammar_request *request,
                         stk_error *err);
void grammar_free(grammar *self);

/* One for each sequence. */
grammar_matcher *grammar_matcher_create(const grammar *rules, stk_error *err);
void grammar_matcher_free(grammar_matcher *self);
/* Writes CEIL_DIV(vocabulary_size, 32) words; bit `id % 32` of word `id / 32` allows a token. */
bool grammar_matcher_fill_mask(grammar_matcher *self, uint32_t *mask, stk_error *err);
/* The same for the place after some further tokens, without moving. If the grammar does not allow those, the
 * mask allows everything. */
bool grammar_matcher_fill_mask_after(grammar_matcher *self, const int32_t *tokens, int token_count,
                                     uint32_t *mask, stk_error *err);
/* Moves past a token. One that the mask did not allow is STK_INVALID and leaves the matcher as it was. */
bool grammar_matcher_accept(grammar_matcher *self, int32_t token, stk_error *err);
/* Whether the text so far is a whole reply, so that an end token is allowed. */
bool grammar_matcher_is_complete(const grammar_matcher *self);

#endif
