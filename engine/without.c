/* What the core calls in parts that this tree lacks. Each refuses, or has nothing to free. */
#include "engine/core/reply.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))
// clang-format off
// NOLINTBEGIN
#if !__has_include("engine/decode/grammar/grammar.c")
WEAK void grammar_vocabulary_free(grammar_vocabulary *self) {}
WEAK grammar_vocabulary *grammar_vocabulary_create(const tokenizer *source, int32_t size, const int32_t *ends, size_t count, stk_error *err) { (void)FAIL(err, STK_UNSUPPORTED, "this build has no grammars"); return NULL; }
WEAK grammar *grammar_compile(const grammar_vocabulary *vocabulary, const grammar_request *wanted, stk_error *err) { return NULL; }
WEAK grammar_matcher *grammar_matcher_create(const grammar *rules, stk_error *err) { return NULL; }
WEAK void grammar_free(grammar *self) {}
WEAK void grammar_matcher_free(grammar_matcher *self) {}
WEAK bool grammar_matcher_fill_mask(grammar_matcher *self, uint32_t *mask, stk_error *err) { return false; }
WEAK bool grammar_matcher_accept(grammar_matcher *self, int32_t token, stk_error *err) { return false; }
#endif
// NOLINTEND
// clang-format on
