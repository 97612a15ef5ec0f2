/* What the core calls in parts that this tree lacks. Each refuses, or has nothing to free. */
#include "engine/core/reply.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))
#define LACKING(part) FAIL(err, STK_NOT_FOUND, "this build has no " part)
// clang-format off
// NOLINTBEGIN
#if !__has_include("chat_templates/reply_format.c")
WEAK reply_format reply_format_infer(const char *source) { return (reply_format){0}; }
WEAK bool reply_format_override(reply_format *self, const char *tools, const char *reasoning, stk_error *err) { return !(tools || reasoning) || LACKING("reply parser"); }
WEAK const char *reply_format_tools_name(reply_format format) { return "none"; }
WEAK const char *reply_format_reasoning_name(reply_format format) { return "none"; }
const char *reply_format_reasoning_end(reply_format format);
WEAK const char *reply_format_reasoning_end(reply_format format) { return NULL; }
WEAK void reply_format_markers(reply_format format, const char *markers[REPLY_MAX_MARKERS]) {}
WEAK reply_parser *reply_parser_create(const reply_parser_options *options, stk_error *err) { (void)LACKING("reply parser"); return NULL; }
WEAK void reply_parser_free(reply_parser *self) {}
WEAK bool reply_parser_push(reply_parser *self, const char *text, size_t length, stk_error *err) { return false; }
WEAK bool reply_parser_finish(reply_parser *self, stk_error *err) { return false; }
WEAK int reply_parser_call_count(const reply_parser *self) { return 0; }
WEAK bool reply_parser_is_reasoning(const reply_parser *self) { return false; }
#endif
#if !__has_include("engine/decode/grammar/grammar.c")
WEAK void grammar_vocabulary_free(grammar_vocabulary *self) {}
WEAK grammar_vocabulary *grammar_vocabulary_create(const tokenizer *source, int32_t size, const int32_t *ends, size_t count, stk_error *err) { (void)FAIL(err, STK_UNSUPPORTED, "this build has no grammars"); return NULL; }
WEAK grammar *grammar_compile(const grammar_vocabulary *vocabulary, const grammar_request *wanted, stk_error *err) { return NULL; }
WEAK grammar_matcher *grammar_matcher_create(const grammar *rules, stk_error *err) { return NULL; }
WEAK void grammar_free(grammar *self) {}
WEAK void grammar_matcher_free(grammar_matcher *self) {}
WEAK bool grammar_matcher_fill_mask(grammar_matcher *self, uint32_t *mask, stk_error *err) { return LACKING("grammars"); }
WEAK bool grammar_matcher_accept(grammar_matcher *self, int32_t token, stk_error *err) { return LACKING("grammars"); }
#endif
// NOLINTEND
// clang-format on
