/* The models of tokenizer.json, which turn one word into tokens. Once read, a model may be shared between
 * threads. */
#ifndef STOKER_ENGINE_TEXT_WORD_MODEL_H
#define STOKER_ENGINE_TEXT_WORD_MODEL_H

#include <jansson.h>

#include "engine/text/json_cursor.h"
#include "engine/text/vocabulary.h"

enum {
    WORD_MODEL_DIRECT_CHARACTERS = 0x180 /* covers the byte-level alphabet */
};

typedef struct word_model word_model;
typedef struct bpe_merge bpe_merge;

/* The working memory of one thread. Start from {0} and `out`; free the buffers and check them for failure. */
typedef struct {
    token_list *out;
    buffer text;
    buffer nodes;
    buffer queue;
    bool out_of_memory;
    bool lacks_unknown_token; /* a word needed one */
} word_work;

typedef void word_encoder(const word_model *self, word_work *work, const char *word, size_t length);

/* Start from {0}. It borrows strings from the JSON. */
struct word_model {
    word_encoder *encode;
    vocabulary tokens;
    int32_t unknown_id;
    bool fuses_unknown;
    int32_t byte_ids[256];         /* NO_TOKEN without byte fallback */
    const char *continuing_prefix; /* of every piece but a word's first */
    const char *final_suffix;      /* of a word's last piece */
    size_t max_word_characters;    /* WordPiece */

    double *scores; /* Unigram */
    size_t score_capacity;
    double unknown_score;
    uint8_t *prefix_bits; /* by hash: the texts that some longer token may start with */

    bpe_merge *merges; /* BPE */
    size_t merge_mask;
    bool ranks_by_id; /* as in tiktoken: there is no list of merges, and any two tokens that spell a third do
                       */
    bool prefers_whole_words;
    int32_t character_ids[WORD_MODEL_DIRECT_CHARACTERS];
    /* SentencePiece vocabularies get a whole text as one word. It may be cut before a space mark, unless
     * a merge joins the mark to the byte before it. */
    bool cuts_at_marks;
    bool joins_mark[256];
};

/* Reading takes two steps, and the caller marks the special tokens in between. */
bool word_model_read_vocabulary(word_model *self, json_cursor text, stk_error *err);
/* `merges` is zero where the file has none. */
bool word_model_read_rules(word_model *self, const json_t *settings, json_cursor merges, stk_error *err);
void word_model_free(word_model *self);

bool bpe_read_merges(word_model *self, json_cursor text, stk_error *err);
bool unigram_index_prefixes(word_model *self, stk_error *err);
word_encoder bpe_encode;
word_encoder unigram_encode;

/* Makes room in the output for `extra` more ids. */
bool word_work_reserve(word_work *work, size_t extra);
void word_work_push(word_work *work, int32_t id);
/* Whether each of the bytes has a fallback token. */
bool word_model_can_spell(const word_model *self, const char *bytes, size_t length);

#endif
