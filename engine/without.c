/* What the core calls in parts that this tree lacks. Each refuses, or has nothing to free. */
#include <stdio.h>

#include "base/file.h"
#include "engine/core/reply.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))
#define LACKING(part) FAIL(err, STK_NOT_FOUND, "this build has no " part)
// clang-format off
// NOLINTBEGIN
#if !__has_include("engine/weights/hub.c")
WEAK bool hub_resolve(const char *name, const hub_options *options, hub_location *location, stk_error *err) { snprintf(location->folder, PATH_MAX, "%s", name); return path_is_folder(name) || LACKING("hub client"); }
#endif
#if !__has_include("engine/text/tokenizer.c")
WEAK tokenizer *tokenizer_load(const char *folder, stk_error *err) { (void)LACKING("tokenizer"); return NULL; }
WEAK void tokenizer_free(tokenizer *self) {}
WEAK bool tokenizer_encode(const tokenizer *self, const tokenizer_input *input, token_list *out, stk_error *err) { return LACKING("tokenizer"); }
WEAK int32_t tokenizer_vocabulary_size(const tokenizer *self) { return 0; }
WEAK int32_t tokenizer_eos_id(const tokenizer *self) { return NO_TOKEN; }
WEAK const char *tokenizer_token_bytes(const tokenizer *self, int32_t id, size_t *length) { return ""; }
WEAK void detokenizer_init(detokenizer *self, const tokenizer *source, detokenizer_options options, const int32_t *ids, size_t count) {}
WEAK void detokenizer_push(detokenizer *self, int32_t id, buffer *out) {}
WEAK void detokenizer_finish(detokenizer *self, buffer *out) {}
WEAK void detokenize(const tokenizer *source, const int32_t *ids, size_t count, bool skip, buffer *out) {}
WEAK stop_matcher *stop_matcher_create(const char *const *strings, size_t count, bool include_stop, stk_error *err) { (void)LACKING("tokenizer"); return NULL; }
WEAK void stop_matcher_free(stop_matcher *self) {}
WEAK int stop_matcher_push(stop_matcher *self, const char *text, size_t length, buffer *out) { return STOP_NONE; }
WEAK void stop_matcher_flush(stop_matcher *self, buffer *out) {}
#endif
#if !__has_include("chat_templates/chat.c")
WEAK chat_template *chat_template_load(const char *folder, const char *override, stk_error *err) { (void)LACKING("chat templates"); return NULL; }
WEAK void chat_template_free(chat_template *self) {}
WEAK const char *chat_template_source(const chat_template *self, bool with_tools) { return ""; }
WEAK bool chat_render(const chat_template *self, const chat_input *input, chat_prompt *out, stk_error *err) { return LACKING("chat templates"); }
WEAK bool chat_render_raw(const chat_template *self, const chat_input *input, chat_prompt *out, stk_error *err) { return LACKING("chat templates"); }
WEAK void chat_prompt_free(chat_prompt *self) {}
#endif
#if !__has_include("chat_templates/reply_format.c")
WEAK reply_format reply_format_infer(const char *source) { return (reply_format){0}; }
WEAK bool reply_format_override(reply_format *self, const char *tools, const char *reasoning, stk_error *err) { return !(tools || reasoning) || LACKING("reply parser"); }
WEAK const char *reply_format_tools_name(reply_format format) { return "none"; }
WEAK const char *reply_format_reasoning_name(reply_format format) { return "none"; }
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
WEAK void grammar_free(grammar *self) {}
WEAK void grammar_matcher_free(grammar_matcher *self) {}
WEAK bool grammar_matcher_fill_mask(grammar_matcher *self, uint32_t *mask, stk_error *err) { return LACKING("grammars"); }
WEAK bool grammar_matcher_accept(grammar_matcher *self, int32_t token, stk_error *err) { return LACKING("grammars"); }
#endif
// NOLINTEND
// clang-format on
