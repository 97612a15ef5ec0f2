/* Turns a request's format, tool choice and reasoning budget into its choices' constraints. */
#include "engine/core/guidance.h"

#include <stdlib.h>
#include <string.h>

static const grammar_vocabulary *vocabulary_of(served_model *served, stk_error *err)
{
    pthread_mutex_lock(&served->grammar_lock);
    if (!served->grammar_vocabulary)
        served->grammar_vocabulary =
            grammar_vocabulary_create(served->tokenizer, served->sampled_vocabulary_size,
                                      served->folder.end_tokens, (size_t)served->folder.end_token_count, err);
    const grammar_vocabulary *vocabulary = served->grammar_vocabulary;
    pthread_mutex_unlock(&served->grammar_lock);
    return vocabulary;
}

/* Sets the kind, and gives the value that goes with it. */
static json_t *read_format(const stk_request *params, grammar_kind *kind, stk_error *err)
{
    const char *source = params->format_source;
    if (params->format == STK_FORMAT_JSON_OBJECT) {
        *kind = GRAMMAR_JSON_OBJECT;
        return json_null();
    }
    if (!source || params->format > STK_FORMAT_CHOICE) {
        error_set(err, STK_INVALID, "the output's format needs its schema, pattern or choices");
        return NULL;
    }
    if (params->format == STK_FORMAT_REGEX) {
        *kind = GRAMMAR_REGEX;
        json_t *pattern = json_string(source);
        if (!pattern)
            error_set(err, STK_INVALID, "the output's pattern is not UTF-8");
        return pattern;
    }
    *kind = params->format == STK_FORMAT_CHOICE ? GRAMMAR_CHOICE : GRAMMAR_JSON_SCHEMA;
    json_t *value = json_parse(source, strlen(source), err);
    if (!value)
        error_prefix(err, "the output's format");
    return value;
}

static bool compile(request *self, const prompt *source, stk_error *err)
{
    const stk_request *params = self->params;
    grammar_request wanted = {.kind = GRAMMAR_TOOL_CALL,
                              .tool_name = params->tool_name,
                              .parallel_calls = !params->single_tool_call};
    if (params->messages) {
        wanted.format = self->model->format;
        wanted.prompt = buffer_text(&source->text);
        wanted.prompt_length = source->text.length;
    }
    json_t *value = params->tool_choice == STK_TOOLS_REQUIRED ? json_incref(source->tools)
                                                              : read_format(params, &wanted.kind, err);
    const grammar_vocabulary *vocabulary = value ? vocabulary_of(self->model, err) : NULL;
    wanted.value = value;
    self->grammar = vocabulary ? grammar_compile(vocabulary, &wanted, err) : NULL;
    json_decref(value);
    return self->grammar != NULL;
}

static bool set_budget(const request *self, bool has_grammar, constraint *limits, stk_error *err)
{
    const served_model *served = self->model;
    const char *ending = reply_format_reasoning_end(served->format, has_grammar);
    token_list tokens = {0};
    bool ok = !ending ||
              tokenizer_encode(served->tokenizer,
                               &(tokenizer_input){.text = ending, .length = strlen(ending)}, &tokens, err);
    bool usable = tokens.count > 0 && tokens.count <= MAX_CLOSING_TOKENS;
    for (size_t i = 0; usable && i < tokens.count; i++) {
        limits->closing[limits->closing_count++] = tokens.ids[i];
        usable = tokens.ids[i] < served->sampled_vocabulary_size;
    }
    free(tokens.ids);
    limits->reasoning_left = self->params->reasoning_budget;
    return ok && (usable || FAIL(err, STK_UNSUPPORTED, "the reasoning of %s cannot be given a budget",
                                 served->options->served_name));
}

static bool check_tools(const request *self, const prompt *source, stk_error *err)
{
    stk_tool_choice wanted = self->params->tool_choice;
    if (wanted == STK_TOOLS_REQUIRED && !source->tools)
        return FAIL(err, STK_INVALID, "tool_choice asks for a call, and there are no tools");
    if (wanted != STK_TOOLS_NONE && source->tools && !self->model->format.tools)
        return FAIL(
            err, STK_UNSUPPORTED,
            "tools cannot be offered to %s: its chat template shows no known way to call them. Choose "
            "another model, or give --chat-template or --tool-call-parser",
            self->model->options->served_name);
    return true;
}

bool guidance_prepare(request *self, const prompt *source, stk_error *err)
{
    const stk_request *params = self->params;
    bool has_grammar = params->format != STK_FORMAT_TEXT || params->tool_choice == STK_TOOLS_REQUIRED;
    bool has_budget = params->reasoning_budget >= 0 && params->messages && self->model->format.reasoning;
    constraint limits = {0};
    if (!check_tools(self, source, err) || (has_budget && !set_budget(self, has_grammar, &limits, err)) ||
        (has_grammar && !compile(self, source, err)))
        return false;
    for (int i = 0; i < self->choice_count; i++) {
        limits.matcher = has_grammar ? grammar_matcher_create(self->grammar, err) : NULL;
        if (has_grammar && !limits.matcher)
            return false;
        self->choices[i].constraint = limits;
    }
    return true;
}
