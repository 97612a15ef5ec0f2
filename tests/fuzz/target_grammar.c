/* Schemas and patterns. Whatever compiles is walked by its masks. */
#include "base/array.h"
#include "base/hash.h"
#include "engine/decode/grammar/grammar.h"
#include "tests/fuzz/targets.h"

enum {
    MAX_VOCABULARY = 512,
    MAX_WALK_TOKENS = 60
};

static tokenizer *words;
static grammar_vocabulary *vocabulary;
static int32_t end_token;

static void load_vocabulary(void)
{
    char path[PATH_MAX];
    fixture_path(path, "puppet");
    words = tokenizer_load(path, NULL);
    HOLDS(words && tokenizer_vocabulary_size(words) <= MAX_VOCABULARY);
    end_token = tokenizer_find(words, "<|im_end|>");
    vocabulary = grammar_vocabulary_create(words, MAX_VOCABULARY, &end_token, 1, NULL);
    HOLDS(vocabulary);
}

static bool allows(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

/* The matcher takes what its mask allows and nothing else, and never leads where no token is allowed. */
static void walk(grammar_matcher *matcher, uint64_t seed)
{
    uint32_t mask[MAX_VOCABULARY / 32];
    for (uint64_t step = 0; step < MAX_WALK_TOKENS && grammar_matcher_fill_mask(matcher, mask, NULL);
         step++) {
        HOLDS(allows(mask, end_token) == grammar_matcher_is_complete(matcher));
        int32_t token = (int32_t)(hash_mix(seed, step) % MAX_VOCABULARY);
        HOLDS(allows(mask, token) || !grammar_matcher_accept(matcher, token, NULL));
        for (int tried = 0; !allows(mask, token); token = (token + 1) % MAX_VOCABULARY)
            HOLDS(++tried <= MAX_VOCABULARY);
        if (token == end_token || !grammar_matcher_accept(matcher, token, NULL))
            return;
    }
}

static void compile(grammar_kind kind, json_t *value, uint64_t seed)
{
    if (!vocabulary)
        load_vocabulary();
    grammar_request wanted = {.kind = kind, .value = value};
    grammar *rules = value ? grammar_compile(vocabulary, &wanted, NULL) : NULL;
    grammar_matcher *matcher = rules ? grammar_matcher_create(rules, NULL) : NULL;
    if (matcher)
        walk(matcher, seed);
    grammar_matcher_free(matcher);
    grammar_free(rules);
    json_decref(value);
}

void fuzz_grammar(const char *bytes, size_t length)
{
    compile(GRAMMAR_JSON_SCHEMA, json_parse(bytes, length, NULL), length);
}

void fuzz_regex(const char *bytes, size_t length)
{
    compile(GRAMMAR_REGEX, json_stringn(bytes, length), length);
}
