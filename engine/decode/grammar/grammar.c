/* Compiling a request into a network. */
#include <stdlib.h>

#include "engine/decode/grammar/reply.h"
#include "engine/decode/grammar/schema.h"
#include "engine/decode/grammar/token_index.h"

static node_id build_json(builder *build, const json_t *schema)
{
    if (!schema)
        builder_fail(build, STK_INVALID, "the schema is missing");
    schema_compiler *compiler = schema_compiler_new(build, schema);
    node_id value = schema_rule(compiler, (json_list){&schema, 1});
    schema_finish(compiler);
    /* SentencePiece models begin a reply with a space. */
    return build_either(build, value, build_text(build, " ", value));
}

static node_id build_choice(builder *build, const json_t *choices)
{
    node_id start = DEAD_END;
    for (size_t i = 0; i == 0 || i < json_array_size(choices); i++) {
        const json_t *choice = json_array_get(choices, i);
        if (!json_is_string(choice))
            builder_fail(build, STK_INVALID, "a choice must be a list of one or more strings");
        start = build_either(
            build, start,
            build_literal(build, json_string_value(choice), json_string_length(choice), RULE_END));
    }
    return start;
}

static node_id build_answer(builder *build, const tokenizer *source, const grammar_request *request)
{
    const json_t *value = request->value;
    switch (request->kind) {
    case GRAMMAR_JSON_OBJECT:
        return build_json(build, builder_own(build, json_pack("{s:s}", "type", "object")));
    case GRAMMAR_JSON_SCHEMA:
        return build_json(build, value);
    case GRAMMAR_REGEX:
        if (!json_is_string(value))
            builder_fail(build, STK_INVALID, "a regex must be a string");
        return build_automaton(
            build, automaton_from_regex(build, json_string_value(value), json_string_length(value), true),
            false, RULE_END);
    case GRAMMAR_CHOICE:
        return build_choice(build, value);
    default:
        return build_tool_calls(build, source, request);
    }
}

static bool build_network(builder *build, grammar *self, const grammar_request *request)
{
    if (setjmp(build->exit) != 0)
        return false;
    builder_start(build);
    const tokenizer *source = self->vocabulary->source;
    self->start = build_reasoning(build, source, request, build_answer(build, source, request));
    builder_prune(build);
    if (build->nodes[self->start].kind == NETWORK_DEAD_END)
        builder_fail(build, STK_INVALID, "nothing can be written that satisfies %s", build->subject);
    self->nodes = build->nodes;
    build->nodes = NULL;
    return true;
}

grammar *grammar_compile(const grammar_vocabulary *vocabulary, const grammar_request *request, stk_error *err)
{
    static const char *const subjects[] = {[GRAMMAR_JSON_OBJECT] = "the schema",
                                           [GRAMMAR_JSON_SCHEMA] = "the schema",
                                           [GRAMMAR_REGEX] = "the regex",
                                           [GRAMMAR_CHOICE] = "the choice",
                                           [GRAMMAR_TOOL_CALL] = "the tools' schema"};
    grammar *self = calloc(1, sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->vocabulary = vocabulary;
    builder build = {.err = err, .subject = subjects[request->kind]};
    if (!build_network(&build, self, request)) {
        free(self);
        self = NULL;
    }
    builder_free(&build);
    return self;
}

void grammar_free(grammar *self)
{
    if (self)
        free(self->nodes);
    free(self);
}
