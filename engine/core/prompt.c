/* From a request's messages, text or tokens to the tokens that the model reads. */
#include "engine/core/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

static bool parse_field(const char *name, const char *text, json_type type, json_t **out, stk_error *err)
{
    if (!text)
        return true;
    *out = json_parse(text, strlen(text), err);
    if (!*out)
        return FAIL_WITHIN(err, "%s", name);
    if (json_typeof(*out) != type)
        return FAIL(err, STK_INVALID, "%s must be %s", name, type == JSON_ARRAY ? "a list" : "an object");
    return true;
}

static bool render(prompt *self, const served_model *served, const stk_request *params, chat_prompt *rendered,
                   stk_error *err)
{
    json_t *messages = NULL;
    json_t *kwargs = NULL;
    bool ok = parse_field("messages", params->messages, JSON_ARRAY, &messages, err) &&
              parse_field("tools", params->tools, JSON_ARRAY, &self->tools, err) &&
              parse_field("chat_template_kwargs", params->template_kwargs, JSON_OBJECT, &kwargs, err);
    if (json_array_size(self->tools) == 0) {
        json_decref(self->tools);
        self->tools = NULL;
    }
    chat_input input = {.messages = messages,
                        .tools = self->tools,
                        .kwargs = kwargs,
                        .add_generation_prompt =
                            !params->no_generation_prompt && !params->continue_final_message,
                        .continue_final_message = params->continue_final_message};
    ok = ok && chat_render(served->template, &input, rendered, err);
    json_decref(messages);
    json_decref(kwargs);
    return ok;
}

static bool build_from_messages(prompt *self, const served_model *served, const stk_request *params,
                                stk_error *err)
{
    chat_prompt rendered = {0};
    bool ok = render(self, served, params, &rendered, err);
    tokenizer_input input = {.text = buffer_text(&rendered.text),
                             .length = rendered.text.length,
                             .plain_spans = rendered.spans,
                             .plain_span_count =
                                 served->options->special_tokens_in_messages ? 0 : rendered.span_count};
    ok = ok && tokenizer_encode(served->tokenizer, &input, &self->tokens, err);
    self->text = rendered.text;
    rendered.text = (buffer){0};
    chat_prompt_free(&rendered);
    return ok;
}

static bool build_from_text(prompt *self, const served_model *served, const stk_request *params,
                            stk_error *err)
{
    buffer_append(&self->text, params->text, params->text_length);
    if (self->text.failed)
        return FAIL_NO_MEMORY(err);
    tokenizer_input input = {.text = params->text,
                             .length = params->text_length,
                             .add_special_tokens = !params->no_special_tokens};
    return tokenizer_encode(served->tokenizer, &input, &self->tokens, err);
}

bool prompt_build(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    if (params->messages)
        return build_from_messages(self, served, params, err);
    if (params->text)
        return build_from_text(self, served, params, err);
    size_t count = (size_t)params->token_count;
    if (!ARRAY_RESERVE(self->tokens.ids, self->tokens.capacity, count + 1))
        return FAIL_NO_MEMORY(err);
    memcpy(self->tokens.ids, params->tokens, count * sizeof *params->tokens);
    self->tokens.count = count;
    return true;
}

static bool check_length(const prompt *self, const served_model *served, size_t room, stk_error *err)
{
    int limit = served_max_request_tokens(served);
    if (self->tokens.count == 0)
        return FAIL(err, STK_INVALID, "prompt is empty; it needs at least one token");
    if (self->tokens.count <= room)
        return true;
    if (limit < served->info.max_length)
        return FAIL(
            err, STK_INVALID,
            "This model's maximum context length is %d tokens, which is what its KV cache holds, and "
            "the prompt has %zu tokens, which leaves no room for a reply. Please reduce the length of "
            "the input.",
            limit, self->tokens.count);
    return FAIL(err, STK_INVALID,
                "This model's maximum context length is %d tokens, and the prompt has %zu tokens, which "
                "leaves no room for a reply. Please reduce the length of the input.",
                limit, self->tokens.count);
}

bool prompt_fit(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    int limit = served_max_request_tokens(served);
    size_t room = (size_t)(params->max_tokens == 0 ? limit : limit - 1);
    size_t kept = self->tokens.count;
    if (params->truncate_prompt_tokens > 0)
        kept = (size_t)params->truncate_prompt_tokens;
    else if (params->truncate_prompt_tokens < 0)
        kept = params->max_tokens > 0 && params->max_tokens < limit ? (size_t)(limit - params->max_tokens)
                                                                    : room;
    if (kept < self->tokens.count) {
        memmove(self->tokens.ids, self->tokens.ids + self->tokens.count - kept, kept * sizeof(int32_t));
        self->tokens.count = kept;
    }
    if (!check_length(self, served, room, err))
        return false;
    for (size_t i = 0; i < self->tokens.count; i++) {
        if (self->tokens.ids[i] < 0 || self->tokens.ids[i] >= served->info.vocabulary_size)
            return FAIL(err, STK_INVALID, "prompt has the token id %d, and the model's ids run from 0 to %d",
                        self->tokens.ids[i], served->info.vocabulary_size - 1);
    }
    return true;
}

void prompt_free(prompt *self)
{
    buffer_free(&self->text);
    free(self->tokens.ids);
    json_decref(self->tools);
}
