/* A model's tokens, arranged for finding all those that a grammar allows. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_TOKEN_INDEX_H
#define STOKER_ENGINE_DECODE_GRAMMAR_TOKEN_INDEX_H

#include "engine/decode/grammar/network.h"

enum {
    TRIE_MAX_DEPTH = 255
};

/* A trie is its nodes in depth-first order. */
typedef struct {
    uint32_t after; /* the first node that is not below this one */
    int32_t token;  /* that ends here, or NO_TOKEN */
    uint8_t byte;
    uint8_t depth; /* of its parent */
} trie_node;

typedef struct {
    trie_node *nodes;
    size_t count;
} token_trie;

struct grammar_vocabulary {
    const tokenizer *source;
    int32_t size;
    size_t word_count; /* of a mask */
    token_trie plain_tokens;
    token_trie other_tokens;
    uint32_t *plain_masks; /* the plain tokens of up to 0, 1, ... PLAIN_MAX_CHARACTERS characters */
    int32_t *end_tokens;
    size_t end_token_count;
};

/* Writes what the grammar reads for the token, and returns its length: 0 for an end token, and for one that
 * is never allowed. */
size_t token_index_bytes(const grammar_vocabulary *self, int32_t token, uint8_t bytes[TRIE_MAX_DEPTH]);
bool token_index_is_end(const grammar_vocabulary *self, int32_t token);

#endif
