/* From a request's messages, text or tokens to the tokens that the model reads. */
#include "engine/core/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "engine/core/pair.h"
#include "engine/core/task.h"
#include "engine/core/truncation.h"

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

static bool render(prompt *self, const served_model *served, const stk_request *params,
                   const json_t *messages, chat_prompt *rendered, stk_error *err)
{
    json_t *kwargs = NULL;
    bool ok = parse_field("tools", params->tools, JSON_ARRAY, &self->tools, err) &&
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
    json_decref(kwargs);
    return ok;
}

static bool refuse_limit(const prompt *self, size_t limit, size_t frame_count, stk_error *err)
{
    if (self->images.count > 0)
        return FAIL(err, STK_INVALID,
                    "a limit of %zu tokens would cut an image; raise it above %zu, or ask for fewer tiles by "
                    "--mm-processor-kwargs",
                    limit, frame_count);
    return FAIL(err, STK_INVALID,
                "a limit of %zu tokens leaves no room for the input beside the %zu around it", limit,
                frame_count);
}

/* For a task that does not generate, it also truncates. */
static bool tokenize_rendered(prompt *self, const served_model *served, const stk_request *params,
                              const chat_prompt *rendered, stk_error *err)
{
    bool guards = !params->second_text && !served->options->special_tokens_in_messages;
    tokenizer_input input = {.text = buffer_text(&rendered->text),
                             .length = rendered->text.length,
                             .plain_spans = rendered->spans,
                             .plain_span_count = guards ? rendered->span_count : 0};
    if (!tokenizer_encode(served->tokenizer, &input, &self->tokens, err))
        return false;
    size_t limit = prompt_kept_count(served, params);
    size_t room = (size_t)MAX((int64_t)limit - self->reserved_count, 0);
    if (params->task == STK_TASK_GENERATE || params->task == STK_TASK_TOKENIZE || limit == 0 ||
        self->tokens.count <= room)
        return true;
    self->truncated = true;
    truncation how = {served->tokenizer, rendered, guards, self->question, room};
    size_t frame_count;
    return truncation_cut(&how, &self->tokens, &frame_count, err) &&
           (self->tokens.count <= room || refuse_limit(self, limit, frame_count + self->reserved_count, err));
}

static bool tokenize_with_images(prompt *self, const served_model *served, const stk_request *params,
                                 const chat_prompt *rendered, stk_error *err)
{
    chat_prompt expanded = {0};
    bool ok = prompt_images_expand(&self->images, served, rendered, &expanded, err) &&
              tokenize_rendered(self, served, params, &expanded, err) &&
              prompt_images_locate(&self->images, served, &self->tokens, err);
    chat_prompt_free(&expanded);
    return ok;
}

bool prompt_take_rendered(prompt *self, const served_model *served, const stk_request *params,
                          chat_prompt *rendered, stk_error *err)
{
    bool ok = (self->images.count > 0 ? tokenize_with_images : tokenize_rendered)(self, served, params,
                                                                                  rendered, err);
    self->text = rendered->text;
    rendered->text = (buffer){0};
    return ok;
}

bool prompt_build_conversation(prompt *self, const served_model *served, const stk_request *params,
                               const json_t *messages, stk_error *err)
{
    chat_prompt rendered = {0};
    bool ok = prompt_images_read(&self->images, served, params, messages, self->root_key, err) &&
              render(self, served, params, messages, &rendered, err) &&
              prompt_take_rendered(self, served, params, &rendered, err);
    chat_prompt_free(&rendered);
    return ok;
}

static bool build_from_messages(prompt *self, const served_model *served, const stk_request *params,
                                stk_error *err)
{
    json_t *messages = NULL;
    bool ok = parse_field("messages", params->messages, JSON_ARRAY, &messages, err) &&
              prompt_build_conversation(self, served, params, messages, err);
    json_decref(messages);
    return ok;
}

size_t prompt_kept_count(const served_model *served, const stk_request *params)
{
    int asked = params->truncate_prompt_tokens;
    return (size_t)(asked < 0 ? served_max_request_tokens(served) : asked);
}

static bool build_from_text(prompt *self, const served_model *served, const stk_request *params,
                            stk_error *err)
{
    buffer_append(&self->text, params->text, params->text_length);
    if (self->text.failed)
        return FAIL_NO_MEMORY(err);
    if (task_pools(params, served) && !params->no_special_tokens) {
        framed_input framed = {.first = params->text,
                               .first_length = params->text_length,
                               .max_tokens = prompt_kept_count(served, params)};
        return tokenizer_encode_framed(served->tokenizer, &framed, &self->tokens, NULL, err);
    }
    tokenizer_input input = {.text = params->text,
                             .length = params->text_length,
                             .add_special_tokens = !params->no_special_tokens};
    return tokenizer_encode(served->tokenizer, &input, &self->tokens, err);
}

