/* Drives grammars: {"load"} takes a tokenizer, {"kind"} compiles a grammar, {"text"} checks a text against
 * it, and {"seed"} generates one by drawing tokens from the masks. */
#include "tests/drivers/driver.h"

#include <string.h>

#include "base/array.h"
#include "base/hash.h"
#include "engine/decode/grammar/grammar.h"
#include "engine/text/detokenizer.h"

enum {
    MAX_GENERATED_TOKENS = 20000,
    MAX_WORDS = 1 << 14,
};

typedef struct {
    tokenizer *source;
    grammar_vocabulary *vocabulary;
    grammar *rules;
    int32_t size;
    int32_t end_token;
    uint32_t mask[MAX_WORDS];
} session;

static bool allows(const session *self, int32_t token)
{
    return self->mask[token / 32] >> token % 32 & 1;
}

static json_t *load(session *self, const json_t *request, stk_error *err)
{
    grammar_vocabulary_free(self->vocabulary);
    tokenizer_free(self->source);
    self->vocabulary = NULL;
    self->source = tokenizer_load(request_text(request, "load", NULL), err);
    if (!self->source)
        return NULL;
    self->size = MIN(tokenizer_vocabulary_size(self->source) + 7, 32 * MAX_WORDS); /* as a padded head is */
    self->end_token = tokenizer_find(self->source, request_text(request, "end", NULL));
    double start = cpu_seconds();
    self->vocabulary = grammar_vocabulary_create(self->source, self->size, &self->end_token, 1, err);
    return self->vocabulary ? json_pack("{s:f}", "seconds", cpu_seconds() - start) : NULL;
}

static json_t *compile(session *self, const json_t *request, stk_error *err)
{
    grammar_request wanted = {.kind = (grammar_kind)json_integer_value(json_object_get(request, "kind")),
                              .value = json_object_get(request, "value"),
                              .tool_name = request_text(request, "tool_name", NULL),
                              .parallel_calls = request_flag(request, "parallel")};
    wanted.prompt = request_text(request, "prompt", &wanted.prompt_length);
    if (!reply_format_override(&wanted.format, request_text(request, "calls", NULL),
                               request_text(request, "reasoning", NULL), err))
        return NULL;
    grammar_free(self->rules);
    double start = cpu_seconds();
    self->rules = grammar_compile(self->vocabulary, &wanted, err);
    return self->rules ? json_pack("{s:f}", "seconds", cpu_seconds() - start) : NULL;
}

/* Feeds the text's tokens and then the end token. The mask and the matcher must agree on each. */
static json_t *check(session *self, grammar_matcher *matcher, const json_t *request, stk_error *err)
{
    tokenizer_input input = {0};
    input.text = request_text(request, "text", &input.length);
    token_list tokens = {0};
    json_t *times = json_array();
    bool ok = tokenizer_encode(self->source, &input, &tokens, err);
    bool is_accepted = true;
    for (size_t i = 0; ok && is_accepted && i <= tokens.count; i++) {
        int32_t token = i < tokens.count ? tokens.ids[i] : self->end_token;
        double start = cpu_seconds();
        ok = grammar_matcher_fill_mask(matcher, self->mask, err);
        is_accepted = ok && grammar_matcher_accept(matcher, token, NULL);
        json_array_append_new(times, json_real(cpu_seconds() - start));
        if (ok && is_accepted != allows(self, token))
            ok = FAIL(err, STK_INVALID, "the mask and the matcher disagree on token %d", token);
    }
    free(tokens.ids);
    json_t *answer = ok ? json_pack("{s:b, s:O}", "accepted", is_accepted, "seconds", times) : NULL;
    json_decref(times);
    return answer;
}

/* Any allowed token; or, if the draw so decides, one that tends to bring the text to an end. */
static int32_t draw_token(const session *self, uint64_t chance, bool wants_to_end)
{
    static const char *const endings[] = {"</think>",
                                          "<|end|>",
                                          "</parameter>",
                                          "</arg_value>",
                                          "}",
                                          "]",
                                          "\"",
                                          ",",
                                          "b",
                                          "0",
                                          "1",
                                          "@",
                                          ".",
                                          ":",
                                          "/",
                                          "D",
                                          "T",
                                          "H"};
    if (wants_to_end && allows(self, self->end_token))
        return self->end_token;
    for (size_t i = 0; wants_to_end && i < 2 * COUNT_OF(endings); i++) {
        int32_t token = tokenizer_find(self->source, endings[hash_mix(chance, i) % COUNT_OF(endings)]);
        if (token != NO_TOKEN && allows(self, token))
            return token;
    }
    uint64_t count = 0;
    for (int32_t word = 0; word < CEIL_DIV(self->size, 32); word++)
        count += (uint64_t)__builtin_popcount(self->mask[word]);
    uint64_t skipped = count > 0 ? chance % count : 0;
    for (int32_t token = 0; token < self->size; token++)
        if (allows(self, token) && skipped-- == 0)
            return token;
    return NO_TOKEN;
}

/* Every token that the mask rules out must be refused, which leaves the matcher as it was. */
static bool audit_mask(const session *self, grammar_matcher *matcher, stk_error *err)
{
    for (int32_t token = 0; token < self->size; token++)
        if (!allows(self, token) && grammar_matcher_accept(matcher, token, NULL))
            return FAIL(err, STK_INVALID, "the mask lacks token %d", token);
    return true;
}

static json_t *generate(session *self, grammar_matcher *matcher, const json_t *request, stk_error *err)
{
    uint64_t seed = (uint64_t)json_integer_value(json_object_get(request, "seed"));
    detokenizer decoder;
    detokenizer_init(&decoder, self->source, (detokenizer_options){0}, &self->end_token, 1);
    buffer text = {0};
    bool ok = true;
    for (uint64_t i = 0; ok; i++) {
        ok = (i < MAX_GENERATED_TOKENS || FAIL(err, STK_INVALID, "no end to %s", buffer_text(&text))) &&
             grammar_matcher_fill_mask(matcher, self->mask, err) &&
             (!request_flag(request, "audit") || audit_mask(self, matcher, err));
        int32_t token = draw_token(self, hash_mix(seed, 2 * i), hash_mix(seed, 2 * i + 1) % 64 < 8 + i / 4);
        ok = ok && grammar_matcher_accept(matcher, token, err);
        if (token == self->end_token)
            break;
        detokenizer_push(&decoder, token, &text);
    }
    json_t *answer = ok ? json_pack("{s:s%}", "text", buffer_text(&text), text.length) : NULL;
    buffer_free(&text);
    return answer;
}

static json_t *handle(void *context, const json_t *request, stk_error *err)
{
    session *self = context;
    if (json_member(request, "load"))
        return load(self, request, err);
    if (json_member(request, "kind"))
        return compile(self, request, err);
    grammar_matcher *matcher = grammar_matcher_create(self->rules, err);
    if (!matcher)
        return NULL;
    json_t *answer = (json_member(request, "text") ? check : generate)(self, matcher, request, err);
    grammar_matcher_free(matcher);
    return answer;
}

int main(void)
{
    static session self;
    driver_serve(handle, &self);
    grammar_free(self.rules);
    grammar_vocabulary_free(self.vocabulary);
    tokenizer_free(self.source);
    return 0;
}