bool prompt_build(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    if (params->messages)
        return build_from_messages(self, served, params, err);
    if (params->second_text)
        return pair_build(self, served, params, err);
    if (params->text)
        return build_from_text(self, served, params, err);
    size_t count = (size_t)params->token_count;
    if (!ARRAY_RESERVE(self->tokens.ids, self->tokens.capacity, count + 1))
        return FAIL_NO_MEMORY(err);
    memcpy(self->tokens.ids, params->tokens, count * sizeof *params->tokens);
    self->tokens.count = count;
    return true;
}

static bool check_length(size_t count, const served_model *served, size_t room, stk_error *err)
{
    int limit = served_max_request_tokens(served);
    if (count == 0)
        return FAIL(err, STK_INVALID, "prompt is empty; it needs at least one token");
    if (count <= room)
        return true;
    return FAIL(err, STK_INVALID,
                "This model's maximum context length is %d tokens, %sand the prompt has %zu tokens%s. Please "
                "reduce the length of the input.",
                limit, limit < served->info.max_length ? "which is what its KV cache holds, " : "", count,
                room < (size_t)limit ? ", which leaves no room for a reply" : "");
}

/* An image that would lose some of its tokens goes whole. */
static void drop_first_tokens(prompt *self, size_t count)
{
    token_list *tokens = &self->tokens;
    size_t dropped = (size_t)prompt_images_drop_before(&self->images, (int)count);
    tokens->count -= dropped;
    memmove(tokens->ids, tokens->ids + dropped, tokens->count * sizeof *tokens->ids);
}

static bool fit_for_reply(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    int limit = served_max_request_tokens(served);
    size_t room = (size_t)(params->max_tokens == 0 ? limit : limit - 1);
    size_t kept = self->tokens.count;
    if (params->truncate_prompt_tokens > 0)
        kept = (size_t)params->truncate_prompt_tokens;
    else if (params->truncate_prompt_tokens < 0)
        kept = params->max_tokens > 0 && params->max_tokens < limit ? (size_t)(limit - params->max_tokens)
                                                                    : room;
    if (kept < self->tokens.count)
        drop_first_tokens(self, self->tokens.count - kept);
    return check_length(self->tokens.count, served, room, err);
}

/* Conversations and framed texts were cut as they were tokenized. */
static bool fit_for_values(prompt *self, const served_model *served, const stk_request *params,
                           stk_error *err)
{
    size_t room = (size_t)served_max_request_tokens(served);
    size_t count = self->tokens.count;
    size_t first_count = (size_t)self->second_prompt;
    if (first_count > 0)
        return check_length(first_count, served, room, err) &&
               check_length(count - first_count, served, room, err);
    size_t kept = prompt_kept_count(served, params);
    if (kept > 0)
        self->tokens.count = MIN(count, kept);
    return check_length(self->tokens.count, served, room, err) &&
           check_length(self->tokens.count + (size_t)self->reserved_count, served, room, err);
}

bool prompt_check_ids(const token_list *tokens, const served_model *served, stk_error *err)
{
    for (size_t i = 0; i < tokens->count; i++) {
        if (tokens->ids[i] < 0 || tokens->ids[i] >= served->info.vocabulary_size)
            return FAIL(err, STK_INVALID, "prompt has the token id %d, and the model's ids run from 0 to %d",
                        tokens->ids[i], served->info.vocabulary_size - 1);
    }
    return true;
}

bool prompt_fit(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    return (params->task == STK_TASK_GENERATE ? fit_for_reply : fit_for_values)(self, served, params, err) &&
           prompt_check_ids(&self->tokens, served, err);
}

/* They repeat the first token, so that penalties count nothing new. */
bool prompt_prepend_virtual(prompt *self, const served_model *served, int count, stk_error *err)
{
    token_list *tokens = &self->tokens;
    if (count == 0)
        return true;
    if (!ARRAY_RESERVE(tokens->ids, tokens->capacity, tokens->count + (size_t)count))
        return FAIL_NO_MEMORY(err);
    memmove(tokens->ids + count, tokens->ids, tokens->count * sizeof *tokens->ids);
    for (int i = 0; i < count; i++)
        tokens->ids[i] = tokens->ids[count];
    tokens->count += (size_t)count;
    for (int i = 0; i < self->images.tiles.count; i++)
        self->images.tiles.spans[i].start += count;
    return check_length(tokens->count, served, (size_t)served_max_request_tokens(served) - 1, err);
}

void prompt_free(prompt *self)
{
    buffer_free(&self->text);
    free(self->tokens.ids);
    prompt_images_free(&self->images);
    json_decref(self->tools);
}
